"""COLMAP's models, binary or text. pycolmap says what their cameras and poses mean.

It does not split the files into records: its reader loops for ever on some truncated files and accepts others, ends
a name at its first space, and loses every second image of a text file that has no lines of points.
"""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mvp_nerfstudio.capture.layouts.entries import Entry, colmap_camera
from mvp_nerfstudio.capture.layouts.listing import Listing, by_name
from mvp_nerfstudio.report import MVPError, console, one_line

# Its name, its camera's number, and the quaternion and translation from the world to the camera.
Image = tuple[str, int, list[float]]

SPLIT_LISTS = {"train": "train_list.txt", "val": "val_list.txt", "test": "test_list.txt"}
FEATURE_BYTES = 24


def find_models(folder: Path) -> list[Path]:
    """Each model's file of images, the binary one where there are both."""
    for sparse in (folder / "sparse", folder / "colmap" / "sparse"):
        if models := models_in(sparse):
            return models
    return []


def models_in(sparse: Path) -> list[Path]:
    files = (file for kind in ("txt", "bin") for depth in ("", "*/") for file in sparse.glob(f"{depth}images.{kind}"))
    return sorted({file.parent: file for file in files}.values())


def _binary_images(path: Path) -> Iterator[Image]:
    with path.open("rb") as file:
        size = path.stat().st_size
        for _ in range(struct.unpack("<Q", file.read(8))[0]):
            _, *pose, camera = struct.unpack("<I7dI", file.read(64))
            name = b"".join(iter(lambda: file.read(1).strip(b"\0"), b""))
            features = FEATURE_BYTES * struct.unpack("<Q", file.read(8))[0]
            if file.tell() + features > size:
                raise EOFError
            file.seek(features, 1)
            yield name.decode(errors="surrogateescape"), camera, pose


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        yield from (line.strip() for line in file if line.strip() and not line.lstrip().startswith("#"))


def _text_images(path: Path) -> Iterator[Image]:
    for line in _lines(path):
        # An image's line ends with its name. A line of points, which some tools leave out, has numbers in threes.
        if line.rsplit(maxsplit=1)[-1].strip("0123456789.-") or len(line.split()) == 10:
            _, *pose, camera, name = line.split(maxsplit=9)
            yield name, int(camera), list(map(float, pose))


def _camera(model: str, width: int, height: int, values: Sequence[float]) -> Entry:
    camera = colmap_camera(model)
    if len(values) != len(camera.params):
        raise ValueError(f"a {model} camera has {len(camera.params)} parameters, not {len(values)}")
    entry = {"camera_model": model, "w": width, "h": height}
    if camera.is_spherical():
        return entry
    camera.params = values
    (fx, _, cx), (_, fy, cy), _ = camera.calibration_matrix()
    extra = [values[index] for index in camera.extra_params_idxs()]
    return entry | {"fl_x": fx, "fl_y": fy, "cx": cx, "cy": cy, "colmap_params": extra}


def _binary_cameras(path: Path) -> Iterator[tuple[int, Entry]]:
    import pycolmap

    models = {int(number): name for name, number in pycolmap.CameraModelId.__members__.items()}
    with path.open("rb") as file:
        for _ in range(struct.unpack("<Q", file.read(8))[0]):
            camera, number, width, height = struct.unpack("<IiQQ", file.read(24))
            model = models.get(number, f"number {number}")
            count = len(colmap_camera(model).params)
            yield camera, _camera(model, width, height, struct.unpack(f"<{count}d", file.read(8 * count)))


def _text_cameras(path: Path) -> Iterator[tuple[int, Entry]]:
    for line in _lines(path):
        camera, model, width, height, *values = line.split()
        yield int(camera), _camera(model, int(float(width)), int(float(height)), list(map(float, values)))


def _entry(image: Image, cameras: dict[int, Entry]) -> Entry:
    import pycolmap

    name, camera, (w, x, y, z, *translation) = image
    if camera not in cameras:
        raise ValueError(f"it has no camera {camera}, which took {name}")
    rotation = pycolmap.Rotation3d(np.array([x, y, z, w]))
    rotation.normalize()
    matrix = pycolmap.Rigid3d(rotation, np.array(translation)).inverse().matrix() * [1, -1, -1, 1]
    return cameras[camera] | {"file_path": f"images/{name}", "transform_matrix": matrix}


def read(folder: Path, models: list[Path]) -> Listing:
    """The model with the most images."""
    file, found = models[0], {}
    try:
        for file in models:
            found[file] = list((_binary_images if file.suffix == ".bin" else _text_images)(file))
        model = max(found, key=lambda each: len(found[each]))
        file = model.with_stem("cameras")
        cameras = dict((_binary_cameras if file.suffix == ".bin" else _text_cameras)(file))
        entries, splits = by_name([_entry(image, cameras) for image in found[model]]), {}
        for split, name in SPLIT_LISTS.items():
            if (file := folder / name).is_file():
                splits[split] = [f"images/{line}" for line in _lines(file)]
    except (OSError, ValueError, ArithmeticError, EOFError, struct.error) as error:
        cause = "it ends too early" if isinstance(error, EOFError | struct.error) else one_line(error)
        raise MVPError(
            f"The COLMAP model in {file.parent} could not be read ({file.name}: {cause}). "
            "Copy it again, or solve the poses again."
        ) from error
    if len(models) > 1:
        console.print(f"Using the largest of {len(models)} COLMAP models: {model.parent}, with {len(entries)} photos.")
    return Listing(model, folder, entries, splits)
