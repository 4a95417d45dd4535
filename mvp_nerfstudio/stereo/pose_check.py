"""Whether poses fit their photos. It needs no network, so it holds for any weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.capture.layouts.listing import some_of
from mvp_nerfstudio.capture.selection import Viewpoints
from mvp_nerfstudio.report import console
from mvp_nerfstudio.stereo.misfits import BLANK, misfits, strays
from mvp_nerfstudio.stereo.survey import CONTRAST, Survey, agreement, look_at

FRAMES = 32
# On real captures, right poses agree to 0.4 and more, and wrong or shuffled ones to 0.08 or less.
USUAL, POOR, MISFIT = 0.4, 0.15, 0.1
# Right poses may agree as little if the photos are fewer or smaller than this.
MIN_FRAMES, MIN_LONG_SIDE = 14, 200
OTHER_AXES = {"y and z": (1, -1, -1, 1), "x and y": (-1, -1, 1, 1), "x and z": (-1, 1, -1, 1)}
# Cameras that lie within this share of their subject's distance show no depth. A pan measures under 0.01.
ONE_SPOT = 0.02
# Wrong frames hide each other, so the survey is repeated without them, up to this often.
ROUNDS = 3


def agreement_near(capture: Capture, probes: Sequence[int], signs: tuple[int, ...] | None = None) -> float:
    """Of those of the `probes` that are near the first of them, among the frames there."""
    near = Viewpoints(capture.poses).gaps([probes[0]])[0].argsort()[:FRAMES].tolist()
    return agreement([look for frame, look in look_at(capture, near, signs).items() if frame in probes])


@dataclass(frozen=True)
class Verdict:
    agreement: float
    doubt: str | None = None
    """What to tell the user, if anything."""
    misfit: bool = False
    """Whether it is certain enough to call the run a failure."""
    left_out: tuple[int, ...] = ()
    """The frames whose poses do not fit the others'."""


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


def _shows_nothing(survey: Survey) -> str | None:
    """Why no poses would help these photos, if so."""
    looks = survey.looks.values()
    if not looks:
        return None
    if not any(look.detail or look.grey.std() > CONTRAST for look in looks):
        return (
            "The photos show no detail: they are blank, or masked all over. Check how they and their masks were saved."
        )
    detailed = [look for look in looks if look.detail > BLANK * look.grey.numel()]
    if detailed and survey.viewpoints.centres.norm(dim=1).max() < ONE_SPOT * median(look.depth for look in detailed):
        return (
            "The photos show no depth: they were taken from one spot, as in a pan from a tripod. "
            "Take them again, moving around the subject."
        )
    return None


def judge(capture: Capture, survey: Survey) -> Verdict:
    """The capture as a whole."""
    if (doubt := _shows_nothing(survey)) is None:
        return judge_poses(capture, survey.agreement)
    console.print(doubt)
    return Verdict(survey.agreement, doubt, misfit=True)


@dataclass(frozen=True)
class Screened:
    capture: Capture
    kept: list[int]
    """Its frames' numbers in the capture that was screened."""
    survey: Survey
    verdict: Verdict


def screen(
    capture: Capture, names: Sequence[str] | None = None, part: Callable[[list[int]], Capture] | None = None
) -> Screened:
    """Survey a capture, leave out the frames that do not fit, and judge the rest. A sound one is surveyed once.

    `part` makes a capture of some of the frames, in any frame of reference.
    """
    everyone, part = range(len(capture)), part or capture.part
    kept, survey = list(everyone), Survey.of(capture)
    worth = survey.viewpoints.worth

    def without(frames: list[int]) -> tuple[list[int], Capture, Survey]:
        rest = sorted(set(kept).difference(kept[frame] for frame in frames))
        capture.forget()
        return rest, (smaller := part(rest)), Survey.of(smaller)

    # Where the camera paused for most of the frames, all the others look like strays.
    far = strays(capture.poses)
    if far and not any(survey.looks[frame].share > USUAL for frame in far if frame in survey.looks):
        rest = without(far)
        if rest[2].looks and not _shows_nothing(rest[2]):
            (kept, capture, survey), worth = rest, worth.new_ones(len(worth))
    for _ in range(ROUNDS):
        if survey.agreement < POOR or _shows_nothing(survey):
            break
        wrong = misfits(capture, survey, spoilt=len(kept) < len(everyone))
        if not wrong or len(kept) - len(wrong) < 2:
            break
        kept, capture, survey = without(wrong)
    verdict = judge(capture, survey)
    if left_out := sorted(set(everyone).difference(kept)):
        named = some_of([names[frame] if names else str(frame) for frame in left_out])
        found = f"Left out {len(left_out)} of {len(everyone)} frames, whose poses do not fit their photos: {named}."
        if most := bool(worth[left_out].sum() > worth[kept].sum()):
            found += " That is most of the capture, so solve its poses again."
        console.print(found)
        doubt = " ".join(filter(None, (verdict.doubt, found)))
        verdict = replace(verdict, doubt=doubt, misfit=verdict.misfit or most, left_out=tuple(left_out))
    return Screened(capture, kept, survey, verdict)
