"""How the CPU keeps a block's ellipses, and finds their moments again."""

from typing import Any

import numpy as np
from jaxtyping import Float32

from mvp_nerfstudio.kernels.lanes import LANES, floor, full, gather, inline, load, scatter, store, where
from mvp_nerfstudio.render.kernels.projection import DEPTH, ELLIPSE, RED, WEIGHT, XY, X
from mvp_nerfstudio.render.kernels.vectors import Vector, gather3

Floats = Float32[np.ndarray, "..."]

# A vector holds so many pixels along each axis.
BLOCK = 4


@inline
def write_boxes(visible: Any, box: Any, depth: Any, boxes: Floats, row: int) -> None:
    """The first and last column of pixel blocks (-1 if unseen), the first and last row, and the depth."""
    (left, right, top, bottom), padded = box, boxes.shape[1]
    store(boxes, row, where(visible, floor(left * (1 / BLOCK)), -1))
    store(boxes, padded + row, floor(right * (1 / BLOCK)))
    store(boxes, 2 * padded + row, floor(top * (1 / BLOCK)))
    store(boxes, 3 * padded + row, floor(bottom * (1 / BLOCK)))
    store(boxes, 4 * padded + row, depth)


@inline
def write_ellipses(fields: Any, ellipses: Floats, row: int) -> None:
    for field, value in enumerate(fields):
        scatter(ellipses, row * ELLIPSE + field, ELLIPSE, LANES, value)


@inline
def read_colors(ellipses: Floats, row: int) -> Vector:
    return gather3(ellipses, row * ELLIPSE + RED, ELLIPSE, LANES)


@inline
def sum_moments(slots: Any, moments: Floats, filled: Any, row: int, summed: Floats) -> bool:
    """Over the tiles, for each Gaussian of the block. False if there are none. The last row of `moments` is zeros."""
    first, last, found = np.uint64(slots[row]), np.uint64(slots[row + LANES]), 0
    for slot in range(first, last):
        found += filled[slot]
    if not found:
        return False
    for lane in range(LANES):
        accumulated = full(0)
        for slot in range(np.uint64(slots[row + lane]), np.uint64(slots[row + lane + 1])):
            accumulated += load(moments, (np.int64(slot) if filled[slot] else len(filled)) * LANES)
        store(summed, lane * LANES, accumulated)
    return True


@inline
def read_moments(summed: Floats) -> Any:
    """One vector for each of an ellipse's fields, and for its weight."""
    shapes = gather3(summed, X, LANES, LANES) + gather3(summed, XY, LANES, LANES)
    rest = gather(summed, DEPTH, LANES, LANES), gather(summed, WEIGHT, LANES, LANES)
    return shapes + gather3(summed, RED, LANES, LANES) + rest
