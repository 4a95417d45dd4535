"""The colours of a block of Gaussians, which starts at `at` in `blocks`, as seen along `direction`."""

from typing import Any

from mvp_nerfstudio.geometry import harmonics
from mvp_nerfstudio.kernels.lanes import LANES, Lanes, full, inline, maximum
from mvp_nerfstudio.render.blocks import DC, REST
from mvp_nerfstudio.render.kernels.vectors import Vector, dot, load3, mix, scaled, store3

C0 = harmonics.C0
band1, band2, band3 = inline(harmonics.band1), inline(harmonics.band2), inline(harmonics.band3)


@inline
def _coefficient(blocks: Any, at: int, k: int) -> Vector:
    return load3(blocks, at + (REST + 3 * k) * LANES)


@inline
def _with_band(color: Vector, blocks: Any, at: int, first: int, band: Any) -> Vector:
    for k in range(len(band)):
        color = mix(1, color, band[k], _coefficient(blocks, at, first + k))
    return color


@inline
def colors(blocks: Any, at: int, coefficients: int, direction: Vector) -> Vector:
    x, y, z = direction
    color = scaled(C0, load3(blocks, at + DC * LANES))
    if coefficients >= 3:
        color = _with_band(color, blocks, at, 0, band1(x, y, z))
    if coefficients >= 8:
        color = _with_band(color, blocks, at, 3, band2(x, y, z))
    if coefficients >= 15:
        color = _with_band(color, blocks, at, 8, band3(x, y, z))
    return maximum(color[0] + 0.5, 0), maximum(color[1] + 0.5, 0), maximum(color[2] + 0.5, 0)


@inline
def _add_to_band(blocks: Any, at: int, first: int, band: Any, amount: Vector) -> None:
    for k in range(len(band)):
        value = mix(1, _coefficient(blocks, at, first + k), band[k], amount)
        store3(blocks, at + (REST + 3 * (first + k)) * LANES, value)


@inline
def add_to_harmonics(blocks: Any, at: int, coefficients: int, direction: Vector, amount: Vector) -> None:
    """Each gets `amount` times its basis function. For the colour's gradient, that is the coefficient's."""
    x, y, z = direction
    if coefficients >= 3:
        _add_to_band(blocks, at, 0, band1(x, y, z), amount)
    if coefficients >= 8:
        _add_to_band(blocks, at, 3, band2(x, y, z), amount)
    if coefficients >= 15:
        _add_to_band(blocks, at, 8, band3(x, y, z), amount)


@inline
def _by_basis(blocks: Any, at: int, k: int, d_color: Vector) -> Lanes:
    return dot(_coefficient(blocks, at, k), d_color)


@inline
def direction_gradient(blocks: Any, at: int, coefficients: int, direction: Vector, d_color: Vector) -> Vector:
    x, y, z = direction
    gx, gy, gz = full(0), full(0), full(0)
    if coefficients >= 3:
        gy, gz = -0.48860251 * _by_basis(blocks, at, 0, d_color), 0.48860251 * _by_basis(blocks, at, 1, d_color)
        gx = -0.48860251 * _by_basis(blocks, at, 2, d_color)
    if coefficients >= 8:
        a, b = 1.09254843 * _by_basis(blocks, at, 3, d_color), -1.09254843 * _by_basis(blocks, at, 4, d_color)
        c, d = 1.89234939 * _by_basis(blocks, at, 5, d_color), -1.09254843 * _by_basis(blocks, at, 6, d_color)
        e = 1.09254843 * _by_basis(blocks, at, 7, d_color)
        gx, gy, gz = gx + a * y + d * z + e * x, gy + a * x + b * z - e * y, gz + b * y + c * z + d * x
    if coefficients >= 15:
        a, b = -1.77013077 * _by_basis(blocks, at, 8, d_color), 2.89061144 * _by_basis(blocks, at, 9, d_color)
        c, d = -0.45704580 * _by_basis(blocks, at, 10, d_color), 1.11952900 * _by_basis(blocks, at, 11, d_color)
        e, f = -0.45704580 * _by_basis(blocks, at, 12, d_color), 1.44530572 * _by_basis(blocks, at, 13, d_color)
        g, spread, height = -1.77013077 * _by_basis(blocks, at, 14, d_color), x * x - y * y, 5 * z * z - 1
        gx += 2 * a * x * y + b * y * z + e * height + 2 * f * x * z + g * spread
        gy += a * spread + b * x * z + c * height - 2 * f * y * z - 2 * g * x * y
        gz += b * x * y + 10 * z * (c * y + e * x) + d * height + f * spread
    return gx, gy, gz
