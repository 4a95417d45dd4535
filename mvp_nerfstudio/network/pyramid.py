"""The pyramid: three stages whose attention widens while their token grids halve, and their fused features."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.network.aggregation import Aggregation
from mvp_nerfstudio.network.attention import Tokens
from mvp_nerfstudio.network.chunks import in_chunks
from mvp_nerfstudio.network.config import NetworkConfig
from mvp_nerfstudio.network.embedding import CHANNELS
from mvp_nerfstudio.network.ops.plain import Map, Ops
from mvp_nerfstudio.network.stages import PatchEmbedding, Stage, TokenMerging, run
from mvp_nerfstudio.report import console, progress


@dataclass
class Features:
    """Each stage's map of every view. Fused maps are far larger, so they are made for a few views at a time."""

    stages: list[Map]
    aggregation: Aggregation | None
    checkpointing: bool

    @cached_property
    def _positions(self) -> list[Map]:
        return [] if self.aggregation is None else self.aggregation.positions(self.stages)

    def fused(self, views: slice, ops: Ops) -> Map:
        stages = [stage[views] for stage in self.stages]
        if self.aggregation is None:
            return stages[-1]
        return run(self.aggregation, stages, self._positions, ops, checkpointing=self.checkpointing)


class Pyramid(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        # In training, whether the backward pass computes each block again in place of keeping its activations.
        self.checkpointing = False
        first, second, third = config.widths
        self.embedding = PatchEmbedding(CHANNELS, config.patch_size, first)
        self.registers = nn.Parameter(0.02 * torch.randn(1, 1, config.registers, first))
        self.stage1, self.stage2, self.stage3 = (Stage(config, level) for level in range(3))
        self.merge1, self.merge2 = TokenMerging(first, second), TokenMerging(second, third)
        self.aggregation = Aggregation(config) if config.aggregation else None
        # The channels of a fused token, and its side in pixels.
        self.output_size = (config.fusion_width, config.patch_size) if config.aggregation else (third, config.stride)

    def padded(self, cameras: Cameras) -> Cameras:
        """Extended to whole tokens of the last stage."""
        stride = self.config.stride
        return cameras.window(0, 0, *(math.ceil(side / stride) * stride for side in (cameras.height, cameras.width)))

    def _first_stages(self, views: ViewSet, added: Tokens | None, ops: Ops) -> list[Tensor]:
        """The maps of stages 1 and 2, and the tokens that enter stage 3."""
        cameras, registers = self.padded(views.cameras), self.config.registers
        patches = ops.patches(views.images, cameras, self.config.patch_size)
        with ops.rounding():
            x = self.embedding(patches, ops)
            x = x if added is None else x + added
            x = torch.cat([self.registers[0].expand(len(views), -1, -1), x], dim=1)
            x = self.stage1(x, cameras, ops, self.checkpointing)
            first = self.stage1.patch_map(x, cameras, ops)
            x = self.merge1(x[:, :registers], first, ops)
            x = self.stage2(x, cameras, ops, self.checkpointing)
            second = self.stage2.patch_map(x, cameras, ops)
            x = self.merge2(x[:, :registers], second, ops)
        return [first, second, x]

    def _first_stages_in_chunks(
        self, views: ViewSet, ops: Ops, added: Callable[[slice], Tokens | None]
    ) -> list[Tensor]:
        def work(chunk: slice) -> list[Tensor]:
            return self._first_stages(views[chunk].to(ops.device), added(chunk), ops)

        count, kept = len(views), list[Tensor]()
        chunks = in_chunks(work, views.cameras, ops, math.lcm(self.stage1.span(count), self.stage2.span(count)))
        for chunk, parts in progress(chunks, "Attending to frames and groups", count, lambda done: done[0].stop):
            if len(parts[0]) == count:
                kept = parts
                continue
            # Joining the chunks at the end would hold every feature twice.
            kept = kept or [part.new_empty(count, *part.shape[1:]) for part in parts]
            for whole, part in zip(kept, parts, strict=True):
                whole[chunk] = part
        ops.pool.clear()
        return kept

    def forward(self, views: ViewSet, ops: Ops, added: Callable[[slice], Tokens | None] = lambda _: None) -> Features:
        """`added` gives tokens to add to the embedding of a run of views."""
        cameras = self.padded(views.cameras)
        first, second, x = self._first_stages_in_chunks(views, ops, added)
        console.print(f"Attending to all {len(views)} views")
        with ops.rounding():
            x = self.stage3(x, cameras, ops, self.checkpointing)
            third = self.stage3.patch_map(x, cameras, ops)
        ops.pool.clear()
        return Features([first, second, third], self.aggregation, self.checkpointing)
