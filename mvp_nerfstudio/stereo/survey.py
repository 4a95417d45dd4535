"""A first look at a whole capture: how far away each frame's subject is, and whether other frames confirm it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.capture.selection import Viewpoints
from mvp_nerfstudio.geometry.cameras import canonical_frame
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


@torch.no_grad()
def look_at(capture: Capture, frames: Sequence[int], signs: tuple[int, ...] | None = None) -> Float[Tensor, "3 view"]:
    """Each frame's usual depth, its pixels with detail, and those of them that the others confirm.

    `signs` multiply the columns of each pose.
    """
    views = capture.view_set(frames, SIDE, may_turn=signs is None)
    try:
        to_canonical = canonical_frame(views.cameras.camera_to_world)
    except MVPError:
        # They were all taken in a pause.
        return torch.zeros(3, len(frames))
    if min(views.pixels.shape[2:]) < MIN_SIDE:
        return torch.zeros(3, len(frames))
    cameras = views.cameras.moved(to_canonical)
    if signs is not None:
        cameras = replace(cameras, camera_to_world=cameras.camera_to_world * like(signs, cameras.intrinsics))
    inverse, trust, _ = coarse_pass(ViewSet(views.pixels, cameras))
    grey = F.adaptive_avg_pool2d(views.images.mean(1), (trust.shape[1], trust.shape[2]))
    detailed = F.max_pool2d(grey, 3, 1, 1) + F.max_pool2d(-grey, 3, 1, 1) > CONTRAST
    depths = 1 / (to_canonical.scale * inverse.mean((1, 2)))
    return torch.stack([depths, detailed.sum((1, 2)), (trust * detailed).sum((1, 2))]).cpu()


def agreement(found: Float[Tensor, "3 view"]) -> float:
    """The share of the detail that `look_at` found confirmed."""
    return float(found[2].sum() / found[1].sum()) if found[1].any() else 1.0


@dataclass(frozen=True)
class Survey:
    viewpoints: Viewpoints
    agreement: float

    @staticmethod
    def of(capture: Capture) -> "Survey":
        guessed = Viewpoints(capture.poses)
        windows = guessed.windows(
            guessed.cover(min(guessed.distinct, max(ALL_UP_TO, guessed.distinct // ONE_IN))), WINDOW
        )
        found = torch.cat([look_at(capture, each) for each in progress(windows, "Surveying", len(windows))], dim=1)
        believed = found[2] > BELIEVED * found[1]
        if not believed.any():
            return Survey(guessed, agreement(found))
        frames = torch.tensor([frame for window in windows for frame in window])[believed].tolist()
        return Survey(Viewpoints(capture.poses, found[0, believed][guessed.nearest(frames)]), agreement(found))
