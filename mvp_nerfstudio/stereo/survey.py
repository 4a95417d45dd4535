"""A first look at a whole capture: how far away each frame's subject is, and whether other frames confirm it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.capture.selection import Viewpoints
from mvp_nerfstudio.geometry.cameras import Cameras, canonical_frame, stack
from mvp_nerfstudio.geometry.transfer import like
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.report import MVPError, progress
from mvp_nerfstudio.stereo.depth import COARSE_SIDE, MIN_SIDE, coarse_pass

SIDE = 2 * COARSE_SIDE
# Up to this many frames are all looked at, and of more, one in so many. Those between take their nearest's depth.
ALL_UP_TO, ONE_IN = 128, 2
WINDOW = 192
# A pixel has detail if its neighbours' brightness spans this much.
CONTRAST = 0.03
# A frame's depth is believed if this share of its detail is confirmed.
BELIEVED = 0.1

Map = Float[Tensor, "height width"]


def brightness_and_detail(photo: Photo) -> tuple[Map, Bool[Tensor, "height width"]]:
    grey = photo.image.mean(0, keepdim=True)
    detailed = F.max_pool2d(grey, 3, 1, 1) + F.max_pool2d(-grey, 3, 1, 1) > CONTRAST
    return grey[0].cpu(), (detailed[0] & (photo.counted > 0)).cpu()


@dataclass(frozen=True)
class Look:
    """What the coarse sweep found in one frame. The maps are small, and on the CPU."""

    camera: Cameras
    grey: Map
    inverse_depth: Map
    sure: Bool[Tensor, "height width"]
    """Where there is detail whose depth other frames confirm."""
    detail: float
    """How many pixels have detail."""
    confirmed: float
    """The same, each counted by how far its depth is trusted."""

    @property
    def depth(self) -> float:
        return 1 / float(self.inverse_depth.mean())

    @property
    def share(self) -> float:
        return self.confirmed / max(self.detail, 1)


@torch.no_grad()
def look_at(capture: Capture, frames: Sequence[int], signs: tuple[int, ...] | None = None) -> dict[int, Look]:
    """Nothing, if the frames cannot be swept. `signs` multiply the columns of each pose."""
    each_camera, photos = zip(*capture.alike(frames, SIDE, may_turn=signs is None), strict=True)
    cameras, pixels = stack(list(each_camera)).to(capture.device), torch.stack([photo.pixels for photo in photos])
    try:
        to_canonical = canonical_frame(cameras.camera_to_world)
    except MVPError:
        # They were all taken in a pause.
        return {}
    if min(pixels.shape[2:]) < MIN_SIDE:
        return {}
    if signs is not None:
        cameras = replace(cameras, camera_to_world=cameras.camera_to_world * like(signs, cameras.intrinsics))
    coarse, looks = coarse_pass(ViewSet(pixels, cameras.moved(to_canonical))), {}
    inverse, trust = (to_canonical.scale * coarse.inverse_depth).cpu(), coarse.trust.cpu()
    small = cameras.resized(trust.shape[1], trust.shape[2]).to(torch.device("cpu"))
    for view, (frame, photo) in enumerate(zip(frames, photos, strict=True)):
        grey, detailed = brightness_and_detail(photo.resized(small.height, small.width))
        confirmed = trust[view] * detailed
        counts = float(detailed.sum()), float(confirmed.sum())
        looks[frame] = Look(small[view], grey, inverse[view], confirmed > 0.5, *counts)
    return looks


def agreement(looks: Sequence[Look]) -> float:
    """The share of their detail that is confirmed."""
    detail = sum(look.detail for look in looks)
    return sum(look.confirmed for look in looks) / detail if detail else 1.0


@dataclass(frozen=True)
class Survey:
    viewpoints: Viewpoints
    looks: dict[int, Look]
    """By frame, for those that were looked at."""

    @property
    def agreement(self) -> float:
        return agreement(list(self.looks.values()))

    @staticmethod
    def of(capture: Capture) -> "Survey":
        guessed, looks = Viewpoints(capture.poses), dict[int, Look]()
        windows = guessed.windows(
            guessed.cover(min(guessed.distinct, max(ALL_UP_TO, guessed.distinct // ONE_IN))), WINDOW
        )
        for window in progress(windows, "Surveying", len(windows)):
            looks |= look_at(capture, window)
        if not (believed := [frame for frame, look in looks.items() if look.share > BELIEVED]):
            return Survey(guessed, looks)
        depths = torch.tensor([looks[frame].depth for frame in believed])
        return Survey(Viewpoints(capture.poses, depths[guessed.nearest(believed)]), looks)
