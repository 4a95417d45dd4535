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
        hidden = ops.convolve(x, self.conv1, relu=True)
        return ops.convolve(hidden, self.conv2, plus=x, **after)


class Level(nn.Module):
    """Fuses one stage's map with the result of the coarser levels."""

    def __init__(self, width: int, fused: int, *, coarsest: bool) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.project = nn.Conv2d(width, fused, 3, padding=1, bias=False)
        if not coarsest:
            self.join = ResidualUnit(fused)
        self.refine = ResidualUnit(fused)
        self.out = nn.Conv2d(fused, fused, 1)

    def forward(self, stage: Map, position: Map, coarser: Map | None, ops: Ops) -> Map:
        x = ops.norm(stage, self.norm, plus=position)
        x = ops.convolve(x, self.project, relu=True)
        if coarser is not None:
            x = self.join(x, ops, coarser=coarser, relu=True)
        x = self.refine(x, ops)
        # The paper upsamples first, and here the next level does: a 1x1 convolution commutes with interpolation.
        return ops.linear(x, self.out.weight, self.out.bias)


class Aggregation(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        (first, second, third), fused = config.widths, config.fusion_width
        self.level1 = Level(first, fused, coarsest=False)
        self.level2 = Level(second, fused, coarsest=False)
        self.level3 = Level(third, fused, coarsest=True)
        self.out = nn.Conv2d(fused, fused, 3, padding=1)

    def positions(self, stages: list[Map]) -> list[Map]:
        """What is added to each stage, and to the result."""
        widths = [*(stage.shape[3] for stage in stages), self.out.out_channels]
        grids = zip([*stages, stages[0]], widths, strict=True)
        return [sines(x.shape[1], x.shape[2], width, x.device)[None] for x, width in grids]

    def forward(self, stages: list[Map], positions: list[Map], ops: Ops) -> Map:
        x = self.level3(stages[2], positions[2], None, ops)
        x = self.level2(stages[1], positions[1], x, ops)
        x = self.level1(stages[0], positions[0], x, ops)
        return ops.convolve(x, self.out, plus=positions[3])
