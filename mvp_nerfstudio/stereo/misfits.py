"""Finding the single frames whose poses do not fit their photos.

A frame that the survey confirms is a witness: its pixels lie at known points. Seen through any other frame's pose,
those points must show the same pattern in that frame's photo. A frame is never a misfit for want of overlap alone.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.capture.selection import PAUSE, Poses, Viewpoints
from mvp_nerfstudio.geometry.cameras import stack
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.stereo.depth import COARSE_SIDE
from mvp_nerfstudio.stereo.matching import VARIANCE_FLOOR, WINDOW
from mvp_nerfstudio.stereo.survey import Look, Survey, brightness_and_detail

# A witness has this share of its detail confirmed, and this much of the share that the capture's better frames have.
# Two frames that have swapped poses confirm each other in part.
WITNESS, OF_THE_BETTER = 0.4, 0.6
# A smaller share does not speak for a frame.
SUPPORTED = 0.25
# So many witnesses are asked. One answers if this share of its points is in view.
ASKED, IN_VIEW = 6, 0.15
# With a witness within each gap, in radians, a right pose correlates better than this. A wrong one hardly does.
NEAR_GAP, NEAR_FIT = 0.5, 0.3
FAR_GAP, FAR_FIT = 1.2, 0.12
# A right pose seldom does worse than this with any witness.
POOR_FIT = 0.2
# Two other frames within this gap should confirm a frame.
CROWDED = 0.4
# No frame is of any use to one that is this far from all, or to one that is so far and outside the capture too.
ALONE, ALONE_OUTSIDE = 4.0, 1.5
# A photo with less detail than this share of its pixels fits any pose.
BLANK = 0.02
# Cameras this many times as far out as all the others are outside the capture, and strays.
OUTSIDE, STRAY = 2, 10


class Testimony(NamedTuple):
    fit: float
    """The best correlation with a witness."""
    gap: float
    """To the nearest witness that shows some of the same."""

    @property
    def vouches(self) -> bool:
        return self.fit >= NEAR_FIT

    @property
    def contradicts(self) -> bool:
        return (self.gap < NEAR_GAP and self.fit < NEAR_FIT) or (self.gap < FAR_GAP and self.fit < FAR_FIT)


def _correlation(a: Float[Tensor, "view height width"], b: Tensor) -> Float[Tensor, "view height width"]:
    planes = F.pad(torch.stack([a, b, a * a, b * b, a * b]), (WINDOW // 2,) * 4, mode="replicate")
    a, b, aa, bb, ab = planes.unfold(2, WINDOW, 1).mean(-1).unfold(3, WINDOW, 1).mean(-1)
    return (ab - a * b) * ((aa - a * a + VARIANCE_FLOOR) * (bb - b * b + VARIANCE_FLOOR)).rsqrt()


class Witnesses:
    def __init__(self, survey: Survey) -> None:
        shares = sorted(look.share for look in survey.looks.values()) or [0]
        least = max(WITNESS, OF_THE_BETTER * shares[len(shares) * 3 // 4])
        self.frames = [frame for frame, look in survey.looks.items() if look.share > least]
        self._looks: list[Look] = [survey.looks[frame] for frame in self.frames]

    def about(self, capture: Capture, frame: int, gaps: Float[Tensor, " witness"]) -> Testimony | None:
        """`gaps` are from that frame to each witness. None if its photo is too blank to tell."""
        camera, photo = capture.frame(frame, COARSE_SIDE)
        grey, detailed = brightness_and_detail(photo)
        if detailed.float().mean() < BLANK:
            return None
        nearest = gaps.argsort()[:ASKED].tolist()
        # Witnesses from other windows of the survey may have another shape.
        nearest = [each for each in nearest if self._looks[each].grey.shape == self._looks[nearest[0]].grey.shape]
        looks = [self._looks[each] for each in nearest]
        inverse, greys, sure = map(torch.stack, zip(*((x.inverse_depth, x.grey, x.sure) for x in looks), strict=True))
        points = stack([look.camera for look in looks]).unproject(1 / inverse)
        maps = torch.stack([grey, photo.counted.cpu()])[None]
        found, inside, _ = camera.to(torch.device("cpu"))[None].sample(maps, points)
        seen = inside[0] * sure * (found[0, 1] > 0.99)
        counts = seen.sum((1, 2))
        if not (answers := counts > IN_VIEW * sure.sum((1, 2))).any():
            return Testimony(0, torch.inf)
        fits = (seen * _correlation(found[0, 0], greys)).sum((1, 2)) / counts.clamp_min(1)
        return Testimony(float(fits[answers].max()), float(gaps[nearest][answers].min()))


def strays(poses: Poses, factor: float = STRAY) -> list[int]:
    """Up to a third of the cameras, if they stand far out from the rest. Their distance would spoil a survey."""
    centres = poses[:, :3, 3].double()
    distances, order = (centres - centres.median(0).values).norm(dim=1).sort()
    beyond = range(max(4, len(poses) - len(poses) // 3), len(poses))
    first = next((rank for rank in beyond if distances[rank] > factor * distances[rank - 1]), len(poses))
    return sorted(order[first:].tolist())


def misfits(capture: Capture, survey: Survey, *, spoilt: bool) -> list[int]:
    """The frames that witnesses contradict, and with them those that nothing confirms although something should.

    A capture is `spoilt` if some of its frames were left out before.
    """
    witnesses, viewpoints = Witnesses(survey), survey.viewpoints
    if not witnesses.frames:
        return []
    looked_at = list(survey.looks)
    shares = [survey.looks[looked_at[place]].share for place in viewpoints.nearest(looked_at).tolist()]
    doubted, outside = sorted(set(range(len(capture))).difference(witnesses.frames)), strays(capture.poses, OUTSIDE)
    capture.read_ahead(doubted)
    found, unconfirmed, unproven = set(), set(), {}
    for frame in doubted:
        gaps = viewpoints.gaps([frame])[0]
        if (testimony := witnesses.about(capture, frame, gaps[witnesses.frames])) is None or testimony.vouches:
            continue
        # The frames of a pause cannot confirm each other.
        (first, second), (nearest, _) = gaps.masked_fill(gaps < PAUSE, torch.inf).topk(2, largest=False)
        unproven[frame] = int(nearest)
        if testimony.contradicts or first > (ALONE_OUTSIDE if frame in outside else ALONE):
            found.add(frame)
        elif (second < CROWDED and shares[frame] < SUPPORTED) or (testimony.gap < ALONE and testimony.fit < POOR_FIT):
            unconfirmed.add(frame)
    # Shiny or bare things go unconfirmed too, so that counts only where some poses are known to be wrong.
    found |= unconfirmed if found or spoilt else set()
    # Wrong poses come in runs, so a frame that no witness vouches for goes with its nearest.
    while more := {frame for frame, nearest in unproven.items() if nearest in found} - found:
        found |= more
    return sorted(found)


def misfits_among(others: Capture, capture: Capture, survey: Survey, *, strict: bool) -> list[int]:
    """Of frames that took no part in the survey of `capture`. If `strict`, all that no witness vouches for."""
    witnesses, found = Witnesses(survey), list[int]()
    if not witnesses.frames:
        return found
    poses, depths = capture.poses[witnesses.frames], survey.viewpoints.depths[witnesses.frames]
    for frame, pose in enumerate(others.poses):
        nearest = (poses[:, :3, 3] - pose[:3, 3]).norm(dim=1).argmin()
        gaps = Viewpoints(torch.cat([pose[None], poses]), torch.cat([depths[nearest, None], depths])).gaps([0])[0, 1:]
        try:
            testimony = witnesses.about(others, frame, gaps)
        except MVPError:
            # Scoring names a photo that cannot be read.
            continue
        if testimony and not testimony.vouches and (strict or testimony.contradicts or gaps.min() > ALONE):
            found.append(frame)
    return found
