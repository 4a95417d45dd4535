"""A block of 16 Gaussians to ellipses on the screen, and the gradient of that. The block starts at `at` in `blocks`.

A camera is its axes (3 rows), its centre, and the fields named below.
"""

from typing import Any

import numpy as np
from jaxtyping import Float32

from mvp_nerfstudio.geometry import harmonics
from mvp_nerfstudio.kernels.lanes import (
    LANES,
    Lanes,
    any_lane,
    clamp,
    exp,
    floor,
    full,
    gather,
    inline,
    load,
    log2,
    maximum,
    minimum,
    scatter,
    sqrt,
    store,
    where,
)
from mvp_nerfstudio.render.blocks import DC, LOG_SCALES, MEANS, OPACITY, QUATS, REST
from mvp_nerfstudio.render.kernels.vectors import (
    Vector,
    apply,
    combine,
    cross,
    dot,
    gather3,
    load3,
    mix,
    scaled,
    store3,
    times,
)

Floats = Float32[np.ndarray, "..."]

# An ellipse's alpha at offset (dx, dy) is 2^(PEAK + XX dx² + XY dx dy + YY dy²).
X, Y, XX, XY, YY, PEAK, RED, GREEN, BLUE, DEPTH = range(10)
ELLIPSE = 10
# The backward pass sums each of those, and the ellipse's blending weight.
WEIGHT = 10
# BLUR is added to each ellipse's variances. Ellipses carry DEPTH_FACTOR, which is 1 or 0, over their depth.
FX, FY, CX, CY, WIDTH, HEIGHT, NEAR, BLUR, LOG2_FAINT, DEPTH_FACTOR = range(12, 22)
BLOCK = 4
LOG2_MIN_ALPHA = -7.994353436858858
LOG2_E = 1.4426950408889634

C0 = harmonics.C0
band1, band2, band3 = inline(harmonics.band1), inline(harmonics.band2), inline(harmonics.band3)


@inline
def _repeat3(array: Floats, offset: int) -> Vector:
    return full(array[offset]), full(array[offset + 1]), full(array[offset + 2])


@inline
def _place(blocks: Floats, at: int, camera: Floats) -> Any:
    """The offset from the camera, its axes, the depth, and the position on the plane z = 1, free and clamped."""
    axes = _repeat3(camera, 0), _repeat3(camera, 3), _repeat3(camera, 6)
    offset = mix(1, load3(blocks, at + MEANS * LANES), -1, _repeat3(camera, 9))
    x, y, z = apply(axes, offset)
    fx, fy, cx, cy, width, height = camera[FX], camera[FY], camera[CX], camera[CY], camera[WIDTH], camera[HEIGHT]
    depth = maximum(z, camera[NEAR])
    u, v = x / depth, y / depth
    held_u = clamp(u, (-0.15 * width - cx) / fx, (1.15 * width - cx) / fx)
    held_v = clamp(v, (-0.15 * height - cy) / fy, (1.15 * height - cy) / fy)
    jacobian = (
        mix(fx / depth, axes[0], -fx * held_u / depth, axes[2]),
        mix(fy / depth, axes[1], -fy * held_v / depth, axes[2]),
    )
    return offset, axes, depth, (u, v), (held_u, held_v), jacobian


@inline
def _shape(blocks: Floats, at: int) -> Any:
    """The Gaussians' three scaled axes, and their quaternions over their squared lengths."""
    w = load(blocks, at + QUATS * LANES)
    x, y, z = load3(blocks, at + (QUATS + 1) * LANES)
    inverse = 1 / maximum(w * w + x * x + y * y + z * z, 1e-24)
    s = 2 * inverse
    logs = load3(blocks, at + LOG_SCALES * LANES)
    axes = (
        scaled(exp(logs[0]), (1 - s * (y * y + z * z), s * (x * y + w * z), s * (x * z - w * y))),
        scaled(exp(logs[1]), (s * (x * y - w * z), 1 - s * (x * x + z * z), s * (y * z + w * x))),
        scaled(exp(logs[2]), (s * (x * z + w * y), s * (y * z - w * x), 1 - s * (x * x + y * y))),
    )
    return axes, w * inverse, scaled(inverse, (x, y, z))


@inline
def _covariance(along_x: Vector, along_y: Vector, blur: float) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """xx, xy, yy and one over the determinant, in a form that long thin ellipses cannot cancel."""
    xx, yy, area = dot(along_x, along_x), dot(along_y, along_y), cross(along_x, along_y)
    return xx + blur, dot(along_x, along_y), yy + blur, 1 / (dot(area, area) + blur * (xx + yy + blur))


@inline
def _fill_basis(basis: Floats, direction: Vector, coefficients: int) -> None:
    if coefficients >= 3:
        for k, value in enumerate(band1(*direction)):
            store(basis, k * LANES, value)
    if coefficients >= 8:
        for k, value in enumerate(band2(*direction)):
            store(basis, (3 + k) * LANES, value)
    if coefficients >= 15:
        for k, value in enumerate(band3(*direction)):
            store(basis, (8 + k) * LANES, value)


