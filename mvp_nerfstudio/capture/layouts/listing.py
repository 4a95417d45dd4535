"""A capture's frames, from entries in the vocabulary of transforms.json, which every layout is translated to."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import torch

from mvp_nerfstudio.capture.layouts.entries import Entry, camera_of, lens_of
from mvp_nerfstudio.capture.masks import FOLDERS, find_masks, folded
from mvp_nerfstudio.capture.photos import PHOTO_SUFFIXES, Header, natural_order, photos_in, read_header
from mvp_nerfstudio.capture.reading import Frame, check_cameras
from mvp_nerfstudio.geometry.cameras import canonical_frame
from mvp_nerfstudio.report import MVPError, console, one_line

# Some data sets come with only the smaller copies of their photos.
COPIES = ("", "_2", "_4", "_8")
# In the names of the pictures that Blender's data sets keep beside their photos.
NOT_PHOTOS = ("_depth_", "_normal_")
MAX_FRAMES = 20_000
NAMED_AT_MOST = 10


@dataclass(frozen=True)
class Listing:
    """What a layout says. Entries are in capture order, with paths from `folder`."""

    source: Path
    folder: Path
    entries: list[Entry]
    splits: dict[str, list[str]] = field(default_factory=dict)
    """The file paths of each split, if the layout fixes them."""
    meta: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ListedFrame(Frame):
    """Its camera is in float64, and no larger than the photo."""

    header: Header


class Finder:
    """Finds a listed file as the system that wrote the list would: any separator, case and Unicode form."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._known = folder, dict[Path, dict[str, Path]]()

    def _entry(self, folder: Path | None, *names: str) -> Path | None:
        if folder is None or not folder.is_dir():
            return None
        if (folder / names[0]).exists():
            return folder / names[0]
        if folder not in self._known:
            self._known[folder] = {folded(each.name): each for each in sorted(folder.iterdir())}
        return next(filter(None, (self._known[folder].get(folded(name)) for name in names)), None)

    def __call__(self, text: str) -> Path | None:
        if (self._folder / text).is_file():
            return self._folder / text
        listed = PureWindowsPath(text)
        # An absolute path is from where the capture once lay, so only its end can still hold.
        for start in range(1, len(listed.parts)) if listed.anchor else range(min(1, len(listed.parts))):
            for copy in COPIES:
                folder: Path | None = self._folder
                for part in listed.parts[start:-1]:
                    folder = self._entry(folder, part + copy * (part == "images"))
                found = self._entry(folder, listed.name, *(listed.name + suffix for suffix in PHOTO_SUFFIXES))
                if found is not None and found.is_file():
                    return found
        return None


def by_name(entries: Sequence[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: natural_order(PureWindowsPath(entry["file_path"])))


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names[:NAMED_AT_MOST]) + ", ..." * (len(names) > NAMED_AT_MOST)


def unposed(folder: Path, posed: Sequence[Path]) -> list[Path]:
    """The other photos in those folders of a capture that hold the posed ones."""
    places = set()
    for parent in {path.parent for path in posed}:
        below = parent.relative_to(folder).parts if parent.is_relative_to(folder) else ()
        places.add((folder / below[0], "**/*") if below and below[0] != ".." else (parent, "*"))
    others = {path for place in places for path in photos_in(*place)}.difference(posed)
    photos = (path for path in others if not any(mark in path.name for mark in NOT_PHOTOS))
    return sorted((path for path in photos if path.parent.name not in FOLDERS), key=natural_order)


def _frame(entry: Entry, path: Path, find: Finder, folder: Path) -> ListedFrame:
    header = read_header(path)
    mask, depth = (
        (find(entry[key]) or folder / entry[key]) if entry.get(key) else None
        for key in ("mask_path", "depth_file_path")
    )
    # A panorama has no focal length, so its lens is refused first.
    lens = lens_of(entry, path)
    return ListedFrame(path, mask, depth, camera_of(entry, header), lens, header)


def _check_poses(frames: list[ListedFrame], source: Path) -> None:
    if len(frames) < 2:
        raise MVPError(f"{source} has one photo, which shows no depth. MVP needs at least two, from different places.")
    check_cameras(frames)
    try:
        canonical_frame(torch.stack([frame.camera.camera_to_world for frame in frames]))
    except MVPError as error:
        raise MVPError(f"{source} cannot be used. {error}") from error


def read_frames(listing: Listing) -> list[ListedFrame]:
    """The frames whose photos are there. The others are named."""
    if len(listing.entries) > MAX_FRAMES:
        raise MVPError(f"{listing.source} lists {len(listing.entries):,} frames. Keep at most {MAX_FRAMES:,} of them.")
    find, frames, absent = Finder(listing.folder), [], []
    for entry in listing.entries:
        name = entry["file_path"]
        try:
            if (path := find(name)) is None:
                absent.append(name)
            else:
                frames.append(_frame(entry, path, find, listing.folder))
        except (KeyError, TypeError, ValueError, ArithmeticError, OSError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else one_line(error)
            raise MVPError(
                f"In {listing.source}, the frame {name} cannot be used: {cause}. Mend or remove it."
            ) from error
    named = some_of(absent)
    if not frames:
        cause = f"lists photos that are not in {listing.folder}: {named}" if absent else "lists no frames"
        raise MVPError(f"{listing.source} {cause}. Put the photos where it says, or solve the poses again.")
    if absent:
        console.print(f"Skipping {len(absent)} of the {len(listing.entries)} frames, whose photos are absent: {named}")
    _check_poses(frames, listing.source)
    masks = find_masks(listing.folder, [frame.path for frame in frames], [frame.mask for frame in frames])
    return [replace(frame, mask=mask) for frame, mask in zip(frames, masks, strict=True)]
