"""The axes of many small covariances at once."""

import torch
from jaxtyping import Float
from torch import Tensor

SWEEPS = 4


def eigh3(matrices: Float[Tensor, "count 3 3"]) -> tuple[Float[Tensor, "count 3"], Float[Tensor, "count 3 3"]]:
    """Equals torch.linalg.eigh, by Jacobi's rotations. On a GPU that takes gigabytes for a large batch."""
    entries = matrices.permute(1, 2, 0).contiguous()
    # An entry off the diagonal is kept under the axis that it does not involve.
    values, off = [entries[axis, axis] for axis in range(3)], [entries[1, 2], entries[0, 2], entries[0, 1]]
    axes = list(torch.eye(3, device=matrices.device, dtype=matrices.dtype)[..., None].expand(3, 3, len(matrices)))
    for p, q, r in ((0, 1, 2), (1, 2, 0), (2, 0, 1)) * SWEEPS:
        angle = 0.5 * (2 * off[r] / (values[p] - values[q])).atan_().nan_to_num_(0)
        cos, sin = angle.cos(), angle.sin()
        shift = off[r] * sin / cos
        values[p], values[q], off[r] = values[p] + shift, values[q] - shift, torch.zeros_like(shift)
        off[q], off[p] = cos * off[q] + sin * off[p], cos * off[p] - sin * off[q]
        axes[p], axes[q] = cos * axes[p] + sin * axes[q], cos * axes[q] - sin * axes[p]
    ascending, order = torch.stack(values, dim=1).sort(1)
    return ascending, torch.stack(axes).permute(2, 1, 0).gather(2, order[:, None].expand(-1, 3, -1))
