"""The Gaussian head: one Gaussian a pixel, with view-dependent colour and opacity."""

import torch
from einops.layers.torch import Rearrange
from jaxtyping import Float
from torch import Tensor, nn

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians

# Distance, colour, log-scale, quaternion, opacity.
FIELDS = (3, 12, 3, 4, 9)
MAX_DISTANCE = 500
LOG_SCALE_OFFSET, MAX_LOG_SCALE = -6.9, -1.2
OPACITY_OFFSET = -2
# The network was trained against white, and lets it show through.
BACKGROUND = 1.0

Outputs = Float[Tensor, "view height width 31"]


def decoder(width: int, patch_size: int) -> nn.Sequential:
    return nn.Sequential(
        nn.LayerNorm(width, bias=False),
        nn.Linear(width, patch_size**2 * sum(FIELDS), bias=False),
        Rearrange("view row column (i j field) -> view (row i) (column j) field", i=patch_size, j=patch_size),
    )


def to_gaussians(outputs: Outputs, cameras: Cameras) -> Gaussians:
    """The paper's reading of the head's outputs."""
    distance, color, log_scales, quats, opacity = outputs.split(FIELDS, dim=-1)
    depth = MAX_DISTANCE * distance.mean(-1).sigmoid() / cameras.rays().norm(dim=-1)
    return Gaussians(
        means=cameras.unproject(depth).flatten(0, 2),
        quats=quats.flatten(0, 2).contiguous(),
        log_scales=(log_scales + LOG_SCALE_OFFSET).clamp_max(MAX_LOG_SCALE).flatten(0, 2),
        color_sh=color.flatten(0, 2).unflatten(1, (3, 4)).mT.contiguous(),
        opacity_sh=(opacity + OPACITY_OFFSET * torch.eye(FIELDS[4], device=outputs.device)[0]).flatten(0, 2),
    )
