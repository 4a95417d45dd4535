"""3D Gaussians to ellipses on the screen, 16 at a time, and the gradient of that.

A camera is 19 floats: its axes (3 rows), its centre, (fx, fy, cx, cy), width, height and near plane.
"""

from typing import Any

import numpy as np
from jaxtyping import Float32, Int32
from numba import prange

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
    kernel,
    load,
    log2,
    maximum,
    next_ticket,
    scatter,
    sqrt,
    store,
    threaded,
    where,
)

Vector = tuple[Lanes, Lanes, Lanes]
Floats = Float32[np.ndarray, "..."]
# means, quats, log_scales, opacity_logits, color_dc, color_rest
SplatArrays = tuple[Floats, Floats, Floats, Floats, Floats, Floats]

# An ellipse's alpha at offset (dx, dy) is 2^(PEAK + XX dx² + XY dx dy + YY dy²).
X, Y, XX, XY, YY, PEAK, RED, GREEN, BLUE, DEPTH = range(10)
ELLIPSE = 10
BLOCK = 4
BLUR = 0.3
LOG2_MIN_ALPHA = -7.994353436858858
LOG2_E = 1.4426950408889634
ROWS_PER_JOB = 64 * LANES

C0 = harmonics.C0
band1, band2, band3 = inline(harmonics.band1), inline(harmonics.band2), inline(harmonics.band3)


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
def apply(rows: tuple[Vector, Vector, Vector], a: Vector) -> Vector:
    return dot(rows[0], a), dot(rows[1], a), dot(rows[2], a)


@inline
def combine(weights: Vector, rows: tuple[Vector, Vector, Vector]) -> Vector:
    return mix(1, mix(weights[0], rows[0], weights[1], rows[1]), weights[2], rows[2])


@inline
def gather3(array: Floats, offset: int, stride: int, count: int) -> Vector:
    return (
        gather(array, offset, stride, count),
        gather(array, offset + 1, stride, count),
        gather(array, offset + 2, stride, count),
    )


@inline
def scatter3(array: Floats, offset: int, stride: int, count: int, values: Vector) -> None:
    scatter(array, offset, stride, count, values[0])
    scatter(array, offset + 1, stride, count, values[1])
    scatter(array, offset + 2, stride, count, values[2])


@inline
def _repeat3(array: Floats, offset: int) -> Vector:
    return full(array[offset]), full(array[offset + 1]), full(array[offset + 2])


@inline
def _place(means: Floats, camera: Floats, row: int, count: int) -> Any:
    """The offset from the camera, its axes, the depth, and the position on the plane z = 1, free and clamped."""
    axes = _repeat3(camera, 0), _repeat3(camera, 3), _repeat3(camera, 6)
    offset = mix(1, gather3(means, row * 3, 3, count), -1, _repeat3(camera, 9))
    x, y, z = apply(axes, offset)
    fx, fy, cx, cy, width, height = camera[12], camera[13], camera[14], camera[15], camera[16], camera[17]
    depth = maximum(z, camera[18])
    u, v = x / depth, y / depth
    held_u = clamp(u, (-0.15 * width - cx) / fx, (1.15 * width - cx) / fx)
    held_v = clamp(v, (-0.15 * height - cy) / fy, (1.15 * height - cy) / fy)
    jacobian = (
        mix(fx / depth, axes[0], -fx * held_u / depth, axes[2]),
        mix(fy / depth, axes[1], -fy * held_v / depth, axes[2]),
    )
    return offset, axes, depth, (u, v), (held_u, held_v), jacobian


@inline
def _shape(quats: Floats, log_scales: Floats, row: int, count: int) -> Any:
    """The Gaussians' three scaled axes, and their quaternions over their squared lengths."""
    w = gather(quats, row * 4, 4, count)
    x, y, z = gather3(quats, row * 4 + 1, 4, count)
    inverse = 1 / maximum(w * w + x * x + y * y + z * z, 1e-24)
    s = 2 * inverse
    logs = gather3(log_scales, row * 3, 3, count)
    axes = (
        scaled(exp(logs[0]), (1 - s * (y * y + z * z), s * (x * y + w * z), s * (x * z - w * y))),
        scaled(exp(logs[1]), (s * (x * y - w * z), 1 - s * (x * x + z * z), s * (y * z + w * x))),
        scaled(exp(logs[2]), (s * (x * z + w * y), s * (y * z - w * x), 1 - s * (x * x + y * y))),
    )
    return axes, w * inverse, scaled(inverse, (x, y, z))


