"""From a video or bare photos to an ordinary capture. Only this file of the package is light to import."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mvp_nerfstudio.capture.layouts import has_poses
from mvp_nerfstudio.capture.masks import dynamic_mask, filled_folders, find_masks
from mvp_nerfstudio.capture.photos import photos_in
from mvp_nerfstudio.files import partial_name, remove_abandoned
from mvp_nerfstudio.report import MVPError, console, one_line

# The capture's folder in a run.
SOLVED_FOLDER = "capture"
LISTING = "transforms.json"
VIDEO_SUFFIXES = (
    ".mp4",
    ".mov",
    ".m4v",
    ".mkv",
    ".webm",
    ".avi",
    ".mts",
    ".m2ts",
    ".ts",
    ".mpg",
    ".mpeg",
    ".3gp",
    ".wmv",
)
MAX_PHOTOS, MAX_VIDEOS = 2000, 20


@dataclass(frozen=True)
class Footage:
    """Photos, or else videos. A phone keeps a short video beside each of its live photos."""

    source: Path
    photos: list[Path]
    videos: list[Path]

    @staticmethod
    def at(source: Path) -> "Footage | None":
        """None for a capture that has poses, and for what is neither."""
        if source.is_file():
            return Footage(source, [], [source]) if source.suffix.lower() in VIDEO_SUFFIXES else None
        if not source.is_dir() or has_poses(source):
            return None
        photos = photos_in(source / "images") or photos_in(source)
        videos = sorted(path for path in source.glob("[!.]*") if path.suffix.lower() in VIDEO_SUFFIXES)
        # One or two photos beside a video are its thumbnails.
        photos, videos = (photos, []) if len(photos) >= max(3, len(videos)) or not videos else ([], videos)
        if len(photos) > MAX_PHOTOS or len(videos) > MAX_VIDEOS:
            raise MVPError(f"{source} holds more than {MAX_PHOTOS:,} photos or {MAX_VIDEOS} videos. Take fewer.")
        return Footage(source, photos, videos) if photos or videos else None

    @cached_property
    def masks(self) -> list[Path | None]:
        if self.photos:
            return find_masks(self.source, self.photos)
        if folders := filled_folders(self.videos[0].parent):
            raise MVPError(
                f"The masks in {folders[0]} cannot be matched with a video's frames, so what they hide would show. "
                "Move that folder away, run ns-mvp poses, and put the masks into the capture that it writes."
            )
        return []

    def digest(self) -> str:
        """Of all that the poses depend on, wherever it lies."""
        digest = hashlib.sha256()
        masks = filter(None, (*self.masks, *map(dynamic_mask, self.photos)))
        for path in (*self.videos, *self.photos, *masks):
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()


def _is_solved_from(capture: Path, digest: str) -> bool:
    with suppress(OSError, ValueError, KeyError, TypeError):
        listing = json.loads((capture / LISTING).read_bytes())
        paths = [frame[key] for frame in listing["frames"] for key in ("file_path", "mask_path") if key in frame]
        return listing["solved_from"] == digest and all((capture / path).is_file() for path in paths)
    return False


def _fill(folder: Path, write: Callable[[Path], object]) -> None:
    """With what `write` puts into a folder of its own. If that fails, all stays as it was."""
    is_new = not folder.exists()
    partial = folder / partial_name("capture")
    remove_abandoned(folder)
    try:
        partial.mkdir(parents=True, exist_ok=True)
        write(partial)
        (folder / LISTING).unlink(missing_ok=True)
        for path in sorted(partial.iterdir(), key=lambda path: path.name == LISTING):
            shutil.rmtree(folder / path.name, ignore_errors=True)
            path.replace(folder / path.name)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
        if is_new and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()


def posed(source: Path, folder: Path, earlier: Iterable[Path] = (), *, overwrite: bool = True) -> Path:
    """A capture with poses: `source` itself unless it is a video or bare photos, and else `folder`.

    Poses are solved only if neither `folder` nor one of the `earlier` captures was made from the same files.
    """
    try:
        if (footage := Footage.at(source)) is None:
            return source
        digest = footage.digest()
        if _is_solved_from(folder, digest):
            console.print(f"The poses are already solved, in {folder}")
        elif not overwrite and folder.exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
            raise MVPError(f"{folder} is not empty. Name a new folder.")
        elif found := next((each for each in earlier if _is_solved_from(each, digest)), None):
            console.print(f"Taking the poses that were solved before, from {found}")
            _fill(folder, lambda partial: shutil.copytree(found, partial, dirs_exist_ok=True))
        else:
            from mvp_nerfstudio.capture.solving.solve import solve

            _fill(folder, lambda partial: solve(footage, digest, partial))
    except OSError as error:
        raise MVPError(f"The poses of {source} could not be solved into {folder} ({one_line(error)}).") from error
    return folder
