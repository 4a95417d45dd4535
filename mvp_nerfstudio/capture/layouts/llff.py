"""LLFF's poses_bounds.npy: a row for each photo, in the plain order of their names."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from mvp_nerfstudio.capture.layouts.listing import COPIES, Listing, by_name
from mvp_nerfstudio.capture.photos import photos_in
from mvp_nerfstudio.report import MVPError, one_line

FILENAME = "poses_bounds.npy"


def read(path: Path) -> Listing:
    try:
        rows = np.load(path, mmap_mode="r")
        # A row is a 3x5 matrix and two depths.
        matrices = np.array(rows, np.float64).reshape(len(rows), 17)[:, :15].reshape(-1, 3, 5)
    except (OSError, ValueError, TypeError, EOFError, ArithmeticError, SyntaxError, TokenError) as error:
        raise MVPError(f"{path} could not be read as rows of 17 numbers ({one_line(error)}).") from error
    photos = sorted(next(filter(None, (photos_in(path.parent / f"images{copy}") for copy in COPIES)), []))
    if len(photos) != len(matrices):
        raise MVPError(
            f"{path} has {len(matrices)} poses for {len(photos)} photos in images/, and does not say whose they are. "
            "Leave only the photos that were posed, or solve the poses again."
        )
    entries = []
    for photo, (down, right, back, centre, (height, width, focal)) in zip(photos, matrices.swapaxes(1, 2), strict=True):
        name, pose = photo.relative_to(path.parent).as_posix(), np.c_[right, -down, back, centre]
        entries.append({"file_path": name, "transform_matrix": pose, "h": height, "w": width, "fl_x": focal})
    return Listing(path, path.parent, by_name(entries))
