"""Pyramidal feature aggregation: convolutions fuse the three stages, from coarse to fine."""

from typing import Any

from torch import nn

from mvp_nerfstudio.network.config import NetworkConfig
from mvp_nerfstudio.network.ops.plain import Map, Ops
from mvp_nerfstudio.network.positions import sines


class ResidualUnit(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(width, width, 3, padding=1)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Map, ops: Ops, **after: Any) -> Map:
        """`x` has passed the unit's first ReLU, and the skip carries that: the released weights were trained so."""
        return ops.convolve(ops.convolve(x, self.conv1, relu=True), self.conv2, plus=x, **after)


class Fusion(nn.Module):
    def __init__(self, width: int, *, coarsest: bool) -> None:
        super().__init__()
        self.out_conv = nn.Conv2d(width, width, 1)
        if not coarsest:
            self.resConfUnit1 = ResidualUnit(width)
        self.resConfUnit2 = ResidualUnit(width)

    def forward(self, x: Map, coarser: Map | None, ops: Ops) -> Map:
        if coarser is not None:
            x = self.resConfUnit1(x, ops, coarser=coarser, relu=True)
        # The next level upsamples this. That equals out_conv(up(x)): a 1x1 convolution commutes with interpolation.
        return ops.linear(self.resConfUnit2(x, ops), self.out_conv.weight, self.out_conv.bias)


class Aggregation(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        fused = config.fusion_width
        self.scratch = nn.ModuleDict({"output_conv1": nn.Conv2d(fused, fused, 3, padding=1)})
        for stage, width in enumerate(config.widths, start=1):
            self.add_module(f"norm{stage}", nn.LayerNorm(width))
            self.scratch[f"layer{stage}_rn"] = nn.Conv2d(width, fused, 3, padding=1, bias=False)
            self.scratch[f"refinenet{stage}"] = Fusion(fused, coarsest=stage == 3)

    def positions(self, stages: list[Map]) -> list[Map]:
        """What is added to each stage, and to the result."""
        widths = [*(stage.shape[3] for stage in stages), len(self.get_parameter("scratch.output_conv1.bias"))]
        grids = zip([*stages, stages[0]], widths, strict=True)
        return [sines(x.shape[1], x.shape[2], width, x.device)[None] for x, width in grids]

    def forward(self, stages: list[Map], positions: list[Map], ops: Ops) -> Map:
        layers: dict[str, Any] = dict(self.named_children()) | dict(self.scratch)
        x = None
        for stage in (3, 2, 1):
            level = ops.norm(stages[stage - 1], layers[f"norm{stage}"], plus=positions[stage - 1])
            x = layers[f"refinenet{stage}"](ops.convolve(level, layers[f"layer{stage}_rn"], relu=True), x, ops)
        assert x is not None
        return ops.convolve(x, layers["output_conv1"], plus=positions[3])
