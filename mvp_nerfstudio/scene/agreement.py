"""Whether poses fit their photos. It needs no network, so it holds for any weights."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from mvp_nerfstudio.geometry.cameras import canonical_frame
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.network.stereo import COARSE_SIDE, MIN_SIDE, coarse_pass
from mvp_nerfstudio.scene.capture import Capture
from mvp_nerfstudio.scene.selection import cover

SIDE = 2 * COARSE_SIDE
FRAMES = 32
# A pixel has detail if its neighbours' brightness spans this much.
CONTRAST = 0.03
# On real captures, right poses agree to 0.4 and more, and those with wrong axes to 0.02 or less. A few right ones that
# are far apart may score as low, so they are never called a misfit.
USUAL, POOR, MISFIT, MIN_FRAMES = 0.4, 0.15, 0.05, 8


@torch.no_grad()
def agreement(capture: Capture, probes: Sequence[int] = ()) -> float:
    """The share of the detail whose depth other frames confirm: of `probes`, or of frames all over."""
    probes = list(probes[:: 1 + len(probes) // FRAMES])
    chosen = probes + [index for index in cover(capture.poses, FRAMES) if index not in probes]
    views = capture.view_set(chosen, SIDE, may_turn=True)
    if min(views.pixels.shape[2:]) < MIN_SIDE:
        return 1.0
    cameras = views.cameras.moved(canonical_frame(views.cameras.camera_to_world))
    trust = coarse_pass(ViewSet(views.pixels, cameras))[1][: len(probes) or None]
    grey = F.adaptive_avg_pool2d(views.images[: len(trust)].mean(1), (trust.shape[1], trust.shape[2]))
    detailed = F.max_pool2d(grey, 3, 1, 1) + F.max_pool2d(-grey, 3, 1, 1) > CONTRAST
    return float((trust * detailed).sum() / detailed.sum()) if detailed.any() else 1.0


def misfit(share: float, frames: int) -> bool:
    return share < MISFIT and frames >= MIN_FRAMES


def misgiving(share: float, frames: int) -> str | None:
    """What to tell the user of that agreement, if anything."""
    found = f"the photos confirm {share:.0%} of each other's detail, where {USUAL:.0%} or more is usual"
    if misfit(share, frames):
        return (
            f"The poses do not fit the photos: {found}. Check the poses' axes, that they are camera-to-world, "
            "the focal length, and that the photos overlap."
        )
    return (
        f"Expect a poor splat: {found}. The photos overlap little, or the poses are inexact." if share < POOR else None
    )
