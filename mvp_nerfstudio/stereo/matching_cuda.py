"""The costs and the smoothing of `matching`."""

from typing import Any

import torch
import triton
import triton.language as tl
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.kernels.cuda import on_its_card
from mvp_nerfstudio.stereo import matching

WINDOW, VARIANCE_FLOOR, CHANCE = map(tl.constexpr, (matching.WINDOW, matching.VARIANCE_FLOOR, matching.CHANCE))
STEP_PENALTY, JUMP_PENALTY = map(tl.constexpr, (matching.STEP_PENALTY, matching.JUMP_PENALTY))
PIXELS = 256


@triton.jit
def _warped(warp: tl.tensor, row: tl.tensor, column: tl.tensor, inverse: tl.tensor) -> Any:
    x = tl.load(warp) * column + tl.load(warp + 1) * row + (tl.load(warp + 2) + tl.load(warp + 3) * inverse)
    y = tl.load(warp + 4) * column + tl.load(warp + 5) * row + (tl.load(warp + 6) + tl.load(warp + 7) * inverse)
    z = tl.load(warp + 8) * column + tl.load(warp + 9) * row + (tl.load(warp + 10) + tl.load(warp + 11) * inverse)
    closeness = 1 / tl.maximum(z, 1e-9)
    return x * closeness, y * closeness, z


@triton.jit(do_not_specialize=["first", "count", "height", "width"], do_not_specialize_on_alignment=["neighbours"])
def _costs(
    greys: tl.tensor,
    neighbours: tl.tensor,
    warps: tl.tensor,
    inverse_depths: tl.tensor,
    costs: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    PIXELS: tl.constexpr,
) -> None:
    pixel, plane, view = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS), tl.program_id(1), first + tl.program_id(2)
    row, column = tl.minimum(pixel // width, height - 1), pixel % width
    inverse = tl.load(inverse_depths + view * tl.num_programs(1) + plane)
    grey = greys + view.to(tl.int64) * height * width
    best = tl.full((PIXELS,), 1 - CHANCE, tl.float32)
    second = best
    for neighbour in range(view * count, (view + 1) * count):
        other, warp = greys + tl.load(neighbours + neighbour) * height * width, warps + neighbour * 12
        a = tl.zeros((PIXELS,), tl.float32)
        b, aa, bb, ab = a, a, a, a
        for down in range(WINDOW):
            i = tl.minimum(tl.maximum(row + down - WINDOW // 2, 0), height - 1)
            for across in tl.static_range(WINDOW):
                j = tl.minimum(tl.maximum(column + across - WINDOW // 2, 0), width - 1)
                x, y, _ = _warped(warp, i, j, inverse)
                x, y = tl.clamp(x, 0, width - 1.0), tl.clamp(y, 0, height - 1.0)
                left, top = tl.minimum(x.to(tl.int32), width - 2), tl.minimum(y.to(tl.int32), height - 2)
                corner = other + top * width + left
                upper, lower = tl.load(corner), tl.load(corner + width)
                upper += (x - left) * (tl.load(corner + 1) - upper)
                lower += (x - left) * (tl.load(corner + width + 1) - lower)
                own, found = tl.load(grey + i * width + j), upper + (y - top) * (lower - upper)
                a, b, aa, bb, ab = a + own, b + found, aa + own * own, bb + found * found, ab + own * found
        share = 1.0 / (WINDOW * WINDOW)
        a, b = a * share, b * share
        variances = (aa * share - a * a + VARIANCE_FLOOR) * (bb * share - b * b + VARIANCE_FLOOR)
        u, v, z = _warped(warp, row, column, inverse)
        inside = (z > 0) & (u > 0) & (u < width - 1) & (v > 0) & (v < height - 1)
        cost = 1 - tl.maximum(tl.where(inside, (ab * share - a * b) * tl.rsqrt(variances), 0), CHANCE)
        best, second = tl.minimum(best, cost), tl.minimum(second, tl.maximum(best, cost))
    start = (tl.program_id(2).to(tl.int64) * tl.num_programs(1) + plane) * height * width
    tl.store(costs + start + pixel, (best + second) / 2, pixel < height * width)


@on_its_card
def costs(
    greys: matching.Greys,
    neighbours: matching.Neighbours,
    warps: matching.Warps,
    inverse_depths: matching.Planes,
    views: range,
) -> Float[Tensor, "view height width plane"]:
    (height, width), planes = greys.shape[1:], inverse_depths.shape[1]
    result = greys.new_empty(len(views), planes, height, width)
    given = (each.contiguous() for each in (greys, neighbours, warps, inverse_depths))
    sizes = views.start, neighbours.shape[1], height, width, PIXELS
    _costs[triton.cdiv(height * width, PIXELS), planes, len(views)](*given, result, *sizes)
    return result.permute(0, 2, 3, 1).contiguous()


@triton.jit(do_not_specialize=["length"])
def _smooth(
    costs: tl.tensor,
    total: tl.tensor,
    planes: tl.tensor,
    length: tl.tensor,
    step: tl.tensor,
    between: tl.tensor,
    size: tl.tensor,
    PLANES: tl.constexpr,
) -> None:
    """Along one line of one view, there and back."""
    plane = tl.arange(0, PLANES)
    start = tl.program_id(1).to(tl.int64) * size + tl.program_id(0) * between + plane
    for backwards in tl.static_range(2):
        path = tl.where(plane < planes, 0.0, 1e30)
        for position in range(length):
            at = start + (length - 1 - position if backwards else position) * step
            cost, before = tl.load(costs + at, plane < planes, 1e30), tl.load(total + at, plane < planes)
            path -= tl.min(path, 0)
            beside = tl.minimum(
                tl.gather(path, tl.maximum(plane - 1, 0), 0), tl.gather(path, tl.minimum(plane + 1, PLANES - 1), 0)
            )
            path = cost + tl.minimum(tl.minimum(path, beside + STEP_PENALTY), JUMP_PENALTY)
            tl.store(total + at, before + path, plane < planes)


@on_its_card
def smoothed(costs: Float[Tensor, "view height width plane"]) -> Float[Tensor, "view height width plane"]:
    total, planes = torch.zeros_like(costs), costs.shape[3]
    for along, across in ((1, 2), (2, 1)):
        strides = costs.stride(along), costs.stride(across), costs.stride(0)
        _smooth[costs.shape[across], len(costs)](
            costs, total, planes, costs.shape[along], *strides, triton.next_power_of_2(planes), num_warps=1
        )
    return total