@inline
def _covariance(along_x: Vector, along_y: Vector) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """xx, xy, yy and one over the determinant, in a form that long thin ellipses cannot cancel."""
    xx, yy, area = dot(along_x, along_x), dot(along_y, along_y), cross(along_x, along_y)
    return xx + BLUR, dot(along_x, along_y), yy + BLUR, 1 / (dot(area, area) + BLUR * (xx + yy + BLUR))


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


@kernel
def _project_jobs(tickets: Any, splat: SplatArrays, camera: Floats, ellipses: Floats, boxes: Floats) -> None:
    means, quats, log_scales, opacity_logits, color_dc, color_rest = splat
    total, coefficients, padded = len(means), color_rest.shape[1], boxes.shape[1]
    basis = np.empty((15, LANES), np.float32)
    while True:
        first = next_ticket(tickets) * ROWS_PER_JOB
        if first >= total:
            break
        for row in range(first, min(first + ROWS_PER_JOB, total), LANES):
            count = min(LANES, total - row)
            offset, _, depth, (u, v), _, jacobian = _place(means, camera, row, count)
            axes = _shape(quats, log_scales, row, count)[0]
            xx, xy, yy, inverse = _covariance(apply(axes, jacobian[0]), apply(axes, jacobian[1]))
            peak = 0 - log2(1 + exp(0 - maximum(gather(opacity_logits, row, 1, count), -20)))
            x, y = u * camera[12] + camera[14], v * camera[13] + camera[15]

            # The pixels whose centres the ellipse can reach with an alpha of 1/255.
            reach = (peak - LOG2_MIN_ALPHA) * (2 / LOG2_E)
            reach_x, reach_y = sqrt(reach * xx), sqrt(reach * yy)
            left, right = maximum(0, floor(x - reach_x + 0.5)), floor(x + reach_x - 0.5)
            top, bottom = maximum(0, floor(y - reach_y + 0.5)), floor(y + reach_y - 0.5)
            right, bottom = (
                where(right > camera[16] - 1, camera[16] - 1, right),
                where(bottom > camera[17] - 1, camera[17] - 1, bottom),
            )
            # NaN and infinity fail these comparisons, and so are never drawn.
            visible = (depth > camera[18]) & (right + 1 > left) & (bottom + 1 > top) & (inverse > 0)
            store(boxes, row, where(visible, floor(left * (1 / BLOCK)), -1))
            if not any_lane(visible):
                continue
            store(boxes, padded + row, floor(right * (1 / BLOCK)))
            store(boxes, 2 * padded + row, floor(top * (1 / BLOCK)))
            store(boxes, 3 * padded + row, floor(bottom * (1 / BLOCK)))
            store(boxes, 4 * padded + row, depth)

            _fill_basis(basis, scaled(1 / sqrt(dot(offset, offset)), offset), coefficients)
            color = scaled(C0, gather3(color_dc, row * 3, 3, count))
            for k in range(coefficients):
                rest = gather3(color_rest, (row * coefficients + k) * 3, coefficients * 3, count)
                color = mix(1, color, load(basis, k * LANES), rest)
            red, green, blue = maximum(color[0] + 0.5, 0), maximum(color[1] + 0.5, 0), maximum(color[2] + 0.5, 0)
            factor = -0.5 * LOG2_E * inverse
            for field, value in enumerate(
                (x, y, factor * yy, -2 * factor * xy, factor * xx, peak, red, green, blue, depth)
            ):
                scatter(ellipses, row * ELLIPSE + field, ELLIPSE, LANES, value)


@threaded
def project(
    workers: int,
    camera: Float32[np.ndarray, "19"],
    ellipses: Float32[np.ndarray, "padded 10"],
    boxes: Float32[np.ndarray, "5 padded"],
    splat: SplatArrays,
) -> None:
    """Fill `ellipses`, and `boxes`: first and last block column (-1 if unseen), first and last block row, depth."""
    tickets = np.zeros(1, np.int64)
    for _ in prange(workers):
        _project_jobs(tickets, splat, camera, ellipses, boxes)


