"""Projection and its gradient for a splat's own tensors, which are read into one block after another."""

from typing import Any

import numpy as np
from jaxtyping import Float32, Int32, UInt8
from numba import prange

from mvp_nerfstudio.kernels.lanes import (
    LANES,
    aligned,
    any_lane,
    gather,
    inline,
    kernel,
    load,
    next_ticket,
    scatter,
    store,
    threaded,
)
from mvp_nerfstudio.render.blocks import DC, REST
from mvp_nerfstudio.render.kernels.ellipses import (
    Floats,
    read_colors,
    read_moments,
    sum_moments,
    write_boxes,
    write_ellipses,
)
from mvp_nerfstudio.render.kernels.projection import colored, project_shapes, write_gradient

# means, quats, log_scales, opacity_logits, color_dc, color_rest, each with one row for a Gaussian.
SplatArrays = tuple[Floats, Floats, Floats, Floats, Floats, Floats]
ROWS_PER_JOB = 64 * LANES


@inline
def _read(arrays: Any, row: int, count: int, block: Floats, field: int) -> None:
    for array in arrays:
        width = array.shape[1]
        for column in range(width):
            store(block, (field + column) * LANES, gather(array, row * width + column, width, count))
        field += width


@inline
def _write(arrays: Any, row: int, count: int, block: Floats) -> None:
    field = 0
    for array in arrays:
        width = array.shape[1]
        for column in range(width):
            scatter(array, row * width + column, width, count, load(block, (field + column) * LANES))
        field += width


@kernel
def _project_jobs(tickets: Any, splat: SplatArrays, camera: Floats, ellipses: Floats, boxes: Floats) -> None:
    total, coefficients, shapes, colors = len(splat[0]), splat[5].shape[1] // 3, splat[:4], splat[4:]
    block = aligned((REST + 3 * coefficients) * LANES)
    while True:
        first = next_ticket(tickets) * ROWS_PER_JOB
        if first >= total:
            break
        for row in range(first, min(first + ROWS_PER_JOB, total), LANES):
            count = min(LANES, total - row)
            _read(shapes, row, count, block, 0)
            visible, box, depth, shape = project_shapes(block, 0, camera)
            write_boxes(visible, box, depth, boxes, row)
            if any_lane(visible):
                _read(colors, row, count, block, DC)
                write_ellipses(colored(block, 0, coefficients, camera, shape, depth), ellipses, row)


@threaded
def project(
    workers: int,
    camera: Float32[np.ndarray, "23"],
    ellipses: Float32[np.ndarray, "padded 10"],
    boxes: Float32[np.ndarray, "5 padded"],
    splat: SplatArrays,
) -> None:
    """Fill `ellipses` and `boxes`."""
    tickets = np.zeros(1, np.int64)
    for _ in prange(workers):
        _project_jobs(tickets, splat, camera, ellipses, boxes)


@kernel
def _project_backward_jobs(
    tickets: Any,
    splat: SplatArrays,
    grads: SplatArrays,
    camera: Floats,
    ellipses: Floats,
    slots: Any,
    moments: Floats,
    filled: Any,
) -> None:
    total, coefficients = len(splat[0]), splat[5].shape[1] // 3
    summed = aligned(LANES * LANES)
    block, gradient = aligned((REST + 3 * coefficients) * LANES), aligned((REST + 3 * coefficients) * LANES)
    while True:
        first = next_ticket(tickets) * ROWS_PER_JOB
        if first >= total:
            break
        for row in range(first, min(first + ROWS_PER_JOB, total), LANES):
            count = min(LANES, total - row)
            if sum_moments(slots, moments, filled, row, summed):
                _read(splat, row, count, block, 0)
                gradient[:] = 0
                write_gradient(
                    block, 0, coefficients, camera, read_moments(summed), read_colors(ellipses, row), gradient
                )
                _write(grads, row, count, gradient)


@threaded
def project_backward(
    workers: int,
    camera: Float32[np.ndarray, "23"],
    ellipses: Float32[np.ndarray, "padded 10"],
    slots: Int32[np.ndarray, " padded+1"],
    moments: Float32[np.ndarray, "entry+1 16"],
    filled: UInt8[np.ndarray, " entry"],
    splat: SplatArrays,
    grads: SplatArrays,
) -> None:
    """Turn each tile's `moments` into gradients. `grads` arrives zeroed; rows of unseen blocks are left alone."""
    tickets = np.zeros(1, np.int64)
    for _ in prange(workers):
        _project_backward_jobs(tickets, splat, grads, camera, ellipses, slots, moments, filled)
