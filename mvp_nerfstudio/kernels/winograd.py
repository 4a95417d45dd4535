"""3x3 convolution as Winograd's F(4x4, 3x3): 36 products for 16 pixels in place of 144.

The points are 0, ±2/3, ±3/2 and infinity, which amplify bfloat16's rounding far less than the usual 0, ±1, ±2.
"""

from typing import Any

import numpy as np
from jaxtyping import Float32, Int16
from numba import prange

from mvp_nerfstudio.kernels.bfloat16 import COLUMNS, ROWS, load_short, product, store_short
from mvp_nerfstudio.kernels.lanes import (
    LANES,
    Lanes,
    aligned,
    full,
    inline,
    kernel,
    load,
    next_ticket,
    store,
    threaded,
)

A, B = 2 / 3, 3 / 2
POINTS = (0, A, -A, B, -B)
# Takes a filter's three taps to the six points.
FILTER_TRANSFORM = np.array(
    [[p**k / np.prod([p - other for other in POINTS if other != p]) for k in range(3)] for p in POINTS] + [[0, 0, 1]]
)
MAX_TILES = 30 * ROWS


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
def _to_points(d: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
    even_a, odd_a = d[4] - B * B * d[2], A * (d[3] - B * B * d[1])
    even_b, odd_b = d[4] - A * A * d[2], B * (d[3] - A * A * d[1])
    first, last = d[0] - (A * A + B * B) * d[2] + d[4], d[1] - (A * A + B * B) * d[3] + d[5]
    return first, even_a + odd_a, even_a - odd_a, even_b + odd_b, even_b - odd_b, last


@inline
def _to_pixels(m: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
    even_a, odd_a, even_b, odd_b = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return (
        m[0] + even_a + even_b,
        A * odd_a + B * odd_b,
        A * A * even_a + B * B * even_b,
        A**3 * odd_a + B**3 * odd_b + m[5],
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


@kernel
def _multiply_jobs(tickets: Any, points: Any, first: int, count: int, filters: Any, bias: Any, result: Any) -> None:
    (slots, stride), words, (height, width, channels) = points.shape[1:], filters.shape[2], result.shape[1:]
    sums, patch, panel_size = aligned(36 * slots * COLUMNS), aligned(24 * LANES), words * COLUMNS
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
                            at = ((view * height + top + i) * width + left + j) * channels + channel
                            store_short(result, at, value + load(bias, channel))


@threaded
def convolve(
    workers: int,
    image: Int16[np.ndarray, "view height width channel"],
    filters: Float32[np.ndarray, "block 36 word 64"],
    bias: Float32[np.ndarray, " filter"],
    result: Int16[np.ndarray, "view height width filter"],
) -> None:
    """Zero-padded, on bfloat16. Channels are a multiple of 16, and filters of 64."""
    views, height, width, channels = image.shape
    tiles = views * ((height + 3) // 4) * ((width + 3) // 4)
    rounds = -(-tiles // MAX_TILES)
    slots = -(-tiles // (rounds * ROWS)) * ROWS
    # An odd number of cache lines a row keeps the rows out of each other's cache sets.
    points = np.zeros((36, slots + 1, channels + 32), np.int16)
    words = points.view(np.float32)
    for first in range(0, tiles, slots):
        count, tickets = min(slots, tiles - first), np.zeros(1, np.int64)
        for slot in prange(count):
            _transform_tile(image, first + np.int64(slot), np.int64(slot), points)
        for _ in prange(workers):
            _multiply_jobs(tickets, words, first, count, filters, bias, result)
