"""The layouts of a capture on disk, recognised by themselves."""

from pathlib import Path

from mvp_nerfstudio.capture.layouts import colmap, transforms
from mvp_nerfstudio.capture.layouts.listing import Listing
from mvp_nerfstudio.capture.photos import PHOTO_SUFFIXES
from mvp_nerfstudio.report import MVPError

JSON_NAMES = ("transforms.json", "transforms_train.json", "opencv_cameras.json")
WANTED = f"{', '.join(JSON_NAMES)}, or a COLMAP model in sparse/ or colmap/sparse/"


def read_listing(path: Path) -> Listing:
    """`path` is a capture's folder or its JSON file."""
    if not path.exists():
        raise MVPError(f"{path} does not exist. Give --data a capture's folder, or its JSON file.")
    if path.is_file() and path.suffix.lower() == ".json":
        return transforms.read(path)
    if path.is_dir():
        for name in JSON_NAMES:
            if (path / name).is_file():
                return transforms.read(path / name)
        if models := colmap.find_models(path):
            return colmap.read(path, models)
    photos = path.is_dir() and any(
        each.suffix.lower() in PHOTO_SUFFIXES for pattern in ("*", "images/*") for each in path.glob(pattern)
    )
    raise MVPError(
        f"{path} {'has photos but no poses' if photos else 'is not a capture'}: it needs {WANTED}. "
        f"To solve the poses, run ns-process-data {'images' if path.is_dir() else 'video'} on it."
    )
