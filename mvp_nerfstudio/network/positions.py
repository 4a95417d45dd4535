"""Position encodings: rotary within a frame, PRoPE across frames, and sines for the aggregation."""

import math
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.network.config import HEAD_WIDTH

Heads = Float[Tensor, "view token head channel"]
PROJECTIVE = HEAD_WIDTH // 2
# The parts of attention that an encoding acts on.
QUERY, KEY, VALUE, OUTPUT = range(4)


def _frequencies(count: int, device: torch.device) -> Float[Tensor, " count"]:
    return 100 ** (-torch.arange(count, device=device) / count)


@dataclass(frozen=True)
class Encoding:
    """Of each head. Its last channels are rotary: half of them turn by the token's column and half by its row."""

    cos: Float[Tensor, "token rotary"]
    sin: Float[Tensor, "token rotary"]
    """Negated in the second channel of each pair that turns together."""
    matrices: Float[Tensor, "view 4 4 4"] | None = None
    """PRoPE's, one for each part, on the 4-vectors of the first channels. Without them only queries and keys turn."""

    def __getitem__(self, views: slice) -> "Encoding":
        return self if self.matrices is None else replace(self, matrices=self.matrices[views])

    def _turned(self, x: Heads, sign: int) -> Heads:
        partners = x.unflatten(-1, (2, 2, -1)).flip(-2).flatten(-3)
        return torch.addcmul(x * self.cos[:, None], partners, self.sin[:, None], value=sign)

    def apply(self, x: Heads, part: int) -> Heads:
        if self.matrices is None:
            return self._turned(x, 1) if part in (QUERY, KEY) else x
        # The poses must not be rounded to bfloat16.
        with torch.autocast(x.device.type, enabled=False):
            blocks = torch.kron(torch.eye(PROJECTIVE // 4, device=x.device), self.matrices[:, part].mT.contiguous())
            projected = (x[..., :PROJECTIVE].float().flatten(1, 2) @ blocks).unflatten(1, x.shape[1:3])
        return torch.cat([projected, self._turned(x[..., PROJECTIVE:], -1 if part == OUTPUT else 1)], dim=-1)


def rotary(grid: tuple[int, int], registers: int, channels: int, device: torch.device) -> Encoding:
    patches = torch.cartesian_prod(*(torch.arange(1, side + 1, device=device) for side in grid)).flip(-1)
    positions = torch.cat([patches.new_zeros(registers, 2), patches])
    angles = positions[..., None] * _frequencies(channels // 4, device)
    angles = torch.cat([angles, -angles], dim=-1).flatten(1)
    return Encoding(angles.cos(), angles.sin())


def prope(cameras: Cameras, grid: tuple[int, int], registers: int) -> Encoding:
    """Projective positional encoding (arXiv 2507.10496): attention sees only the cameras' relative geometry."""
    device = cameras.intrinsics.device
    calibration = cameras.resized(1, 1).matrices
    calibration[:, :2, 2] -= 0.5
    with torch.autocast(device.type, enabled=False):
        world_to_camera = cameras.world_to_camera
        projection = torch.cat([calibration @ world_to_camera[:, :3], world_to_camera[:, 3:]], dim=1)
        inverse = torch.linalg.inv_ex(projection).inverse
    matrices = torch.stack([projection.mT, inverse, inverse, projection], dim=1).contiguous()
    return replace(rotary(grid, registers, HEAD_WIDTH - PROJECTIVE, device), matrices=matrices)


def sines(rows: int, columns: int, channels: int, device: torch.device) -> Float[Tensor, "rows columns channels"]:
    """The aggregation's position map. Tokens are square, so the grid has the image's proportions."""
    frequencies = _frequencies(channels // 4, device)

    def along(side: int) -> Tensor:
        centres = (2 * torch.arange(side, device=device) + 1 - side) / math.hypot(rows, columns)
        angles = centres[:, None] * frequencies
        return 0.1 * torch.cat([angles.sin(), angles.cos()], dim=-1)

    return torch.cat(torch.broadcast_tensors(along(columns)[None], along(rows)[:, None]), dim=-1)
