"""Finding a photo's mask by the names that tools give it."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from mvp_nerfstudio.report import MVPError, console

FOLDERS = ("masks", "mask", "masks_2", "masks_4", "masks_8")
SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp")
# What follows a photo's name or stem in RealityCapture's, Metashape's and instant-ngp's masks.
MARKS = (".mask", "_mask", ".alpha")
DYNAMIC = "dynamic_mask_"
# The one mask that ns-process-data makes for all photos.
SHARED = "mask"


def folded(name: str) -> str:
    """A name as systems that ignore case and Unicode form compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def is_mask(path: Path) -> bool:
    stem = folded(path.stem)
    return stem.startswith(DYNAMIC) or stem.endswith(MARKS) or stem == SHARED


def dynamic_mask(photo: Path) -> Path | None:
    """instant-ngp's, which lies beside the photo. Unlike the others, it hides what is not black."""
    path = photo.with_name(f"{DYNAMIC}{photo.stem}.png")
    return path if path.is_file() else None


def _by_stem(folder: Path) -> dict[str, Path]:
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    return {folded(file.stem): file for file in files if file.suffix.lower() in SUFFIXES and file.name[0] != "."}


def filled_folders(capture: Path, names: Sequence[str] = FOLDERS) -> list[Path]:
    """The capture's folders of masks that hold any."""
    # The photos' own folder may have been given as the capture.
    roots = [capture, capture.resolve().parent] if re.fullmatch(r"images(_\d)?", capture.resolve().name) else [capture]
    spelled = {folded(each.name): each for root in roots[::-1] for each in root.iterdir()}
    folders = [spelled.get(folded(name), capture / name) for name in names]
    return [folder for folder in folders if any(file.suffix.lower() in SUFFIXES for file in folder.rglob("*"))]


def find_masks(
    capture: Path, photos: Sequence[Path], listed: Sequence[Path | None] | None = None, names: Sequence[str] = FOLDERS
) -> list[Path | None]:
    """Each photo's mask, unless one is `listed`: in the capture's folder of masks, or beside the photo.

    Masks that belong to no photo are refused, since what they hide would get out.
    """
    by_stem, folders = cache(_by_stem), filled_folders(capture, names)

    def find(photo: Path) -> Path | None:
        below = photo.parent.relative_to(capture).parts if photo.is_relative_to(capture) else ()
        # A folder of masks mirrors the photos' subfolders, with or without the topmost.
        places = [folder.joinpath(*below[skipped:]) for folder in folders for skipped in (0, 1)]
        plain = [folded(photo.name), folded(photo.stem)]
        marked = [name + mark for name in plain for mark in MARKS]
        tried = [(place, stem) for place in places for stem in plain + marked]
        tried += [(photo.parent, stem) for stem in marked] + [(folder, SHARED) for folder in folders]
        return next(filter(None, (by_stem(place).get(stem) for place, stem in tried)), None)

    masks = [mask or find(photo) for photo, mask in zip(photos, listed or [None] * len(photos), strict=True)]
    if folders and not any(masks):
        raise MVPError(
            f"No mask in {folders[0]} is named after a photo. That of {photos[0].name} is {photos[0].stem}.png or "
            f"{photos[0].name}.png. Rename them or, to use none, rename the folder."
        )
    if any(masks) and None in masks:
        console.print(f"{masks.count(None)} of the {len(photos)} photos have no mask, and are used whole.")
    return masks
