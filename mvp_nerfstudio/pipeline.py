"""The job, which the plugin, `reconstruct` and the benchmarks all run: choose views, predict, compact, refine."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.capture.selection import Viewpoints, cover
from mvp_nerfstudio.evaluation.judges import MOST_JUDGES, Judges
from mvp_nerfstudio.evaluation.spot_check import SpotCheck
from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians, Splat
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.memory import check_memory
from mvp_nerfstudio.network.feeding import fed_size, fed_views, in_whole_groups
from mvp_nerfstudio.network.head import BACKGROUND
from mvp_nerfstudio.network.prediction import Prediction
from mvp_nerfstudio.network.windows import Windows
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.render import near_plane
from mvp_nerfstudio.report import MVPError, console, progress, quiet
from mvp_nerfstudio.settings import LIMITS, Quality, Settings, default_settings
from mvp_nerfstudio.splat import compaction
from mvp_nerfstudio.splat.backdrop import add_backdrop
from mvp_nerfstudio.splat.compaction import Survivors
from mvp_nerfstudio.splat.refinement import Refinement
from mvp_nerfstudio.splat.review import Review
from mvp_nerfstudio.splat.reviser import Reviser
from mvp_nerfstudio.splat.schedule import growth_steps
from mvp_nerfstudio.stereo.survey import Survey
from mvp_nerfstudio.weight_sources import Origin

Background = Float[Tensor, "3"] | float

MAX_COMPACTION_COST_DB = 3.0
BUDGET_FACTORS = (1, 2, 4)
BACKDROP_GAUSSIANS, BACKDROP_FRAMES, BACKDROP_RESOLUTION = 4000, 48, 96
# The share of the budget that compaction fills, if refinement is long enough to grow the rest.
START_SHARE = 0.5
# The near plane is no farther than this share of the depth of the closest frames.
NEAR_SHARE = 0.03


class _NetworkOutOfMemory(torch.OutOfMemoryError):
    """In the network's stages, where a smaller budget would not help."""


