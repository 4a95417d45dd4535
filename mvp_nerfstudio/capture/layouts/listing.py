"""A capture's frames, from entries in the vocabulary of transforms.json, which every layout is translated to."""

import math
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import torch

from mvp_nerfstudio.capture.lenses import Lens
from mvp_nerfstudio.capture.photos import PHOTO_SUFFIXES, Header, fits, read_header
from mvp_nerfstudio.capture.reading import Frame, check_cameras, not_a_pinhole
from mvp_nerfstudio.geometry.cameras import Cameras, canonical_frame, flip_opengl
from mvp_nerfstudio.report import MVPError, console, one_line

DISTORTION = ("k1", "k2", "k3", "k4", "p1", "p2")
PERSPECTIVE = ("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV")
FISHEYE = "OPENCV_FISHEYE"
MAX_FRAMES = 20_000
NAMED_AT_MOST = 10


@dataclass(frozen=True)
class Listing:
    """What a layout says. Entries are in capture order, with paths from `folder`."""

    source: Path
    folder: Path
    entries: list[dict[str, Any]]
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
            self._known[folder] = {_folded(each.name): each for each in sorted(folder.iterdir())}
        return next(filter(None, (self._known[folder].get(_folded(name)) for name in names)), None)

    def __call__(self, text: str) -> Path | None:
        if (self._folder / text).is_file():
            return self._folder / text
        listed = PureWindowsPath(text)
        # An absolute path is from where the capture once lay, so only its end can still hold.
        for start in range(1, len(listed.parts)) if listed.anchor else range(min(1, len(listed.parts))):
            # Some data sets come with only the smaller copies of their photos.
            for copy in ("", "_2", "_4", "_8"):
                folder: Path | None = self._folder
                for part in listed.parts[start:-1]:
                    folder = self._entry(folder, part + copy * (part == "images"))
                found = self._entry(folder, listed.name, *(listed.name + suffix for suffix in PHOTO_SUFFIXES))
                if found is not None and found.is_file():
                    return found
        return None


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _focal_length(entry: dict[str, Any], axis: str, side: int) -> float | None:
    if f"fl_{axis}" in entry:
        return float(entry[f"fl_{axis}"])
    angle = float(entry.get(f"camera_angle_{axis}") or math.radians(float(entry.get(f"{axis}_fov", 0))))
    return side / 2 / math.tan(angle / 2) if angle else None


def _camera(entry: dict[str, Any], header: Header) -> Cameras:
    width, height = (round(float(entry.get(key, side))) for key, side in zip("wh", header.size, strict=True))
    fx, fy = _focal_length(entry, "x", width), _focal_length(entry, "y", height)
    if fx is None and fy is None:
        raise KeyError("fl_x")
    centre = float(entry.get("cx", width / 2)), float(entry.get("cy", height / 2))
    intrinsics = torch.tensor([fy if fx is None else fx, fx if fy is None else fy, *centre], dtype=torch.float64)
    pose = np.array(entry["transform_matrix"], np.float64).reshape(-1, 4)
    pose = np.vstack([pose, [0, 0, 0, 1]]) if len(pose) == 3 else pose.reshape(4, 4)
    pose[3] = pose[3].round(3)
    # Some tools leave the scene's scale in the rotations.
    if np.isfinite(pose).all() and (volume := np.linalg.det(pose[:3, :3])) > 0:
        pose[:3, :3] /= np.cbrt(volume)
    camera = Cameras(intrinsics, flip_opengl(torch.from_numpy(pose)), height, width)
    # The photo may have been made smaller since its pose was solved.
    for columns, rows in (header.size, header.size[::-1]):
        if columns < width and fits((columns, rows), height, width):
            return camera.resized(rows, columns)
    return camera


def _is_fisheye(entry: dict[str, Any], path: Path) -> bool:
    model = str(entry.get("camera_model") or (FISHEYE if entry.get("is_fisheye") else "OPENCV")).upper()
    if model == "EQUIRECTANGULAR" or entry.get("latlong") or entry.get("equirectangular"):
        raise not_a_pinhole(path, "EQUIRECTANGULAR")
    if model not in (*PERSPECTIVE, FISHEYE):
        raise ValueError(f"the camera model {model} is unknown, so the photos must be undistorted first")
    return model == FISHEYE


def _frame(entry: dict[str, Any], path: Path, find: Finder, folder: Path) -> ListedFrame:
    header = read_header(path)
    mask, depth = (
        (find(entry[key]) or folder / entry[key]) if entry.get(key) else None
        for key in ("mask_path", "depth_file_path")
    )
    given = entry.get("distortion_params") or [entry.get(key) or 0 for key in DISTORTION]
    distortion = [float(value) for value in (*given, *[0] * 6)[:6]]
    lens = Lens(tuple(distortion[:4]), tuple(distortion[4:]), _is_fisheye(entry, path))
    return ListedFrame(path, mask, depth, _camera(entry, header), lens, header)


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
        except (KeyError, TypeError, ValueError, ArithmeticError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else one_line(error)
            raise MVPError(
                f"In {listing.source}, the frame {name} cannot be used: {cause}. Mend or remove it."
            ) from error
    named = ", ".join(absent[:NAMED_AT_MOST]) + ", ..." * (len(absent) > NAMED_AT_MOST)
    if not frames:
        cause = f"lists photos that are not in {listing.folder}: {named}" if absent else "lists no frames"
        raise MVPError(f"{listing.source} {cause}. Put the photos where it says, or solve the poses again.")
    if absent:
        console.print(f"Skipping {len(absent)} of the {len(listing.entries)} frames, whose photos are absent: {named}")
    _check_poses(frames, listing.source)
    return frames