@kernel
def _project_backward_jobs(
    tickets: Any, splat: SplatArrays, grads: SplatArrays, camera: Floats, ellipses: Floats, slots: Any, moments: Floats
) -> None:
    means, quats, log_scales, opacity_logits, _, color_rest = splat
    total, coefficients = len(means), color_rest.shape[1]
    basis, summed = np.empty((15, LANES), np.float32), np.empty((LANES, LANES), np.float32)
    while True:
        first = next_ticket(tickets) * ROWS_PER_JOB
        if first >= total:
            break
        for row in range(first, min(first + ROWS_PER_JOB, total), LANES):
            count = min(LANES, total - row)
            if slots[row] == slots[row + count]:
                continue
            for lane in range(count):
                accumulated = full(0)
                for slot in range(slots[row + lane], slots[row + lane + 1]):
                    accumulated += load(moments, slot * LANES)
                store(summed, lane * LANES, accumulated)
            mx, my, mxx = gather3(summed, X, LANES, LANES)
            mxy, myy, m0 = gather3(summed, XY, LANES, LANES)

            offset, camera_axes, depth, (u, v), (held_u, held_v), (jx, jy) = _place(means, camera, row, count)
            axes, quat_w, quat_xyz = _shape(quats, log_scales, row, count)
            along_x, along_y = apply(axes, jx), apply(axes, jy)
            xx, xy, yy, inverse = _covariance(along_x, along_y)
            # With Q the inverse covariance, the centre's gradient is Q m1 and twice the covariance's is Q m2 Q.
            a, b, c = yy * inverse, 0 - xy * inverse, xx * inverse
            d_u, d_v = camera[12] * (a * mx + b * my), camera[13] * (b * mx + c * my)
            g_xx = a * a * mxx + 2 * a * b * mxy + b * b * myy
            g_xy = a * b * mxx + (a * c + b * b) * mxy + b * c * myy
            g_yy = b * b * mxx + 2 * b * c * mxy + c * c * myy
            d_along_x, d_along_y = mix(g_xx, along_x, g_xy, along_y), mix(g_xy, along_x, g_yy, along_y)
            d_jx, d_jy = combine(d_along_x, axes), combine(d_along_y, axes)
            torque = mix(1, cross(d_jx, jx), 1, cross(d_jy, jy))
            d_u -= where((u > held_u - 1e-6) & (u < held_u + 1e-6), camera[12] / depth * dot(d_jx, camera_axes[2]), 0)
            d_v -= where((v > held_v - 1e-6) & (v < held_v + 1e-6), camera[13] / depth * dot(d_jy, camera_axes[2]), 0)
            d_depth = gather(summed, DEPTH, LANES, LANES) - (dot(d_jx, jx) + dot(d_jy, jy) + d_u * u + d_v * v) / depth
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
                at = (row * coefficients + k) * 3
                scatter3(grads[5], at, coefficients * 3, count, scaled(load(basis, k * LANES), d_color))
                store(basis, k * LANES, dot(gather3(color_rest, at, coefficients * 3, count), d_color))
            d_direction = _basis_gradient(basis, direction, coefficients)
            d_means = mix(1, d_means, closeness, mix(1, d_direction, 0 - dot(d_direction, direction), direction))

            scatter3(grads[0], row * 3, 3, count, d_means)
            scatter(grads[1], row * 4, 4, count, -2 * dot(torque, quat_xyz))
            scatter3(grads[1], row * 4 + 1, 4, count, mix(2 * quat_w, torque, 2, cross(torque, quat_xyz)))
            scatter3(grads[2], row * 3, 3, count, mix(1, times(d_along_x, along_x), 1, times(d_along_y, along_y)))
            scatter(grads[3], row, 1, count, m0 / (1 + exp(gather(opacity_logits, row, 1, count))))
            scatter3(grads[4], row * 3, 3, count, scaled(C0, d_color))


@threaded
def project_backward(
    workers: int,
    camera: Float32[np.ndarray, "19"],
    ellipses: Float32[np.ndarray, "padded 10"],
    slots: Int32[np.ndarray, " gaussian+1"],
    moments: Float32[np.ndarray, "entry 16"],
    splat: SplatArrays,
    grads: SplatArrays,
) -> None:
    """Turn each tile's `moments` into gradients. `grads` arrives zeroed; rows of unseen batches are left alone."""
    tickets = np.zeros(1, np.int64)
    for _ in prange(workers):
        _project_backward_jobs(tickets, splat, grads, camera, ellipses, slots, moments)
