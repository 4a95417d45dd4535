"""The job, which the plugin, `reconstruct` and the benchmarks all run: choose views, predict, compact, refine."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.capture.selection import Viewpoints
from mvp_nerfstudio.evaluation.spot_check import SpotCheck
from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians, Splat
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.memory import check_memory
from mvp_nerfstudio.network.head import BACKGROUND
from mvp_nerfstudio.network.prediction import Prediction
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.render import near_plane
from mvp_nerfstudio.report import MVPError, console, progress, quiet
from mvp_nerfstudio.settings import Quality, Settings, default_settings
from mvp_nerfstudio.splat import compaction
from mvp_nerfstudio.splat.backdrop import add_backdrop
from mvp_nerfstudio.splat.compaction import Survivors
from mvp_nerfstudio.splat.refinement import Refinement
from mvp_nerfstudio.splat.schedule import growth_steps
from mvp_nerfstudio.stereo.survey import Survey

MAX_COMPACTION_COST_DB = 3.0
BUDGET_FACTORS = (1, 2, 4)
BACKDROP_GAUSSIANS, BACKDROP_FRAMES, BACKDROP_RESOLUTION = 4000, 48, 96
# The share of the budget that compaction fills, if refinement is long enough to grow the rest.
START_SHARE = 0.5
# The near plane is no farther than this share of the depth of the closest frames.
NEAR_SHARE = 0.03


class Job:
    """One capture's way to a splat, from the frames `inputs`. `psnr` tells what each phase has done."""

    def __init__(
        self,
        capture: Capture,
        inputs: Sequence[int],
        settings: Settings,
        near: float | None = None,
        survey: Survey | None = None,
    ) -> None:
        self.capture, self.inputs, self.settings = capture, list(inputs), settings
        self.near, self.survey = near or near_plane(capture.poses[self.inputs]), survey or Survey.of(capture)
        self.check = SpotCheck(capture, inputs, settings.input_resolution, self.near)
        self.psnr: dict[str, float] = {}
        self._network: MVPNetwork | None = None
        self._windows = [self.inputs]

    @staticmethod
    def plan(
        capture: Capture,
        network: MVPNetwork,
        quality: Quality = "default",
        *,
        raw: bool = False,
        match_exposure: bool = True,
        **choices: int | None,
    ) -> "Job":
        """With the defaults for this capture and network, and the user's `choices` among the `Settings`.

        The job holds the network only until it has predicted, so that its memory can serve what follows.
        """
        at_once = len(capture) if raw else network.predictor.views_at_once or len(capture)

        def checked_settings(viewpoints: Viewpoints) -> Settings:
            settings = default_settings(capture, viewpoints, network.predictor, quality).overridden(**choices)
            first = capture.cameras[0].within(settings.input_resolution)
            check_memory(
                network, settings, min(settings.num_views, len(capture), at_once), first.height * first.width, raw=raw
            )
            return replace(settings, match_exposure=match_exposure)

        # What cannot fit is refused before the survey reads the photos.
        checked_settings(Viewpoints(capture.poses))
        survey = Survey.of(capture)
        viewpoints, settings = survey.viewpoints, checked_settings(survey.viewpoints)
        windows = viewpoints.windows(viewpoints.cover(settings.num_views), at_once)
        windows = [viewpoints.in_groups(window, network.config.group_size) for window in windows]
        inputs = [frame for window in windows for frame in window]
        near = near_plane(capture.poses[inputs])
        near = near if raw else min(near, NEAR_SHARE * float(viewpoints.depths.quantile(0.05)))
        job = Job(capture, inputs, settings, near, survey)
        job._network, job._windows = network, windows
        return job

    @torch.no_grad()
    def predict(self, window: int = 0) -> tuple[Prediction, ViewSet]:
        """The network's output for a window of the inputs, and its input. Most jobs have one window."""
        network, frames = self._network, self._windows[window]
        assert network is not None, "only a planned job predicts, and only once"
        if window == len(self._windows) - 1:
            self._network = None
        may_turn = network.predictor.takes_turned_photos
        views = self.capture.view_set(frames, self.settings.input_resolution, may_turn=may_turn)
        return network.encode(views), views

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
            chosen = self.survey.viewpoints.cover(BACKDROP_FRAMES)
            self.capture.read_ahead(chosen)
            frames = [self.capture.frame(index, BACKDROP_RESOLUTION) for index in chosen]
            splat = add_backdrop(splat, frames, budget, self.near)
        return splat.with_sh_degree(self.settings.sh_degree)

    @property
    def _start_budget(self) -> int:
        grows = growth_steps(self.settings.steps, self.survey.viewpoints.worth)
        return int(self.settings.max_gaussians * (START_SHARE if len(grows) >= 2 else 1))

    def _cull(self, frames: list[int], stream: Iterable[Gaussians], cameras: Cameras, budget: int) -> Survivors:
        views = self._unmasked(frames, progress(stream, "Predicting Gaussians", len(cameras)))
        return compaction.cull(self.check.watch(views), cameras.to(self.capture.device), budget)

    @torch.no_grad()
    def compact(
        self, stream: Iterable[Gaussians], cameras: Cameras, background: Float[Tensor, "3"] | float = BACKGROUND
    ) -> Splat:
        """The prediction from all the inputs. `background` is what the network expects behind its Gaussians."""
        first_budget = self._start_budget
        survivors = self._cull(self.inputs, stream, cameras, first_budget)
        self.psnr["prediction"] = self.check.raw_psnr(background)
        for factor in BUDGET_FACTORS:
            budget = factor * first_budget
            console.print(f"Compacting to at most {budget:,} Gaussians")
            splat = self.backed(compaction.merge(survivors, _before_backdrop(budget), self.near), budget)
            self.psnr["compaction"] = self.check.psnr(splat)
            cost = self.psnr["prediction"] - self.psnr["compaction"]
            if cost <= MAX_COMPACTION_COST_DB:
                break
            may_grow = self.settings.budget_may_grow and factor != BUDGET_FACTORS[-1]
            grows = may_grow and len(survivors.clusters) > budget
            console.print(f"That costs {cost:.1f} dB against the raw prediction{': raising the budget' * grows}.")
            if not grows:
                break
        return splat

    @torch.no_grad()
    def _compact_by_windows(self) -> Splat:
        """Each window is predicted and compacted before the next, so memory does not grow with their number."""
        budget, parts = self._start_budget, []
        for window, frames in progress(enumerate(self._windows), "Predicting window by window", len(self._windows)):
            share = _before_backdrop(budget) * len(frames) // len(self.inputs)
            with quiet():
                prediction = self.predict(window)[0]
                survivors = self._cull(frames, prediction.drained(), prediction.cameras, share)
            parts.append(compaction.merge(survivors, share, self.near))
            del survivors
        splat = self.backed(Splat.cat(parts), budget)
        self.psnr |= {"prediction": self.check.raw_psnr(prediction.background), "compaction": self.check.psnr(splat)}
        return splat

    def feed_forward(self) -> Splat:
        """Predict and compact."""
        if len(self._windows) > 1:
            return self._compact_by_windows().drawable()
        prediction = self.predict()[0]
        return self.compact(prediction.drained(), prediction.cameras, prediction.background).drawable()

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


def _before_backdrop(budget: int) -> int:
    return budget - min(BACKDROP_GAUSSIANS, budget // 4)
