"""The completer: a small U-Net that tells a sweep's true matches from its false ones, and says what lies elsewhere."""

from itertools import pairwise, product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

from mvp_nerfstudio.geometry.filling import fill, fitted_plane
from mvp_nerfstudio.stereo.signs import GUESSES, SIGNS, Guesses, Maps

Features = Float[Tensor, "view channel row column"]

WIDTHS = (32, 48, 64, 96, 96)
# After choosing, each pixel mixes the depths of a 3x3 of pixels that are so far apart, which moves and sharpens edges.
SPREADS = (3, 1)
# The weights of the guesses, of the two fills, of a free value and of infinity. Then the two fills' trust, the free
# value, a factor on the fills, the spreading weights, and the trust in the result.
FIELDS = (GUESSES + 4, 2, 1, 1, 9 * len(SPREADS), 1)
# A pixel's own head start in spreading, as a logit.
STAYING = 3.0


class Completed(NamedTuple):
    inverse_depth: Maps
    """In the guesses' unit."""
    trust_logits: Maps


class Unit(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.around, self.mix = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 1)

    def forward(self, x: Features) -> Features:
        return x + self.mix(F.silu(self.around(x)))


def _spread(inverse: Maps, logits: Float[Tensor, "view 9 row column"], reach: int) -> Maps:
    padded, (rows, columns) = F.pad(inverse, (reach,) * 4, mode="replicate"), inverse.shape[1:]
    shifts = product(range(0, 3 * reach, reach), repeat=2)
    around = torch.stack([padded[:, top : top + rows, left : left + columns] for top, left in shifts], dim=1)
    weights = (logits + STAYING * (torch.arange(9, device=logits.device) == 4)[:, None, None]).softmax(1)
    return (weights * around).sum(1)


class Completer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.enter = nn.Conv2d(SIGNS, WIDTHS[0], 1)
        self.narrowing = nn.ModuleList(Unit(width) for width in WIDTHS)
        self.widening = nn.ModuleList(Unit(width) for width in WIDTHS)
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 3, 2, padding=1) for fine, coarse in pairwise(WIDTHS))
        self.up = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(WIDTHS))
        self.whole_view = nn.Sequential(
            nn.Conv2d(WIDTHS[-1], WIDTHS[-1], 1),
            nn.SiLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(WIDTHS[-1], WIDTHS[-1], 1),
        )
        self.leave = nn.Conv2d(WIDTHS[0], sum(FIELDS), 1)
        # Before it is taught, it leans towards the depth that was filled in by rule.
        for parameter in self.leave.parameters():
            nn.init.zeros_(parameter)
        nn.init.constant_(self.leave.get_parameter("bias")[Guesses._fields.index("filled")], 2)

    def _features(self, x: Features, level: int = 0) -> Features:
        x = self.narrowing[level](x)
        if level == len(self.down):
            wider = self.whole_view(x)
        else:
            coarser = self._features(F.silu(self.down[level](x)), level + 1)
            wider = F.interpolate(self.up[level](coarser), x.shape[2:], mode="bilinear").to(x.dtype)
        return self.widening[level](x + wider)

    def forward(
        self, signs: Float[Tensor, "view sign row column"], guesses: Float[Tensor, "view guess row column"]
    ) -> Completed:
        """Only its layers follow autocast."""
        signs = signs.to(dtype=torch.float32, memory_format=torch.channels_last)
        outputs = self.leave(self._features(self.enter(signs))).float().contiguous()
        with torch.autocast(outputs.device.type, enabled=False):
            return _completed(outputs, guesses.float())


def _completed(outputs: Features, guesses: Float[Tensor, "view guess row column"]) -> Completed:
    choice, known, free, factor, spreading, trust = outputs.split(FIELDS, dim=1)
    matched, known = guesses[:, 0], known.sigmoid()
    # One fill goes on along a plane, as a floor or a wall does, and the other stays level.
    plane = fitted_plane(matched, known[:, 0])
    filled = fill(
        torch.cat([matched - plane, matched]), rearrange(known, "view fill row column -> (fill view) row column")
    )
    along, level = filled.chunk(2)
    fills = torch.stack([(plane + along).clamp_min(0), level], dim=1) * (factor / 8).tanh().exp()
    options = torch.cat([guesses, fills, F.softplus(free), 0 * free], dim=1)
    inverse = (choice.softmax(1) * options).sum(1)
    for reach, logits in zip(SPREADS, spreading.split(9, dim=1), strict=True):
        inverse = _spread(inverse, logits, reach)
    return Completed(inverse, trust[:, 0])
