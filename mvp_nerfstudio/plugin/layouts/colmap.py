"""COLMAP's models, binary or text.

nerfstudio reads the cameras. Its readers of the images unpack every feature point, and cut names at a space.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from nerfstudio.data.utils.colmap_parsing_utils import qvec2rotmat, read_cameras_binary, read_cameras_text

from mvp_nerfstudio.plugin.layouts.frames import Listing
from mvp_nerfstudio.report import MVPError, console, one_line

# Its name, its camera's number, and the quaternion and translation from the world to the camera.
Image = tuple[str, int, list[float]]

SPLIT_LISTS = {"train": "train_list.txt", "val": "val_list.txt", "test": "test_list.txt"}
FEATURE_BYTES = 24


def find_models(folder: Path) -> list[Path]:
    """Each model's file of images, the binary one where there are both."""
    for sparse in (folder / "sparse", folder / "colmap" / "sparse"):
        files = {
            file.parent: file
            for kind in ("txt", "bin")
            for depth in ("", "*/")
            for file in sparse.glob(f"{depth}images.{kind}")
        }
        if files:
            return sorted(files.values())
    return []


def _binary_images(path: Path) -> Iterator[Image]:
    with path.open("rb") as file:
        for _ in range(struct.unpack("<Q", file.read(8))[0]):
            _, *pose, camera = struct.unpack("<I7dI", file.read(64))
            name = b"".join(iter(lambda: file.read(1).strip(b"\0"), b""))
            file.seek(FEATURE_BYTES * struct.unpack("<Q", file.read(8))[0], 1)
            yield name.decode(errors="surrogateescape"), camera, pose


def _text_images(path: Path) -> Iterator[Image]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for line in file:
            if line.strip() and not line.startswith("#"):
                _, *pose, camera, name = line.strip().split(maxsplit=9)
                next(file, None)
                yield name, int(camera), list(map(float, pose))


def _entry(image: Image, cameras: dict[int, Any]) -> dict[str, Any]:
    from nerfstudio.process_data.colmap_utils import parse_colmap_camera_params

    name, camera, pose = image
    to_world = qvec2rotmat(np.array(pose[:4]) / np.linalg.norm(pose[:4])).T
    matrix = np.c_[to_world * [1, -1, -1], -to_world @ pose[4:]]
    return parse_colmap_camera_params(cameras[camera]) | {"file_path": f"images/{name}", "transform_matrix": matrix}


def read(folder: Path, models: list[Path]) -> Listing:
    """The model with the most images."""
    model = models[0]
    try:
        found = {}
        for model in models:
            found[model] = sorted((_binary_images if model.suffix == ".bin" else _text_images)(model))
        model = max(found, key=lambda each: len(found[each]))
        cameras = (read_cameras_binary if model.suffix == ".bin" else read_cameras_text)(model.with_stem("cameras"))
        entries = [_entry(image, cameras) for image in found[model]]
    except (OSError, ValueError, KeyError, IndexError, AssertionError, NotImplementedError, struct.error) as error:
        raise MVPError(
            f"The COLMAP model in {model.parent} could not be read ({one_line(error)}). "
            "Solve it again or, for an unusual lens, run colmap image_undistorter and use its output."
        ) from error
    if len(models) > 1:
        console.print(f"Using the largest of {len(models)} COLMAP models: {model.parent}, with {len(entries)} photos.")
    splits = {
        split: [
            f"images/{line.strip()}" for line in (folder / name).read_text("utf-8-sig").splitlines() if line.strip()
        ]
        for split, name in SPLIT_LISTS.items()
        if (folder / name).is_file()
    }
    return Listing(model, folder, entries, splits)
