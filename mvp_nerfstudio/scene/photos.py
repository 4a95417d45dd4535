"""Reading photos and masks from files."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.scene.capture import Photo

SHAPE_TOLERANCE = 0.02


def _read(path: Path, height: int, width: int, mode: str, background: tuple[int, ...]) -> np.ndarray:
    def fits(image: Image.Image) -> bool:
        return abs(image.width * height / (image.height * width) - 1) < SHAPE_TOLERANCE + 1 / min(height, width)

    try:
        with Image.open(path) as file:
            file.draft(None, (min(height, width),) * 2)
            # Pose solvers differ on whether they honour EXIF rotation. The camera's shape tells which this one did.
            image = file if fits(file) else ImageOps.exif_transpose(file)
            if not fits(image):
                raise MVPError(
                    f"{path} has another shape than its camera ({width}x{height}). Was it cropped or rotated?"
                )
            if image.mode.startswith("I"):
                # A mask's levels may be as low as 0 and 1.
                levels = np.asarray(image)
                image = Image.fromarray((levels >> 8 if mode == "RGB" else 255 * (levels > 0)).astype(np.uint8))
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))
            return np.array(image.convert(mode).resize((width, height), Image.Resampling.HAMMING))
    except OSError as error:
        raise MVPError(
            f"{path} could not be read ({error}). Restore it, or remove its frame from the capture."
        ) from error


def read_photo(path: Path, mask_path: Path | None, height: int, width: int, background: tuple[int, ...]) -> Photo:
    """At the given size, which must have the file's shape. Transparency shows `background`."""
    pixels = torch.from_numpy(_read(path, height, width, "RGB", background)).permute(2, 0, 1).contiguous()
    if mask_path is None:
        return Photo(pixels)
    mask = torch.from_numpy(_read(mask_path, height, width, "L", (0, 0, 0)))
    return Photo(pixels, mask > mask.max() // 2)
