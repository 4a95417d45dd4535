"""COLMAP's models, binary or text."""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mvp_nerfstudio.capture.layouts.listing import FISHEYE, Listing
from mvp_nerfstudio.geometry.rotations import quat_to_matrix
from mvp_nerfstudio.report import MVPError, console, one_line

# Its name, its camera's number, and the quaternion and translation from the world to the camera.
Image = tuple[str, int, list[float]]

SPLIT_LISTS = {"train": "train_list.txt", "val": "val_list.txt", "test": "test_list.txt"}
FEATURE_BYTES = 24
# The camera models in the order of their numbers, with their parameters. A lone fl_x serves both axes.
MODELS = {
    "SIMPLE_PINHOLE": "fl_x cx cy",
    "PINHOLE": "fl_x fl_y cx cy",
    "SIMPLE_RADIAL": "fl_x cx cy k1",
    "RADIAL": "fl_x cx cy k1 k2",
    "OPENCV": "fl_x fl_y cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fl_x fl_y cx cy k1 k2 k3 k4",
    "FULL_OPENCV": None,
    "FOV": None,
    "SIMPLE_RADIAL_FISHEYE": "fl_x cx cy k1",
    "RADIAL_FISHEYE": "fl_x cx cy k1 k2",
    "THIN_PRISM_FISHEYE": None,
}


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


def _parameters(model: str) -> list[str]:
    if (names := MODELS.get(model)) is None:
        raise ValueError(f"the camera model {model} is not supported")
    return names.split()


def _camera(model: str, width: int, height: int, values: Sequence[float]) -> dict[str, Any]:
    described = {"camera_model": FISHEYE if "FISHEYE" in model else "OPENCV", "w": width, "h": height}
    return described | dict(zip(_parameters(model), values, strict=True))


def _binary_cameras(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    with path.open("rb") as file:
        for _ in range(struct.unpack("<Q", file.read(8))[0]):
            camera, number, width, height = struct.unpack("<IiQQ", file.read(24))
            model = dict(enumerate(MODELS)).get(number, f"number {number}")
            count = len(_parameters(model))
            yield camera, _camera(model, width, height, struct.unpack(f"<{count}d", file.read(8 * count)))


def _text_cameras(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for line in path.read_text("utf-8-sig").splitlines():
        if line.strip() and not line.startswith("#"):
            camera, model, width, height, *values = line.split()
            yield int(camera), _camera(model, int(width), int(height), list(map(float, values)))


def _entry(image: Image, cameras: dict[int, dict[str, Any]]) -> dict[str, Any]:
    name, camera, pose = image
    to_world = quat_to_matrix(torch.tensor(pose[:4], dtype=torch.float64)).numpy().T
    matrix = np.c_[to_world * [1, -1, -1], -to_world @ pose[4:]]
    return cameras[camera] | {"file_path": f"images/{name}", "transform_matrix": matrix}


def read(folder: Path, models: list[Path]) -> Listing:
    """The model with the most images."""
    model = models[0]
    try:
        found = {}
        for model in models:
            found[model] = sorted((_binary_images if model.suffix == ".bin" else _text_images)(model))
        model = max(found, key=lambda each: len(found[each]))
        cameras = dict((_binary_cameras if model.suffix == ".bin" else _text_cameras)(model.with_stem("cameras")))
        entries = [_entry(image, cameras) for image in found[model]]
    except (OSError, ValueError, KeyError, IndexError, struct.error) as error:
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
