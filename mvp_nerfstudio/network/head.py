"""The Gaussian head: one Gaussian a pixel, with view-dependent colour and opacity."""

import torch
from einops.layers.torch import Rearrange
from jaxtyping import Float
from torch import Tensor, nn

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians
from mvp_nerfstudio.geometry.harmonics import C0, color_to_dc

# Distance, colour, log-scale, quaternion, opacity.
FIELDS = (3, 12, 3, 4, 9)
MAX_DISTANCE = 500
MAX_LOG_SCALE = -1.2
# The network was trained against white, and lets it show through.
BACKGROUND = 1.0

# What a hinted pixel is before any correction: its deviation in pixels, and its opacity logit by consistency.
HINTED_SIZE = 0.4
UNCONFIRMED_LOGIT, CONFIRMED_LOGIT = -0.5, 4.0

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
        log_scales=(log_scales - 6.9).clamp_max(MAX_LOG_SCALE).flatten(0, 2),
        color_sh=color.flatten(0, 2).unflatten(1, (3, 4)).mT.contiguous(),
        opacity_sh=(opacity - 2 * torch.eye(FIELDS[4], device=outputs.device)[0]).flatten(0, 2),
    )


def correct_hint(
    outputs: Outputs,
    cameras: Cameras,
    images: Float[Tensor, "view 3 height width"],
    hint: Float[Tensor, "view height width 3"],
) -> Gaussians:
    """The outputs as corrections to the hinted depth, the pixel's colour and the pixel's footprint."""
    distance, color, log_scales, quats, opacity = outputs.split(FIELDS, dim=-1)
    log_depth, _, consistency = hint.unbind(-1)
    log_depth = log_depth + 0.1 * distance.mean(-1)
    log_size = log_depth + (HINTED_SIZE / cameras.intrinsics[:, :2].mean(-1)).log()[:, None, None]
    color_sh = color.flatten(0, 2).unflatten(1, (3, 4)).mT.contiguous()
    color_sh[:, 0] += color_to_dc(images.permute(0, 2, 3, 1).flatten(0, 2))
    opacity_sh = opacity.flatten(0, 2).clone()
    opacity_sh[:, 0] += (UNCONFIRMED_LOGIT + (CONFIRMED_LOGIT - UNCONFIRMED_LOGIT) * consistency.flatten()) / C0
    return Gaussians(
        means=cameras.unproject(log_depth.exp()).flatten(0, 2),
        quats=(quats + torch.eye(4, device=outputs.device)[0]).flatten(0, 2),
        log_scales=(log_scales + log_size[..., None]).clamp_max(MAX_LOG_SCALE).flatten(0, 2),
        color_sh=color_sh,
        opacity_sh=opacity_sh,
    )
