"""Softmax attention in one pass, 64 queries at a time. Logits and sums stay in float32."""

from typing import Any

import numpy as np
from jaxtyping import Float32
from numba import prange

from mvp_nerfstudio.kernels.bfloat16 import COLUMNS, ROWS, pair, product
from mvp_nerfstudio.kernels.lanes import (
    LANES,
    aligned,
    exp2,
    full,
    kernel,
    load,
    maximum,
    next_ticket,
    store,
    threaded,
)

KEYS = 16 * ROWS
WORDS = 32
# The values' 64 channels, a row of ones that sums the weights, and padding to whole blocks.
VALUE_ROWS = 66
# 1/8, for powers of two.
SCALE = 1.4426950408889634 / 8


@kernel
def _attend_jobs(tickets: Any, queries: Any, keys: Any, values: Any, result: Any) -> None:
    heads, query_blocks, key_blocks = len(queries), queries.shape[1], keys.shape[1]
    logits, weights = aligned(KEYS * COLUMNS), aligned(KEYS // 2 * COLUMNS)
    sums, peaks = aligned(VALUE_ROWS * COLUMNS), aligned(COLUMNS)
    while True:
        job = next_ticket(tickets)
        if job >= heads * query_blocks:
            break
        sums[:], peaks[:] = 0, -1e30
        first, own = job // query_blocks * key_blocks, job * WORDS * COLUMNS
        for block in range(first, first + key_blocks):
            for key in range(0, KEYS, ROWS):
                product(
                    keys, queries, logits, ((block * KEYS + key) * WORDS, WORDS, own, WORDS, key * COLUMNS, own), False
                )
            for column in range(0, COLUMNS, LANES):
                old, even, odd = load(peaks, column), full(-1e30), full(-1e30)
                for key in range(0, KEYS, 2):
                    even = maximum(even, load(logits, key * COLUMNS + column))
                    odd = maximum(odd, load(logits, (key + 1) * COLUMNS + column))
                peak = maximum(maximum(even, odd), old)
                store(peaks, column, peak)
                fade, shift = exp2(maximum((old - peak) * SCALE, -100)), peak * SCALE
                for row in range(VALUE_ROWS):
                    store(sums, row * COLUMNS + column, fade * load(sums, row * COLUMNS + column))
                for key in range(0, KEYS, 2):
                    even = exp2(maximum(load(logits, key * COLUMNS + column) * SCALE - shift, -100))
                    odd = exp2(maximum(load(logits, (key + 1) * COLUMNS + column) * SCALE - shift, -100))
                    store(weights, key // 2 * COLUMNS + column, pair(even, odd))
            for row in range(0, VALUE_ROWS, ROWS):
                start = (block * VALUE_ROWS + row) * (KEYS // 2)
                product(values, weights, sums, (start, KEYS // 2, 0, KEYS // 2, row * COLUMNS, 0), True)
        for column in range(0, COLUMNS, LANES):
            share = 1 / load(sums, 64 * COLUMNS + column)
            for row in range(64):
                store(result, (job * 64 + row) * COLUMNS + column, share * load(sums, row * COLUMNS + column))


@threaded
def attend(
    workers: int,
    queries: Float32[np.ndarray, "head query_block 32 64"],
    keys: Float32[np.ndarray, "head key_block 96 32"],
    values: Float32[np.ndarray, "head key_block 66 48"],
    result: Float32[np.ndarray, "head query_block 64 64"],
) -> None:
    """The operands are words of bfloat16 pairs. `result` is channels by queries."""
    tickets = np.zeros(1, np.int64)
    for _ in prange(workers):
        _attend_jobs(tickets, queries, keys, values, result)
