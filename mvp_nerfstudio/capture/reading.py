"""From a capture's files to undistorted pinhole frames."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.capture.lenses import Lens
from mvp_nerfstudio.capture.photos import read_depth, read_header, read_photo
from mvp_nerfstudio.geometry.cameras import Cameras, stack
from mvp_nerfstudio.geometry.views import camera_fault
from mvp_nerfstudio.report import MVPError

# What holds for all of a capture's photos is found from so many of them, at this size.
SAMPLES, SAMPLE_SIDE = 15, 256
# Photos with this share transparent show an object on its own. Less is a border, and counts as a mask.
CUT_OUT_SHARE = 0.2
# The levels that may be white in deep photos, each with the brightest byte at which it gives way to the next.
WHITES = {65535: 16, 4095: 64, 1023: 64, 255: 16, 1: -1}


@dataclass(frozen=True)
class Frame:
    path: Path
    mask: Path | None
    depth: Path | None
    camera: Cameras
    lens: Lens


def check_cameras(frames: Sequence[Frame]) -> None:
    if fault := camera_fault(stack([frame.camera for frame in frames])):
        raise MVPError(f"The camera of {frames[fault[0]].path} cannot be used: {fault[1]}. Mend or remove that frame.")


def not_a_pinhole(path: Path, kind: str) -> MVPError:
    advice = "ns-process-data --camera-type equirectangular cuts panoramas into such."
    if "FISHEYE" in kind:
        advice = "Name no data parser, and MVP's own undistorts this lens."
    return MVPError(f"{path} is {kind}. MVP takes perspective and fisheye photos. {advice}")


def white_level[T](deep: Sequence[T], read: Callable[[T, float], Photo]) -> float | None:
    """Of those deep photos, which `read` gives with a level as white. None if there are none."""
    for white, least in WHITES.items():
        if any(read(each, white).pixels.max().item() > least for each in deep):
            return white
    return None


@dataclass(frozen=True)
class Reader:
    """How a capture's photos are to be understood."""

    turned: bool = False
    """Whether to follow EXIF where a camera's shape cannot tell."""
    cut_out: bool = False
    """Whether they show an object on its own."""
    background: Float[Tensor, "3"] | None = None
    """What shows where they are transparent. None is white."""
    depth_unit: float | None = None
    """Of the depth maps, in the poses' unit. None leaves them unread."""
    white: float | None = None
    """The level that is white in deep photos."""

    @staticmethod
    def of(frames: Sequence[Frame], *, turned: bool = False) -> "Reader":
        """With `cut_out` and `white` found from photos spread over the capture."""
        sample = [(frame, read_header(frame.path)) for frame in frames[:: -(-len(frames) // SAMPLES)]]

        def small(frame: Frame, white: float | None = None) -> Photo:
            return Reader(turned, cut_out=True, white=white).read(frame, frame.camera.within(SAMPLE_SIDE))

        def empty_share(photo: Photo) -> float:
            return float(1 - photo.shown.sum() / photo.counted.sum().clamp_min(1))

        shares = [empty_share(small(frame)) if header.transparent else 0 for frame, header in sample]
        deep = [frame for frame, header in sample if header.deep]
        return Reader(turned, median(shares) >= CUT_OUT_SHARE, white=white_level(deep, small))

    @property
    def _color(self) -> Float[Tensor, "3"]:
        return torch.ones(3) if self.background is None else self.background

    def read(self, frame: Frame, camera: Cameras) -> Photo:
        """As it was taken, at the camera's size."""
        size, color = (camera.height, camera.width), tuple((255 * self._color).int().tolist())
        photo = read_photo(
            frame.path, frame.mask, *size, color, turned=self.turned, cut_out=self.cut_out, white=self.white
        )
        if self.depth_unit is None or frame.depth is None:
            return photo
        return replace(photo, depth=self.depth_unit * read_depth(frame.depth, *size) * photo.counted)

    def capture(self, frames: Sequence[Frame], long_side: int, device: torch.device) -> Capture:
        """No photo is read before it is asked for."""
        taken = [frame.camera.to(torch.float32).within(long_side) for frame in frames]
        known, pinholes = dict[Any, Tensor](), list[Cameras]()
        for frame, camera in zip(frames, taken, strict=True):
            key = (frame.lens, camera.height, camera.width, *camera.intrinsics.tolist())
            if key not in known:
                try:
                    known[key] = frame.lens.pinhole(camera).intrinsics
                except MVPError as error:
                    raise MVPError(f"The camera of {frame.path} cannot be used. {error}") from error
            pinholes.append(replace(camera, intrinsics=known[key]))

        def load(index: int) -> Photo:
            return frames[index].lens.undistort(self.read(frames[index], taken[index]), taken[index], pinholes[index])

        return Capture(pinholes, load, device, self._color if self.cut_out else None)
