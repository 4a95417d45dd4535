"""The Model: makes a splat with the transformer, and shows it to nerfstudio's viewer, renderer and exporter."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import torch
from jaxtyping import Float
from nerfstudio.cameras.cameras import Cameras as HostCameras
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.model_components import renderers
from nerfstudio.models.base_model import ModelConfig
from nerfstudio.models.splatfacto import SplatfactoModel
from torch import Tensor

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.evaluation.lpips import lpips
from mvp_nerfstudio.evaluation.metrics import picture_scores
from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians, Splat
from mvp_nerfstudio.geometry.harmonics import dc_to_color
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.network.prediction import Prediction
from mvp_nerfstudio.pipeline import Job
from mvp_nerfstudio.plugin.cameras import from_host
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.render import NEAR_PLANE, Rendering, drawing_device, render
from mvp_nerfstudio.render.panorama import render_rays
from mvp_nerfstudio.report import MVPError, exit_on_error
from mvp_nerfstudio.splat.refinement import Refinement
from mvp_nerfstudio.splat.subject import Subject
from mvp_nerfstudio.splat.surface_colors import surface_colors
from mvp_nerfstudio.weight_sources import ONCE_PACKAGED

NOT_EXPORTABLE = (
    "A raw run has view-dependent opacity, which a splat file cannot hold. "
    "Run ns-train mvp without --pipeline.model.output raw, and export that."
)
# A picture of depth spans no more than this multiple of its median, or the sky would take all its colours.
DEPTH_SPAN = 4


@dataclass
class MVPModelConfig(ModelConfig):
    _target: type = field(default_factory=lambda: MVPModel)
    weights: str = "auto"
    """auto, released, packaged or a file's path. auto takes the released ones where they do better on the capture."""
    max_gaussians: int | None = None
    """The splat's budget. None follows --quality and the capture's size."""
    sh_degree: int | None = None
    """The degree of the colours' spherical harmonics, 0 to 3. None follows --quality."""
    match_exposure: bool = True
    """Take each frame's exposure and white balance out of refinement. False is the protocol of published scores."""
    output: Literal["splat", "raw"] = "splat"
    """raw keeps the paper's output, for ns-eval: every pixel's Gaussian, view-dependent opacity, a white background
    and no refinement. It cannot be exported."""

    def setup(self, **kwargs: Any) -> "MVPModel":
        return (RawModel if self.output == "raw" else self._target)(self, **kwargs)


@contextmanager
def _untraced() -> Iterator[None]:
    """The viewer interrupts a frame by raising from a trace function, which could leave a kernel's lock held."""
    trace = sys.gettrace()
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(trace)


def _depth_to_look_at(
    depth: Float[Tensor, "height width 1"], accumulation: Float[Tensor, "height width 1"]
) -> Float[Tensor, "height width 1"]:
    """nerfstudio spreads its colours from the nearest pixel to the farthest, so empty ones lie only just behind."""
    shown = depth[accumulation > 0]
    if len(shown) == 0:
        return depth
    farthest = torch.minimum(shown.max(), DEPTH_SPAN * shown.median())
    return depth.clamp_max(farthest + 0.1 * (farthest - shown.min()))


