"""Whether poses fit their photos. It needs no network, so it holds for any weights."""

from collections.abc import Sequence
from dataclasses import dataclass

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.capture.selection import Viewpoints
from mvp_nerfstudio.report import console
from mvp_nerfstudio.stereo.survey import agreement, look_at

FRAMES = 32
# On real captures, right poses agree to 0.4 and more, and wrong or shuffled ones to 0.08 or less.
USUAL, POOR, MISFIT = 0.4, 0.15, 0.1
# Right poses may agree as little if the photos are fewer or smaller than this.
MIN_FRAMES, MIN_LONG_SIDE = 14, 200
OTHER_AXES = {"y and z": (1, -1, -1, 1), "x and y": (-1, -1, 1, 1), "x and z": (-1, 1, -1, 1)}


def agreement_near(capture: Capture, probes: Sequence[int], signs: tuple[int, ...] | None = None) -> float:
    """Of those of the `probes` that are near the first of them, among the frames there."""
    near = Viewpoints(capture.poses).gaps([probes[0]])[0].argsort()[:FRAMES].tolist()
    return agreement(look_at(capture, near, signs)[:, [frame in probes for frame in near]])


@dataclass(frozen=True)
class Verdict:
    agreement: float
    doubt: str | None = None
    """What to tell the user, if anything."""
    misfit: bool = False
    """Whether it is certain enough to call the run a failure."""


def judge_poses(capture: Capture, share: float) -> Verdict:
    """`share` is the survey's agreement. It says at once what it finds, since the work that follows may be wasted."""
    if share >= POOR:
        return Verdict(share)
    found = f"the photos confirm {share:.0%} of each other's detail, where {USUAL:.0%} or more is usual"
    best, axes = max((agreement_near(capture, range(len(capture)), signs), axes) for axes, signs in OTHER_AXES.items())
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
