"""`reconstruct`: the whole job, on tensors."""

from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.geometry.cameras import canonical_frame
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.pipeline import Job
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.render import drawing_device
from mvp_nerfstudio.settings import Quality, check_choices, default_resolution
from mvp_nerfstudio.splat.formats.ply import write_ply
from mvp_nerfstudio.stereo.pose_check import Verdict, judge_poses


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
    quality: Quality = "default",
    match_exposure: bool = True,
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

    Options left at None follow the quality level, the capture, the device and the weights, as in `ns-train mvp`.
    """
    start = perf_counter()
    photos = ViewSet.checked(images, intrinsics, camera_to_world)
    network = weights if isinstance(weights, MVPNetwork) else MVPNetwork.from_pretrained(weights, device=device)
    drawing = drawing_device(torch.device(device or network.device))
    choices: dict[str, Any] = {
        "num_views": num_views,
        "input_resolution": input_resolution,
        "resolution": resolution,
        "max_gaussians": max_gaussians,
        "sh_degree": sh_degree,
        "steps": steps,
    }
    check_choices(choices)
    # Working in the canonical frame keeps float32 accurate, whatever the caller's origin and unit.
    to_canonical = canonical_frame(photos.cameras.camera_to_world)
    views = ViewSet(images, photos.cameras.moved(to_canonical))
    capture = Capture.of(views, resolution or default_resolution(drawing), drawing)
    job = Job.plan(capture, network, quality, match_exposure=match_exposure, **choices)
    fit = judge_poses(capture, job.survey.agreement)
    del network
    splat = job.refined(job.feed_forward(), seed).drawable()
    return Reconstruction(splat.moved(to_canonical.inverse()), job.inputs, job.psnr, fit, perf_counter() - start)
