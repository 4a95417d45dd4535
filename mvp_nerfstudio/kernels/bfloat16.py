"""bfloat16 for the kernels. Arrays of it arrive as int16."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import overload

from mvp_nerfstudio.kernels.lanes import FEATURES, FLOATS, INTS, LANES, Lanes, call, load, operation, store, vector

NATIVE = "+avx512bf16" in FEATURES
SHORTS = ir.VectorType(ir.IntType(16), LANES)


class _Bfloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


PAIRS = ir.VectorType(_Bfloat(), 2 * LANES)


def each(value: int) -> ir.Constant:
    return INTS([value] * LANES)


def _shorts_at(builder: Any, data: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), SHORTS.as_pointer())


def _load(builder: Any, data: Any, offset: Any) -> Any:
    shorts = builder.load(_shorts_at(builder, data, offset), align=2)
    return builder.bitcast(builder.shl(builder.zext(shorts, INTS), each(16)), FLOATS)


def _past_half(builder: Any, values: Any) -> Any:
    """Bits that, cut off, are the nearest bfloat16."""
    return builder.add(builder.bitcast(values, INTS), each(0x8000))


def _store(builder: Any, data: Any, offset: Any, values: Any) -> None:
    if NATIVE:
        rounded = call(builder, "llvm.x86.avx512bf16.cvtneps2bf16.512", ir.VectorType(PAIRS.element, LANES), values)
    else:
        rounded = builder.trunc(builder.lshr(_past_half(builder, values), each(16)), SHORTS)
    builder.store(builder.bitcast(rounded, SHORTS), _shorts_at(builder, data, offset), align=2)


def _pair(builder: Any, first: Any, second: Any) -> Any:
    low, high = builder.lshr(builder.bitcast(first, INTS), each(16)), builder.bitcast(second, INTS)
    return builder.bitcast(builder.or_(low, builder.and_(high, each(-65536))), FLOATS)


def _nearest_pair(builder: Any, *values: Any) -> Any:
    return _pair(builder, *(_past_half(builder, value) for value in values))


load_short = operation(vector, "ai", _load)
store_short = operation(types.void, "aiv", _store)
# pair(x, y): words of x and y, each cut off to bfloat16.
pair = operation(vector, "vv", _pair)
nearest_pair = operation(vector, "vv", _nearest_pair)
# first_of(words), second_of(words): undo that.
first_of = operation(vector, "v", lambda b, x: b.bitcast(b.shl(b.bitcast(x, INTS), each(16)), FLOATS))
second_of = operation(vector, "v", lambda b, x: b.bitcast(b.and_(b.bitcast(x, INTS), each(-65536)), FLOATS))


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