class MVPModel(SplatfactoModel):
    """A SplatfactoModel only because `ns-export gaussian-splat` asks for one."""

    config: MVPModelConfig

    def populate_modules(self) -> None:
        self.splat, self.near = Splat.empty(), NEAR_PLANE
        self.crop_box, self.background_color = None, torch.zeros(3)
        # nerfstudio's crop box has torch warn of a harmless copy.
        warnings.filterwarnings("ignore", "To copy construct", module=OrientedBox.__module__)
        # A viewer sets this, to tell whether it shows depth as a picture or only hides its marks by it.
        self.viewer_shows_depth: Callable[[], bool] | None = None

    @property
    def splat(self) -> Splat:
        """During refinement it is put together only when it is asked for."""
        return self._splat.splat if isinstance(self._splat, Refinement) else self._splat

    @splat.setter
    def splat(self, splat: Splat) -> None:
        self._splat: Splat | Refinement = splat

    def follow(self, refinement: Refinement) -> None:
        self._splat = refinement

    def describe(self, capture: Capture, *, with_lpips: bool) -> None:
        self._cameras, self._with_lpips = capture.cameras, with_lpips
        if capture.background is not None:
            self.background_color = capture.background

    def predict(self, job: Job) -> None:
        splat = job.feed_forward()
        self.splat, self.near, self.config.sh_degree = splat, job.near, splat.sh_degree

    def move(self, change: Similarity) -> None:
        self.splat, self.near = self.splat.moved(change), self.near * change.scale

    def stored(self) -> dict[str, Any]:
        """What a checkpoint holds of the model."""
        # One value that is not finite makes the stock exporter drop every Gaussian.
        return {"near": self.near, "splat": self.splat.drawable().to("cpu").tensors()}

    def restore(self, stored: dict[str, Any], weights: dict[str, str]) -> None:
        self.near, self.splat = stored["near"], Splat(**stored["splat"]).to(drawing_device(self.device))
        if len({len(tensor) for tensor in self.splat.tensors().values()}) != 1:
            raise ValueError("the splat's tensors differ in length")
        self.config.sh_degree = self.splat.sh_degree

    def warm_up(self) -> None:
        """Compile or load the kernels now, so that the viewer's thread never has to."""
        render(Splat.empty().to(drawing_device(self.device)), Cameras(torch.ones(4), torch.eye(4), 1, 1))

    @property
    def gauss_params(self) -> dict[str, Tensor]:
        splat = self.splat
        return {
            "means": splat.means,
            "scales": splat.log_scales,
            "quats": splat.quats,
            "opacities": splat.opacity_logits[:, None],
            "features_dc": splat.color_dc,
            "features_rest": splat.color_rest,
        }

    @property
    def colors(self) -> Float[Tensor, "gaussian 3"]:
        return dc_to_color(self.splat.color_dc)

    @property
    def shs_0(self) -> Float[Tensor, "gaussian 3"]:
        return self.splat.color_dc

    def get_param_groups(self) -> dict[str, list[torch.nn.Parameter]]:
        return {}

    def get_training_callbacks(self, training_callback_attributes: Any) -> list[Any]:
        return []

    def set_background(self, background_color: Tensor) -> None:
        """The viewer calls this before each frame. The capture's own colour stays, because scores are taken on it."""

    def subject(self) -> Subject | None:
        gaussians = self._shown()[0]
        splat = (
            gaussians.seen_from(self._cameras[0].centres.to(gaussians.means))
            if isinstance(gaussians, Gaussians)
            else gaussians
        )
        return Subject.of(splat, self._cameras) if len(splat) else None

    def _shown(self) -> tuple[Splat | Gaussians, Float[Tensor, "3"]]:
        """The Gaussians to draw, and their background."""
        override = renderers.BACKGROUND_COLOR_OVERRIDE
        return self.splat, self.background_color if override is None else override

    def _draw(self, gaussians: Splat | Gaussians, camera: HostCameras) -> Rendering:
        pinhole, kind = from_host(camera)[0], CameraType(int(camera.camera_type))
        if kind == CameraType.PERSPECTIVE:
            return render(gaussians, pinhole, self.near)
        if kind not in (CameraType.FISHEYE, CameraType.EQUIRECTANGULAR):
            raise MVPError(f"{kind.name} cameras cannot be drawn. Use a perspective, fisheye or equirectangular path.")
        return render_rays(gaussians, pinhole.centres, camera.flatten().generate_rays(0).directions, self.near)

    @exit_on_error()
    @torch.no_grad()
    def get_outputs_for_camera(self, camera: HostCameras, obb_box: OrientedBox | None = None) -> dict[str, Tensor]:
        with _untraced():
            gaussians, background = self._shown()
            if obb_box is not None:
                gaussians = gaussians[obb_box.within(gaussians.means)]
            images = self._images(self._draw(gaussians, camera), background)
            looked_at = self.viewer_shows_depth() if self.viewer_shows_depth else obb_box is not None
            if looked_at:
                images["depth"] = _depth_to_look_at(images["depth"], images["accumulation"])
            return images

    @torch.no_grad()
    def get_outputs_for_camera_ray_bundle(self, rays: RayBundle) -> dict[str, Tensor]:
        """For ns-export tsdf: a camera's grid of rays, or short ones that each cross the mesh at their middle."""
        (gaussians, background), origins = self._shown(), rays.origins
        if rays.fars is None:
            return self._images(render_rays(gaussians, origins[0, 0], rays.directions, self.near), background)
        rgb = surface_colors(gaussians, self._cameras, origins + rays.fars / 2 * rays.directions, self.near)
        return {"rgb": rgb, "accumulation": torch.ones_like(rgb[..., :1])}

    def _images(self, rendering: Rendering, background: Float[Tensor, "3"]) -> dict[str, Tensor]:
        rgb = rendering.over(background).clamp(0, 1).permute(1, 2, 0)
        # Empty pixels lie behind everything, or they would hide the viewer's overlays.
        depth = torch.where(
            rendering.accumulation > 0, rendering.depth, rendering.depth.max().clamp_min(1000 * self.near)
        )
        outputs = {"rgb": rgb, "depth": depth[..., None], "accumulation": rendering.accumulation[..., None]}
        return {name: image.contiguous().to(self.device) for name, image in outputs.items()}

    def get_outputs(self, camera: Any) -> dict[str, Tensor]:
        with exit_on_error():
            if not isinstance(camera, HostCameras):
                raise MVPError(
                    "This command traces single rays, which a splat cannot do. Use ns-export gaussian-splat or tsdf."
                )
        return self.get_outputs_for_camera(camera)

    def get_rgba_image(self, outputs: dict[str, Tensor], output_name: str = "rgb") -> Float[Tensor, "height width 4"]:
        alpha, background = outputs["accumulation"], self._shown()[1].to(self.device)
        return torch.cat(
            [((outputs[output_name] - (1 - alpha) * background) / alpha.clamp_min(1e-6)).clamp(0, 1), alpha], -1
        )

    def get_image_metrics_and_images(
        self, outputs: dict[str, Tensor], batch: dict[str, Tensor]
    ) -> tuple[dict[str, float], dict[str, Tensor]]:
        rgb, photo = outputs["rgb"], batch["image"].to(self.device)
        counted = batch["mask"][..., 0].to(rgb) if "mask" in batch else None
        pair = rgb.permute(2, 0, 1), photo.permute(2, 0, 1), counted
        scores = picture_scores(*pair)
        image = pair[0] if counted is None else torch.lerp(pair[1], pair[0], counted)
        if self._with_lpips and (perceptual := lpips(image, pair[1])) is not None:
            scores["lpips"] = perceptual
        return scores, {"img": torch.cat([photo, rgb], dim=1)}


