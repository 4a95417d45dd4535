"""The whole job: predict, compact, refine."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras, canonical_frame
from mvp_nerfstudio.geometry.gaussians import Gaussians, Splat
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.network.head import BACKGROUND
from mvp_nerfstudio.network.model import MVPNetwork
from mvp_nerfstudio.render import NEAR_PLANE, drawing_device
from mvp_nerfstudio.report import MVPError, console, progress
from mvp_nerfstudio.scene import compaction
from mvp_nerfstudio.scene.agreement import Verdict, judge_poses
from mvp_nerfstudio.scene.backdrop import add_backdrop
from mvp_nerfstudio.scene.capture import Capture
from mvp_nerfstudio.scene.formats.ply import write_ply
from mvp_nerfstudio.scene.memory import check_memory
from mvp_nerfstudio.scene.refinement import Refinement
from mvp_nerfstudio.scene.selection import choose_views, cover
from mvp_nerfstudio.scene.settings import Settings, default_settings
from mvp_nerfstudio.scene.spot_check import SpotCheck

MAX_COMPACTION_COST_DB = 3.0
BUDGET_FACTORS = (1, 2, 4)
BACKDROP_GAUSSIANS, BACKDROP_FRAMES, BACKDROP_RESOLUTION = 5000, 64, 192


def near_plane(poses: Float[Tensor, "view 4 4"]) -> float:
    """The paper's near plane, in the units of the input views' poses."""
    return NEAR_PLANE / canonical_frame(poses).scale


class Compactor:
    """Turns the prediction from a capture's `inputs` into a splat, and measures what that costs."""

    def __init__(self, capture: Capture, inputs: Sequence[int], settings: Settings) -> None:
        self.capture, self.settings, self.near = capture, settings, near_plane(capture.poses[list(inputs)])
        self.check = SpotCheck(capture, inputs, settings.input_resolution, self.near)
        self.inputs = inputs
        self.psnr: dict[str, float] = {}

    def _unmasked(self, stream: Iterable[Gaussians]) -> Iterator[Gaussians]:
        """The stream on the capture's device, with the Gaussians of masked and empty pixels transparent."""
        for index, gaussians in zip(self.inputs, stream, strict=True):
            gaussians = gaussians.to(self.capture.device)
            camera, photo = self.capture.frame(index, self.settings.input_resolution)
            if photo.mask is not None or photo.alpha is not None:
                shown = photo.counted if photo.alpha is None else photo.counted * (photo.alpha > 127)
                gaussians.opacity_sh[:, 0].masked_fill_(camera.look_up(shown, gaussians.means)[0] == 0, -1e6)
            yield gaussians

    @torch.no_grad()
    def compact(
        self, stream: Iterable[Gaussians], cameras: Cameras, background: Float[Tensor, "3"] | float = BACKGROUND
    ) -> Splat:
        """`background` is what the network expects behind its Gaussians."""
        capture, settings, cameras = self.capture, self.settings, cameras.to(self.capture.device)
        views = self._unmasked(progress(stream, "Predicting Gaussians", len(cameras)))
        survivors = compaction.cull(self.check.watch(views), cameras, settings.max_gaussians)
        if len(survivors.clusters) == 0:
            raise MVPError(
                "The network predicted nothing visible. Check the weights, the masks and that the poses fit the photos."
            )
        self.psnr["prediction"] = self.check.raw_psnr(background)
        backed = cover(capture.poses, BACKDROP_FRAMES) if capture.background is None else []
        capture.read_ahead(backed)
        frames = [capture.frame(index, BACKDROP_RESOLUTION) for index in backed]
        for factor in BUDGET_FACTORS:
            budget = factor * settings.max_gaussians
            console.print(f"Compacting to at most {budget:,} Gaussians")
            splat = compaction.merge(
                survivors, budget - min(max(BACKDROP_GAUSSIANS, budget // 50), budget // 4), self.near
            )
            splat = (add_backdrop(splat, frames, budget, self.near) if frames else splat).with_sh_degree(
                settings.sh_degree
            )
            self.psnr["compaction"] = self.check.psnr(splat)
            cost = self.psnr["prediction"] - self.psnr["compaction"]
            if cost <= MAX_COMPACTION_COST_DB:
                break
            grows = settings.budget_may_grow and factor != BUDGET_FACTORS[-1] and len(survivors.clusters) > budget
            console.print(f"That costs {cost:.1f} dB against the raw prediction{': raising the budget' * grows}.")
            if not grows:
                break
        return splat


def choose_inputs(
    capture: Capture, network: MVPNetwork, settings: Settings, *, raw: bool = False
) -> tuple[list[int], ViewSet]:
    """The frames that cover the capture, and their images and cameras as the network takes them."""
    first, count = capture.cameras[0].within(settings.input_resolution), min(settings.num_views, len(capture))
    check_memory(network.config, settings, count, first.height * first.width, network.device, raw=raw)
    inputs = choose_views(capture.poses, settings.num_views, network.config.group_size)
    # The paper's network has never seen a photo on its side. To the sweep it is all one.
    return inputs, capture.view_set(inputs, settings.input_resolution, may_turn=network.config.stereo_hint)


@dataclass(frozen=True)
class Reconstruction:
    splat: Splat
    """In the frame of the poses that were given."""
    inputs: list[int]
    """The images that the network saw, in its order."""
    psnr: dict[str, float]
    """After "prediction", "compaction" and "refinement", on windows of a few of the images."""
    poses: Verdict
    """How well they fit the images."""
    seconds: float

    def save_ply(self, path: str | Path) -> None:
        write_ply(self.splat, Path(path))


def reconstruct(
    images: Float[Tensor, "view 3 height width"],
    intrinsics: Float[Tensor, "view 4"],
    camera_to_world: Float[Tensor, "view 4 4"],
    *,
    weights: str | Path | MVPNetwork = "auto",
    num_views: int | None = None,
    input_resolution: int | None = None,
    resolution: int | None = None,
    max_gaussians: int | None = None,
    sh_degree: int | None = None,
    steps: int | None = None,
    device: torch.device | str | None = None,
    seed: int = 0,
) -> Reconstruction:
    """Make a splat from undistorted photos, given as to `MVPNetwork.predict` but in any order.

    Options left at None follow the device and the weights, as in `ns-train mvp`.
    """
    start = perf_counter()
    photos = ViewSet.checked(images, intrinsics, camera_to_world)
    network = weights if isinstance(weights, MVPNetwork) else MVPNetwork.from_pretrained(weights, device=device)
    drawing = drawing_device(torch.device(device or network.device))
    long_side = min(resolution or sys.maxsize, max(images.shape[2:]))
    settings = default_settings(drawing, network.config, len(images), long_side).overridden(
        num_views=num_views,
        input_resolution=input_resolution,
        resolution=resolution,
        max_gaussians=max_gaussians,
        sh_degree=sh_degree,
        steps=steps,
    )
    # Working in the canonical frame keeps float32 accurate, whatever the caller's origin and unit.
    to_canonical = canonical_frame(photos.cameras.camera_to_world)
    capture = Capture.of(ViewSet(images, photos.cameras.moved(to_canonical)), settings.resolution, drawing)
    inputs, views = choose_inputs(capture, network, settings)
    compactor, fit = Compactor(capture, inputs, settings), judge_poses(capture)
    with torch.no_grad():
        prediction = network.encode(views)
    del network, views
    splat = compactor.compact(prediction.drained(), prediction.cameras, prediction.background)
    refinement = Refinement(splat, capture, settings.steps, compactor.near, seed)
    for _ in progress(range(settings.steps), "Refining", settings.steps):
        refinement.step()
    psnr = compactor.psnr | {"refinement": compactor.check.psnr(refinement.splat)}
    return Reconstruction(
        refinement.splat.drawable().moved(to_canonical.inverse()), inputs, psnr, fit, perf_counter() - start
    )