@inline
def _basis_gradient(weights: Floats, direction: Vector, coefficients: int) -> Vector:
    """The gradient of the weighted sum of the basis functions by the direction."""
    x, y, z = direction
    gx, gy, gz = full(0), full(0), full(0)
    if coefficients >= 3:
        gy, gz = -0.48860251 * load(weights, 0), 0.48860251 * load(weights, LANES)
        gx = -0.48860251 * load(weights, 2 * LANES)
    if coefficients >= 8:
        a, b = 1.09254843 * load(weights, 3 * LANES), -1.09254843 * load(weights, 4 * LANES)
        c, d = 1.89234939 * load(weights, 5 * LANES), -1.09254843 * load(weights, 6 * LANES)
        e = 1.09254843 * load(weights, 7 * LANES)
        gx, gy, gz = gx + a * y + d * z + e * x, gy + a * x + b * z - e * y, gz + b * y + c * z + d * x
    if coefficients >= 15:
        a, b = -1.77013077 * load(weights, 8 * LANES), 2.89061144 * load(weights, 9 * LANES)
        c, d = -0.45704580 * load(weights, 10 * LANES), 1.11952900 * load(weights, 11 * LANES)
        e, f = -0.45704580 * load(weights, 12 * LANES), 1.44530572 * load(weights, 13 * LANES)
        g, spread, height = -1.77013077 * load(weights, 14 * LANES), x * x - y * y, 5 * z * z - 1
        gx += 2 * a * x * y + b * y * z + e * height + 2 * f * x * z + g * spread
        gy += a * spread + b * x * z + c * height - 2 * f * y * z - 2 * g * x * y
        gz += b * x * y + 10 * z * (c * y + e * x) + d * height + f * spread
    return gx, gy, gz


@inline
def project_shapes(blocks: Floats, at: int, camera: Floats, boxes: Floats, row: int) -> Any:
    """Whether any of them shows, and their ellipses' shapes. It reads no colour.

    `boxes` get the first and last column of pixel blocks (-1 if unseen), the first and last row, and the depth.
    """
    _, _, depth, (u, v), _, jacobian = _place(blocks, at, camera)
    axes, padded = _shape(blocks, at)[0], boxes.shape[1]
    xx, xy, yy, inverse = _covariance(apply(axes, jacobian[0]), apply(axes, jacobian[1]), camera[BLUR])
    peak = 0 - log2(1 + exp(0 - maximum(load(blocks, at + OPACITY * LANES), -20)))
    x, y = u * camera[FX] + camera[CX], v * camera[FY] + camera[CY]

    # The pixels whose centres the ellipse can reach with an alpha of 2^LOG2_FAINT.
    reach = (peak - camera[LOG2_FAINT]) * (2 / LOG2_E)
    reach_x, reach_y = sqrt(reach * xx), sqrt(reach * yy)
    left, right = maximum(0, floor(x - reach_x + 0.5)), minimum(camera[WIDTH] - 1, floor(x + reach_x - 0.5))
    top, bottom = maximum(0, floor(y - reach_y + 0.5)), minimum(camera[HEIGHT] - 1, floor(y + reach_y - 0.5))
    # NaN and infinity fail these comparisons, and so are never drawn.
    visible = (depth > camera[NEAR]) & (right + 1 > left) & (bottom + 1 > top) & (inverse > 0)
    store(boxes, row, where(visible, floor(left * (1 / BLOCK)), -1))
    store(boxes, padded + row, floor(right * (1 / BLOCK)))
    store(boxes, 2 * padded + row, floor(top * (1 / BLOCK)))
    store(boxes, 3 * padded + row, floor(bottom * (1 / BLOCK)))
    store(boxes, 4 * padded + row, depth)
    factor = -0.5 * LOG2_E * inverse
    return any_lane(visible), (x, y, factor * yy, -2 * factor * xy, factor * xx, peak, camera[DEPTH_FACTOR] / depth)


@inline
def write_ellipses(
    blocks: Floats, at: int, coefficients: int, camera: Floats, shapes: Any, basis: Floats, ellipses: Floats, row: int
) -> None:
    """Add their colours to the `shapes`. `basis` is room for 15 vectors."""
    offset = mix(1, load3(blocks, at + MEANS * LANES), -1, _repeat3(camera, 9))
    _fill_basis(basis, scaled(1 / sqrt(dot(offset, offset)), offset), coefficients)
    color = scaled(C0, load3(blocks, at + DC * LANES))
    for k in range(coefficients):
        color = mix(1, color, load(basis, k * LANES), load3(blocks, at + (REST + 3 * k) * LANES))
    red, green, blue = maximum(color[0] + 0.5, 0), maximum(color[1] + 0.5, 0), maximum(color[2] + 0.5, 0)
    x, y, xx, xy, yy, peak, depth = shapes
    for field, value in enumerate((x, y, xx, xy, yy, peak, red, green, blue, depth)):
        scatter(ellipses, row * ELLIPSE + field, ELLIPSE, LANES, value)


