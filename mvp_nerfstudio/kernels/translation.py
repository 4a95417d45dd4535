"""Triton functions from those that are written for Numba in the words of `lanes`, so that both devices share them.

A vector becomes a tensor with a lane for each thread. An array becomes a pair of a pointer and the lanes that may touch
it, and an offset gives each lane's own element. A `range` is unrolled.
"""

# Triton joins tuples by adding them.
# ruff: noqa: RUF005

from functools import cache
from types import FunctionType
from typing import Any

import triton
import triton.language as tl
from numba.extending import is_jitted


@triton.jit
def load(array: tl.tensor, offset: tl.tensor) -> Any:
    return tl.load(array[0] + offset, array[1], 0)


@triton.jit
def store(array: tl.tensor, offset: tl.tensor, values: tl.tensor) -> None:
    tl.store(array[0] + offset, values, array[1])


@triton.jit
def full(value: tl.tensor) -> Any:
    return value


@triton.jit
def where(condition: tl.tensor, x: tl.tensor, y: tl.tensor) -> Any:
    return tl.where(condition, x, y)


@triton.jit
def absolute(x: tl.tensor) -> Any:
    return tl.abs(x)


@triton.jit
def sqrt(x: tl.tensor) -> Any:
    return tl.sqrt(x)


@triton.jit
def floor(x: tl.tensor) -> Any:
    return tl.floor(x)


@triton.jit
def log2(x: tl.tensor) -> Any:
    return tl.log2(x)


@triton.jit
def minimum(x: tl.tensor, y: tl.tensor) -> Any:
    return tl.where(x < y, x, y)


@triton.jit
def maximum(x: tl.tensor, y: tl.tensor) -> Any:
    return tl.where(x > y, x, y)


@triton.jit
def clamp(x: tl.tensor, low: tl.tensor, high: tl.tensor) -> Any:
    return minimum(maximum(x, low), high)


@triton.jit
def exp(x: tl.tensor) -> Any:
    return tl.exp2(clamp(x * 1.4426950408889634, -126.0, 126.0))


@triton.jit
def loaded(pointer: tl.tensor, count: tl.constexpr) -> Any:
    """Consecutive numbers as a tuple, which the shared functions index as they would a small array."""
    values = ()  # type: Any
    for place in tl.static_range(count):
        values = values + (tl.load(pointer + place),)
    return values


WORDS: dict[str, Any] = {
    word.__name__: word
    for word in (load, store, full, where, absolute, sqrt, floor, log2, minimum, maximum, clamp, exp)
}
# Triton's interpreter takes Python's own loops and numbers.
INTERPRETED = triton.knobs.runtime.interpret
WORDS |= {"tl": tl, "range": range if INTERPRETED else tl.static_range}


@cache
def translated(function: Any) -> Any:
    """Of an `inline` function, and with it of all that it calls."""
    plain, names = function.py_func, dict[str, Any]()
    for name, value in plain.__globals__.items():
        if name.startswith("__"):
            names[name] = value
        elif isinstance(value, int | float):
            names[name] = value if INTERPRETED else tl.constexpr(value)
        elif is_jitted(value) and name in plain.__code__.co_names and name not in WORDS:
            names[name] = translated(value)
        else:
            # It can only be a type in an annotation, which Triton looks up but does not use.
            names[name] = tl.tensor
    return triton.jit(FunctionType(plain.__code__, names | WORDS))
