"""Lists of the ellipses that touch each 32x32 tile, from near to far.

An entry is (Gaussian, slot, box, depth bits). The box is the tile's 4x4 blocks that it touches, as two 8-bit masks of
columns and rows. Slots number the entries Gaussian by Gaussian, so that gradients add up in a fixed order on any
number of threads.
"""

from typing import Any

import numpy as np
from jaxtyping import Float32, Int32, Int64
from numba import prange

from mvp_nerfstudio.kernels.lanes import inline, kernel, threaded

GAUSSIAN, SLOT, BOX, KEY = range(4)
BLOCKS_PER_SIDE = 8
TILE = 32


@inline
def span(first: int, last: int, tile: int) -> int:
    low, high = max(first - tile * BLOCKS_PER_SIDE, 0), min(last - tile * BLOCKS_PER_SIDE, BLOCKS_PER_SIDE - 1)
    return (2 << high) - (1 << low)


@kernel
def _count(boxes: Any, first: int, last: int, counts: Any) -> None:
    """Each box marks its four corners, and running sums fill it in. No branch depends on a box's size."""
    corners = np.zeros((counts.shape[0] + 1, counts.shape[1] + 1), np.int64)
    for row in range(first, last):
        shown = np.int64(boxes[0, row] >= 0)
        left, right = shown * (np.int64(boxes[0, row]) >> 3), shown * ((np.int64(boxes[1, row]) >> 3) + 1)
        top, bottom = shown * (np.int64(boxes[2, row]) >> 3), shown * ((np.int64(boxes[3, row]) >> 3) + 1)
        corners[top, left] += 1
        corners[top, right] -= 1
        corners[bottom, left] -= 1
        corners[bottom, right] += 1
    for y in range(counts.shape[0]):
        running = 0
        for x in range(counts.shape[1]):
            running += corners[y, x]
            counts[y, x] = running + (counts[y - 1, x] if y else 0)


@threaded
def count_tiles(
    boxes: Float32[np.ndarray, "5 padded"], total: int, counts: Int64[np.ndarray, "chunk row column"]
) -> None:
    """How many entries each chunk of the first `total` boxes gives each tile."""
    chunks = len(counts)
    for index in prange(chunks):
        chunk = np.int64(index)
        _count(boxes, total * chunk // chunks, total * (chunk + 1) // chunks, counts[chunk])


@kernel
def _fill(boxes: Any, first: int, last: int, columns: int, cursors: Any, slot: int, slots: Any, entries: Any) -> None:
    keys = boxes[4].view(np.int32)
    for row in range(np.uint64(first), np.uint64(last)):
        slots[row] = slot
        if boxes[0, row] < 0:
            continue
        left, right, top, bottom = int(boxes[0, row]), int(boxes[1, row]), int(boxes[2, row]), int(boxes[3, row])
        tile_x, tile_y = left >> 3, top >> 3
        # One loop over both axes has one end to mispredict.
        while tile_y <= bottom >> 3:
            tile = np.uint64(tile_y * columns + tile_x)
            at = np.uint64(cursors[tile])
            cursors[tile] += 1
            entries[at, GAUSSIAN], entries[at, SLOT], entries[at, KEY] = row, slot, keys[row]
            entries[at, BOX] = span(left, right, tile_x) | span(top, bottom, tile_y) << 8
            wraps = int(tile_x == right >> 3)
            slot, tile_x, tile_y = slot + 1, tile_x + 1 - wraps * (tile_x + 1 - (left >> 3)), tile_y + wraps


@threaded
def fill_tiles(
    boxes: Float32[np.ndarray, "5 padded"],
    columns: int,
    cursors: Int64[np.ndarray, "chunk tile"],
    first_slots: Int64[np.ndarray, " chunk"],
    slots: Int32[np.ndarray, " gaussian"],
    entries: Int32[np.ndarray, "entry 4"],
) -> None:
    """`cursors` say where each chunk's entries of each tile go."""
    total, chunks = len(slots), len(cursors)
    for index in prange(chunks):
        chunk = np.int64(index)
        first, last = total * chunk // chunks, total * (chunk + 1) // chunks
        _fill(boxes, first, last, columns, cursors[chunk], first_slots[chunk], slots, entries)


@kernel
def sort_by_depth(entries: Int32[np.ndarray, "entry 4"], spare: Int32[np.ndarray, "room 4"], counts: Any) -> None:
    """A stable radix sort in place. Positive floats order as their bits do."""
    source, target = entries.view(np.int64), spare.view(np.int64)
    counts[:] = 0
    for i in range(len(entries)):
        for digit in range(4):
            counts[digit, entries[i, KEY] >> 8 * digit & 255] += 1
    for digit in range(4):
        place = 0
        for value in range(256):
            place, counts[digit, value] = place + counts[digit, value], place
        for i in range(len(entries)):
            bucket = source[i, 1] >> 32 + 8 * digit & 255
            at = np.uint64(counts[digit, bucket])
            counts[digit, bucket] += 1
            target[at, 0], target[at, 1] = source[i, 0], source[i, 1]
        source, target = target, source
