"""Drawing along any rays from one point, such as a fisheye's or a panorama's, through a cube map."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians, Splat
from mvp_nerfstudio.render import Rendering, render

MAX_FACE = 4096
# Two faces flatten and sort the same Gaussians differently, which would show as a seam. So each reaches this far from
# its middle, where the cube's edge is 1, and fades into its neighbours.
REACH = 1.3
# In the same unit, how far out a Gaussian's centre may lie and still be drawn.
FARTHEST_ASIDE = 2.0


def _in_view(gaussians: Splat | Gaussians, pose: Float[Tensor, "4 4"]) -> Splat | Gaussians:
    """A Gaussian that lies off to a face's side, at a depth near 0, would be smeared over all of it."""
    local = (gaussians.means - pose[:3, 3]) @ pose[:3, :3]
    return gaussians[local[:, :2].abs().amax(1) < FARTHEST_ASIDE * local[:, 2]]


def render_rays(
    gaussians: Splat | Gaussians, centre: Float[Tensor, "3"], directions: Float[Tensor, "height width 3"], near: float
) -> Rendering:
    """Depth is the distance along each ray."""
    device = gaussians.means.device
    directions = F.normalize(directions.to(device).nan_to_num(), dim=-1)
    # A face's middle is as sharp as the rays are dense.
    radians_per_pixel = directions.diff(dim=0).norm(dim=-1).median().nan_to_num(1)
    size = int((2 * REACH / radians_per_pixel).clamp(2, MAX_FACE))
    planes, total = directions.new_zeros(5, *directions.shape[:2]), directions.new_zeros(directions.shape[:2])
    intrinsics = directions.new_tensor([size / 2 / REACH] * 2 + [size / 2] * 2)
    for axis in range(3):
        for sign in (1.0, -1.0):
            pose = torch.eye(4, device=device)
            pose[:3, :3] = pose[:3, :3].roll(axis + 1, 0) * pose.new_tensor([sign, 1, sign])
            pose[:3, 3] = centre
            local = directions @ pose[:3, :3]
            grid = local[..., :2] / (REACH * local[..., 2:]).clamp_min(1e-6)
            # From 1 where the next face begins, to 0 at this one's edge.
            weights = ((1 - grid.abs()) / (1 - REACH**-2)).clamp(0, 1).prod(-1) * (local[..., 2] > 0)
            if (on_face := weights > 0).any():
                face = render(_in_view(gaussians, pose), Cameras(intrinsics, pose, size, size), near).planes
                places = grid[on_face][None, None]
                samples = F.grid_sample(face[None], places, padding_mode="border", align_corners=False)[0, :, 0]
                samples[3] *= local[on_face][:, 2]
                planes[:, on_face] += weights[on_face] * samples
                total += weights
    return Rendering(planes / total.clamp_min(1e-6))
