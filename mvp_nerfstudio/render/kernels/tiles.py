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
def _span(first: int, last: int, tile: int) -> int:
    low, high = max(first - tile * BLOCKS_PER_SIDE, 0), min(last - tile * BLOCKS_PER_SIDE, BLOCKS_PER_SIDE - 1)
    return (2 << high) - (1 << low)


@kernel
def _visit(boxes: Any, rows: tuple[int, int], columns: int, cursors: Any, slot: int, slots: Any, entries: Any) -> None:
    """Advance each tile's cursor past the entries of `rows`, and write them unless `entries` is empty."""
    keys, writing = boxes[4].view(np.int32), len(entries) > 0
    for row in range(rows[0], rows[1]):
        slots[row] = slot
        if boxes[0, row] < 0:
            continue
        left, right, top, bottom = int(boxes[0, row]), int(boxes[1, row]), int(boxes[2, row]), int(boxes[3, row])
        for tile_y in range(top >> 3, (bottom >> 3) + 1):
            for tile_x in range(left >> 3, (right >> 3) + 1):
                tile = np.uint64(tile_y * columns + tile_x)
                at = np.uint64(cursors[tile])
                cursors[tile] += 1
                if writing:
                    entries[at, GAUSSIAN], entries[at, SLOT], entries[at, KEY] = row, slot, keys[row]
                    entries[at, BOX] = _span(left, right, tile_x) | _span(top, bottom, tile_y) << 8
                    slot += 1


@threaded
def bin_tiles(
    boxes: Float32[np.ndarray, "5 padded"],
    columns: int,
    cursors: Int64[np.ndarray, "chunk tile"],
    first_slots: Int64[np.ndarray, " chunk"],
    slots: Int32[np.ndarray, " gaussian+1"],
    entries: Int32[np.ndarray, "entry 4"],
) -> None:
    """Called twice: with no entries and zeroed cursors to count, then with each chunk's places to fill."""
    total, chunks = len(slots) - 1, len(cursors)
    for index in prange(chunks):
        chunk = np.int64(index)
        rows = total * chunk // chunks, total * (chunk + 1) // chunks
        _visit(boxes, rows, columns, cursors[chunk], first_slots[chunk], slots, entries)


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
