"""The kernels' matrix product, on x86's dot products of 16-bit pairs.

Operands are 32-bit words of two bfloat16 values that are neighbours along the summed axis. A processor that cannot
multiply those multiplies 16-bit integers, which is still faster than float32. For it, `ready_row` and `ready_panel`
turn each row and column into integers and a scale, which takes one more word. They scale its length to just under 2¹⁵,
so that no sum can overflow, and the error of a sum is about 1e-5 of the product of the two lengths.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from mvp_nerfstudio.kernels.bfloat16 import NATIVE, PAIRS, each, first_of, second_of
from mvp_nerfstudio.kernels.lanes import (
    FEATURES,
    FLOATS,
    I32,
    INTS,
    LANES,
    ROUNDER,
    Lanes,
    call,
    emit_prefetch,
    full,
    indices,
    inline,
    load,
    operation,
    repeat,
    scatter,
    sqrt,
    store,
    total,
    vector,
    vector_at,
)

ROWS, COLUMNS = 6, 4 * LANES
# How many columns' sums fill the registers.
AT_ONCE = COLUMNS if "+avx512bw" in FEATURES else LANES
SCALE_WORDS = 0 if NATIVE else 1
LENGTH = 32760.0


def _add_pairs(builder: Any, sums: Any, left: Any, right: Any) -> Any:
    if NATIVE:
        pairs = (builder.bitcast(words, PAIRS) for words in (left, right))
        return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, sums, *pairs)
    # LLVM knows this pattern as vpmaddwd.
    shorts, wide = ir.VectorType(ir.IntType(16), 2 * LANES), ir.VectorType(I32, 2 * LANES)
    products = builder.mul(*(builder.sext(builder.bitcast(words, shorts), wide) for words in (left, right)))
    halves = (builder.shuffle_vector(products, products, indices(range(half, 2 * LANES, 2))) for half in (0, 1))
    return builder.add(sums, builder.add(*halves))


def _product(builder: Any, left: Any, right: Any, sums: Any, places: Any, keep: Any) -> None:
    left_at, left_stride, right_at, words, sums_at, ahead = cgutils.unpack_tuple(builder, places)

    def plus(offset: Any, count: Any, step: int) -> Any:
        return builder.add(offset, builder.mul(count, offset.type(step)))

    def operands(word: Any, row: int, column: int) -> tuple[Any, Any]:
        own = builder.load(builder.gep(left, [builder.add(plus(left_at, left_stride, row), word)]))
        across = vector_at(builder, right, builder.add(plus(right_at, word, COLUMNS), word.type(column)))
        return repeat(builder, own, FLOATS), builder.load(across, align=4)

    def sum_at(row: int, column: int) -> Any:
        return vector_at(builder, sums, builder.add(sums_at, sums_at.type(row * COLUMNS + column)))

    for first in range(0, COLUMNS, AT_ONCE):
        cells = [(row, column) for row in range(ROWS) for column in range(first, first + AT_ONCE, LANES)]
        totals = {cell: cgutils.alloca_once_value(builder, (FLOATS if NATIVE else INTS)(None)) for cell in cells}
        with cgutils.for_range(builder, words) as loop:
            if first == 0:
                emit_prefetch(builder, right, plus(ahead, loop.index, LANES), locality=2)
            for cell, so_far in totals.items():
                builder.store(_add_pairs(builder, builder.load(so_far), *operands(loop.index, *cell)), so_far)
        found = {cell: builder.load(totals[cell]) for cell in cells}
        if not NATIVE:
            scales = {cell: builder.fmul(*operands(words, *cell)) for cell in cells}
            found = {cell: builder.fmul(builder.sitofp(found[cell], FLOATS), scales[cell]) for cell in cells}
        with builder.if_else(keep) as branches:
            for branch, adds in zip(branches, (True, False), strict=True):
                with branch:
                    for cell, value in found.items():
                        value = builder.fadd(value, builder.load(sum_at(*cell), align=4)) if adds else value
                        builder.store(value, sum_at(*cell), align=4)


# product(left, right, sums, (left_at, left_stride, right_at, words, sums_at, ahead), keep): 6 rows of `words` words
# times a panel of `words` rows of 64, into 6 rows of 64 floats, on top of them if `keep`. Meanwhile it prefetches 16
# words of `right` a step, from `ahead` on.
product = operation(types.void, "aaa..", _product)


def _join_low_bits(builder: Any, first: Any, second: Any) -> Any:
    low = builder.and_(builder.bitcast(first, INTS), each(0xFFFF))
    return builder.bitcast(builder.or_(low, builder.shl(builder.bitcast(second, INTS), each(16))), FLOATS)


_low_bits = operation(vector, "vv", _join_low_bits)


@inline
def _squares(source: Any, at: int, count: int, step: int) -> Lanes:
    firsts = seconds = full(1e-30)
    for place in range(count):
        words = load(source, at + place * step)
        firsts, seconds = firsts + first_of(words) * first_of(words), seconds + second_of(words) * second_of(words)
    return firsts + seconds


@inline
def _to_integers(source: Any, at: int, count: int, step: int, squares: Lanes, target: Any, target_at: int) -> Lanes:
    """Returns the scale."""
    scale = sqrt(squares) * (1 / LENGTH)
    gain = 1 / scale
    for place in range(count):
        words = load(source, at + place * step)
        integers = _low_bits(first_of(words) * gain + ROUNDER, second_of(words) * gain + ROUNDER)
        store(target, target_at + place * step, integers)
    return scale


@inline
def ready_row(source: Any, at: int, words: int, target: Any, target_at: int) -> None:
    """Of a multiple of 16 words. Where bfloat16 is native this does nothing."""
    if not NATIVE:
        squares = total(_squares(source, at, words // LANES, LANES))
        scale = _to_integers(source, at, words // LANES, LANES, squares, target, target_at)
        scatter(target, target_at + words, 1, 1, scale)


@inline
def ready_panel(panel: Any, at: int, words: int) -> None:
    """In place."""
    if not NATIVE:
        for start in range(at, at + COLUMNS, LANES):
            squares = _squares(panel, start, words, COLUMNS)
            store(panel, start + words * COLUMNS, _to_integers(panel, start, words, COLUMNS, squares, panel, start))
