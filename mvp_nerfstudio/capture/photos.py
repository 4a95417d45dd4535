"""Reading photos, masks and depth maps from files."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from mvp_nerfstudio.capture.frames import Photo
from mvp_nerfstudio.report import MVPError

HEIF_SUFFIXES = (".heic", ".heif", ".hif")
PHOTO_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp", *HEIF_SUFFIXES)
SHAPE_TOLERANCE = 0.02
# A photo with this share transparent shows an object on its own. Less is a border, and counts as a mask.
CUT_OUT_SHARE = 0.2


def fits(size: tuple[int, int], height: int, width: int) -> bool:
    """Whether an image of `size`, as (width, height), has that shape."""
    return abs(size[0] * height / (size[1] * width) - 1) < SHAPE_TOLERANCE + 1 / min(height, width, *size)


@dataclass(frozen=True)
class Header:
    size: tuple[int, int]
    orientation: int

    @staticmethod
    def of(file: Image.Image) -> "Header":
        # Asked for EXIF data that its header lacks, a PNG file is decoded whole.
        has_exif = file.format != "PNG" or "exif" in file.info
        return Header(file.size, file.getexif().get(ExifTags.Base.Orientation, 1) if has_exif else 1)

    @property
    def turns(self) -> bool:
        return self.orientation in range(2, 9)

    def turned_for(self, height: int, width: int) -> bool | None:
        """Whether a camera of that shape took the photo as EXIF turns it. None if the shape cannot tell."""
        stored, turned = fits(self.size, height, width), fits(self.size[::-1], height, width)
        return turned if self.orientation in range(5, 9) and stored != turned else None


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Any photo, HEIC included. Whatever goes wrong in decoding it is an MVPError that names it."""
    try:
        if path.suffix.lower() in HEIF_SUFFIXES:
            from pi_heif import register_heif_opener

            register_heif_opener()
        with Image.open(path) as file:
            yield file
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise MVPError(
            f"{path} could not be read ({error}). Restore it, or remove its frame from the capture."
        ) from error


def read_header(path: Path) -> Header:
    with opened(path) as file:
        return Header.of(file)


def _read(path: Path, height: int, width: int, turned: bool, *, as_mask: bool = False) -> Image.Image:
    """RGB, or RGBA if the file can be transparent."""
    with opened(path) as file:
        verdict = Header.of(file).turned_for(height, width)
        file.draft(None, (height, width) if verdict else (width, height))
        image = ImageOps.exif_transpose(file) if (turned if verdict is None else verdict) else file
        if not fits(image.size, height, width):
            raise MVPError(f"{path} has another shape than its camera ({width}x{height}). Was it cropped or rotated?")
        if image.mode.startswith("I"):
            # A mask's levels may be as low as 0 and 1.
            levels = np.asarray(image)
            image = Image.fromarray((255 * (levels > 0) if as_mask else levels >> 8).astype(np.uint8))
        return image.convert("RGBA" if image.has_transparency_data else "RGB").resize(
            (width, height), Image.Resampling.HAMMING
        )


def _over(image: Image.Image, background: tuple[int, ...]) -> Image.Image:
    if image.mode == "RGB":
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image).convert("RGB")


def is_cut_out(path: Path) -> bool:
    with opened(path) as file:
        if not file.has_transparency_data:
            return False
        return bool((np.asarray(file.convert("RGBA").getchannel("A")) < 128).mean() >= CUT_OUT_SHARE)


def read_photo(
    path: Path,
    mask_path: Path | None,
    height: int,
    width: int,
    background: tuple[int, ...],
    *,
    turned: bool = False,
    cut_out: bool = False,
) -> Photo:
    """At the given size, which must have the file's shape. Transparency shows `background`.

    `turned` says whether to follow EXIF where the shape cannot tell. What is transparent is empty space in a
    `cut_out`, and is otherwise masked.
    """
    image, mask, alpha = _read(path, height, width, turned), None, None
    pixels = torch.from_numpy(np.array(_over(image, background))).permute(2, 0, 1).contiguous()
    if mask_path is not None:
        levels = np.array(_over(_read(mask_path, height, width, turned, as_mask=True), (0, 0, 0)).convert("L"))
        mask = torch.from_numpy(levels > levels.max() // 2)
    if image.mode == "RGBA":
        alpha = torch.from_numpy(np.array(image.getchannel("A")))
        if not cut_out and not (solid := alpha > 250).all():
            mask = solid if mask is None else mask & solid
    return Photo(pixels, mask, alpha=alpha if cut_out else None)


def read_depth(path: Path, height: int, width: int) -> Float[Tensor, "height width"]:
    """A one-channel image or a .npy file, in its own unit. Whatever is not a positive number becomes 0."""
    try:
        values = np.load(path) if path.suffix == ".npy" else np.array(Image.open(path))
        depth = torch.from_numpy(values.astype(np.float32)).reshape(1, 1, *values.shape[:2])
    except (OSError, ValueError, RuntimeError, EOFError) as error:
        raise MVPError(f"{path} could not be read as a depth map of one channel ({error}).") from error
    return F.interpolate(depth, (height, width), mode="nearest-exact")[0, 0].nan_to_num(0, 0, 0).clamp_min(0)
