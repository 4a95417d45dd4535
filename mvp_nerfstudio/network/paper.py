"""The paper's predictor: the pyramid, and a linear head that gives each pixel a Gaussian."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.network.config import NetworkConfig
from mvp_nerfstudio.network.head import BACKGROUND, FIELDS, Outputs, Weight, turned_weight
from mvp_nerfstudio.network.ops.plain import Map, Ops
from mvp_nerfstudio.network.prediction import Kind
from mvp_nerfstudio.network.pyramid import Features, Pyramid


class GaussianHead(nn.Module):
    def __init__(self, width: int, patch_size: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, bias=False)
        self.linear = nn.Linear(width, patch_size**2 * sum(FIELDS), bias=False)

    def forward(self, fused: Map, turned: Weight, ops: Ops) -> Outputs:
        """`turned` is the `turned_weight` of the linear layer."""
        normed = ops.norm(fused, self.norm)
        # A distance logit rounded to bfloat16 would move its Gaussian by a percent.
        return ops.linear(normed, turned, precise=True)


@dataclass
class PaperDecoder:
    features: Features
    head: GaussianHead
    turned: Weight
    cameras: Cameras
    unit: float
    """The canonical frame's, in the cameras' own."""
    ops: Ops

    def room(self, views: slice) -> Gaussians | None:
        count = len(self.cameras[views]) * self.cameras.height * self.cameras.width
        return None if torch.is_grad_enabled() else self.ops.empty_gaussians(count)

    def decode(self, views: slice, into: Gaussians | None) -> Gaussians:
        with self.ops.rounding():
            fused = self.features.fused(views, self.ops)
            outputs = self.head(fused, self.turned, self.ops)
        return self.ops.gaussians(outputs, self.cameras[views], self.unit, into)


class PaperPredictor(nn.Module):
    kind: Kind = "paper"
    takes_turned_photos = False
    views_at_once: int | None = None
    bytes_per_pixel = 0

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.pyramid = Pyramid(config)
        self.head = GaussianHead(*self.pyramid.output_size)

    def background(self, views: ViewSet) -> Float[Tensor, "3"]:
        return torch.full([3], BACKGROUND, device=self.head.linear.weight.device)

    def forward(self, views: ViewSet, cameras: Cameras, to_world: Similarity | None, ops: Ops) -> PaperDecoder:
        features = self.pyramid(views, ops)
        turned = turned_weight(self.head.linear.weight, to_world)
        return PaperDecoder(features, self.head, turned, cameras, to_world.scale if to_world else 1.0, ops)