class Job:
    """One capture's way to a splat, from the frames `inputs`. `psnr` tells what each phase has done.

    Running out of a GPU's memory changes `inputs` and `settings`, so they are final only after the prediction.
    """

    # These are set by `plan`.
    origin: Origin | None
    device: torch.device
    """The network's."""
    group_size: int
    input_size: tuple[int, int]
    """The height and width that the network is fed."""

    def __init__(
        self,
        capture: Capture,
        inputs: Sequence[int],
        settings: Settings,
        near: float | None = None,
        survey: Survey | None = None,
    ) -> None:
        self.capture, self.settings, self.survey = capture, settings, survey or Survey.of(capture)
        self.near = near or near_plane(capture.poses[list(inputs)])
        self.psnr: dict[str, float] = {}
        # Whether a prediction that is no better than a flat colour is an error.
        self.refuses_flat = False
        self.reviser: Reviser | None = None
        self._network: MVPNetwork | None = None
        self._windows: Windows | None = None
        self._kept: Splat | None = None
        self._take(inputs)

    def _take(self, inputs: Sequence[int]) -> None:
        self.inputs, self.check = (
            list(inputs),
            SpotCheck(self.capture, inputs, self.settings.input_resolution, self.near),
        )

    @staticmethod
    def plan(
        capture: Capture,
        network: MVPNetwork,
        quality: Quality = "default",
        *,
        raw: bool = False,
        match_exposure: bool = True,
        survey: Survey | None = None,
        withheld: Sequence[int] = (),
        **choices: int | None,
    ) -> "Job":
        """With the defaults for this capture and network, and the user's `choices` among the `Settings`.

        Only refinement sees the `withheld` frames. The job lets go of the network before that, to free its memory.
        """
        at_once = None if raw else network.predictor.views_at_once

        def checked_settings(viewpoints: Viewpoints) -> Settings:
            settings = default_settings(capture, viewpoints, network.predictor, quality)
            views = in_whole_groups(network.config, min(settings.num_views, len(capture) - len(withheld)))
            settings = replace(settings, num_views=views, match_exposure=match_exposure).overridden(**choices)
            height, width = fed_size(capture, [0], network.config, settings.input_resolution)
            views = min(settings.num_views, len(capture), at_once or len(capture))
            check_memory(network, settings, views, height * width, raw=raw)
            return settings

        if survey is None:
            # What cannot fit is refused before the survey reads the photos.
            checked_settings(Viewpoints(capture.poses))
            survey = Survey.of(capture)
        viewpoints, settings = survey.viewpoints, checked_settings(survey.viewpoints)
        windows = Windows(capture, viewpoints, network.config, settings.num_views, at_once, withheld)
        inputs = windows.frames
        near = near_plane(capture.poses[inputs])
        near = near if raw else min(near, NEAR_SHARE * float(viewpoints.depths.quantile(0.05)))
        job = Job(capture, inputs, settings, near, survey)
        job._network, job._windows = network, windows
        job.reviser = network.reviser and deepcopy(network.reviser).to(capture.device)
        job.origin, job.device, job.group_size = network.origin, network.device, network.config.group_size
        job.input_size = fed_size(capture, inputs, network.config, settings.input_resolution)
        return job

    def _encode(self, frames: list[int]) -> tuple[Prediction, ViewSet]:
        assert self._network is not None, "only a planned job predicts, and only once"
        try:
            views = fed_views(self.capture, frames, self._network.predictor, self.settings.input_resolution)
            return self._network.encode(views), views
        except torch.OutOfMemoryError as error:
            raise _NetworkOutOfMemory(*error.args) from error

    @torch.no_grad()
    def predict(self) -> tuple[Prediction, ViewSet]:
        """The network's output for all the inputs at once, and its input."""
        return self._within_memory(lambda: self._encode(self.inputs))

    def _within_memory[T](self, work: Callable[[], T]) -> T:
        """Do the network's work, again and smaller each time that a GPU's memory runs out."""
        has_fewer_views = False
        while True:
            try:
                result, self._network = work(), None
                return result
            except _NetworkOutOfMemory:
                if not self._take_fewer_views():
                    raise
            except torch.OutOfMemoryError:
                remedies = [self._take_fewer_views, self._halve_budget]
                if not any(remedy() for remedy in (reversed(remedies) if has_fewer_views else remedies)):
                    raise
            has_fewer_views = True
            # Only here, past the handlers, does no traceback hold the failed attempt's tensors.
            gc.collect()

    def _take_fewer_views(self) -> bool:
        if (before := self._windows) is None or (after := before.halved()) is None:
            return False
        views = f"{after.count} views, not {len(self.inputs)}"
        if after.count == len(self.inputs):
            views = f"{after.largest} views at a time, not {before.largest}"
        console.print(f"The GPU ran out of memory: trying again with {views}.")
        self._windows, self.settings = after, replace(self.settings, num_views=after.count, budget_may_grow=False)
        self._take(after.frames)
        return True

    def _halve_budget(self) -> bool:
        before = self.settings.max_gaussians
        if (budget := before // 2) < LIMITS["max_gaussians"][0]:
            return False
        console.print(f"The GPU ran out of memory: trying again with a budget of {budget:,} Gaussians, not {before:,}.")
        self.settings = replace(self.settings, max_gaussians=budget, budget_may_grow=False)
        self._take(self.inputs)
        return True

    def _unmasked(self, frames: list[int], stream: Iterable[Gaussians]) -> Iterator[Gaussians]:
        """The stream on the capture's device, with the Gaussians of masked and empty pixels transparent."""
        for index, gaussians in zip(frames, stream, strict=True):
            gaussians = gaussians.to(self.capture.device)
            camera, photo = self.capture.frame(index, self.settings.input_resolution)
            if photo.mask is not None or photo.alpha is not None:
                gaussians.opacity_sh[:, 0].masked_fill_(camera.look_up(photo.shown, gaussians.means)[0] == 0, -1e6)
            yield gaussians

    def backed(self, splat: Splat, budget: int) -> Splat:
        """Ready to refine: with a backdrop, unless it is an object on its own, and the chosen harmonics."""
        if len(splat) == 0:
            raise MVPError(
                "The network predicted nothing visible. Check the weights, the masks and that the poses fit the photos."
            )
        if self.capture.background is None:
            chosen = (self._windows or self.survey.viewpoints).cover(BACKDROP_FRAMES)
            self.capture.read_ahead(chosen)
            frames = [self.capture.frame(index, BACKDROP_RESOLUTION) for index in chosen]
            splat = add_backdrop(splat, frames, budget, self.near)
        return splat.with_sh_degree(self.settings.sh_degree)

    @property
    def _start_budget(self) -> int:
        grows = growth_steps(self.settings.steps, self.survey.viewpoints.worth)
        return int(self.settings.max_gaussians * (START_SHARE if len(grows) >= 2 else 1))

    def _cull(
        self, frames: list[int], stream: Iterable[Gaussians], cameras: Cameras, budget: int, watched: bool = True
    ) -> Survivors:
        views = self._unmasked(frames, progress(stream, "Predicting Gaussians", len(cameras)))
        return compaction.cull(self.check.watch(views) if watched else views, cameras.to(self.capture.device), budget)

    def _share(self, budget: int, views: int) -> int:
        """What so many of the inputs get of the budget."""
        return (budget - min(BACKDROP_GAUSSIANS, budget // 4)) * views // len(self.inputs)

    def _refuse_flat(self, splat: Splat, background: Background) -> None:
        """On the network's own inputs, where a good one cannot fail for want of views, and before the backdrop."""
        chosen = cover(self.capture.poses[self.inputs], MOST_JUDGES)
        judges = Judges(self.capture, [self.inputs[view] for view in chosen])
        if not (score := judges.psnr(splat, self.near, background)) > (flat := judges.flat_psnr()):
            name = self.origin.path if self.origin else "the network"
            raise MVPError(
                f"The prediction of {name} is no better than a flat colour ({score:.1f} dB against {flat:.1f} dB on "
                "its own inputs). Those weights are untrained or damaged, or the poses do not fit the photos."
            )

    def _reviewed(self, parts: list[Splat], background: Background, budget: int) -> Splat:
        """All windows together, since each has Gaussians in the others' views."""
        capture, settings = self.capture, self.settings
        # Photos that the prediction has not seen show its faults best.
        frames = self._windows.with_those_between if self.reviser and self._windows else self.inputs
        behind = torch.as_tensor(background if capture.background is None else capture.background).to(capture.device)
        review = Review(
            capture,
            frames,
            settings.input_resolution,
            self.near,
            behind.expand(3),
            match_exposure=settings.match_exposure,
        )
        return review.best(Splat.cat(parts), self._share(budget, len(self.inputs)), settings.sh_degree, self.reviser)

    def _compacted(self, culled: Callable[[int], Iterable[tuple[Survivors, Background]]]) -> Splat:
        """`culled` gives each window's survivors for a budget. One that costs too much is reported, and may grow."""
        for factor in BUDGET_FACTORS:
            budget, parts, survived = factor * self._start_budget, list[Splat](), 0
            for survivors, behind in culled(budget):
                if not parts:
                    console.print(f"Compacting to at most {budget:,} Gaussians")
                parts.append(compaction.merge(survivors, self._share(budget, len(survivors.cameras))))
                survived, background = survived + len(survivors.clusters), behind
                del survivors
            splat = self._reviewed(parts, background, budget)
            if factor == 1:
                self.psnr["prediction"] = self.check.raw_psnr(background)
                if self.refuses_flat:
                    self._refuse_flat(splat, background)
            splat = self.backed(splat, budget)
            self.psnr["compaction"] = self.check.psnr(splat)
            cost = self.psnr["prediction"] - self.psnr["compaction"]
            if cost <= MAX_COMPACTION_COST_DB:
                break
            grows = self.settings.budget_may_grow and factor != BUDGET_FACTORS[-1] and survived > budget
            console.print(f"That costs {cost:.1f} dB against the raw prediction{': raising the budget' * grows}.")
            if not grows:
                break
        return splat

    @torch.no_grad()
    def compact(self, stream: Iterable[Gaussians], cameras: Cameras, background: Background = BACKGROUND) -> Splat:
        """The prediction from all the inputs. `background` is what the network expects behind its Gaussians."""
        survivors = self._cull(self.inputs, stream, cameras, self._start_budget)
        return self._compacted(lambda _: [(survivors, background)])

    def _culled_windows(self, windows: list[list[int]], budget: int) -> Iterator[tuple[Survivors, Background]]:
        """Each is merged before the next is predicted, so memory does not grow with their number."""

        @quiet()
        def culled(frames: list[int]) -> tuple[Survivors, Background]:
            prediction, share = self._encode(frames)[0], self._share(budget, len(frames))
            watched = budget == self._start_budget
            return self._cull(frames, prediction.drained(), prediction.cameras, share, watched), prediction.background

        return map(culled, progress(windows, "Predicting window by window", len(windows)))

    def _predict_and_compact(self) -> Splat:
        if self._windows and len(windows := self._windows.each) > 1:
            return self._compacted(partial(self._culled_windows, windows))
        prediction = self._encode(self.inputs)[0]
        return self.compact(prediction.drained(), prediction.cameras, prediction.background)

    @torch.no_grad()
    def feed_forward(self) -> Splat:
        """Predict and compact."""
        kept, self._kept = self._kept, None
        return self._within_memory(self._predict_and_compact).drawable() if kept is None else kept

    def keep_feed_forward(self) -> Splat:
        """`feed_forward`, whose next call gives this splat again."""
        self._kept = self.feed_forward()
        return self._kept

    def refinement(self, splat: Splat, seed: int = 0) -> Refinement:
        """Iterating over it takes the steps."""
        settings = self.settings
        return Refinement(
            splat,
            self.capture,
            settings.steps,
            self.near,
            seed,
            self.survey.viewpoints,
            budget=settings.max_gaussians,
            match_exposure=settings.match_exposure,
        )

    def refined(self, splat: Splat, seed: int = 0) -> Splat:
        if self.settings.steps:
            splat = self.refinement(splat, seed).finish()
        self.psnr["refinement"] = self.check.psnr(splat)
        return splat
