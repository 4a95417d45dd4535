"""A 16-lane float32 vector for Numba, built on generic LLVM vectors and so tied to no instruction set.

Arithmetic and comparisons work between vectors and with scalars. Arrays are addressed flat and must be C-contiguous.
Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float32
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

from mvp_nerfstudio.kernels.cache import compiled

LANES = 16
Lanes = Any
# Adding this rounds to a whole number and leaves it in the low bits.
ROUNDER = 1.5 * 2**23
# Those that Numba compiles for, such as "+avx2". They are part of the key to its cache.
FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")

inline = njit(forceinline=True, error_model="numpy")
kernel = compiled()
threaded = compiled(parallel=True)

I32, I64 = ir.IntType(32), ir.IntType(64)
FLOATS, INTS, BITS = (ir.VectorType(element, LANES) for element in (ir.FloatType(), I32, ir.IntType(1)))


class VectorType(types.Type):
    def __init__(self, name: str) -> None:
        super().__init__(name)


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, FLOATS if numba_type == vector else BITS)


vector, mask = VectorType("mvp_lanes"), VectorType("mvp_lane_mask")


def indices(values: Any) -> ir.Constant:
    values = list(values)
    return ir.Constant(ir.VectorType(I32, len(values)), values)


def repeat(builder: Any, value: Any, vector_type: ir.VectorType) -> Any:
    first = builder.insert_element(vector_type(ir.Undefined), value, I32(0))
    return builder.shuffle_vector(first, first, indices([0] * LANES))


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def operation(result: Any, parameters: str, emit: Callable[..., Any]) -> Any:
    """An intrinsic from `emit(builder, *arguments)`.

    Each letter of `parameters` says how an argument arrives: `v` a vector (scalars are repeated), `a` an array's data
    pointer, `i` an int64, `.` as it is.
    """

    def convert(context: Any, builder: Any, kind: str, numba_type: Any, value: Any) -> Any:
        if kind == "a":
            return context.make_array(numba_type)(context, builder, value).data
        if kind == "i":
            return context.cast(builder, value, numba_type, types.int64)
        if kind == "v" and numba_type != vector:
            return repeat(builder, context.cast(builder, value, numba_type, types.float32), FLOATS)
        return value

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = zip(parameters, signature.args, values, strict=True)
        value = emit(builder, *(convert(context, builder, *argument) for argument in given))
        return context.get_dummy_value() if result == types.void else value

    # Numba reads the arity from the Python signature.
    typers = [
        lambda _: (result(), generate),
        lambda _, a: (result(a), generate),
        lambda _, a, b: (result(a, b), generate),
        lambda _, a, b, c: (result(a, b, c), generate),
        lambda _, a, b, c, d: (result(a, b, c, d), generate),
        lambda _, a, b, c, d, e: (result(a, b, c, d, e), generate),
    ]
    return intrinsic(typers[len(parameters)])


def _operator(functions: list[Any], result: Any, parameters: str, emit: Callable[..., Any]) -> None:
    implementation = operation(result, parameters, emit)

    def select(left: Any, right: Any) -> Any:
        if isinstance(left, VectorType) or isinstance(right, VectorType):
            return lambda left, right: implementation(left, right)
        return None

    select.__annotations__ = {}  # Numba compares this signature with the lambda's.
    for function in functions:
        overload(function, jit_options={"forceinline": True})(select)


_FUSE = ("contract",)
_operator([operator.add, operator.iadd], vector, "vv", lambda b, x, y: b.fadd(x, y, flags=_FUSE))
_operator([operator.sub, operator.isub], vector, "vv", lambda b, x, y: b.fsub(x, y, flags=_FUSE))
_operator([operator.mul, operator.imul], vector, "vv", lambda b, x, y: b.fmul(x, y, flags=_FUSE))
_operator([operator.truediv], vector, "vv", lambda b, x, y: b.fdiv(x, y))
_operator([operator.lt], mask, "vv", lambda b, x, y: b.fcmp_ordered("<", x, y))
_operator([operator.gt], mask, "vv", lambda b, x, y: b.fcmp_ordered(">", x, y))
_operator([operator.and_], mask, "..", lambda b, x, y: b.and_(x, y))


def vector_at(builder: Any, data: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), FLOATS.as_pointer())


def _strided(builder: Any, data: Any, offset: Any, stride: Any, count: Any) -> list[Any]:
    """One pointer a lane. Lanes past `count` repeat the last."""
    last = builder.sub(count, count.type(1))
    steps = (builder.select(builder.icmp_signed("<", last, last.type(i)), last, last.type(i)) for i in range(LANES))
    return [builder.gep(data, [builder.add(offset, builder.mul(step, stride))]) for step in steps]


def _collect(builder: Any, pointers: list[Any]) -> Any:
    result = FLOATS(ir.Undefined)
    for lane, pointer in enumerate(pointers):
        result = builder.insert_element(result, builder.load(pointer), I32(lane))
    return result


def _scatter(builder: Any, data: Any, offset: Any, stride: Any, count: Any, values: Any) -> None:
    # Last lane first, so that the lanes past `count` are overwritten.
    for lane, pointer in reversed(list(enumerate(_strided(builder, data, offset, stride, count)))):
        builder.store(builder.extract_element(values, I32(lane)), pointer)


def _sums(builder: Any, vectors: Any) -> Any:
    level = cgutils.unpack_tuple(builder, vectors)
    evens, odds = indices(range(0, 2 * LANES, 2)), indices(range(1, 2 * LANES, 2))
    for _ in range(LANES.bit_length() - 1):
        pairs = zip(level[::2], [*level[1::2], FLOATS(None)], strict=False)
        level = [
            builder.fadd(builder.shuffle_vector(x, y, evens), builder.shuffle_vector(x, y, odds)) for x, y in pairs
        ]
    return level[0]


def _swapped(builder: Any, values: Any, distance: int) -> Any:
    return builder.shuffle_vector(values, values, indices(i ^ distance for i in range(LANES)))


def _folded(builder: Any, values: Any, combine: Callable[..., Any]) -> Any:
    for distance in (8, 4, 2, 1):
        values = combine(builder, values, _swapped(builder, values, distance))
    return values


def _minimum(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


def _shift_left(builder: Any, values: Any) -> Any:
    return builder.bitcast(builder.shl(builder.bitcast(values, INTS), INTS([23] * LANES)), FLOATS)


def _bit_runs(builder: Any, bounds: Any) -> Any:
    ones = INTS([1] * LANES)
    below = builder.sub(builder.shl(ones, builder.fptosi(bounds, INTS)), ones)
    halves = builder.bitcast(builder.trunc(below, ir.VectorType(ir.IntType(8), LANES)), ir.VectorType(I64, 2))
    starts, stops = (builder.extract_element(halves, I32(half)) for half in range(2))
    return builder.and_(stops, builder.not_(starts))


def emit_prefetch(builder: Any, data: Any, offset: Any, locality: int = 3) -> None:
    pointer = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(locality), I32(1))


full = operation(vector, "v", lambda b, x: x)
lane_numbers = operation(vector, "", lambda b: FLOATS([float(i) for i in range(LANES)]))
where = operation(vector, ".vv", lambda b, condition, x, y: b.select(condition, x, y))
# Where either is NaN, these two give their second argument.
minimum = operation(vector, "vv", _minimum)
maximum = operation(vector, "vv", lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
absolute = operation(vector, "v", lambda b, x: call(b, "llvm.fabs.v16f32", FLOATS, x))
sqrt = operation(vector, "v", lambda b, x: call(b, "llvm.sqrt.v16f32", FLOATS, x))
floor = operation(vector, "v", lambda b, x: call(b, "llvm.floor.v16f32", FLOATS, x))
any_lane = operation(
    types.boolean, ".", lambda b, m: b.icmp_unsigned("!=", b.bitcast(m, ir.IntType(16)), ir.IntType(16)(0))
)
# smallest(x), total(x): the least lane of x, or the sum of its lanes, in every lane.
smallest = operation(vector, "v", partial(_folded, combine=_minimum))
total = operation(vector, "v", partial(_folded, combine=ir.IRBuilder.fadd))
# swapN(x): lane i takes the value of lane i xor N.
swap1, swap2, swap8 = (operation(vector, "v", partial(_swapped, distance=distance)) for distance in (1, 2, 8))
# sums((x, y, ...)): the total of x in lane 0, of y in lane 1, and so on.
sums = operation(vector, ".", _sums)

# load(array, offset), store(array, offset, x): consecutive elements.
load = operation(vector, "ai", lambda b, data, offset: b.load(vector_at(b, data, offset), align=4))
store = operation(types.void, "aiv", lambda b, data, offset, x: b.store(x, vector_at(b, data, offset), align=4))
# gather(array, offset, stride, count), scatter(..., x): `count` evenly spaced elements.
gather = operation(vector, "aiii", lambda b, *where: _collect(b, _strided(b, *where)))
scatter = operation(types.void, "aiiiv", _scatter)
prefetch = operation(types.void, "ai", emit_prefetch)

# next_ticket(counter): 0, 1, 2, ... across threads, to hand out uneven work.
next_ticket = operation(types.int64, "a", lambda b, data: b.atomic_rmw("add", data, I64(1), "monotonic"))
lowest_bit = operation(types.int64, "i", lambda b, x: b.cttz(x, ir.IntType(1)(1)))
count_bits = operation(types.int64, "i", lambda b, x: b.ctpop(x))
# bit_runs(x): an int64 whose byte i has the bits of range(int(x[i]), int(x[8 + i])), for x from 0 to 8.
bit_runs = operation(types.int64, "v", _bit_runs)

_low_bits_to_exponent = operation(vector, "v", _shift_left)
_bits_as_number = operation(vector, "v", lambda b, x: b.sitofp(b.bitcast(x, INTS), FLOATS))


@inline
def aligned(size: int) -> Float32[np.ndarray, " size"]:
    """An uninitialised array that starts on a cache line."""
    room = np.empty(size + LANES, np.float32)
    skip = (-np.int64(room.ctypes.data) & 63) // 4
    return room[skip : skip + size]


@inline
def clamp(x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return minimum(maximum(x, low), high)


@inline
def _split_exponent(x: Lanes) -> tuple[Lanes, Lanes]:
    """2 to the nearest whole number, and what is left of x."""
    # 127 is an exponent's bias.
    shifted = x + (ROUNDER + 127)
    return _low_bits_to_exponent(shifted), x - (shifted - (ROUNDER + 127))


@inline
def exp2(x: Lanes) -> Lanes:
    """2^x to a relative 3e-7, for |x| <= 126."""
    whole, f = _split_exponent(x)
    return (1 + f * (0.69314697 + f * (0.24022242 + f * (0.05550733 + f * (0.00967151 + f * 0.00132647))))) * whole


@inline
def rough_exp2(x: Lanes) -> Lanes:
    """As exp2, to 1e-4. It is exact at whole numbers."""
    whole, f = _split_exponent(x)
    return (1 + f * (0.69328293 + f * (0.24221096 + f * 0.05500893))) * whole


@inline
def exp(x: Lanes) -> Lanes:
    return exp2(clamp(x * 1.4426950408889634, -126, 126))


@inline
def log2(x: Lanes) -> Lanes:
    """For positive, normal x."""
    whole = floor(_bits_as_number(x) * 2.0**-23 - 126.5)
    near_one = x * exp2(0 - whole)
    s = (near_one - 1) / (near_one + 1)
    return whole + 2.8853900817779268 * s * (1 + s * s * (1 / 3 + s * s * (1 / 5 + s * s * (1 / 7))))
