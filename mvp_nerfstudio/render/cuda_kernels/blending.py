"""Front-to-back alpha blending, by the CPU's rules. A program takes one tile, and several of its ellipses at a time.

The axes of a tensor are ellipse and pixel.
"""

# Triton joins tuples by adding them.
# ruff: noqa: RUF005

from typing import Any

import triton
import triton.language as tl

from mvp_nerfstudio.kernels.translation import loaded
from mvp_nerfstudio.render import view
from mvp_nerfstudio.render.cuda_kernels.splats import RED, ROW
from mvp_nerfstudio.render.kernels import blending, projection

MAX_ALPHA, MIN_TRANSMITTANCE = map(tl.constexpr, (blending.MAX_ALPHA, blending.MIN_TRANSMITTANCE))
X, Y, PEAK, WEIGHT = map(tl.constexpr, (projection.X, projection.Y, projection.PEAK, projection.WEIGHT))
XX, XY, YY = map(tl.constexpr, (projection.XX, projection.XY, projection.YY))
LOG2_MIN_ALPHA, HIDDEN = map(tl.constexpr, (projection.LOG2_MIN_ALPHA, view.HIDDEN))


@triton.jit
def _pixels(height: tl.tensor, width: tl.tensor, TILE_ROWS: tl.constexpr, TILE_COLUMNS: tl.constexpr) -> Any:
    """The tile's middle, each pixel's offset from there, its place in a plane, and whether it is in the picture."""
    columns, pixel = tl.cdiv(width, TILE_COLUMNS), tl.arange(0, TILE_ROWS * TILE_COLUMNS)
    left, top = tl.program_id(0) % columns * TILE_COLUMNS, tl.program_id(0) // columns * TILE_ROWS
    column, row = pixel % TILE_COLUMNS, pixel // TILE_COLUMNS
    middle = left + TILE_COLUMNS / 2, top + TILE_ROWS / 2
    offset = column + (0.5 - TILE_COLUMNS / 2), row + (0.5 - TILE_ROWS / 2)
    return middle, offset, (top + row) * width + left + column, (top + row < height) & (left + column < width)


@triton.jit
def _rows(listed: tl.tensor, first: tl.tensor, end: tl.tensor, AT_ONCE: tl.constexpr) -> Any:
    """Where the next ellipses lie, and which of them are before the end. The others repeat the last."""
    entry = first + tl.arange(0, AT_ONCE)[:, None]
    return tl.load(listed + tl.minimum(entry, end - 1)).to(tl.int64) * ROW, entry < end


@triton.jit
def _cover(ellipse: tl.tensor, used: tl.tensor, middle: tl.tensor, offset: tl.tensor, clear: tl.tensor) -> Any:
    """The ellipses' blending weights, their alpha over what it lets through, and the transmittance behind them all."""
    x, y, xx, xy, yy, peak = loaded(ellipse, RED)
    dx, dy = offset[0][None] + (middle[0] - x), offset[1][None] + (middle[1] - y)
    power = tl.where(used, peak, -100) + dx * (xx * dx + xy * dy) + yy * dy * dy
    alpha = tl.where(power > LOG2_MIN_ALPHA, tl.minimum(tl.exp2(power), MAX_ALPHA), 0)
    behind, odds = clear[None] * tl.cumprod(1 - alpha, 0), alpha / (1 - alpha)
    return tl.where(behind > MIN_TRANSMITTANCE, odds * behind, 0), odds, tl.min(behind, 0)


