"""Front-to-back alpha blending, a 4x4 block of pixels to a vector, by the rules of gsplat's classic mode.

An image has five planes: red, green, blue, inverse depth (all weighted by alpha) and accumulation. Sets of a tile's
64 blocks are bit masks. A pixel that has become opaque keeps its transmittance, negated. An ellipse's blocks are gone
through in several short loops, since one long one would not fit AVX2's registers.
"""

from typing import Any

import numpy as np
from jaxtyping import Float32, Int32, Int64, UInt8
from numba import prange

from mvp_nerfstudio.kernels.lanes import (
    LANES,
    Lanes,
    absolute,
    aligned,
    any_lane,
    bit_runs,
    clamp,
    count_bits,
    exp2,
    floor,
    full,
    inline,
    kernel,
    lane_numbers,
    load,
    lowest_bit,
    maximum,
    minimum,
    next_ticket,
    prefetch,
    sqrt,
    store,
    sums,
    threaded,
    where,
)
from mvp_nerfstudio.render.kernels.ellipses import BLOCK
from mvp_nerfstudio.render.kernels.projection import (
    BLUE,
    DEPTH,
    ELLIPSE,
    GREEN,
    LOG2_MIN_ALPHA,
    PEAK,
    RED,
    XX,
    XY,
    YY,
    X,
    Y,
)
from mvp_nerfstudio.render.kernels.tiles import BLOCKS_PER_SIDE, BOX, GAUSSIAN, SLOT, TILE, sort_by_depth, span

MAX_ALPHA = 0.999
MIN_TRANSMITTANCE = 1e-4
BLOCKS = BLOCKS_PER_SIDE**2
PLANES = 5
LOOK_AHEAD = 8
# So many entries at a time are first sifted for those that touch a block that is still open.
BATCH = 64
# From this many blocks in its box on, it pays to work out which of them an ellipse reaches.
MANY_BLOCKS = 6
# A mask of rows, spread to one bit a byte: times a mask of columns, that is the mask of blocks.
SPREAD = np.array([sum((rows >> bit & 1) << 8 * bit for bit in range(8)) for rows in range(256)], np.int64)


@inline
def _tile_state(planes: int) -> Float32[np.ndarray, "block plane lane"]:
    return aligned(BLOCKS * planes * LANES).reshape(BLOCKS, planes, LANES)


