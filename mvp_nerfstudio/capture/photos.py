"""Reading photos, masks and depth maps from files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path, PurePath
from threading import RLock
from tokenize import TokenError

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from mvp_nerfstudio.capture import masks
from mvp_nerfstudio.capture.frames import Photo
from mvp_nerfstudio.geometry.filling import fill
from mvp_nerfstudio.report import MVPError

HEIF_SUFFIXES = (".heic", ".heif", ".hif")
PHOTO_SUFFIXES = (*masks.SUFFIXES, *HEIF_SUFFIXES)
SHAPE_TOLERANCE = 0.02
# Phones take 200 megapixels, which Pillow's own limit refuses.
MAX_PIXELS = 260_000_000
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
# Larger photos are decoded one at a time.
HUGE_PIXELS, _huge = 50_000_000, RLock()
# For each EXIF orientation that swaps the sides, what sets the photo upright and what undoes that.
QUARTER_TURNS = {
    5: (Image.Transpose.TRANSPOSE, Image.Transpose.TRANSPOSE),
    6: (Image.Transpose.ROTATE_270, Image.Transpose.ROTATE_90),
    7: (Image.Transpose.TRANSVERSE, Image.Transpose.TRANSVERSE),
    8: (Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_270),
}


def natural_order(path: PurePath) -> list[list[str | int]]:
    """A key that sorts 2 before 10."""
    return [[int(run) if run.isdecimal() else run for run in re.split(r"(\d+)", part)] for part in path.parts]


def photos_in(folder: Path, pattern: str = "*") -> list[Path]:
    """In natural order, without hidden files and masks."""
    files = (path for path in folder.glob(pattern) if path.suffix.lower() in PHOTO_SUFFIXES and path.name[0] != ".")
    return sorted((path for path in files if not masks.is_mask(path)), key=natural_order)


def fits(size: tuple[int, int], height: int, width: int) -> bool:
    """Whether an image of `size`, as (width, height), has that shape."""
    return abs(size[0] * height / (size[1] * width) - 1) < SHAPE_TOLERANCE + 1 / min(height, width, *size)


@dataclass(frozen=True)
class Header:
    size: tuple[int, int]
    orientation: int
    transparent: bool
    deep: bool
    """Whether it is grey in more than 8 bits, or in floats. Such a file does not say which level is white."""

    @staticmethod
    def of(file: Image.Image) -> "Header":
        # Asked for EXIF data that its header lacks, a PNG file is decoded whole.
        has_exif = file.format != "PNG" or "exif" in file.info
        orientation = file.getexif().get(ExifTags.Base.Orientation, 1) if has_exif else 1
        return Header(file.size, orientation, file.has_transparency_data, _is_deep(file))

    @property
    def turns(self) -> bool:
        return self.orientation in range(2, 9)

    def turned_for(self, height: int, width: int) -> bool | None:
        """Whether a camera of that shape took the photo as EXIF turns it. None if the shape cannot tell."""
        stored, turned = fits(self.size, height, width), fits(self.size[::-1], height, width)
        return turned if self.orientation in QUARTER_TURNS and stored != turned else None


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Any photo, HEIC included. Whatever goes wrong in decoding it is an MVPError that names it."""
    too_large = MVPError(f"{path} has more than {MAX_PIXELS // 10**6} megapixels. Make the photos smaller.")
    try:
        if path.suffix.lower() in HEIF_SUFFIXES:
            from pi_heif import register_heif_opener

            register_heif_opener()
        with Image.open(path) as file:
            if file.width * file.height > MAX_PIXELS:
                raise too_large
            with _huge if file.width * file.height > HUGE_PIXELS else nullcontext():
                yield file
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        raise MVPError(
            f"{path} could not be read: it is damaged, or no JPEG, PNG, TIFF, WebP, BMP or HEIC photo. "
            "Save raw, EXR and floating-point colour photos as one of those, in 8 or 16 bits."
        ) from error
    except (OSError, SyntaxError, ValueError, TypeError, LookupError, EOFError, RuntimeError) as error:
        raise MVPError(
            f"{path} could not be read ({error}). Restore it, or remove its frame from the capture."
        ) from error


def read_header(path: Path) -> Header:
    with opened(path) as file:
        return Header.of(file)


def _eight_bit(image: Image.Image, white: float | None = None) -> Image.Image:
    """RGB, or RGBA if the file can be transparent. A deep image's `white` is 65535 unless given, or 1 in floats."""
    if _is_deep(image):
        white = white or (1 if image.mode == "F" else 65535)
        levels = np.nan_to_num(np.asarray(image, np.float32)).clip(0, white) * (255 / white)
        image = Image.fromarray(levels.round().astype(np.uint8))
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def _follows_exif(header: Header, height: int, width: int, turned: bool) -> bool:
    verdict = header.turned_for(height, width)
    return turned if verdict is None else verdict


def _check_shape(image: Image.Image, path: Path, height: int, width: int) -> None:
    if not fits(image.size, height, width):
        raise MVPError(f"{path} has another shape than its camera ({width}x{height}). Was it cropped or rotated?")


