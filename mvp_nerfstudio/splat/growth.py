"""Growing a splat where its pictures lack detail, and dropping what shows nowhere."""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.rotations import quat_to_matrix
from mvp_nerfstudio.render.blocks import LOG_SCALES, OPACITY, PER_BLOCK, Blocks, Table, as_splat
from mvp_nerfstudio.splat.descent import ERROR, FIRST, FIRST_OF_ONE, SECOND, SHOWN, STRIDE, VALUES

# A fainter Gaussian goes.
LEAST_LOGIT = -3.5
# A Gaussian of a smaller deviation, in pixels, is less and less likely to split.
SMALLEST_SPLIT = 0.5
# Each half lies this many deviations out along the longest axis, and is this much shorter, narrower and fainter.
OFFSET, SHORTER, NARROWER, FAINTER = 0.7, 0.65, 0.9, 0.8
# The most Gaussians that split at once, as a share of all.
MAX_SPLIT_SHARE = 0.4


def _halve(rows: Table, sides: Float[Tensor, " gaussian"]) -> None:
    """Make each row one half of its Gaussian: that on the side 1 or -1."""
    splat = as_splat(rows[:, VALUES:])
    longest, axis = splat.log_scales.max(1, keepdim=True)
    direction = quat_to_matrix(splat.quats).take_along_dim(axis[:, None], dim=2)[..., 0]
    splat.means.add_(OFFSET * sides[:, None] * longest.exp() * direction)
    splat.log_scales.add_(math.log(NARROWER)).scatter_(1, axis, longest + math.log(SHORTER))
    splat.opacity_logits.copy_((FAINTER * splat.opacity_logits.sigmoid()).logit())
    rows[:, FIRST:SECOND] = rows[:, FIRST_OF_ONE, None] = 0


def regrown(blocks: Blocks, count: int, least_shown: float) -> Table:
    """At most `count` Gaussians, in the order that they had. Their sums start again."""
    shown, error, stride, logits = (blocks[:, field].flatten() for field in (SHOWN, ERROR, STRIDE, VALUES + OPACITY))
    kept = ((shown > least_shown) & (logits > LEAST_LOGIT)).nonzero()[:, 0]
    kept = kept[shown[kept].topk(count).indices.sort().values] if len(kept) > count else kept
    # Halves that are smaller than a pixel would be drawn as large as the whole.
    pixels = blocks[:, VALUES + LOG_SCALES : VALUES + OPACITY].amax(1).flatten().exp() / stride
    need = (error * (pixels / SMALLEST_SPLIT).clamp_max(1) ** 2)[kept]
    copies = torch.ones_like(kept)
    copies[need.topk(min(count - len(kept), int(MAX_SPLIT_SHARE * len(kept)))).indices] = 2
    sources = kept.repeat_interleave(copies)
    table = blocks.mT[sources // PER_BLOCK, sources % PER_BLOCK]
    halves = (copies == 2).repeat_interleave(copies).nonzero()[:, 0]
    rows = table[halves]
    _halve(rows, rows.new_tensor([1, -1]).repeat(len(rows) // 2))
    table[halves] = rows
    table[:, SHOWN] = table[:, ERROR] = 0
    return table
