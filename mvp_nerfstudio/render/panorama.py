"""Drawing along any rays from one point, such as a fisheye's or a panorama's, through a cube map."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians, Splat
from mvp_nerfstudio.render import Rendering, render

MAX_FACE = 4096


def render_rays(
    gaussians: Splat | Gaussians, centre: Float[Tensor, "3"], directions: Float[Tensor, "height width 3"], near: float
) -> Rendering:
    """Depth is the distance along each ray."""
    device = gaussians.means.device
    directions = F.normalize(directions.to(device).nan_to_num(), dim=-1)
    # A face's middle is as sharp as the rays are dense.
    radians_per_pixel = directions.diff(dim=0).norm(dim=-1).median().nan_to_num(1)
    size = int((2 / radians_per_pixel).clamp(2, MAX_FACE))
    planes = directions.new_zeros(5, *directions.shape[:2])
    for axis in range(3):
        for sign in (1.0, -1.0):
            pose = torch.eye(4, device=device)
            pose[:3, :3] = pose[:3, :3].roll(axis + 1, 0) * pose.new_tensor([sign, 1, sign])
            pose[:3, 3] = centre
            local = directions @ pose[:3, :3]
            on_face = (directions.abs().argmax(-1) == axis) & (local[..., 2] > 0)
            if on_face.any():
                face = render(gaussians, Cameras(pose.new_full([4], size / 2), pose, size, size), near).planes
                places = local[on_face]
                grid = (places[:, :2] / places[:, 2:])[None, None]
                samples = F.grid_sample(face[None], grid, padding_mode="border", align_corners=False)[0, :, 0]
                samples[3] /= places.norm(dim=-1) / places[:, 2]
                planes[:, on_face] = samples
    return Rendering(planes)
