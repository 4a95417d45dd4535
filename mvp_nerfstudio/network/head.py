"""The Gaussian head: one Gaussian a pixel, with view-dependent colour and opacity."""

import math

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.geometry.transfer import sent

# Distance, colour, log-scale, quaternion, opacity.
FIELDS = (3, 12, 3, 4, 9)
MAX_DISTANCE = 500
LOG_SCALE_OFFSET, MAX_LOG_SCALE = -6.9, -1.2
OPACITY_OFFSET = -2
# The network was trained against white, and lets it show through.
BACKGROUND = 1.0

Outputs = Float[Tensor, "view row column output"]
Weight = Float[Tensor, "output width"]


def turned_weight(weight: Weight, to_world: Similarity | None) -> Weight:
    """The decoder's weight, mixed to give colours as (coefficient, RGB), and everything in the world's axes.

    Turning quaternions and harmonics is linear, so it is done once here and not for each Gaussian.
    """
    with torch.autocast(weight.device.type, enabled=False):
        distance, color, log_scales, quats, opacity = torch.eye(sum(FIELDS)).split(FIELDS, dim=1)
        unit = Gaussians(distance, quats, log_scales, color.unflatten(1, (3, 4)).mT, opacity)
        unit = unit if to_world is None else unit.moved(to_world)
        mixing = torch.cat([distance, unit.color_sh.flatten(1), log_scales, unit.quats, unit.opacity_sh], dim=1)
        return (sent(mixing.T, weight.device) @ weight.unflatten(0, (-1, sum(FIELDS)))).flatten(0, 1)


def patch_side(outputs: Outputs) -> int:
    return math.isqrt(outputs.shape[3] // sum(FIELDS))


def to_gaussians(outputs: Outputs, cameras: Cameras, unit: float = 1.0) -> Gaussians:
    """The paper's reading of a `turned_weight`'s outputs. `unit` is the canonical frame's, in the cameras' own."""
    side = patch_side(outputs)
    pixels = rearrange(outputs, "view row column (i j field) -> view (row i) (column j) field", i=side, j=side)
    distance, color, log_scales, quats, opacity = (
        pixels[:, : cameras.height, : cameras.width].flatten(0, 2).split(FIELDS, dim=1)
    )
    distance = (unit * MAX_DISTANCE * distance.mean(1).sigmoid()).view(-1, cameras.height, cameras.width)
    return Gaussians(
        means=cameras.unproject(distance * cameras.ray_planes().square().sum(1).rsqrt()).flatten(0, 2),
        quats=quats,
        log_scales=(log_scales + LOG_SCALE_OFFSET).clamp_max(MAX_LOG_SCALE) + math.log(unit),
        color_sh=color.unflatten(1, (4, 3)),
        opacity_sh=opacity + F.pad(opacity.new_full([1], OPACITY_OFFSET), (0, FIELDS[4] - 1)),
    )
