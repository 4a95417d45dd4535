"""The job, which the plugin, `reconstruct` and the benchmarks all run: choose views, predict, compact, refine."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.capture.selection import choose_views, cover
from mvp_nerfstudio.evaluation.spot_check import SpotCheck
from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians, Splat
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.memory import check_memory
from mvp_nerfstudio.network.head import BACKGROUND
from mvp_nerfstudio.network.prediction import Prediction
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.render import near_plane
from mvp_nerfstudio.report import MVPError, console, progress
from mvp_nerfstudio.settings import Settings, default_settings
from mvp_nerfstudio.splat import compaction
from mvp_nerfstudio.splat.backdrop import add_backdrop
from mvp_nerfstudio.splat.refinement import Refinement

MAX_COMPACTION_COST_DB = 3.0
BUDGET_FACTORS = (1, 2, 4)
BACKDROP_GAUSSIANS, BACKDROP_FRAMES, BACKDROP_RESOLUTION = 5000, 64, 192


class Job:
    """One capture's way to a splat, from the frames `inputs`. `psnr` tells what each phase has done."""

    def __init__(self, capture: Capture, inputs: Sequence[int], settings: Settings, near: float | None = None) -> None:
        self.capture, self.inputs, self.settings = capture, list(inputs), settings
        self.near = near or near_plane(capture.poses[self.inputs])
        self.check = SpotCheck(capture, inputs, settings.input_resolution, self.near)
        self.psnr: dict[str, float] = {}
        self._network: MVPNetwork | None = None

    @staticmethod
    def plan(capture: Capture, network: MVPNetwork, *, raw: bool = False, **choices: int | None) -> "Job":
        """With the defaults for this capture and network, and the user's `choices` among the `Settings`.

        The job holds the network only until it has predicted, so that its memory can serve what follows.
        """
        settings = default_settings(capture.device, network.predictor, len(capture), capture.long_side)
        settings = settings.overridden(**choices)
        first, count = capture.cameras[0].within(settings.input_resolution), min(settings.num_views, len(capture))
        check_memory(network, settings, count, first.height * first.width, raw=raw)
        job = Job(capture, choose_views(capture.poses, settings.num_views, network.config.group_size), settings)
        job._network = network
        return job

    @torch.no_grad()
    def predict(self) -> tuple[Prediction, ViewSet]:
        """The network's output, and its input."""
        network, self._network = self._network, None
        assert network is not None, "only a planned job predicts, and only once"
        may_turn = network.predictor.takes_turned_photos
        views = self.capture.view_set(self.inputs, self.settings.input_resolution, may_turn=may_turn)
        return network.encode(views), views

    def _unmasked(self, stream: Iterable[Gaussians]) -> Iterator[Gaussians]:
        """The stream on the capture's device, with the Gaussians of masked and empty pixels transparent."""
        for index, gaussians in zip(self.inputs, stream, strict=True):
            gaussians = gaussians.to(self.capture.device)
            camera, photo = self.capture.frame(index, self.settings.input_resolution)
            if photo.mask is not None or photo.alpha is not None:
                shown = photo.counted if photo.alpha is None else photo.counted * (photo.alpha > 127)
                gaussians.opacity_sh[:, 0].masked_fill_(camera.look_up(shown, gaussians.means)[0] == 0, -1e6)
            yield gaussians

    def backed(self, splat: Splat, budget: int) -> Splat:
        """Ready to refine: with a backdrop, unless it is an object on its own, and the chosen harmonics."""
        if self.capture.background is None:
            chosen = cover(self.capture.poses, BACKDROP_FRAMES)
            self.capture.read_ahead(chosen)
            frames = [self.capture.frame(index, BACKDROP_RESOLUTION) for index in chosen]
            splat = add_backdrop(splat, frames, budget, self.near)
        return splat.with_sh_degree(self.settings.sh_degree)

    @torch.no_grad()
    def compact(
        self, stream: Iterable[Gaussians], cameras: Cameras, background: Float[Tensor, "3"] | float = BACKGROUND
    ) -> Splat:
        """`background` is what the network expects behind its Gaussians."""
        settings, cameras = self.settings, cameras.to(self.capture.device)
        views = self._unmasked(progress(stream, "Predicting Gaussians", len(cameras)))
        survivors = compaction.cull(self.check.watch(views), cameras, settings.max_gaussians)
        if len(survivors.clusters) == 0:
            raise MVPError(
                "The network predicted nothing visible. Check the weights, the masks and that the poses fit the photos."
            )
        self.psnr["prediction"] = self.check.raw_psnr(background)
        for factor in BUDGET_FACTORS:
            budget = factor * settings.max_gaussians
            console.print(f"Compacting to at most {budget:,} Gaussians")
            splat = compaction.merge(
                survivors, budget - min(max(BACKDROP_GAUSSIANS, budget // 50), budget // 4), self.near
            )
            splat = self.backed(splat, budget)
            self.psnr["compaction"] = self.check.psnr(splat)
            cost = self.psnr["prediction"] - self.psnr["compaction"]
            if cost <= MAX_COMPACTION_COST_DB:
                break
            grows = settings.budget_may_grow and factor != BUDGET_FACTORS[-1] and len(survivors.clusters) > budget
            console.print(f"That costs {cost:.1f} dB against the raw prediction{': raising the budget' * grows}.")
            if not grows:
                break
        return splat

    def feed_forward(self) -> Splat:
        """Predict and compact."""
        prediction = self.predict()[0]
        return self.compact(prediction.drained(), prediction.cameras, prediction.background).drawable()

    def refine(self, splat: Splat, seed: int = 0) -> Iterator[Splat]:
        """The splat after each step. The next step may write into it."""
        if self.settings.steps == 0:
            return
        refinement = Refinement(splat, self.capture, self.settings.steps, self.near, seed)
        for _ in progress(range(refinement.steps), "Refining", refinement.steps):
            refinement.step()
            yield refinement.splat

    def refined(self, splat: Splat, seed: int = 0) -> Splat:
        for stepped in self.refine(splat, seed):
            splat = stepped
        self.psnr["refinement"] = self.check.psnr(splat)
        return splat
