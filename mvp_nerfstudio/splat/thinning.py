"""A finished splat within a smaller budget. It needs no photos: the whole splat's own pictures stand in."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.capture.selection import cover
from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.render import render
from mvp_nerfstudio.render.blended import blended
from mvp_nerfstudio.report import MVPError, console
from mvp_nerfstudio.splat.backdrop import without_backdrop
from mvp_nerfstudio.splat.clusters import Clusters
from mvp_nerfstudio.splat.pixel_lengths import pixel_lengths
from mvp_nerfstudio.splat.refinement import Refinement

FRAMES, STEPS = 96, 400
BACKDROP_SHARE = 0.25


def _merged(splat: Splat, capture: Capture, count: int, near: float) -> Splat:
    """A refined surface is many faint layers, so dropping those that show least would leave it full of holes."""
    shares = blended(splat, ((camera, None) for camera in capture.cameras), near)[:, 0]
    if not shares.any():
        raise MVPError(
            "No camera sees these Gaussians, so they cannot be merged. Raise max_gaussians, or leave it out."
        )
    splat, shares = splat[shares > 0], shares[shares > 0]
    clusters = Clusters.of(splat, splat.opacity_logits.sigmoid(), pixel_lengths(splat.means, capture, near))
    return replace(clusters, weights=shares).merged(count, capture.poses[:, :3, 3].mean(0).to(shares)).to_splat()


@torch.no_grad()
def thinned(splat: Splat, cameras: Sequence[Cameras], budget: int, near: float) -> Splat:
    """Its Gaussians merged, and refined to look as they did. The backdrop stays as it is, if it leaves them room."""
    if len(splat) <= budget:
        return splat
    cameras = [cameras[index] for index in cover(torch.stack([each.camera_to_world for each in cameras]), FRAMES)]
    free, backdrop = without_backdrop(splat)
    if len(backdrop) > BACKDROP_SHARE * budget:
        free, backdrop = splat, backdrop[:0]

    def picture(index: int) -> Photo:
        rendering = render(free, cameras[index], near)
        return Photo(Photo.of(rendering.over(0.0)).pixels, alpha=(255 * rendering.accumulation).round().byte())

    console.print(f"Fitting {budget:,} Gaussians")
    capture = Capture(cameras, picture, splat.means.device, background=torch.zeros(3))
    start = _merged(free, capture, budget - len(backdrop), near)
    # The others are drawn by several threads, which must find the kernels compiled.
    capture.frame(0, capture.long_side)
    return Splat.cat([Refinement(start, capture, STEPS, near).finish(), backdrop])
