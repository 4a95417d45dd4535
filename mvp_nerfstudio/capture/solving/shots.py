"""The pictures to pose, as files that any tool reads: upright, 8-bit, of a moderate size, and without EXIF data."""

import math
import re
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import ExifTags, Image

from mvp_nerfstudio.capture.frames import Photo
from mvp_nerfstudio.capture.photos import opened, read_header, read_photo
from mvp_nerfstudio.capture.reading import SAMPLE_SIDE, SAMPLES, white_level
from mvp_nerfstudio.capture.solving.video import chosen_frames
from mvp_nerfstudio.report import MVPError, console, progress

LONG_SIDE, MAX_VIDEO_FRAMES = 1920, 600
FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
LENS_TAGS = ("Make", "Model", "LensModel", "FocalLength", "FocalLengthIn35mmFilm", "DigitalZoomRatio")


@dataclass(frozen=True)
class Shot:
    name: str
    """Of its file in images/. A mask has the same with .png added, in masks/."""
    origin: str
    """What the user knows it as."""
    size: tuple[int, int]
    lens: Hashable
    """Shots of one size that are equal in this share a calibration."""
    focal: float | None = None
    """In pixels, if EXIF tells."""
    masked: bool = False


def _save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    image.save(path, quality=95, subsampling=0)


def from_videos(videos: Sequence[Path], folder: Path) -> list[Shot]:
    shots: list[Shot] = []
    for video in videos:
        for seconds, image in chosen_frames(video, LONG_SIDE, MAX_VIDEO_FRAMES // len(videos)):
            origin = f"{video.name} at " * (len(videos) > 1) + f"{seconds:.1f} s"
            shots.append(Shot(f"frame_{len(shots) + 1:05d}.jpg", origin, image.size, video))
            _save(image, folder / "images" / shots[-1].name)
    return shots


def _upright(path: Path, mask: Path | None, long_side: int, white: float | None) -> Photo:
    header = read_header(path)
    factor = min(1, long_side / max(header.size))
    width, height = (max(1, round(side * factor)) for side in header.size[:: -1 if header.orientation > 4 else 1])
    return read_photo(path, mask, height, width, (255, 255, 255), turned=True, cut_out=header.transparent, white=white)


def _white(photos: Sequence[Path], masks: Sequence[Path | None]) -> float | None:
    deep = []
    for path, mask in list(zip(photos, masks, strict=True))[:: -(-len(photos) // SAMPLES)]:
        # A photo that cannot be read is reported later.
        with suppress(MVPError):
            if read_header(path).deep:
                _upright(path, mask, SAMPLE_SIDE, None)
                deep.append((path, mask))
    return white_level(deep, lambda files, white: _upright(*files, SAMPLE_SIDE, white))


def _from_photo(number: int, path: Path, mask: Path | None, white: float | None, folder: Path) -> Shot:
    with opened(path) as file:
        exif = file.getexif()
        tags = {ExifTags.TAGS.get(tag): value for tag, value in {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}.items()}
    photo = _upright(path, mask, LONG_SIDE, white)
    image = Image.fromarray(photo.pixels.permute(1, 2, 0).numpy())
    if photo.alpha is not None and photo.alpha.min() < 255:
        image.putalpha(Image.fromarray(photo.alpha.numpy()))
    # COLMAP's lists of names end a name at a space.
    name = f"{number:05d}_{re.sub(r'[^A-Za-z0-9_-]', '_', path.stem)[:80]}.{'png' if image.mode == 'RGBA' else 'jpg'}"
    _save(image, folder / "images" / name)
    if photo.mask is not None:
        _save(Image.fromarray(255 * photo.mask.byte().numpy()), folder / "masks" / f"{name}.png")
    equivalent = tags.get("FocalLengthIn35mmFilm")
    focal = None
    if isinstance(equivalent, int) and equivalent > 0:
        focal = equivalent / FULL_FRAME_DIAGONAL_MM * math.hypot(*image.size)
    lens = tuple(str(tags.get(tag)) for tag in LENS_TAGS)
    return Shot(name, path.name, image.size, lens, focal, photo.mask is not None)


def from_photos(photos: Sequence[Path], masks: Sequence[Path | None], folder: Path) -> Iterator[Shot]:
    """Those that cannot be read are named and left out."""
    white, readers = _white(photos, masks), ThreadPoolExecutor(torch.get_num_threads())
    try:
        jobs = [readers.submit(_from_photo, n, path, masks[n - 1], white, folder) for n, path in enumerate(photos, 1)]
        for job in progress(jobs, "Reading photos", len(jobs)):
            try:
                yield job.result()
            except MVPError as error:
                console.print(f"Left out: {error}")
    finally:
        readers.shutdown(cancel_futures=True)
