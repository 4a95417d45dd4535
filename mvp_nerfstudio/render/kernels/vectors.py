"""Three-dimensional vectors, 16 at a time."""

from typing import Any

from mvp_nerfstudio.kernels.lanes import LANES, Lanes, gather, inline, load, store

Vector = tuple[Lanes, Lanes, Lanes]
Matrix = tuple[Vector, Vector, Vector]


@inline
def dot(a: Vector, b: Vector) -> Lanes:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def times(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline
def scaled(s: Lanes, a: Vector) -> Vector:
    return s * a[0], s * a[1], s * a[2]


@inline
def mix(s: Lanes, a: Vector, t: Lanes, b: Vector) -> Vector:
    return s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2]


@inline
def apply(rows: Matrix, a: Vector) -> Vector:
    return dot(rows[0], a), dot(rows[1], a), dot(rows[2], a)


@inline
def combine(weights: Vector, rows: Matrix) -> Vector:
    return mix(1, mix(weights[0], rows[0], weights[1], rows[1]), weights[2], rows[2])


@inline
def gather3(array: Any, offset: int, stride: int, count: int) -> Vector:
    return (
        gather(array, offset, stride, count),
        gather(array, offset + 1, stride, count),
        gather(array, offset + 2, stride, count),
    )


@inline
def load3(array: Any, offset: int) -> Vector:
    return load(array, offset), load(array, offset + LANES), load(array, offset + 2 * LANES)


@inline
def store3(array: Any, offset: int, values: Vector) -> None:
    store(array, offset, values[0])
    store(array, offset + LANES, values[1])
    store(array, offset + 2 * LANES, values[2])
