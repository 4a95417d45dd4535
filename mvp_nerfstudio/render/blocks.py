"""Gaussians as rows of numbers, and as blocks of 16 such rows in which each field is one vector for the CPU."""

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.gaussians import Splat

# Where each of a splat's tensors starts in a row.
MEANS, QUATS, LOG_SCALES, OPACITY, DC, REST = 0, 3, 7, 10, 11, 14
PER_BLOCK = 16
# Of the transparent Gaussians that fill up the last block.
UNUSED_LOGIT = -100.0

Table = Float[Tensor, "gaussian field"]
Blocks = Float[Tensor, "block field 16"]


def to_table(splat: Splat) -> Table:
    shapes = splat.means, splat.quats, splat.log_scales, splat.opacity_logits[:, None]
    return torch.cat([*shapes, splat.color_dc, splat.color_rest.flatten(1)], dim=1)


def as_splat(table: Table) -> Splat:
    """Its tensors are views of the table."""
    means, quats, log_scales, opacity, dc, rest = table.tensor_split([QUATS, LOG_SCALES, OPACITY, DC, REST], dim=1)
    return Splat(means, quats, log_scales, opacity[:, 0], dc, rest.unflatten(1, (rest.shape[1] // 3, 3)))
