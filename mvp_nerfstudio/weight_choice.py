"""Which weights a capture gets. "auto" takes the released ones only where they have just done better on it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.evaluation.judges import MOST_JUDGES, Judges
from mvp_nerfstudio.memory import check_room_for_weights
from mvp_nerfstudio.network.config import RELEASED
from mvp_nerfstudio.network.feeding import views_in_time, views_to_cover
from mvp_nerfstudio.pipeline import Job
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.report import MVPError, console, one_line, quiet
from mvp_nerfstudio.settings import LEVELS, Quality
from mvp_nerfstudio.stereo.survey import Survey

# A trial withholds one frame in so many from both networks, and it needs this many frames in all.
JUDGES_ONE_IN, LEAST_JUDGES, LEAST_FRAMES = 5, 2, 6


@dataclass(frozen=True)
class Choice:
    job: Job
    reason: str | None = None
    """Why "auto" took the job's weights."""


def choose(
    capture: Capture,
    weights: str | Path | MVPNetwork,
    device: torch.device | str | None,
    quality: Quality = "default",
    *,
    raw: bool = False,
    match_exposure: bool = True,
    survey: Survey | None = None,
    **choices: int | None,
) -> Choice:
    """`Job.plan` for "auto", "released", "packaged", a path or a loaded network. Only "auto" falls back."""

    def plan(source: str | Path | MVPNetwork, survey: Survey | None = None, judges: list[int] | None = None) -> Job:
        network = source if isinstance(source, MVPNetwork) else MVPNetwork.from_pretrained(source, device=device)
        job = Job.plan(
            capture,
            network,
            quality,
            raw=raw and not judges,
            match_exposure=match_exposure,
            survey=survey,
            withheld=judges or (),
            **choices,
        )
        job.refuses_flat = not isinstance(source, MVPNetwork) and source != "packaged"
        return job

    if weights != "auto":
        return Choice(plan(weights, survey))
    job = plan("packaged", survey)
    if (reason := _reason_not_to_try(job, quality)) is None:
        winner, reason = _trial(job, partial(plan, survey=job.survey), raw=raw)
        job = winner or job
    assert job.origin is not None
    console.print(f"Using the {job.origin.source} weights, because {reason}.")
    return Choice(job, reason)


def _reason_not_to_try(packaged: Job, quality: Quality) -> str | None:
    viewpoints, device = packaged.survey.viewpoints, packaged.device
    if viewpoints.distinct < LEAST_FRAMES:
        return f"comparing them with the released ones takes {LEAST_FRAMES} frames from different places"
    if device.type == "cuda" or quality == "best":
        return None
    covering = views_to_cover(LEVELS[device.type, quality], viewpoints)
    wanted = max(covering, min(packaged.settings.num_views, len(viewpoints)))
    if wanted > (allowed := views_in_time(RELEASED, device, quality)):
        return (
            f"this capture takes {wanted} views, and at {quality} quality a CPU has time for {allowed} with the "
            "released ones"
        )
    return None


def judging_frames(survey: Survey) -> list[int]:
    """Each stands in the middle of a part of the capture."""
    return survey.viewpoints.cover(min(max(survey.viewpoints.distinct // JUDGES_ONE_IN, LEAST_JUDGES), MOST_JUDGES))


def _trial(packaged: Job, plan: Callable[..., Job], *, raw: bool) -> tuple[Job | None, str]:
    """The released weights' job if they win, and the reason either way.

    Both predictions are scored after compaction, as refinement would get them. `packaged` itself takes no part, so
    that its result is the same as if it had been asked for by name.
    """
    frames = judging_frames(packaged.survey)
    judges = Judges(packaged.capture, frames)
    try:
        check_room_for_weights(RELEASED, packaged.device)
        released = plan("released", judges=frames)
        console.print(f"Trying the released weights on {len(released.inputs)} views")
        theirs = judges.psnr(released.keep_feed_forward(), released.near)
        if released.settings.max_gaussians < packaged.settings.max_gaussians:
            return None, "the released ones fit in memory only with fewer Gaussians"
        with quiet():
            rival = plan("packaged", judges=frames)
            # The released weights have no reviser. Raw output skips ours, and refinement soon makes up for it.
            rival.reviser = None if raw or rival.settings.steps else rival.reviser
            ours = judges.psnr(rival.feed_forward(), rival.near)
        scores = f"{theirs:.1f} dB against the packaged ones' {ours:.1f} dB, on {len(frames)} frames that neither saw"
        if not theirs > ours:
            return None, f"the released ones scored only {scores}"
        return plan("released") if raw else released, f"they scored {scores}"
    except MVPError as error:
        return None, f"the released ones could not be used. {str(error).removesuffix('.')}"
    except MemoryError, torch.OutOfMemoryError:
        return None, "the released ones ran out of memory"
    # This is how torch reports a failed allocation on the CPU.
    except RuntimeError as error:
        return None, f"the released ones could not be run ({one_line(error)})"
