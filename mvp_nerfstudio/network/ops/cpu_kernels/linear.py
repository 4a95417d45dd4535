"""A layer norm, and a linear layer with what follows it."""

from typing import Any

import numpy as np
from jaxtyping import Float32, Int16, Shaped
from numba import prange

from mvp_nerfstudio.kernels.bfloat16 import read, store_short, write
from mvp_nerfstudio.kernels.lanes import (
    LANES,
    Lanes,
    absolute,
    aligned,
    exp2,
    full,
    inline,
    kernel,
    load,
    maximum,
    next_ticket,
    sqrt,
    threaded,
    total,
)
from mvp_nerfstudio.kernels.products import COLUMNS, ROWS, SCALE_WORDS, product, ready_panel, ready_row
from mvp_nerfstudio.network.config import NORM_EPS

ROWS_PER_JOB = 32 * ROWS


@threaded
def normalise(
    x: Shaped[np.ndarray, "row width"],
    weight: Float32[np.ndarray, " width"],
    bias: Float32[np.ndarray, " _width"],
    plus: Float32[np.ndarray, " _values"],
    result: Int16[np.ndarray, "row width"],
) -> None:
    """`bias` and `plus` may be empty. `plus` repeats."""
    width = x.shape[1]
    for row in prange(len(x)):
        start, mean, variance = np.int64(row) * width, full(0), full(0)
        for column in range(0, width, LANES):
            mean = mean + read(x, start + column)
        mean = total(mean) * (1 / width)
        for column in range(0, width, LANES):
            centred = read(x, start + column) - mean
            variance = variance + centred * centred
        scale, place = 1 / sqrt(total(variance) * (1 / width) + NORM_EPS), start % max(len(plus), 1)
        for column in range(0, width, LANES):
            value = (read(x, start + column) - mean) * scale * load(weight, column)
            if len(bias):
                value = value + load(bias, column)
            if len(plus):
                value = value + load(plus, place + column)
            store_short(result, start + column, value)


@inline
def _gelu(x: Lanes) -> Lanes:
    """The exact GELU to 1e-5, by Abramowitz and Stegun's formula 26.2.16 for the normal tail."""
    t = 1 / (1 + 0.33267 * absolute(x))
    tail = exp2(maximum(x * x * -0.7213475204, -100)) * t * (0.1740121 + t * (t * 0.3739278 - 0.0479399))
    return maximum(x, 0) - absolute(x) * tail


@kernel
def _multiply_jobs(tickets: Any, x: Any, weight: Any, bias: Any, gelu: bool, add: bool, result: Any) -> None:
    (rows, stride), blocks, sums = x.shape, len(weight), aligned(ROWS * COLUMNS)
    while True:
        first, block = divmod(next_ticket(tickets), blocks)
        first *= ROWS_PER_JOB
        if first >= rows:
            break
        panel = block * stride * COLUMNS
        for top in range(first, min(first + ROWS_PER_JOB, rows), ROWS):
            # The last rows are multiplied together with some that are done.
            start = min(top, rows - ROWS)
            product(x, weight, sums, (start * stride, stride, panel, stride - SCALE_WORDS, 0, panel), False)
            for row in range(top, start + ROWS):
                for lane in range(0, COLUMNS, LANES):
                    value, at = load(sums, (row - start) * COLUMNS + lane), (row * blocks + block) * COLUMNS + lane
                    if len(bias):
                        value += load(bias, block * COLUMNS + lane)
                    if gelu:
                        value = _gelu(value)
                    write(result, at, value + read(result, at) if add else value)


@threaded
def ready_rows(x: Float32[np.ndarray, "row word"], result: Float32[np.ndarray, "row word+1"]) -> None:
    for row in prange(len(x)):
        ready_row(x, np.int64(row) * x.shape[1], x.shape[1], result, np.int64(row) * result.shape[1])


@threaded
def ready_panels(panels: Float32[np.ndarray, "panel word 64"]) -> None:
    for panel in prange(len(panels)):
        ready_panel(panels, np.int64(panel) * panels.shape[1] * COLUMNS, panels.shape[1] - SCALE_WORDS)


@threaded
def multiply(
    workers: int,
    x: Float32[np.ndarray, "row word"],
    weight: Float32[np.ndarray, "block word 64"],
    bias: Float32[np.ndarray, " _output"],
    gelu: bool,
    add: bool,
    result: Shaped[np.ndarray, "row output"],
) -> None:
    """The operands are ready for `product`, and there are at least 6 rows. With `add`, onto what `result` holds."""
    tickets = np.zeros(1, np.int64)
    for _ in prange(workers):
        _multiply_jobs(tickets, x, weight, bias, gelu, add, result)
