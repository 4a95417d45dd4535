"""Plücker embedding: pixels and their rays to patch tokens."""

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras

CHANNELS = 12


def pixel_channels(
    images: Float[Tensor, "view 3 _height _width"], cameras: Cameras
) -> Float[Tensor, "view 12 height width"]:
    """Where the cameras are larger than the images, the last row and column repeat."""
    images = F.pad(images, (0, cameras.width - images.shape[3], 0, cameras.height - images.shape[2]), mode="replicate")
    (x, y, z), (a, b, c) = cameras.ray_planes().unbind(1), cameras.centres[..., None, None].unbind(1)
    closeness = (x * x + y * y + z * z).rsqrt()
    x, y, z = x * closeness, y * closeness, z * closeness
    planes = a, b, c, x, y, z, b * z - c * y, c * x - a * z, a * y - b * x, *(images * 2 - 1).unbind(1)
    return torch.stack(torch.broadcast_tensors(*planes), dim=1)


def patches(planes: Float[Tensor, "view _channel _height _width"], size: int) -> Float[Tensor, "view token value"]:
    return rearrange(planes, "view channel (row i) (column j) -> view (row column) (i j channel)", i=size, j=size)