@triton.jit(do_not_specialize=["height", "width"])
def blend(
    ellipses: tl.tensor,
    starts: tl.tensor,
    listed: tl.tensor,
    numbers: tl.tensor,
    image: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> None:
    middle, offset, at, inside = _pixels(height, width, TILE_ROWS, TILE_COLUMNS)
    first, end = tl.load(starts + tl.program_id(0)), tl.load(starts + tl.program_id(0) + 1)
    hidden, clear = tl.maximum(tl.load(numbers + HIDDEN), MIN_TRANSMITTANCE), inside.to(tl.float32)
    red, green, blue, depth, accumulation = 0 * clear, 0 * clear, 0 * clear, 0 * clear, 0 * clear
    while (first < end) & (tl.max(clear, 0) > hidden):
        row, used = _rows(listed, first, end, AT_ONCE)
        weight, _, clear = _cover(ellipses + row, used, middle, offset, clear)
        r, g, b, z = loaded(ellipses + row + RED, 4)
        red, green, blue = red + tl.sum(weight * r, 0), green + tl.sum(weight * g, 0), blue + tl.sum(weight * b, 0)
        depth, accumulation = depth + tl.sum(weight * z, 0), accumulation + tl.sum(weight, 0)
        first += AT_ONCE
    planes = red, green, blue, depth, accumulation
    for plane in tl.static_range(5):
        tl.store(image + plane * height * width + at, planes[plane], inside)


@triton.jit
def _column(table: tl.tensor, field: tl.constexpr) -> Any:
    return tl.sum(tl.where(tl.arange(0, 16)[None] == field, table, 0), 1, keep_dims=True)


@triton.jit
def _table(first: tl.constexpr, columns: tl.tensor) -> Any:
    """Those vectors as 16 columns, from the one numbered `first` on. The others are zero."""
    table = tl.zeros((columns[0].shape[0], 16), tl.float32)
    for place in tl.static_range(len(columns)):
        table = tl.where(tl.arange(0, 16)[None] == first + place, columns[place][:, None], table)
    return table


@triton.jit
def _about_centres(sums: tl.tensor, u: tl.tensor, v: tl.tensor) -> Any:
    """From moments about a point that lies (u, v) from the ellipses' centres."""
    field, mx, my, m0 = tl.arange(0, 16)[None], _column(sums, X), _column(sums, Y), _column(sums, PEAK)
    first = tl.where(field == X, u * m0, tl.where(field == Y, v * m0, 0))
    squares = tl.where(field == XX, u * (2 * mx + u * m0), tl.where(field == YY, v * (2 * my + v * m0), first))
    return sums + tl.where(field == XY, u * my + v * (mx + u * m0), squares)


@triton.jit(do_not_specialize=["height", "width"])
def blend_backward(
    ellipses: tl.tensor,
    starts: tl.tensor,
    listed: tl.tensor,
    numbers: tl.tensor,
    image: tl.tensor,
    d_image: tl.tensor,
    moments: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> None:
    """Add to each Gaussian's `moments`, which are the CPU's. The sums over a tile's pixels are two matrix products."""
    middle, offset, at, inside = _pixels(height, width, TILE_ROWS, TILE_COLUMNS)
    first, end = tl.load(starts + tl.program_id(0)), tl.load(starts + tl.program_id(0) + 1)
    hidden, clear = tl.maximum(tl.load(numbers + HIDDEN), MIN_TRANSMITTANCE), inside.to(tl.float32)
    # What the loss still owes to the ellipses behind.
    owed = 0 * clear
    d = ()  # type: Any
    for plane in tl.static_range(5):
        d = d + (tl.load(d_image + plane * height * width + at, inside, 0),)
        owed += d[plane] * tl.load(image + plane * height * width + at, inside, 0)
    dx, dy = offset
    by_place = _table(X, (dx, dy, dx * dx, dx * dy, dy * dy, 1 + 0 * dx))
    by_value = _table(RED, (d[0], d[1], d[2], d[3], 1 + 0 * dx))
    while (first < end) & (tl.max(clear, 0) > hidden):
        row, used = _rows(listed, first, end, AT_ONCE)
        weight, odds, clear = _cover(ellipses + row, used, middle, offset, clear)
        r, g, b, z = loaded(ellipses + row + RED, 4)
        share = weight * (r * d[0][None] + g * d[1][None] + b * d[2][None] + z * d[3][None] + d[4][None])
        free = (weight > 0) & (odds < 0.999 * MAX_ALPHA / (1 - MAX_ALPHA))
        d_log_alpha = tl.where(free, share - (owed[None] - tl.cumsum(share, 0)) * odds, 0)
        owed -= tl.sum(share, 0)
        sums = tl.dot(weight, by_value, tl.dot(d_log_alpha, by_place))
        x, y = loaded(ellipses + row, 2)
        sums, field = _about_centres(sums, middle[0] - x, middle[1] - y), tl.arange(0, 16)[None]
        tl.atomic_add(moments + row + field, sums, (field <= WEIGHT) & (sums != 0), "relaxed")
        first += AT_ONCE
