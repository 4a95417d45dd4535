"""A finished splat within a smaller budget. It needs no photos: the whole splat's own pictures stand in."""

from collections.abc import Sequence

import torch

from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.capture.selection import cover
from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.render import render
from mvp_nerfstudio.render.blended import blended
from mvp_nerfstudio.report import console
from mvp_nerfstudio.splat.refinement import Refinement

FRAMES, STEPS = 96, 400


@torch.no_grad()
def thinned(splat: Splat, cameras: Sequence[Cameras], budget: int, near: float) -> Splat:
    """The Gaussians that show most, refined to make up for the rest."""
    if len(splat) <= budget:
        return splat
    cameras = [cameras[index] for index in cover(torch.stack([each.camera_to_world for each in cameras]), FRAMES)]

    def picture(index: int) -> Photo:
        rendering = render(splat, cameras[index], near)
        return Photo(Photo.of(rendering.over(0.0)).pixels, alpha=(255 * rendering.accumulation).round().byte())

    shares = blended(splat, ((camera, None) for camera in cameras), near)[:, 0]
    capture = Capture(cameras, picture, splat.means.device, background=torch.zeros(3))
    # The others are drawn by several threads, which must find the kernels compiled.
    capture.frame(0, capture.long_side)
    console.print(f"Fitting {budget:,} Gaussians")
    return Refinement(splat[shares.topk(budget).indices], capture, STEPS, near).finish()