@inline
def _pixel_centres() -> Float32[np.ndarray, "block 2 lane"]:
    centres, row = _tile_state(2), floor(lane_numbers() * (1 / BLOCK))
    for block in range(BLOCKS):
        store(centres, 2 * block * LANES, lane_numbers() - BLOCK * row + (block % BLOCKS_PER_SIDE * BLOCK + 0.5))
        store(centres, (2 * block + 1) * LANES, row + (block // BLOCKS_PER_SIDE * BLOCK + 0.5))
    return centres


@inline
def _place_in_tile(y: int, x: int) -> tuple[int, int]:
    return (y >> 2) * BLOCKS_PER_SIDE + (x >> 2), (y & 3) * BLOCK + (x & 3)


@inline
def _prefetch_ellipse(ellipses: Any, row: int) -> None:
    prefetch(ellipses, row * ELLIPSE)
    prefetch(ellipses, row * ELLIPSE + ELLIPSE - 1)


@inline
def _ellipse(ellipses: Any, row: int, left: int, top: int) -> tuple[Any, Any]:
    """An ellipse's shape about the tile's corner, and the values that it carries."""
    at = np.uint64(row)
    x, y = full(ellipses[at, X]) - left, full(ellipses[at, Y]) - top
    shape = x, y, full(ellipses[at, XX]), full(ellipses[at, XY]), full(ellipses[at, YY]), full(ellipses[at, PEAK])
    return shape, (
        full(ellipses[at, RED]),
        full(ellipses[at, GREEN]),
        full(ellipses[at, BLUE]),
        full(ellipses[at, DEPTH]),
    )


@inline
def _reached(shape: Any, log2_faint: float) -> int:
    """The blocks that an ellipse reaches. Eight lanes find its left end in each row of blocks, and eight its right."""
    x, y, xx, xy, yy, peak = shape
    right = lane_numbers() > BLOCKS_PER_SIDE - 1
    side, first_dy = where(right, 1, -1), BLOCK * (lane_numbers() - where(right, BLOCKS_PER_SIDE, 0)) + 0.5 - y
    # At height dy it spans shear dy ± sqrt(widest - taper dy²), which is farthest out at tip.
    inverse = 1 / xx
    shear, widest, both = -0.5 * xy * inverse, (log2_faint - peak) * inverse, yy * inverse
    taper = maximum(both - shear * shear, 1e-12)
    tip = side * shear * sqrt(widest / (taper * both))
    dy = clamp(tip, first_dy, first_dy + (BLOCK - 1))
    end = x + shear * dy + side * sqrt(maximum(widest - taper * dy * dy, 0))
    return bit_runs(clamp((end + where(right, BLOCK - 0.5, 0.5)) * (1 / BLOCK), 0, BLOCKS_PER_SIDE))


@inline
def _offsets(shape: Any, centres: Any, block: int) -> tuple[Lanes, Lanes]:
    return load(centres, 2 * block * LANES) - shape[0], load(centres, (2 * block + 1) * LANES) - shape[1]


@inline
def _fill_alphas(shape: Any, centres: Any, blocks: int, alphas: Any) -> None:
    xx, xy, yy, peak = shape[2:]
    while blocks:
        block = lowest_bit(blocks)
        blocks &= blocks - 1
        dx, dy = _offsets(shape, centres, block)
        power = peak + dx * (xx * dx + xy * dy) + yy * dy * dy
        store(alphas, block * LANES, where(power > LOG2_MIN_ALPHA, minimum(exp2(power), MAX_ALPHA), 0))


@inline
def _cover(alpha: Lanes, clear: Lanes) -> tuple[Lanes, Lanes]:
    """An ellipse's blending weight on a block, and the transmittance behind it."""
    weight = alpha * clear
    behind = clear - weight
    still_open = behind > MIN_TRANSMITTANCE
    return where(still_open, weight, 0), where(still_open, behind, 0 - absolute(clear))


@kernel
def _blend_tiles(
    tickets: Any, ellipses: Any, starts: Any, entries: Any, hidden: Any, log2_faint: Any, touched: Any, image: Any
) -> None:
    height, width = image.shape[1:]
    columns, centres, state = -(-width // TILE), _pixel_centres(), _tile_state(PLANES)
    alphas, waiting = _tile_state(1), np.empty(BATCH, np.int64)
    spare, counts = np.empty((np.max(starts[1:] - starts[:-1]), 4), np.int32), np.empty((4, 256), np.int32)
    while True:
        tile = next_ticket(tickets)
        if tile >= len(starts) - 1:
            break
        top, left, end = tile // columns * TILE, tile % columns * TILE, starts[tile + 1]
        sort_by_depth(entries[starts[tile] : end], spare, counts)
        for block in range(BLOCKS):
            for plane in range(PLANES):
                store(state, (block * PLANES + plane) * LANES, plane == 4)
        open_blocks = SPREAD[span(0, (height - 1 - top) >> 2, 0)] * span(0, (width - 1 - left) >> 2, 0)
        touched[starts[tile] : end] = 0
        for first in range(starts[tile], end, BATCH):
            if not open_blocks:
                break
            count = 0
            for entry in range(first, min(first + BATCH, end)):
                box = entries[entry, BOX]
                touched[entry] = blocks = SPREAD[box >> 8 & 255] * (box & 255) & open_blocks
                _prefetch_ellipse(ellipses, entries[entry, GAUSSIAN] * (blocks != 0))
                waiting[count] = entry
                count += blocks != 0
            for entry in waiting[:count]:
                if count_bits(touched[entry]) >= MANY_BLOCKS:
                    touched[entry] &= _reached(_ellipse(ellipses, entries[entry, GAUSSIAN], left, top)[0], log2_faint)
            for entry in waiting[:count]:
                touched[entry] = blocks = touched[entry] & open_blocks
                shape, values = _ellipse(ellipses, entries[entry, GAUSSIAN], left, top)
                _fill_alphas(shape, centres, blocks, alphas)
                while blocks:
                    block = lowest_bit(blocks)
                    blocks &= blocks - 1
                    at = block * PLANES * LANES
                    weight, clear = _cover(load(alphas, block * LANES), load(state, at + 4 * LANES))
                    for plane, value in enumerate(values):
                        store(state, at + plane * LANES, load(state, at + plane * LANES) + weight * value)
                    store(state, at + 4 * LANES, clear)
                    if not any_lane(clear > hidden):
                        open_blocks &= ~(1 << block)
        for y in range(min(TILE, height - top)):
            for x in range(min(TILE, width - left)):
                block, lane = _place_in_tile(y, x)
                for plane in range(4):
                    image[plane, top + y, left + x] = state[block, plane, lane]
                image[4, top + y, left + x] = 1 - abs(state[block, 4, lane])


@threaded
def blend(
    workers: int,
    ellipses: Float32[np.ndarray, "padded 10"],
    starts: Int64[np.ndarray, " tile+1"],
    entries: Int32[np.ndarray, "entry 4"],
    hidden: float,
    log2_faint: float,
    touched: Int64[np.ndarray, " entry"],
    image: Float32[np.ndarray, "5 height width"],
) -> None:
    """Sort each tile's `entries`, fill `image`, and note in `touched` the blocks that each entry may have changed.

    A block is done once no pixel of it has a transmittance over `hidden`. An ellipse may leave out the blocks in
    which its alpha stays under 2^`log2_faint`.
    """
    tickets = np.zeros(1, np.int64)
    for _ in prange(workers):
        _blend_tiles(tickets, ellipses, starts, entries, np.float32(hidden), np.float32(log2_faint), touched, image)


@inline
def _moments(shape: Any, centres: Any, blocks: int, d_log_alphas: Any) -> tuple[Lanes, ...]:
    m0 = mx = my = mxx = mxy = myy = full(0)
    while blocks:
        block = lowest_bit(blocks)
        blocks &= blocks - 1
        (dx, dy), value = _offsets(shape, centres, block), load(d_log_alphas, block * LANES)
        by_x, by_y = value * dx, value * dy
        m0, mx, my = m0 + value, mx + by_x, my + by_y
        mxx, mxy, myy = mxx + by_x * dx, mxy + by_x * dy, myy + by_y * dy
    return mx, my, mxx, mxy, myy, m0


@kernel
def _blend_tiles_backward(
    tickets: Any,
    ellipses: Any,
    starts: Any,
    entries: Any,
    touched: Any,
    image: Any,
    d_image: Any,
    moments: Any,
    filled: Any,
) -> None:
    height, width = image.shape[1:]
    # A pixel holds its five gradients, its transmittance, and what the loss still owes to the ellipses behind.
    columns, centres, state = -(-width // TILE), _pixel_centres(), _tile_state(PLANES + 2)
    alphas, d_log_alphas = _tile_state(1), _tile_state(1)
    waiting = np.empty(np.max(starts[1:] - starts[:-1]), np.int64)
    while True:
        tile = next_ticket(tickets)
        if tile >= len(starts) - 1:
            break
        top, left, end = tile // columns * TILE, tile % columns * TILE, starts[tile + 1]
        state[:] = 0
        for y in range(min(TILE, height - top)):
            for x in range(min(TILE, width - left)):
                block, lane = _place_in_tile(y, x)
                total = np.float32(0)
                for plane in range(PLANES):
                    state[block, plane, lane] = d_image[plane, top + y, left + x]
                    total += d_image[plane, top + y, left + x] * image[plane, top + y, left + x]
                state[block, 5, lane], state[block, 6, lane] = 1, total
        count = 0
        for entry in range(starts[tile], end):
            waiting[count] = entry
            count += touched[entry] != 0
        for place in range(count):
            entry, ahead = waiting[place], waiting[min(place + LOOK_AHEAD, count - 1)]
            _prefetch_ellipse(ellipses, entries[ahead, GAUSSIAN])
            prefetch(moments, entries[ahead, SLOT] * LANES)
            blocks, filled[entries[entry, SLOT]] = touched[entry], 1
            shape, (red, green, blue, depth) = _ellipse(ellipses, entries[entry, GAUSSIAN], left, top)
            d_red = d_green = d_blue = d_depth = weights = full(0)
            _fill_alphas(shape, centres, blocks, alphas)
            while blocks:
                block = lowest_bit(blocks)
                blocks &= blocks - 1
                at = block * (PLANES + 2) * LANES
                alpha = load(alphas, block * LANES)
                weight, clear = _cover(alpha, load(state, at + 5 * LANES))
                r, g, b, z = (
                    load(state, at),
                    load(state, at + LANES),
                    load(state, at + 2 * LANES),
                    load(state, at + 3 * LANES),
                )
                share = weight * (r * red + g * green + b * blue + z * depth + load(state, at + 4 * LANES))
                owed = load(state, at + 6 * LANES) - share
                store(state, at + 5 * LANES, clear)
                store(state, at + 6 * LANES, owed)
                d_log_alpha = where((weight > 0) & (alpha < MAX_ALPHA), share - owed * alpha / (1 - alpha), 0)
                store(d_log_alphas, block * LANES, d_log_alpha)
                d_red, d_green = d_red + weight * r, d_green + weight * g
                d_blue, d_depth, weights = d_blue + weight * b, d_depth + weight * z, weights + weight
            by_shape = _moments(shape, centres, touched[entry], d_log_alphas)
            store(moments, entries[entry, SLOT] * LANES, sums((*by_shape, d_red, d_green, d_blue, d_depth, weights)))


@threaded
def blend_backward(
    workers: int,
    ellipses: Float32[np.ndarray, "padded 10"],
    starts: Int64[np.ndarray, " tile+1"],
    entries: Int32[np.ndarray, "entry 4"],
    touched: Int64[np.ndarray, " entry"],
    image: Float32[np.ndarray, "5 height width"],
    d_image: Float32[np.ndarray, "5 height width"],
    moments: Float32[np.ndarray, "entry+1 16"],
    filled: UInt8[np.ndarray, " entry"],
) -> None:
    """Fill the slot of each entry that touched a block, and mark it as `filled`.

    A slot is laid out as an ellipse is: the moments over its pixels of the gradient by log alpha
    (dx, dy, dx², dx dy, dy², 1), then the gradients of its colour and depth, and its summed weight."""
    tickets = np.zeros(1, np.int64)
    for _ in prange(workers):
        _blend_tiles_backward(tickets, ellipses, starts, entries, touched, image, d_image, moments, filled)
