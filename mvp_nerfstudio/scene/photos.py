"""Reading photos, masks and depth maps from files."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from PIL import Image, ImageOps
from torch import Tensor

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


def read_depth(path: Path, height: int, width: int) -> Float[Tensor, "height width"]:
    """A one-channel image or a .npy file, in its own unit. Whatever is not a positive number becomes 0."""
    try:
        values = np.load(path) if path.suffix == ".npy" else np.array(Image.open(path))
        depth = torch.from_numpy(values.astype(np.float32)).reshape(1, 1, *values.shape[:2])
    except (OSError, ValueError, RuntimeError, EOFError) as error:
        raise MVPError(f"{path} could not be read as a depth map of one channel ({error}).") from error
    return F.interpolate(depth, (height, width), mode="nearest-exact")[0, 0].nan_to_num(0, 0, 0).clamp_min(0)
