"""Whether poses fit their photos. It needs no network, so it holds for any weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.capture.selection import cover
from mvp_nerfstudio.geometry.cameras import canonical_frame
from mvp_nerfstudio.geometry.transfer import like
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.report import console
from mvp_nerfstudio.stereo.depth import COARSE_SIDE, MIN_SIDE, coarse_pass

SIDE = 2 * COARSE_SIDE
FRAMES = 32
# A pixel has detail if its neighbours' brightness spans this much.
CONTRAST = 0.03
# On real captures, right poses agree to 0.4 and more, and wrong or shuffled ones to about 0.05 or less.
USUAL, POOR, MISFIT = 0.4, 0.15, 0.07
# Right poses may agree as little if the photos are fewer or smaller than this.
MIN_FRAMES, MIN_LONG_SIDE = 14, 200
OTHER_AXES = {"y and z": (1, -1, -1, 1), "x and y": (-1, -1, 1, 1), "x and z": (-1, 1, -1, 1)}


@torch.no_grad()
def agreement(capture: Capture, probes: Sequence[int] = (), signs: tuple[int, ...] | None = None) -> float:
    """The share of the detail whose depth other frames confirm: of `probes`, or of frames all over.

    `signs` multiply the columns of each pose.
    """
    probes = list(probes[:: 1 + len(probes) // FRAMES])
    chosen = probes + [index for index in cover(capture.poses, FRAMES) if index not in probes]
    views = capture.view_set(chosen, SIDE, may_turn=signs is None)
    if min(views.pixels.shape[2:]) < MIN_SIDE:
        return 1.0
    cameras = views.cameras.moved(canonical_frame(views.cameras.camera_to_world))
    if signs is not None:
        cameras = replace(cameras, camera_to_world=cameras.camera_to_world * like(signs, cameras.intrinsics))
    trust = coarse_pass(ViewSet(views.pixels, cameras))[1][: len(probes) or None]
    grey = F.adaptive_avg_pool2d(views.images[: len(trust)].mean(1), (trust.shape[1], trust.shape[2]))
    detailed = F.max_pool2d(grey, 3, 1, 1) + F.max_pool2d(-grey, 3, 1, 1) > CONTRAST
    return float((trust * detailed).sum() / detailed.sum()) if detailed.any() else 1.0


@dataclass(frozen=True)
class Verdict:
    agreement: float
    doubt: str | None = None
    """What to tell the user, if anything."""
    misfit: bool = False
    """Whether it is certain enough to call the run a failure."""


def judge_poses(capture: Capture) -> Verdict:
    """It says at once what it finds, since the work that follows may be wasted."""
    if (share := agreement(capture)) >= POOR:
        return Verdict(share)
    found = f"the photos confirm {share:.0%} of each other's detail, where {USUAL:.0%} or more is usual"
    best, axes = max((agreement(capture, signs=signs), axes) for axes, signs in OTHER_AXES.items())
    causes = (
        "Check that the poses are camera-to-world and in the right order, the focal length, and the photos' overlap."
    )
    if best > max(POOR, 3 * share):
        doubt = f"The poses do not fit the photos: {found}. With each camera's {axes} axes negated it is {best:.0%}."
        verdict = Verdict(share, doubt, misfit=True)
    elif share < MISFIT and len(capture) >= MIN_FRAMES and capture.long_side >= MIN_LONG_SIDE:
        verdict = Verdict(share, f"The poses do not fit the photos: {found}. {causes}", misfit=True)
    else:
        verdict = Verdict(share, f"The poses may not fit the photos: {found}. {causes}")
    console.print(verdict.doubt)
    return verdict
