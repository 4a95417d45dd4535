"""Colours of points on the surface, for the texture of nerfstudio's meshes."""

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.capture.selection import cover
from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians, Splat
from mvp_nerfstudio.render import render

VIEWS = 32
# A view counts half where its depth differs from the point's by this share.
HALF_WEIGHT_GAP = 0.03


def surface_colors(
    gaussians: Splat | Gaussians, cameras: list[Cameras], points: Float[Tensor, "*batch 3"], near: float
) -> Float[Tensor, "*batch 3"]:
    """The mean over the views that show each point."""
    sums = points.new_zeros(4, *points.shape[:-1])
    for index in cover(torch.stack([camera.camera_to_world for camera in cameras]), VIEWS):
        rendering = render(gaussians, cameras[index], near)
        maps = torch.cat([rendering.over(0.0), rendering.depth[None]])[None].to(points)
        found, inside, depth = (each[0] for each in cameras[index][None].to(points.device).sample(maps, points))
        weights = inside / (1 + ((found[3] / depth - 1) / HALF_WEIGHT_GAP) ** 4)
        found[3] = 1
        sums += (weights * found).nan_to_num_()
    return (sums[:3] / sums[3].clamp_min(1e-20)).movedim(0, -1).clamp(0, 1)
