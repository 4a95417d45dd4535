"""`Ops.attend`: norms, encodings and softmax attention in one pass, 64 queries at a time.

Logits and sums stay in float32. A head is four vectors. `tables` are flat: the two norms' gains, the encoding's
cosines and sines, and for each view and part the weights with which a channel c takes c xor 0, 1, 2 and 3. Those that
are not used are empty.
"""

from typing import Any

import numpy as np
from jaxtyping import Float32, Int16
from numba import prange

from mvp_nerfstudio.kernels.bfloat16 import load_short, nearest_pair, pair, store_short
from mvp_nerfstudio.kernels.lanes import (
    LANES,
    Lanes,
    aligned,
    any_lane,
    full,
    gather,
    inline,
    kernel,
    load,
    maximum,
    next_ticket,
    rough_exp2,
    scatter,
    sqrt,
    store,
    swap1,
    swap2,
    swap8,
    threaded,
    total,
)
from mvp_nerfstudio.kernels.products import COLUMNS, ROWS, SCALE_WORDS, product, ready_panel, ready_row
from mvp_nerfstudio.network.config import NORM_EPS
from mvp_nerfstudio.network.positions import KEY, OUTPUT, QUERY, VALUE

Head = tuple[Lanes, Lanes, Lanes, Lanes]

KEYS = 16 * ROWS
WORDS = 32
KEY_STRIDE, VALUE_STRIDE = WORDS + SCALE_WORDS, KEYS // 2 + SCALE_WORDS
# The values' 64 channels, a row of ones that sums the weights, and padding to whole blocks.
VALUE_ROWS = 66
# 1/8, for powers of two.
SCALE = 1.4426950408889634 / 8
# Heads are packed until they hold about this many keys, which then stay in the cache.
PACKED_KEYS = 16384


@inline
def _projected(x: Lanes, weights: Any, at: int) -> Lanes:
    near = load(weights, at) * x + load(weights, at + LANES) * swap1(x)
    return near + load(weights, at + 2 * LANES) * swap2(x) + load(weights, at + 3 * LANES) * swap1(swap2(x))


@inline
def _encoded(x: Head, tables: Any, part: int, view: int, token: int) -> Head:
    (a, b, c, d), (_, cos, sin, weights) = x, tables
    if len(weights):
        at, mixing, sign = token * 2 * LANES, (view * 4 + part) * 4 * LANES, full(-1 if part == OUTPUT else 1)
        c = c * load(cos, at) + sign * swap8(c) * load(sin, at)
        d = d * load(cos, at + LANES) + sign * swap8(d) * load(sin, at + LANES)
        return _projected(a, weights, mixing), _projected(b, weights, mixing), c, d
    if len(cos) and part < VALUE:
        column, row = token * 4 * LANES, (token * 4 + 2) * LANES
        a, b = a * load(cos, column) + b * load(sin, column), b * load(cos, column) - a * load(sin, column)
        c, d = c * load(cos, row) + d * load(sin, row), d * load(cos, row) - c * load(sin, row)
    return a, b, c, d