@inline
def sum_moments(slots: Any, moments: Floats, filled: Any, row: int, summed: Floats) -> bool:
    """Over the tiles, for each Gaussian of the block. False if there are none. The last row of `moments` is zeros."""
    first, last, found = np.uint64(slots[row]), np.uint64(slots[row + LANES]), 0
    for slot in range(first, last):
        found += filled[slot]
    if not found:
        return False
    for lane in range(LANES):
        accumulated = full(0)
        for slot in range(np.uint64(slots[row + lane]), np.uint64(slots[row + lane + 1])):
            accumulated += load(moments, (np.int64(slot) if filled[slot] else len(filled)) * LANES)
        store(summed, lane * LANES, accumulated)
    return True


@inline
def write_gradient(
    blocks: Floats,
    at: int,
    coefficients: int,
    camera: Floats,
    summed: Floats,
    basis: Floats,
    ellipses: Floats,
    row: int,
    gradient: Floats,
) -> None:
    """Turn the `summed` moments into a block of gradients."""
    mx, my, mxx = gather3(summed, X, LANES, LANES)
    mxy, myy, m0 = gather3(summed, XY, LANES, LANES)
    offset, camera_axes, depth, (u, v), (held_u, held_v), (jx, jy) = _place(blocks, at, camera)
    axes, quat_w, quat_xyz = _shape(blocks, at)
    along_x, along_y = apply(axes, jx), apply(axes, jy)
    xx, xy, yy, inverse = _covariance(along_x, along_y, camera[BLUR])
    # With Q the inverse covariance, the centre's gradient is Q m1 and twice the covariance's is Q m2 Q.
    a, b, c = yy * inverse, 0 - xy * inverse, xx * inverse
    d_u, d_v = camera[FX] * (a * mx + b * my), camera[FY] * (b * mx + c * my)
    g_xx = a * a * mxx + 2 * a * b * mxy + b * b * myy
    g_xy = a * b * mxx + (a * c + b * b) * mxy + b * c * myy
    g_yy = b * b * mxx + 2 * b * c * mxy + c * c * myy
    d_along_x, d_along_y = mix(g_xx, along_x, g_xy, along_y), mix(g_xy, along_x, g_yy, along_y)
    d_jx, d_jy = combine(d_along_x, axes), combine(d_along_y, axes)
    torque = mix(1, cross(d_jx, jx), 1, cross(d_jy, jy))
    d_u -= where((u > held_u - 1e-6) & (u < held_u + 1e-6), camera[FX] / depth * dot(d_jx, camera_axes[2]), 0)
    d_v -= where((v > held_v - 1e-6) & (v < held_v + 1e-6), camera[FY] / depth * dot(d_jy, camera_axes[2]), 0)
    d_depth = -camera[DEPTH_FACTOR] * gather(summed, DEPTH, LANES, LANES) / (depth * depth)
    d_depth -= (dot(d_jx, jx) + dot(d_jy, jy) + d_u * u + d_v * v) / depth
    d_means = combine((d_u / depth, d_v / depth, d_depth), camera_axes)

    color, d_color = gather3(ellipses, row * ELLIPSE + RED, ELLIPSE, LANES), gather3(summed, RED, LANES, LANES)
    d_color = (
        where(color[0] > 0, d_color[0], 0),
        where(color[1] > 0, d_color[1], 0),
        where(color[2] > 0, d_color[2], 0),
    )
    closeness = 1 / sqrt(maximum(dot(offset, offset), 1e-24))
    direction = scaled(closeness, offset)
    _fill_basis(basis, direction, coefficients)
    for k in range(coefficients):
        field = (REST + 3 * k) * LANES
        store3(gradient, field, scaled(load(basis, k * LANES), d_color))
        store(basis, k * LANES, dot(load3(blocks, at + field), d_color))
    d_direction = _basis_gradient(basis, direction, coefficients)
    d_means = mix(1, d_means, closeness, mix(1, d_direction, 0 - dot(d_direction, direction), direction))

    store3(gradient, MEANS * LANES, d_means)
    store(gradient, QUATS * LANES, -2 * dot(torque, quat_xyz))
    store3(gradient, (QUATS + 1) * LANES, mix(2 * quat_w, torque, 2, cross(torque, quat_xyz)))
    store3(gradient, LOG_SCALES * LANES, mix(1, times(d_along_x, along_x), 1, times(d_along_y, along_y)))
    store(gradient, OPACITY * LANES, m0 / (1 + exp(load(blocks, at + OPACITY * LANES))))
    store3(gradient, DC * LANES, scaled(C0, d_color))
