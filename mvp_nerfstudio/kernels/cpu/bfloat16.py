"""bfloat16 for the kernels: conversions, and a matrix product on AVX-512's pairwise dot products.

Arrays of bfloat16 arrive as int16. `product` takes its operands as 32-bit words of two values that are neighbours
along the summed axis.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import overload

from mvp_nerfstudio.kernels.cpu.lanes import (
    FLOATS,
    INTS,
    LANES,
    Lanes,
    call,
    emit_prefetch,
    load,
    operation,
    repeat,
    store,
    vector,
    vector_at,
)

# The block of sums that fills the registers.
ROWS, COLUMNS = 6, 4 * LANES
SHORTS = ir.VectorType(ir.IntType(16), LANES)


class _Bfloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


PAIRS = ir.VectorType(_Bfloat(), 2 * LANES)


def _each(value: int) -> ir.Constant:
    return INTS([value] * LANES)


def _shorts_at(builder: Any, data: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), SHORTS.as_pointer())


def _load(builder: Any, data: Any, offset: Any) -> Any:
    shorts = builder.load(_shorts_at(builder, data, offset), align=2)
    return builder.bitcast(builder.shl(builder.zext(shorts, INTS), _each(16)), FLOATS)


def _store(builder: Any, data: Any, offset: Any, values: Any) -> None:
    rounded = call(builder, "llvm.x86.avx512bf16.cvtneps2bf16.512", ir.VectorType(PAIRS.element, LANES), values)
    builder.store(builder.bitcast(rounded, SHORTS), _shorts_at(builder, data, offset), align=2)


def _pair(builder: Any, first: Any, second: Any) -> Any:
    low, high = builder.lshr(builder.bitcast(first, INTS), _each(16)), builder.bitcast(second, INTS)
    return builder.bitcast(builder.or_(low, builder.and_(high, _each(-65536))), FLOATS)


def _nearest_pair(builder: Any, *values: Any) -> Any:
    return _pair(builder, *(builder.add(builder.bitcast(each, INTS), _each(0x8000)) for each in values))


def _product(builder: Any, left: Any, right: Any, sums: Any, places: Any, keep: Any) -> None:
    left_at, left_stride, right_at, words, sums_at, ahead = cgutils.unpack_tuple(builder, places)
    cells = [(row, column) for row in range(ROWS) for column in range(0, COLUMNS, LANES)]

    def plus(offset: Any, step: Any, count: int) -> Any:
        return builder.add(offset, builder.mul(step, offset.type(count)))

    def sum_at(row: int, column: int) -> Any:
        return vector_at(builder, sums, builder.add(sums_at, sums_at.type(row * COLUMNS + column)))

    totals = {cell: cgutils.alloca_once_value(builder, FLOATS(None)) for cell in cells}
    with builder.if_then(keep):
        for cell in cells:
            builder.store(builder.load(sum_at(*cell), align=4), totals[cell])
    with cgutils.for_range(builder, words) as loop:
        emit_prefetch(builder, right, plus(ahead, loop.index, LANES), locality=2)
        start = plus(right_at, loop.index, COLUMNS)
        for row in range(ROWS):
            word = builder.load(builder.gep(left, [builder.add(plus(left_at, left_stride, row), loop.index)]))
            repeated = builder.bitcast(repeat(builder, word, FLOATS), PAIRS)
            for column in range(0, COLUMNS, LANES):
                across = builder.load(vector_at(builder, right, builder.add(start, start.type(column))), align=4)
                operands = builder.load(totals[row, column]), repeated, builder.bitcast(across, PAIRS)
                builder.store(call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, *operands), totals[row, column])
    for cell in cells:
        builder.store(builder.load(totals[cell]), sum_at(*cell), align=4)


load_short = operation(vector, "ai", _load)
store_short = operation(types.void, "aiv", _store)
# pair(x, y): words of x and y, each cut off to bfloat16.
pair = operation(vector, "vv", _pair)
nearest_pair = operation(vector, "vv", _nearest_pair)
# product(left, right, sums, (left_at, left_stride, right_at, words, sums_at, ahead), keep): 6 rows of `words` words
# times `words` rows of 64, into 6 rows of 64 floats, on top of them if `keep`. Meanwhile it prefetches 16 words of
# `right` a step, from `ahead` on.
product = operation(types.void, "aaa..", _product)


def read(array: Any, offset: Any) -> Lanes:
    """In a kernel, `load` or `load_short`, as suits the array."""


def write(array: Any, offset: int, values: Lanes) -> None:
    """In a kernel, `store` or `store_short`, as suits the array."""


def _select_read(array: Any, offset: Any) -> Any:
    suited = load if array.dtype == types.float32 else load_short
    return lambda array, offset: suited(array, offset)


def _select_write(array: Any, offset: Any, values: Any) -> Any:
    suited = store if array.dtype == types.float32 else store_short
    return lambda array, offset, values: suited(array, offset, values)


for function, select in ((read, _select_read), (write, _select_write)):
    overload(function, jit_options={"forceinline": True}, strict=False)(select)
