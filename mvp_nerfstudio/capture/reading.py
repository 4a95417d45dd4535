"""From a capture's files to undistorted pinhole frames."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.capture.lenses import Lens
from mvp_nerfstudio.capture.photos import read_depth, read_photo
from mvp_nerfstudio.geometry.cameras import Cameras, stack
from mvp_nerfstudio.geometry.views import camera_fault
from mvp_nerfstudio.report import MVPError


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
    return MVPError(
        f"{path} is {kind}. MVP takes perspective and fisheye photos. "
        "ns-process-data --camera-type equirectangular cuts panoramas into such."
    )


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

    @property
    def _color(self) -> Float[Tensor, "3"]:
        return torch.ones(3) if self.background is None else self.background

    def read(self, frame: Frame, camera: Cameras) -> Photo:
        """As it was taken, at the camera's size."""
        size, color = (camera.height, camera.width), tuple((255 * self._color).int().tolist())
        photo = read_photo(frame.path, frame.mask, *size, color, turned=self.turned, cut_out=self.cut_out)
        if self.depth_unit is None or frame.depth is None:
            return photo
        return replace(photo, depth=self.depth_unit * read_depth(frame.depth, *size))

    def capture(self, frames: Sequence[Frame], long_side: int, device: torch.device) -> Capture:
        """No photo is read before it is asked for."""
        taken = [frame.camera.to(torch.float32).within(long_side) for frame in frames]
        known, pinholes = dict[Any, Tensor](), list[Cameras]()
        for frame, camera in zip(frames, taken, strict=True):
            key = (frame.lens, camera.height, camera.width, *camera.intrinsics.tolist())
            if key not in known:
                known[key] = frame.lens.pinhole(camera).intrinsics
            pinholes.append(replace(camera, intrinsics=known[key]))

        def load(index: int) -> Photo:
            return frames[index].lens.undistort(self.read(frames[index], taken[index]), taken[index], pinholes[index])

        return Capture(pinholes, load, device, self._color if self.cut_out else None)