class RawModel(MVPModel):
    """The paper's output. A run stores its view set, and loading it predicts again."""

    def populate_modules(self) -> None:
        super().populate_modules()
        self._gaussians: Splat | Gaussians = self.splat
        self._background = self.background_color

    def _hold(self, prediction: Prediction, views: ViewSet) -> None:
        self.config.sh_degree, self._background = self.splat.sh_degree, prediction.background
        with torch.no_grad():
            self._views, self._gaussians = views, prediction.whole().to(drawing_device(self.device))

    def predict(self, job: Job) -> None:
        self.near = job.near
        self._hold(*job.predict())
        job.psnr["prediction"] = job.check.psnr(self._gaussians, self._background)

    def move(self, change: Similarity) -> None:
        self._views = ViewSet(self._views.pixels, self._views.cameras.moved(change))
        self._gaussians, self.near = self._gaussians.moved(change), self.near * change.scale

    def stored(self) -> dict[str, Any]:
        cameras, images = self._views.cameras.to(torch.device("cpu")), self._views.pixels.cpu()
        views = {"images": images, "intrinsics": cameras.intrinsics, "camera_to_world": cameras.camera_to_world}
        return {"near": self.near, "views": views}

    def restore(self, stored: dict[str, Any], weights: dict[str, str]) -> None:
        source = ONCE_PACKAGED.get(weights["sha256"], weights["source"])
        network, views = MVPNetwork.from_pretrained(source, device=self.device), stored["views"]
        if network.origin is None or network.origin.sha256 != weights["sha256"]:
            raise MVPError(f"The weights {weights['source']} have changed since this raw run. Run ns-train mvp again.")
        cameras = Cameras(views["intrinsics"], views["camera_to_world"], *views["images"].shape[2:])
        self.near = stored["near"]
        given = ViewSet(views["images"], cameras)
        with torch.no_grad():
            self._hold(network.encode(given), given)

    def _shown(self) -> tuple[Splat | Gaussians, Float[Tensor, "3"]]:
        return self._gaussians, self._background

    # The viewer evaluates every plain property, and only the exporter reads this one.
    @cached_property
    def opacities(self) -> Tensor:
        with exit_on_error():
            raise MVPError(NOT_EXPORTABLE)
