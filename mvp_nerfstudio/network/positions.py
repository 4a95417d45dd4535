"""Position encodings: rotary within a frame, PRoPE across frames, and sines for the aggregation."""

import math

import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.network.config import HEAD_WIDTH

Heads = Float[Tensor, "view token head channel"]
PROJECTIVE = HEAD_WIDTH // 2


def _frequencies(count: int, device: torch.device) -> Float[Tensor, " count"]:
    return 100 ** (-torch.arange(count, device=device) / count)


class Encoding:
    """No encoding, and the interface of the others."""

    def encode(self, q: Heads, k: Heads, v: Heads) -> tuple[Heads, Heads, Heads]:
        return q, k, v

    def decode(self, attended: Heads) -> Heads:
        return attended


class Rotary(Encoding):
    """Turns half of `channels` by the token's column and half by its row."""

    def __init__(self, grid: tuple[int, int], registers: int, channels: int, device: torch.device) -> None:
        patches = torch.cartesian_prod(*(torch.arange(1, side + 1, device=device) for side in grid)).flip(-1)
        positions = torch.cat([patches.new_zeros(registers, 2), patches])
        angles = positions[:, None, :, None] * _frequencies(channels // 4, device)
        self.cos, self.sin = angles.cos(), angles.sin()

    def turn(self, x: Heads, sign: int = 1) -> Heads:
        a, b = rearrange(x, "... (xy half n) -> half ... xy n", xy=2, half=2)
        sin = sign * self.sin
        return torch.stack([a * self.cos + b * sin, b * self.cos - a * sin], dim=-2).flatten(-3)

    def encode(self, q: Heads, k: Heads, v: Heads) -> tuple[Heads, Heads, Heads]:
        return self.turn(q), self.turn(k), v


class PRoPE(Encoding):
    """Projective positional encoding (arXiv 2507.10496): attention sees only the cameras' relative geometry."""

    def __init__(self, cameras: Cameras, grid: tuple[int, int], registers: int) -> None:
        device = cameras.intrinsics.device
        self.rotary = Rotary(grid, registers, HEAD_WIDTH - PROJECTIVE, device)
        calibration = cameras.resized(1, 1).matrices
        calibration[:, :2, 2] -= 0.5
        with torch.autocast(device.type, enabled=False):
            world_to_camera = cameras.world_to_camera
            self.projection = torch.cat([calibration @ world_to_camera[:, :3], world_to_camera[:, 3:]], dim=1)
            self.inverse = torch.linalg.inv(self.projection)

    def _apply(self, x: Heads, matrices: Float[Tensor, "view 4 4"], sign: int) -> Heads:
        # The poses must not be rounded to bfloat16.
        with torch.autocast(x.device.type, enabled=False):
            blocks = torch.kron(torch.eye(PROJECTIVE // 4, device=x.device), matrices.mT.contiguous())
            projected = (x[..., :PROJECTIVE].float().flatten(1, 2) @ blocks).unflatten(1, x.shape[1:3])
        return torch.cat([projected, self.rotary.turn(x[..., PROJECTIVE:], sign)], dim=-1)

    def encode(self, q: Heads, k: Heads, v: Heads) -> tuple[Heads, Heads, Heads]:
        return self._apply(q, self.projection.mT, 1), self._apply(k, self.inverse, 1), self._apply(v, self.inverse, 1)

    def decode(self, attended: Heads) -> Heads:
        return self._apply(attended, self.projection, -1)


def sines(rows: int, columns: int, channels: int, device: torch.device) -> Float[Tensor, "rows columns channels"]:
    """The aggregation's position map. Tokens are square, so the grid has the image's proportions."""
    frequencies = _frequencies(channels // 4, device)

    def along(side: int) -> Tensor:
        centres = (2 * torch.arange(side, device=device) + 1 - side) / math.hypot(rows, columns)
        angles = centres[:, None] * frequencies
        return torch.cat([angles.sin(), angles.cos()], dim=-1)

    return torch.cat(torch.broadcast_tensors(along(columns)[None], along(rows)[:, None]), dim=-1)
