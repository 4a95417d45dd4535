"""3x3 convolution by Winograd's method, on bfloat16."""

from typing import Any

import numpy as np
from jaxtyping import Float32, Int16
from numba import prange

from mvp_nerfstudio.kernels.bfloat16 import load_short, nearest_pair, store_short
from mvp_nerfstudio.kernels.lanes import (
    LANES,
    Lanes,
    aligned,
    full,
    gather,
    inline,
    kernel,
    load,
    maximum,
    next_ticket,
    store,
    threaded,
)
from mvp_nerfstudio.kernels.products import COLUMNS, ROWS, SCALE_WORDS, product, ready_panel, ready_row
from mvp_nerfstudio.network.ops.winograd_arithmetic import to_pixels, to_points

_to_points, _to_pixels = inline(to_points), inline(to_pixels)
# The sums of this many tiles fit a 1 MiB cache.
MAX_TILES = 17 * ROWS


@inline
def _six(source: Any, at: int, step: int) -> tuple[Lanes, ...]:
    return (
        load(source, at),
        load(source, at + step),
        load(source, at + 2 * step),
        load(source, at + 3 * step),
        load(source, at + 4 * step),
        load(source, at + 5 * step),
    )


@inline
def _corner(tile: int, height: int, width: int) -> tuple[int, int, int]:
    rows, columns = (height + 3) // 4, (width + 3) // 4
    return tile // (rows * columns), tile // columns % rows * 4, tile % columns * 4


