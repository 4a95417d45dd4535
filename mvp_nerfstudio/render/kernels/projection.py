"""A block of Gaussians to ellipses on the screen, and the gradient of that. Both devices compile it.

The block starts at `at` in `blocks`, and a camera is a view's numbers.
"""

# Triton joins tuples by adding them.
# ruff: noqa: RUF005

from typing import Any

from mvp_nerfstudio.kernels.lanes import (
    LANES,
    Lanes,
    clamp,
    exp,
    floor,
    full,
    inline,
    load,
    log2,
    maximum,
    minimum,
    sqrt,
    store,
    where,
)
from mvp_nerfstudio.render.blocks import LOG_SCALES, MEANS, OPACITY, QUATS, REST
from mvp_nerfstudio.render.kernels.colors import C0, add_to_harmonics, colors, direction_gradient
from mvp_nerfstudio.render.kernels.vectors import Vector, apply, combine, cross, dot, load3, mix, scaled, times
from mvp_nerfstudio.render.view import AXES, BLUR, CENTRE, CX, CY, DEPTH_FACTOR, FX, FY, HEIGHT, LOG2_FAINT, NEAR, WIDTH

# An ellipse's alpha at offset (dx, dy) is 2^(PEAK + XX dx² + XY dx dy + YY dy²).
X, Y, XX, XY, YY, PEAK, RED, GREEN, BLUE, DEPTH = range(10)
ELLIPSE = 10
# The backward pass sums each of those, and the ellipse's blending weight.
WEIGHT = 10
LOG2_MIN_ALPHA = -7.994353436858858
LOG2_E = 1.4426950408889634


@inline
def _repeat3(camera: Any, offset: int) -> Vector:
    return full(camera[offset]), full(camera[offset + 1]), full(camera[offset + 2])


@inline
def _offset(blocks: Any, at: int, camera: Any) -> Vector:
    return mix(1, load3(blocks, at + MEANS * LANES), -1, _repeat3(camera, CENTRE))


@inline
def bearing(blocks: Any, at: int, camera: Any) -> tuple[Vector, Lanes]:
    """The direction from the camera, and one over the distance."""
    offset = _offset(blocks, at, camera)
    closeness = 1 / sqrt(maximum(dot(offset, offset), 1e-24))
    return scaled(closeness, offset), closeness


@inline
def _place(blocks: Any, at: int, camera: Any) -> Any:
    """The camera's axes, the depth, and the position on the plane z = 1, free and clamped."""
    axes = _repeat3(camera, AXES), _repeat3(camera, AXES + 3), _repeat3(camera, AXES + 6)
    x, y, z = apply(axes, _offset(blocks, at, camera))
    fx, fy, cx, cy, width, height = camera[FX], camera[FY], camera[CX], camera[CY], camera[WIDTH], camera[HEIGHT]
    depth = maximum(z, camera[NEAR])
    u, v = x / depth, y / depth
    held_u = clamp(u, (-0.15 * width - cx) / fx, (1.15 * width - cx) / fx)
    held_v = clamp(v, (-0.15 * height - cy) / fy, (1.15 * height - cy) / fy)
    jacobian = (
        mix(fx / depth, axes[0], -fx * held_u / depth, axes[2]),
        mix(fy / depth, axes[1], -fy * held_v / depth, axes[2]),
    )
    return axes, depth, (u, v), (held_u, held_v), jacobian


@inline
def _shape(blocks: Any, at: int) -> Any:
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
def project_shapes(blocks: Any, at: int, camera: Any) -> Any:
    """Which of them show; their first and last column and row of pixels; their depths; and their fields up to PEAK."""
    _, depth, free, _, jacobian = _place(blocks, at, camera)
    axes = _shape(blocks, at)[0]
    xx, xy, yy, inverse = _covariance(apply(axes, jacobian[0]), apply(axes, jacobian[1]), camera[BLUR])
    peak = 0 - log2(1 + exp(0 - maximum(load(blocks, at + OPACITY * LANES), -20)))
    x, y = free[0] * camera[FX] + camera[CX], free[1] * camera[FY] + camera[CY]

    # The pixels whose centres the ellipse can reach with an alpha of 2^LOG2_FAINT.
    reach = (peak - camera[LOG2_FAINT]) * (2 / LOG2_E)
    reach_x, reach_y = sqrt(reach * xx), sqrt(reach * yy)
    left, right = maximum(0, floor(x - reach_x + 0.5)), minimum(camera[WIDTH] - 1, floor(x + reach_x - 0.5))
    top, bottom = maximum(0, floor(y - reach_y + 0.5)), minimum(camera[HEIGHT] - 1, floor(y + reach_y - 0.5))
    # NaN and infinity fail these comparisons, and so are never drawn.
    visible = (depth > camera[NEAR]) & (right + 1 > left) & (bottom + 1 > top) & (inverse > 0)
    factor = -0.5 * LOG2_E * inverse
    return visible, (left, right, top, bottom), depth, (x, y, factor * yy, -2 * factor * xy, factor * xx, peak)