def _over(image: Image.Image, background: tuple[int, ...]) -> Image.Image:
    if image.mode == "RGB":
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image).convert("RGB")


def _read_mask(
    path: Path, size: tuple[int, int], photo: Header, turned: bool, *, dynamic: bool
) -> Bool[np.ndarray, "height width"]:
    """True at the pixels of a photo of `size` that no hidden part of the mask touches."""
    with opened(path) as file:
        image = ImageOps.exif_transpose(file) if _follows_exif(Header.of(file), *size[::-1], turned) else file
        # It may have been drawn on the photo as stored or as shown, whichever of them the poses are for.
        if photo.orientation in QUARTER_TURNS and not fits(image.size, *size[::-1]):
            upright, back = QUARTER_TURNS[photo.orientation]
            image = image.transpose(upright if turned else back)
        _check_shape(image, path, *size[::-1])
        levels = np.asarray(image if _is_deep(image) else _over(_eight_bit(image), (0, 0, 0)).convert("L"))
    # A mask's levels may be as low as 0 and 1.
    shown = levels == 0 if dynamic else levels > levels.max() / 2
    return np.asarray(Image.fromarray(shown * np.uint8(255)).resize(size, Image.Resampling.BOX)) == 255


def _photo(image: Image.Image, background: tuple[int, ...], *, cut_out: bool) -> Photo:
    pixels = torch.from_numpy(np.array(_over(image, background))).permute(2, 0, 1).contiguous()
    has_alpha = cut_out and image.mode == "RGBA"
    return Photo(pixels, alpha=torch.from_numpy(np.array(image.getchannel("A"))) if has_alpha else None)


def _masked(
    image: Image.Image,
    shown: Bool[np.ndarray, "rows columns"],
    size: tuple[int, int],
    background: tuple[int, ...],
    *,
    cut_out: bool,
) -> Photo:
    """Hidden pixels are erased before anything mixes them with others, and painted over from their surroundings.

    The network sees the paint. One plain colour would give it edges that are in no scene.
    """
    stencil, erased = Image.fromarray(shown * np.uint8(255)), Image.new("RGBA", image.size)
    erased.paste(image, mask=stencil)
    # Pillow weighs colours by their alpha, so erased pixels darken nothing.
    erased, share = (each.resize(size, Image.Resampling.HAMMING) for each in (erased, stencil))
    planes, shares = np.array(erased), np.asarray(share)
    planes[..., 3] = (255.0 * planes[..., 3] / shares.clip(1)).round().clip(0, 255)
    photo, mask = _photo(Image.fromarray(planes), background, cut_out=cut_out), torch.from_numpy(shares > 127)
    return Photo(Photo.of(fill(photo.image, mask.float().expand(3, -1, -1))).pixels, mask, alpha=photo.alpha)


def read_photo(
    path: Path,
    mask_path: Path | None,
    height: int,
    width: int,
    background: tuple[int, ...],
    *,
    turned: bool = False,
    cut_out: bool = False,
    white: float | None = None,
) -> Photo:
    """At the given size, which must have the file's shape. Nothing in it depends on a masked pixel.

    `turned` says whether to follow EXIF where the shape cannot tell. What is transparent is empty space in a
    `cut_out`, and shows `background`. In any other photo it is masked.
    """
    with opened(path) as file:
        header, mask_paths = Header.of(file), dict.fromkeys(filter(None, (mask_path, masks.dynamic_mask(path))))
        # Decoding a JPEG at a smaller size mixes its pixels.
        if not mask_paths:
            file.draft(None, (height, width) if header.turned_for(height, width) else (width, height))
        turned = _follows_exif(header, height, width, turned)
        image = _eight_bit(ImageOps.exif_transpose(file) if turned else file, white)
        _check_shape(image, path, height, width)
        shown = [_read_mask(each, image.size, header, turned, dynamic=each != mask_path) for each in mask_paths]
        if image.mode == "RGBA" and not cut_out and not (solid := np.asarray(image.getchannel("A")) > 250).all():
            shown.append(solid)
        if shown:
            return _masked(image, np.all(shown, axis=0), (width, height), background, cut_out=cut_out)
        return _photo(image.resize((width, height), Image.Resampling.HAMMING), background, cut_out=cut_out)


def read_depth(path: Path, height: int, width: int) -> Float[Tensor, "height width"]:
    """A one-channel image or a .npy file, in its own unit. Whatever is not a positive number becomes 0."""
    try:
        values = np.load(path, mmap_mode="r") if path.suffix == ".npy" else np.array(Image.open(path))
        depth = torch.from_numpy(np.array(values, np.float32)).reshape(1, 1, *values.shape[:2])
        return F.interpolate(depth, (height, width), mode="nearest-exact")[0, 0].nan_to_num(0, 0, 0).clamp_min(0)
    except (OSError, ValueError, TypeError, RuntimeError, EOFError, SyntaxError, TokenError) as error:
        raise MVPError(f"{path} could not be read as a depth map of one channel ({error}).") from error
