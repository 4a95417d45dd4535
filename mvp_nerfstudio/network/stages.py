"""The parts of the pyramid: patch embedding, a stage of blocks, and token merging."""

from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.network.attention import Block, Tokens
from mvp_nerfstudio.network.config import HEAD_WIDTH, NetworkConfig
from mvp_nerfstudio.network.ops.plain import Map, Ops
from mvp_nerfstudio.network.positions import prope, rotary


def run(part: Callable[..., Tensor], *arguments: Any, checkpointing: bool) -> Tensor:
    """Call `part`. With `checkpointing`, the backward pass calls it again in place of keeping its activations."""
    if checkpointing and torch.is_grad_enabled():
        return checkpoint(part, *arguments, use_reentrant=False)
    return part(*arguments)


class PatchEmbedding(nn.Module):
    def __init__(self, channels: int, patch_size: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(channels * patch_size**2, width, bias=False)
        self.norm = nn.LayerNorm(width, bias=False)

    def forward(self, patches: Float[Tensor, "view token _value"], ops: Ops) -> Float[Tensor, "view token width"]:
        x = ops.linear(patches, self.linear.weight)
        return self.norm(x.float())


class Stage(nn.ModuleList):
    def __init__(self, config: NetworkConfig, level: int) -> None:
        super().__init__(Block(config.widths[level]) for _ in range(config.depths[level]))
        self.config, self.level = config, level

    def grid(self, cameras: Cameras) -> tuple[int, int]:
        patch_size = self.config.patch_size * 2**self.level
        return cameras.height // patch_size, cameras.width // patch_size

    def span(self, views: int) -> int:
        """How many of `views` consecutive views the odd blocks join."""
        return {"frame": 1, "group": self.config.group_size, "global": views}[self.config.scopes[self.level]]

    def forward(self, x: Tokens, cameras: Cameras, ops: Ops, checkpointing: bool = False) -> Tokens:
        """Without gradients, `x` may be overwritten."""
        grid, registers = self.grid(cameras), self.config.registers
        within = rotary(grid, registers, HEAD_WIDTH, x.device) if self.level else None
        across = within if self.config.scopes[self.level] == "frame" else prope(cameras, grid, registers)
        for index, block in enumerate(self):
            encoding, span = (across, self.span(len(x))) if index % 2 else (within, 1)
            x = run(block, x, encoding, span, ops, checkpointing=checkpointing)
        return x

    def patch_map(self, x: Tokens, cameras: Cameras, ops: Ops) -> Map:
        """A copy, at the precision of `ops`."""
        return x[:, self.config.registers :].to(ops.dtype, copy=True).unflatten(1, self.grid(cameras))


class TokenMerging(nn.Module):
    """Four patches become one wider token. The registers only widen."""

    def __init__(self, narrow: int, wide: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(narrow, wide, 2, stride=2, groups=narrow)
        self.registers = nn.Linear(narrow, wide)

    def forward(
        self, registers: Float[Tensor, "view register narrow"], patches: Map, ops: Ops
    ) -> Float[Tensor, "view token wide"]:
        widened = self.registers(registers)
        merged = ops.merge(patches, self.patches).flatten(1, 2)
        return torch.cat([widened, merged], dim=1).float()
