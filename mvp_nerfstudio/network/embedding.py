"""Plücker embedding: pixels and their rays to patch tokens."""

import torch
import torch.nn.functional as F
from einops.layers.torch import Rearrange
from jaxtyping import Float
from torch import Tensor, nn

from mvp_nerfstudio.geometry.cameras import Cameras

CHANNELS = 12


def pixel_channels(
    images: Float[Tensor, "view 3 height width"], cameras: Cameras
) -> Float[Tensor, "view height width 12"]:
    directions = F.normalize(cameras.rays(), dim=-1)
    origins = cameras.centres[:, None, None].expand_as(directions)
    moments = torch.linalg.cross(origins, directions)
    return torch.cat([origins, directions, moments, images.permute(0, 2, 3, 1) * 2 - 1], dim=-1)


def tokenizer(channels: int, patch_size: int, width: int) -> nn.Sequential:
    return nn.Sequential(
        Rearrange("view (row i) (column j) channel -> view (row column) (i j channel)", i=patch_size, j=patch_size),
        nn.Linear(channels * patch_size**2, width, bias=False),
        nn.LayerNorm(width, bias=False),
    )
