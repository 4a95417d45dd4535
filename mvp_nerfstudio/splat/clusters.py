"""Merging Gaussians: Ward's clustering by place and colour, among neighbours on a space-filling curve."""

import math
from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from mvp_nerfstudio.geometry import harmonics
from mvp_nerfstudio.geometry.eigen import eigh3
from mvp_nerfstudio.geometry.gaussians import Gaussians, Rows, Splat
from mvp_nerfstudio.geometry.rotations import matrix_to_quat, quat_to_matrix
from mvp_nerfstudio.render import BLUR

# The squared colour difference that weighs as much as one pixel of distance, squared.
PLACE_WEIGHT = 1e-4
# A patch of side s has variance s²/12, and Gaussians tile it without gaps at about 2.2 times that.
OVERLAP = 2.2
# The least deviation, in pixels, across and through a surface. It keeps a closer view free of holes.
MIN_WIDTH, MIN_THICKNESS = 0.4, 0.1
MAX_OPACITY = 0.98
CURVE_BITS = 20
ROW, COLUMN = [0, 0, 0, 1, 1, 2], [0, 1, 2, 1, 2, 2]


@dataclass(frozen=True)
class Clusters(Rows):
    """Sets of Gaussians, by their moments."""

    weights: Float[Tensor, " cluster"]
    """The members' summed opacity: how many pixels they stand for."""
    areas: Float[Tensor, " cluster"]
    """The area that they cover times their optical depth, counting every layer."""
    footprints: Float[Tensor, " cluster"]
    """The length of a pixel at their distance."""
    means: Float[Tensor, "cluster 3"]
    scatter: Float[Tensor, "cluster 6"]
    """The upper triangle of their covariance, over OVERLAP."""
    color_sh: Float[Tensor, "cluster coefficient 3"]

    @staticmethod
    def of(
        gaussians: Gaussians | Splat, opacities: Float[Tensor, " gaussian"], footprints: Float[Tensor, " gaussian"]
    ) -> "Clusters":
        scales = gaussians.log_scales.exp()
        axes = (quat_to_matrix(gaussians.quats) * scales[:, None]).permute(1, 2, 0).contiguous()
        scatter = torch.stack([(axes[i] * axes[j]).sum(0) for i, j in zip(ROW, COLUMN, strict=True)], dim=1)
        return Clusters(
            opacities,
            -(-opacities.clamp_max(MAX_OPACITY)).log1p() * _drawn_area(scales, footprints),
            footprints,
            gaussians.means,
            scatter / OVERLAP,
            gaussians.color_sh,
        )

    def merged(self, count: int, centre: Float[Tensor, "3"]) -> "Clusters":
        """At most `count` clusters. `centre` is where the cameras are."""
        if len(self) <= count:
            return self
        labels = _ward_labels(self, count, centre)
        weights, areas = (_total(labels, count, values) for values in (self.weights, self.areas))
        shares = (self.weights / weights[labels])[:, None]
        means = _total(labels, count, shares * self.means)
        offsets = self.means - means.index_select(0, labels)
        return Clusters(
            weights=weights,
            areas=areas,
            footprints=_total(labels, count, shares[:, 0] * self.footprints),
            means=means,
            scatter=_total(labels, count, shares * (self.scatter + offsets[:, ROW] * offsets[:, COLUMN])),
            color_sh=_total(labels, count, shares * self.color_sh.flatten(1)).unflatten(1, (-1, 3)),
        )

    def to_splat(self) -> Splat:
        in_pixels = (self.scatter / self.footprints[:, None] ** 2)[:, [0, 1, 2, 1, 3, 4, 2, 4, 5]].view(-1, 3, 3)
        variances, axes = eigh3(in_pixels)
        axes[:, :, 2] = torch.linalg.cross(axes[:, :, 0], axes[:, :, 1])
        least = variances.new_tensor([MIN_THICKNESS, MIN_WIDTH, MIN_WIDTH])
        scales = torch.maximum(OVERLAP * variances, least**2).sqrt() * self.footprints[:, None]
        layers = self.areas / _drawn_area(scales, self.footprints)
        # Never more opaque than all the members in a row, so that haze stays haze.
        opacities = torch.minimum(1 - torch.exp(-layers), self.weights).clamp(1e-3, MAX_OPACITY)
        dc, rest = self.color_sh[:, 0].contiguous(), self.color_sh[:, 1:].contiguous()
        return Splat(self.means, matrix_to_quat(axes), scales.log(), opacities.logit(), dc, rest)


