"""The layouts of a capture on disk, recognised by themselves."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from mvp_nerfstudio.capture.layouts import colmap, llff, record3d, transforms
from mvp_nerfstudio.capture.layouts.listing import COPIES, Finder, Listing
from mvp_nerfstudio.capture.photos import photos_in
from mvp_nerfstudio.report import MVPError, console

JSON_NAMES = ("transforms.json", "transforms_train.json", "opencv_cameras.json")
WANTED = f"{', '.join(JSON_NAMES)}, a COLMAP model in sparse/, {llff.FILENAME} or Record3D's metadata.json"
# Where COLMAP's undistorter and Record3D put a capture, in the folder that the user named.
INNER = ("dense", "dense/0", "EXR_RGBD")
# DL3DV's benchmark holds each scene in both of these. The paper's protocol takes the first.
TWINS = ("nerfstudio", "gaussian_splat")
ARCHIVES = (".zip", ".r3d", ".tar", ".tgz", ".gz", ".xz", ".bz2", ".7z", ".rar")
POSE_SUFFIXES = (".json", ".npy", ".bin", ".txt")


def folder_of(path: Path) -> Path:
    """The path, unless it is a file of poses. It need not exist."""
    return path.parent if path.suffix.lower() in POSE_SUFFIXES and not path.is_dir() else path


def capture_folder(path: Path) -> Path:
    """Of a capture given by its folder, its file of poses or its COLMAP model."""
    path = folder_of(path)
    folder = Path(os.path.abspath(path))
    if any((folder / f"images{copy}").is_dir() for copy in COPIES):
        return path
    model = re.fullmatch(r"(.*?/)(colmap/)?(sparse(/[^/]+)?|colmap)", folder.as_posix())
    return Path(model[1]) if model and (colmap.models_in(folder) or colmap.find_models(folder)) else path


def capture_name(path: Path) -> str:
    """What the user calls it: not the name of a folder that a tool made inside it."""
    folder = Path(os.path.abspath(capture_folder(path)))
    if folder.name in TWINS and all((folder.parent / name).is_dir() for name in TWINS):
        return folder.parent.stem
    return Path(re.sub(r"(?<=.)/(dense(/\d+)?|EXR_RGBD)$", "", folder.as_posix())).stem


def _layouts(path: Path) -> Iterator[Callable[[], Listing]]:
    """A reader for each set of poses there, in order of preference."""
    root = capture_folder(path)
    if path.is_file():
        if path.suffix and path == record3d.find_metadata(path.parent):
            yield partial(record3d.read, path)
        elif path.suffix.lower() == ".json":
            yield partial(transforms.read, path)
        elif path.suffix == ".npy":
            yield partial(llff.read, path)
        elif path.suffix in POSE_SUFFIXES and (models := colmap.models_in(path.parent)):
            yield partial(colmap.read, root, models)
        return
    if root != path:
        yield partial(colmap.read, root, colmap.models_in(path) or colmap.find_models(path))
    twin = [TWINS[0]] * all((path / name).is_dir() for name in TWINS)
    for folder in (path / inner for inner in ("", *INNER, *twin)):
        yield from (partial(transforms.read, folder / name) for name in JSON_NAMES if (folder / name).is_file())
        if models := colmap.find_models(folder):
            yield partial(colmap.read, folder, models)
        if (folder / llff.FILENAME).is_file():
            yield partial(llff.read, folder / llff.FILENAME)
        if metadata := record3d.find_metadata(folder):
            yield partial(record3d.read, metadata)


def has_poses(path: Path) -> bool:
    """Whether it claims to, readable or not. A video and bare photos do not."""
    return any(_layouts(path))


def _is_stale(listing: Listing) -> bool:
    """Whether it lists no photos, or most of them are not there."""
    find = Finder(listing.folder)
    return 2 * sum(find(entry["file_path"]) is not None for entry in listing.entries) <= len(listing.entries)


def _no_capture(path: Path) -> MVPError:
    if not path.exists():
        return MVPError(f"{path} does not exist. Give a video, a folder of photos, or a capture's folder or JSON file.")
    if path.suffix.lower() in ARCHIVES and path.is_file():
        return MVPError(f"{path} is an archive. Unpack it, and give --data the folder.")
    if path.is_file():
        return MVPError(f"{path} has no poses. If it is a video, run ns-mvp poses INPUT OUT to solve them.")
    if photos_in(path) or photos_in(path / "images"):
        return MVPError(
            f"{path} has photos but no poses: it needs {WANTED}. To solve the poses, run ns-mvp poses INPUT OUT."
        )
    return MVPError(f"{path} is not a capture: it needs photos and {WANTED}.")


def read_listing(path: Path) -> Listing:
    """`path` is a capture's folder, its file of poses or its COLMAP model."""
    if not (layouts := list(_layouts(path))):
        raise _no_capture(path)
    listing = layouts[0]()
    for read in layouts[1:]:
        with suppress(MVPError, OSError):
            if not _is_stale(listing):
                break
            if not _is_stale(other := read()):
                console.print(f"Most photos that {listing.source} lists are absent, so {other.source} is used.")
                return other
    return listing