@inline
def colored(blocks: Any, at: int, coefficients: int, camera: Any, shape: Any, depth: Lanes) -> Any:
    """All of the ellipses' fields."""
    color = colors(blocks, at, coefficients, bearing(blocks, at, camera)[0])
    return shape + color + (camera[DEPTH_FACTOR] / depth,)


@inline
def gradients(blocks: Any, at: int, coefficients: int, camera: Any, moments: Any, color: Vector) -> Any:
    """By the fields before REST. The direction and the gradient by the colour follow, which give the others."""
    mx, my, mxx, mxy, myy, m0 = moments[X], moments[Y], moments[XX], moments[XY], moments[YY], moments[PEAK]
    camera_axes, depth, free, held, jacobian = _place(blocks, at, camera)
    u, v, held_u, held_v, jx, jy = free[0], free[1], held[0], held[1], jacobian[0], jacobian[1]
    axes, quat_w, quat_xyz = _shape(blocks, at)
    along_x, along_y = apply(axes, jx), apply(axes, jy)
    xx, xy, yy, inverse = _covariance(along_x, along_y, camera[BLUR])
    # With Q the inverse covariance, the centre's gradient is Q m1 and twice the covariance's is Q m2 Q.
    a, b, c = yy * inverse, 0 - xy * inverse, xx * inverse
    d_u, d_v = camera[FX] * (a * mx + b * my), camera[FY] * (b * mx + c * my)
    # The axes go through those factors one by one. Multiplied out, the terms of a long thin ellipse would cancel.
    q_x, q_y = mix(a, along_x, b, along_y), mix(b, along_x, c, along_y)
    mq_x, mq_y = mix(mxx, q_x, mxy, q_y), mix(mxy, q_x, myy, q_y)
    d_along_x, d_along_y = mix(a, mq_x, b, mq_y), mix(b, mq_x, c, mq_y)
    d_jx, d_jy = combine(d_along_x, axes), combine(d_along_y, axes)
    torque = mix(1, cross(d_jx, jx), 1, cross(d_jy, jy))
    d_u -= where((u > held_u - 1e-6) & (u < held_u + 1e-6), camera[FX] / depth * dot(d_jx, camera_axes[2]), 0)
    d_v -= where((v > held_v - 1e-6) & (v < held_v + 1e-6), camera[FY] / depth * dot(d_jy, camera_axes[2]), 0)
    d_depth = -camera[DEPTH_FACTOR] * moments[DEPTH] / (depth * depth)
    d_depth -= (dot(d_jx, jx) + dot(d_jy, jy) + d_u * u + d_v * v) / depth
    d_means = combine((d_u / depth, d_v / depth, d_depth), camera_axes)

    d_color = (
        where(color[0] > 0, moments[RED], 0),
        where(color[1] > 0, moments[GREEN], 0),
        where(color[2] > 0, moments[BLUE], 0),
    )
    direction, closeness = bearing(blocks, at, camera)
    d_direction = direction_gradient(blocks, at, coefficients, direction, d_color)
    d_means = mix(1, d_means, closeness, mix(1, d_direction, 0 - dot(d_direction, direction), direction))
    d_quats = (-2 * dot(torque, quat_xyz),) + mix(2 * quat_w, torque, 2, cross(torque, quat_xyz))
    d_log_scales = mix(1, times(q_x, mq_x), 1, times(q_y, mq_y))
    d_logit = m0 / (1 + exp(load(blocks, at + OPACITY * LANES)))
    return d_means + d_quats + d_log_scales + (d_logit,) + scaled(C0, d_color), direction, d_color


@inline
def write_gradient(
    blocks: Any, at: int, coefficients: int, camera: Any, moments: Any, color: Vector, gradient: Any
) -> None:
    """Into zeroed blocks that are laid out as `blocks` are."""
    slopes, direction, d_color = gradients(blocks, at, coefficients, camera, moments, color)
    for field in range(REST):
        store(gradient, at + field * LANES, slopes[field])
    add_to_harmonics(gradient, at, coefficients, direction, d_color)