def _drawn_area(scales: Float[Tensor, "gaussian 3"], footprints: Float[Tensor, " gaussian"]) -> Tensor:
    """Seen flat on, with the rasteriser's blur. That is most of the area of a pixel's Gaussian."""
    blurred = (scales.square() + BLUR * footprints[:, None] ** 2).sqrt()
    return 2 * math.pi * blurred.prod(1) / blurred.amin(1).clamp_min(1e-30)


def _total(labels: Int[Tensor, " item"], count: int, values: Tensor) -> Tensor:
    if values.ndim == 1:
        return values.new_zeros(count).scatter_add_(0, labels, values)
    return (
        values.new_zeros(values.shape[1], count)
        .scatter_add_(1, labels.expand(values.shape[1], -1), values.T)
        .T.contiguous()
    )


@cache
def _spread_bits(device: torch.device) -> Int[Tensor, " value"]:
    values = torch.arange(2 ** (CURVE_BITS // 2), device=device)
    return torch.stack([(values >> bit & 1) << 3 * bit for bit in range(CURVE_BITS // 2)]).sum(0)


@cache
def _turned_axes(turn: int, device: torch.device) -> Float[Tensor, "3 3"]:
    return quat_to_matrix(torch.randn(4, generator=torch.Generator().manual_seed(turn))).to(device)


def curve_order(points: Float[Tensor, "3 point"], centre: Float[Tensor, "3"], turn: int = 0) -> Int[Tensor, " point"]:
    """The points' order along a Morton curve, which each `turn` lays differently. Far space is contracted."""
    rotation = _turned_axes(turn, points.device)
    offsets = rotation @ (points - centre[:, None])
    distances = offsets.square().sum(0).sqrt()
    typical = distances[:: max(1, len(distances) // 1024)].nanmedian()
    cells = ((offsets / (distances + 2 * typical + 1e-30) + 1.3) * (2**CURVE_BITS / 2.5)).nan_to_num_().int()
    half, table = CURVE_BITS // 2, _spread_bits(points.device)
    low, high = (
        table.index_select(0, (bits & len(table) - 1).flatten()).view_as(cells) for bits in (cells, cells >> half)
    )
    x, y, z = low | high << 3 * half
    return (x | y << 1 | z << 2).argsort(stable=True)


def _ward_labels(clusters: Clusters, count: int, centre: Tensor) -> Int[Tensor, " cluster"]:
    """Join the cheapest pairs of neighbours, round by round, until `count` are left."""
    color = harmonics.dc_to_color(clusters.color_sh[:, 0]).clamp(0, 1)
    # Rows: weight, footprint, place, colour.
    state = torch.cat([clusters.weights[None], clusters.footprints[None], clusters.means.T, color.T])
    moves: list[Tensor] = []
    while (size := state.shape[1]) > count:
        order = curve_order(state[2:5], centre, turn=len(moves))
        state = state.gather(1, order.expand(8, -1))
        first, second = state[:, :-1], state[:, 1:]
        squares, share = (first[2:] - second[2:]).square_(), second[0] / (first[0] + second[0])
        costs = first[0] * share * (squares[3:].sum(0) + PLACE_WEIGHT * squares[:3].sum(0) / (first[1] * second[1]))
        beside = F.pad(costs.nan_to_num_(1e30, 1e30), (1, 1), value=torch.inf)
        # Local minima never overlap. In a run of equal costs every other pair counts as one.
        even = torch.arange(size - 1, device=order.device) & 1 == 0
        cheapest = torch.minimum(beside[:-2], beside[2:])
        pairs = ((costs < cheapest) | (even & (costs == cheapest))).nonzero()[:, 0]
        if len(pairs) == 0:
            pairs = costs.argmin()[None]
        wanted = size - count
        allowed = min(wanted, max(1, len(pairs) * (4 if wanted > count else 3) // 5))
        if allowed < len(pairs):
            # Non-negative floats order as their bits do, and integers sort faster.
            pairs = pairs[costs[pairs].view(torch.int32).argsort(stable=True)[:allowed]]
        kept = torch.ones_like(order, dtype=torch.bool).index_fill_(0, pairs + 1, False)
        places = kept.cumsum(0) - 1
        moves.append(torch.empty_like(order).scatter_(0, order, places))
        state[1:] *= state[0]
        state = state.new_zeros(8, size - len(pairs)).scatter_add_(1, places.expand(8, -1), state)
        state[1:] /= state[0]
    labels = moves.pop()
    for move in reversed(moves):
        labels = labels.index_select(0, move)
    return labels
