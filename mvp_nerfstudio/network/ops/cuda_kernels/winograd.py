"""Winograd's transforms, before and after the products. A program takes some channels of one 4x4 tile."""

from typing import Any

import torch
import triton
import triton.language as tl
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.kernels.cuda import on_its_card
from mvp_nerfstudio.network.ops import winograd_arithmetic

to_points, to_pixels = triton.jit(winograd_arithmetic.to_points), triton.jit(winograd_arithmetic.to_pixels)
CHANNELS, WARPS = 256, 2


@triton.jit
def _place(height: tl.tensor, width: tl.tensor, channels: tl.tensor, CHANNELS: tl.constexpr) -> Any:
    """The tile, its view and corner, the channels, and the distance between points."""
    blocks, rows, columns = tl.cdiv(channels, CHANNELS), tl.cdiv(height, 4), tl.cdiv(width, 4)
    tile, channel = tl.program_id(0) // blocks, tl.program_id(0) % blocks * CHANNELS + tl.arange(0, CHANNELS)
    view, top, left = tile // (rows * columns), tile // columns % rows * 4, tile % columns * 4
    stride = (tl.num_programs(0) // blocks).to(tl.int64) * channels
    return tile.to(tl.int64), view.to(tl.int64), top, left, channel, stride


@triton.jit(do_not_specialize=["height", "width"])
def _spread(
    image: tl.tensor,
    points: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    CHANNELS: tl.constexpr,
) -> None:
    tile, view, top, left, channel, stride = _place(height, width, channels, CHANNELS)
    image += ((view * height + top - 1) * width + left - 1) * channels + channel
    rows: tl.tuple = ()
    for i in tl.static_range(6):
        row: tl.tuple = ()
        for j in tl.static_range(6):
            inside = (top + i >= 1) & (top + i <= height) & (left + j >= 1) & (left + j <= width)
            row += (tl.load(image + (i * width + j) * channels, inside & (channel < channels), 0).to(tl.float32),)
        rows += (to_points(row),)
    for j in tl.static_range(6):
        column = to_points((rows[0][j], rows[1][j], rows[2][j], rows[3][j], rows[4][j], rows[5][j]))
        for i in tl.static_range(6):
            tl.store(points + (i * 6 + j) * stride + tile * channels + channel, column[i], channel < channels)


@on_its_card
def spread(image: Float[Tensor, "view height width channel"]) -> Float[Tensor, "36 tile channel"]:
    views, height, width, channels = image.shape
    tiles = views * triton.cdiv(height, 4) * triton.cdiv(width, 4)
    points = image.new_empty(36, tiles, channels, dtype=torch.float16)
    grid = (tiles * triton.cdiv(channels, CHANNELS),)
    _spread[grid](image.contiguous(), points, height, width, channels, CHANNELS, num_warps=WARPS)
    return points


@triton.jit
def _doubled(
    coarser: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    inside: tl.tensor,
) -> Any:
    """Bilinear, with the corners aligned."""
    rows, columns = height // 2, width // 2
    y, x = row * ((rows - 1.0) / (height - 1)), column * ((columns - 1.0) / (width - 1))
    top, left = tl.minimum(y.to(tl.int32), rows - 1), tl.minimum(x.to(tl.int32), columns - 1)
    at = coarser + (top * columns + left) * channels
    down, across = (top < rows - 1).to(tl.int32) * columns * channels, (left < columns - 1).to(tl.int32) * channels
    a, b = tl.load(at, inside).to(tl.float32), tl.load(at + across, inside).to(tl.float32)
    c, d = tl.load(at + down, inside).to(tl.float32), tl.load(at + down + across, inside).to(tl.float32)
    upper, lower = a + (x - left) * (b - a), c + (x - left) * (d - c)
    return upper + (y - top) * (lower - upper)


@triton.jit(do_not_specialize=["height", "width", "plus_views"])
def _gather(
    products: tl.tensor,
    bias: tl.tensor,
    plus: tl.tensor,
    coarser: tl.tensor,
    result: tl.tensor,
    overflowed: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    plus_views: tl.tensor,
    RELU: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    tile, view, top, left, channel, stride = _place(height, width, channels, CHANNELS)
    real = channel < channels
    rows: tl.tuple = ()
    for i in tl.static_range(6):
        row: tl.tuple = ()
        for j in tl.static_range(6):
            row += (tl.load(products + (i * 6 + j) * stride + tile * channels + channel, real, 0).to(tl.float32),)
        rows += (to_pixels(row),)
    offset = 0.0 if bias is None else tl.load(bias + channel, real, 0)
    total = tl.zeros((CHANNELS,), tl.float32)
    pixels: tl.tuple = ()
    # Every load comes before the first store, so that none has to wait for one.
    for j in tl.static_range(4):
        column = to_pixels((rows[0][j], rows[1][j], rows[2][j], rows[3][j], rows[4][j], rows[5][j]))
        for i in tl.static_range(4):
            total += column[i]
            value, inside = column[i] + offset, real & (top + i < height) & (left + j < width)
            if plus is not None:
                at = ((view % plus_views * height + top + i) * width + left + j) * channels + channel
                value += tl.load(plus + at, inside).to(tl.float32)
            if coarser is not None:
                own = coarser + view * (height // 2) * (width // 2) * channels + channel
                value += _doubled(own, top + i, left + j, height, width, channels, inside)
            pixels += (tl.maximum(value, 0) if RELU else value,)
    for j in tl.static_range(4):
        for i in tl.static_range(4):
            at = ((view * height + top + i) * width + left + j) * channels + channel
            tl.store(result + at, pixels[j * 4 + i], real & (top + i < height) & (left + j < width))
    tl.store(overflowed + 0 * channel, 1, ~(tl.abs(total) < float("inf")))


@on_its_card
def gather(
    products: Float[Tensor, "36 tile filter"],
    bias: Tensor | None,
    plus: Tensor | None,
    coarser: Tensor | None,
    relu: bool,
    result: Float[Tensor, "view height width filter"],
    overflowed: Tensor,
) -> None:
    """Fill `result` as `Ops.convolve` does, and set `overflowed` if a product is not finite."""
    plus, coarser = (None if each is None else each.contiguous() for each in (plus, coarser))
    grid = (products.shape[1] * triton.cdiv(products.shape[2], CHANNELS),)
    sizes = *result.shape[1:], 1 if plus is None else len(plus), relu, CHANNELS
    _gather[grid](products, bias, plus, coarser, result, overflowed, *sizes, num_warps=WARPS)