@kernel
def _transform_tile(image: Any, tile: int, slot: int, points: Any) -> None:
    height, width, channels = image.shape[1:]
    (view, top, left), patch = _corner(tile, height, width), aligned(36 * LANES)
    for channel in range(0, channels, LANES):
        for i in range(6):
            for j in range(6):
                row, column = top + i - 1, left + j - 1
                inside = 0 <= row < height and 0 <= column < width
                at = ((view * height + row) * width + column) * channels + channel
                store(patch, (i * 6 + j) * LANES, load_short(image, at) if inside else full(0))
        for j in range(6):
            for i, value in enumerate(_to_points(_six(patch, j * LANES, 6 * LANES))):
                store(patch, (i * 6 + j) * LANES, value)
        for i in range(6):
            for j, value in enumerate(_to_points(_six(patch, i * 6 * LANES, LANES))):
                store_short(points, ((i * 6 + j) * points.shape[1] + slot) * points.shape[2] + channel, value)
    words = points.view(np.float32)
    for point in range(36):
        at = (point * words.shape[1] + slot) * words.shape[2]
        ready_row(words, at, channels // 2, words, at)


@inline
def _doubled(coarser: Any, view: int, row: int, column: int, channel: int) -> Lanes:
    """Bilinear, with the corners aligned."""
    rows, columns, channels = coarser.shape[1:]
    y, x = row * ((rows - 1) / (2 * rows - 1)), column * ((columns - 1) / (2 * columns - 1))
    top, left = min(int(y), rows - 1), min(int(x), columns - 1)
    at = ((view * rows + top) * columns + left) * channels + channel
    down, across = (top < rows - 1) * columns * channels, (left < columns - 1) * channels
    a, b = load_short(coarser, at), load_short(coarser, at + across)
    c, d = load_short(coarser, at + down), load_short(coarser, at + down + across)
    upper, lower = a + (x - left) * (b - a), c + (x - left) * (d - c)
    return upper + (y - top) * (lower - upper)


@kernel
def _multiply_jobs(tickets: Any, points: Any, first: int, count: int, filters: Any, after: Any, result: Any) -> None:
    bias, plus, coarser, relu = after
    (slots, stride), (height, width, channels) = points.shape[1:], result.shape[1:]
    sums, patch, panel_size = aligned(36 * slots * COLUMNS), aligned(24 * LANES), filters.shape[2] * COLUMNS
    words, size = filters.shape[2] - SCALE_WORDS, height * width * channels
    while True:
        job = next_ticket(tickets)
        if job >= len(filters):
            break
        for point in range(36):
            panel = (job * 36 + point) * panel_size
            for slot in range(0, count, ROWS):
                # Four of these products fetch the next point's filters.
                ahead = panel + panel_size + slot // ROWS % 4 * words * LANES
                at = point * slots + slot
                product(points, filters, sums, (at * stride, stride, panel, words, at * COLUMNS, ahead), False)
        for slot in range(count):
            view, top, left = _corner(first + slot, height, width)
            for lane in range(0, COLUMNS, LANES):
                for j in range(6):
                    for i, value in enumerate(
                        _to_pixels(_six(sums, (j * slots + slot) * COLUMNS + lane, 6 * slots * COLUMNS))
                    ):
                        store(patch, (i * 6 + j) * LANES, value)
                channel = job * COLUMNS + lane
                for i in range(min(4, height - top)):
                    for j, value in enumerate(_to_pixels(_six(patch, i * 6 * LANES, LANES))):
                        if left + j < width:
                            at, pixel = ((top + i) * width + left + j) * channels + channel, value + load(bias, channel)
                            if len(plus):
                                pixel += load_short(plus, (view if len(plus) > 1 else 0) * size + at)
                            if len(coarser):
                                pixel += _doubled(coarser, view, top + i, left + j, channel)
                            store_short(result, view * size + at, maximum(0, pixel) if relu else pixel)


@threaded
def convolve(
    workers: int,
    image: Int16[np.ndarray, "view height width channel"],
    points: Int16[np.ndarray, "36 slot padded_channel"],
    filters: Float32[np.ndarray, "block 36 word 64"],
    after: tuple[Float32[np.ndarray, " filter"], Int16[np.ndarray, "..."], Int16[np.ndarray, "..."], bool],
    result: Int16[np.ndarray, "view height width filter"],
) -> None:
    """`Ops.convolve`. `after` is its bias, plus, coarser and relu, of which the maps may be empty.

    `points` is room for one more tile than are taken at once, which is a multiple of 6.
    """
    bias, plus, coarser, relu = after
    views, height, width, _ = image.shape
    tiles = views * ((height + 3) // 4) * ((width + 3) // 4)
    rounds = -(-tiles // (points.shape[1] - 1))
    slots = -(-tiles // (rounds * ROWS)) * ROWS
    words = points.view(np.float32)
    for first in range(0, tiles, slots):
        count, tickets = min(slots, tiles - first), np.zeros(1, np.int64)
        for slot in prange(count):
            _transform_tile(image, first + np.int64(slot), np.int64(slot), points)
        for _ in prange(workers):
            _multiply_jobs(tickets, words, first, count, filters, (bias, plus, coarser, relu), result)


@kernel
def _pack_block(weight: Any, transform: Any, block: int, result: Any) -> None:
    channels, taps = weight.shape[1], aligned(2 * 9 * LANES)
    words, rows = result.view(np.float32), result.shape[2]
    for lane in range(0, COLUMNS, LANES):
        for word in range(channels // 2):
            for tap in range(18):
                at = (block * COLUMNS + lane) * channels * 9 + word * 18 + tap
                store(taps, tap * LANES, gather(weight, at, channels * 9, LANES))
            for point in range(36):
                even = odd = full(0)
                for tap in range(9):
                    even += transform[point, tap] * load(taps, tap * LANES)
                    odd += transform[point, tap] * load(taps, (9 + tap) * LANES)
                store(words, ((block * 36 + point) * rows + word) * COLUMNS + lane, nearest_pair(even, odd))
    for point in range(36):
        ready_panel(words, (block * 36 + point) * rows * COLUMNS, channels // 2)


@threaded
def pack(
    weight: Float32[np.ndarray, "filter channel 3 3"],
    transform: Float32[np.ndarray, "36 9"],
    result: Int16[np.ndarray, "block 36 word 64 2"],
) -> None:
    """The filters at the points, as `convolve` takes them."""
    for block in prange(len(result)):
        _pack_block(weight, transform, np.int64(block), result)
