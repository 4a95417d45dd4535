"""Pyramidal feature aggregation: convolutions fuse the three stages, from coarse to fine."""

import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from mvp_nerfstudio.network.config import NetworkConfig
from mvp_nerfstudio.network.fast_cpu import Conv3x3
from mvp_nerfstudio.network.positions import sines

Map = Float[Tensor, "view _channel _row _column"]
Patches = Float[Tensor, "view _row _column _channel"]


def _with_positions(x: Patches) -> Patches:
    _, rows, columns, channels = x.shape
    return x + 0.1 * sines(rows, columns, channels, x.device)


class ResidualUnit(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = Conv3x3(width, width)
        self.conv2 = Conv3x3(width, width)

    def forward(self, x: Map) -> Map:
        # The skip carries relu(x), not x: the released weights were trained that way.
        x = F.relu(x)
        return x + self.conv2(F.relu(self.conv1(x)))


class Fusion(nn.Module):
    def __init__(self, width: int, *, coarsest: bool, finest: bool) -> None:
        super().__init__()
        self.finest = finest
        self.out_conv = nn.Conv2d(width, width, 1)
        if not coarsest:
            self.resConfUnit1 = ResidualUnit(width)
        self.resConfUnit2 = ResidualUnit(width)

    def forward(self, level: Map, coarser: Map | None) -> Map:
        # Equals out_conv(up(x)) at a quarter of the cost: a 1x1 convolution commutes with interpolation.
        x = self.out_conv(self.resConfUnit2(level if coarser is None else coarser + self.resConfUnit1(level)))
        return x if self.finest else F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)


class Aggregation(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        fused = config.fusion_width
        self.scratch = nn.ModuleDict({"output_conv1": Conv3x3(fused, fused)})
        for stage, width in enumerate(config.widths, start=1):
            self.add_module(f"norm{stage}", nn.LayerNorm(width))
            self.scratch[f"layer{stage}_rn"] = Conv3x3(width, fused, bias=False)
            self.scratch[f"refinenet{stage}"] = Fusion(fused, coarsest=stage == 3, finest=stage == 1)

    def forward(self, stages: list[Patches]) -> Patches:
        x = None
        for stage in (3, 2, 1):
            level = _with_positions(self.get_submodule(f"norm{stage}")(stages[stage - 1].float()))
            x = self.scratch[f"refinenet{stage}"](self.scratch[f"layer{stage}_rn"](level.permute(0, 3, 1, 2)), x)
        return _with_positions(self.scratch["output_conv1"](x).permute(0, 2, 3, 1))