@inline
def _head(qkv: Any, tables: Any, part: int, head: int, place: int) -> Head:
    """One token's query, key or value, ready for the product. `place` counts the tokens of all views."""
    at, gains = ((place * 3 + part) * qkv.shape[3] + head) * 4 * LANES, tables[0]
    a, b = load_short(qkv, at), load_short(qkv, at + LANES)
    c, d = load_short(qkv, at + 2 * LANES), load_short(qkv, at + 3 * LANES)
    if part < VALUE:
        scale, at = 1 / sqrt(total(a * a + b * b + c * c + d * d) * (1 / 64) + NORM_EPS), part * 4 * LANES
        a, b = a * scale * load(gains, at), b * scale * load(gains, at + LANES)
        c, d = c * scale * load(gains, at + 2 * LANES), d * scale * load(gains, at + 3 * LANES)
    return _encoded((a, b, c, d), tables, part, place // qkv.shape[1], place % qkv.shape[1])


@kernel
def _pack_block(qkv: Any, tables: Any, head: int, first: int, end: int, keys: Any, values: Any) -> None:
    """Keys past `end` repeat the last, so as not to raise the largest logit. Their values and their ones are zero."""
    for key in range(KEYS):
        a, b, c, d = _head(qkv, tables, KEY, head, min(first + key, end - 1))
        store(keys, key * KEY_STRIDE, nearest_pair(a, b))
        store(keys, key * KEY_STRIDE + LANES, nearest_pair(c, d))
        ready_row(keys, key * KEY_STRIDE, WORDS, keys, key * KEY_STRIDE)
    for word in range(KEYS // 2):
        place = first + 2 * word
        even, odd = (
            _head(qkv, tables, VALUE, head, min(place, end - 1)),
            _head(qkv, tables, VALUE, head, min(place + 1, end - 1)),
        )
        has_even, has_odd = full(place < end), full(place + 1 < end)
        for k in range(4):
            words = nearest_pair(even[k] * has_even, odd[k] * has_odd)
            scatter(values, k * LANES * VALUE_STRIDE + word, VALUE_STRIDE, LANES, words)
        scatter(values, 64 * VALUE_STRIDE + word, VALUE_STRIDE, VALUE_ROWS - 64, pair(has_even, has_odd))
    for at in range(0, len(values), VALUE_STRIDE):
        ready_row(values, at, KEYS // 2, values, at)


@kernel
def _weigh(logits: Any, peaks: Any, sums: Any, weights: Any) -> None:
    """A block of logits to weights. `sums` fade as the largest logit so far rises."""
    for column in range(0, COLUMNS, LANES):
        old = a = b = c = d = load(peaks, column)
        for at in range(column, KEYS * COLUMNS, 4 * COLUMNS):
            a, b = maximum(a, load(logits, at)), maximum(b, load(logits, at + COLUMNS))
            c, d = maximum(c, load(logits, at + 2 * COLUMNS)), maximum(d, load(logits, at + 3 * COLUMNS))
        peak = maximum(maximum(a, b), maximum(c, d))
        if any_lane(peak > old):
            store(peaks, column, peak)
            fade = rough_exp2(maximum(old - peak, -100))
            for row in range(VALUE_ROWS):
                store(sums, row * COLUMNS + column, fade * load(sums, row * COLUMNS + column))
        for key in range(0, KEYS, 2):
            even = rough_exp2(maximum(load(logits, key * COLUMNS + column) - peak, -100))
            odd = rough_exp2(maximum(load(logits, (key + 1) * COLUMNS + column) - peak, -100))
            store(weights, key // 2 * COLUMNS + column, pair(even, odd))
    ready_panel(weights, 0, KEYS // 2)


@kernel
def _attend_jobs(
    tickets: Any, qkv: Any, tables: Any, length: int, first: int, keys: Any, values: Any, result: Any
) -> None:
    """For the heads that are packed, of which `first` is the number among those of all runs."""
    heads, tokens, query_blocks, key_blocks = qkv.shape[3], qkv.shape[1], -(-length // COLUMNS), keys.shape[1]
    queries, logits, weights = aligned(KEY_STRIDE * COLUMNS), aligned(KEYS * COLUMNS), aligned(VALUE_STRIDE * COLUMNS)
    sums, peaks = aligned(VALUE_ROWS * COLUMNS), aligned(COLUMNS)
    while True:
        slot, query_block = divmod(next_ticket(tickets), query_blocks)
        if slot >= len(keys):
            break
        run, head = divmod(first + slot, heads)
        start, count = run * length + query_block * COLUMNS, min(COLUMNS, length - query_block * COLUMNS)
        queries[:], sums[:], peaks[:] = 0, 0, -1e30
        for query in range(count):
            a, b, c, d = _head(qkv, tables, QUERY, head, start + query)
            scatter(queries, query, COLUMNS, LANES, nearest_pair(a * SCALE, b * SCALE))
            scatter(queries, LANES * COLUMNS + query, COLUMNS, LANES, nearest_pair(c * SCALE, d * SCALE))
        ready_panel(queries, 0, WORDS)
        for block in range(slot * key_blocks, (slot + 1) * key_blocks):
            for key in range(0, KEYS, ROWS):
                at = (block * KEYS + key) * KEY_STRIDE
                product(keys, queries, logits, (at, KEY_STRIDE, 0, WORDS, key * COLUMNS, 0), False)
            _weigh(logits, peaks, sums, weights)
            for row in range(0, VALUE_ROWS, ROWS):
                at = (block * VALUE_ROWS + row) * VALUE_STRIDE
                product(values, weights, sums, (at, VALUE_STRIDE, 0, KEYS // 2, row * COLUMNS, 0), True)
        for query in range(count):
            share, place = 1 / full(sums[64 * COLUMNS + query]), start + query
            output = (
                share * gather(sums, query, COLUMNS, LANES),
                share * gather(sums, LANES * COLUMNS + query, COLUMNS, LANES),
                share * gather(sums, 2 * LANES * COLUMNS + query, COLUMNS, LANES),
                share * gather(sums, 3 * LANES * COLUMNS + query, COLUMNS, LANES),
            )
            for k, value in enumerate(_encoded(output, tables, OUTPUT, place // tokens, place % tokens)):
                store_short(result, ((place * heads + head) * 4 + k) * LANES, value)


@threaded
def attend(
    workers: int,
    qkv: Int16[np.ndarray, "view token 3 head 64"],
    tables: tuple[Float32[np.ndarray, " _value"], ...],
    span: int,
    result: Int16[np.ndarray, "view token width"],
) -> None:
    """Within each run of `span` views."""
    heads, length = qkv.shape[3], span * qkv.shape[1]
    count, key_blocks = len(qkv) // span * heads, -(-length // KEYS)
    slots = min(count, max(1, PACKED_KEYS // length))
    keys = np.empty((slots, key_blocks, KEYS * KEY_STRIDE), np.float32)
    values = np.empty((slots, key_blocks, VALUE_ROWS * VALUE_STRIDE), np.float32)
    gains, cos, sin, weights = tables
    for first in range(0, count, slots):
        used, tickets = min(slots, count - first), np.zeros(1, np.int64)
        for job in prange(used * key_blocks):
            slot, block = divmod(np.int64(job), key_blocks)
            run, head = divmod(first + slot, heads)
            start, end = run * length + block * KEYS, (run + 1) * length
            _pack_block(qkv, (gains, cos, sin, weights), head, start, end, keys[slot, block], values[slot, block])
        for _ in prange(workers):
            _attend_jobs(tickets, qkv, (gains, cos, sin, weights), length, first, keys[:used], values, result)
