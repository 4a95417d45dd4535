"""Adding one picture to the `Notes` of a block of Gaussians, in the words of `lanes`. Both devices compile it."""

import math
from typing import Any

from mvp_nerfstudio.kernels.lanes import LANES, inline, load, log2, store, where
from mvp_nerfstudio.render.blocks import DC, LOG_SCALES, OPACITY, QUATS
from mvp_nerfstudio.render.kernels.projection import DEPTH, WEIGHT, bearing
from mvp_nerfstudio.render.kernels.vectors import Vector, dot, scaled
from mvp_nerfstudio.render.view import FX
from mvp_nerfstudio.splat.descent import VALUES
from mvp_nerfstudio.splat.notes import DIRECTION, ERROR, PULLS, SCALE, SHOWN, SQUARES, TINTS, VIEWS

LOG_2 = math.log(2)
# A view counts half if a Gaussian makes this much of a pixel in it.
GLIMPSE = 0.1


@inline
def add(blocks: Any, at: int, seen: Any, value: Any) -> None:
    store(blocks, at, load(blocks, at) + where(seen, value, 0))


@inline
def _add3(blocks: Any, at: int, seen: Any, values: Vector) -> None:
    for axis in range(3):
        add(blocks, at + axis * LANES, seen, values[axis])


@inline
def note(blocks: Any, start: int, camera: Any, seen: Any, moments: Any, pulls: Any, on_color: Vector) -> None:
    """`pulls` are by the fields before REST."""
    direction, closeness = bearing(blocks, start + VALUES * LANES, camera)
    weight, scale = moments[WEIGHT], camera[FX] * closeness
    on_mean = scaled(1 / scale, (pulls[0], pulls[1], pulls[2]))
    on_scales = pulls[LOG_SCALES], pulls[LOG_SCALES + 1], pulls[LOG_SCALES + 2]
    add(blocks, start + SHOWN * LANES, seen, weight)
    add(blocks, start + ERROR * LANES, seen, moments[DEPTH])
    _add3(blocks, start + PULLS * LANES, seen, on_mean)
    for field in range(QUATS, DC):
        add(blocks, start + (PULLS + field) * LANES, seen, pulls[field])
    _add3(blocks, start + (PULLS + DC) * LANES, seen, on_color)

    squares = dot(on_mean, on_mean), dot(on_scales, on_scales), pulls[OPACITY] * pulls[OPACITY], dot(on_color, on_color)
    for kind in range(4):
        add(blocks, start + (SQUARES + kind) * LANES, seen, squares[kind] / (weight + GLIMPSE))
    _add3(blocks, start + DIRECTION * LANES, seen, scaled(weight, direction))
    for axis in range(3):
        _add3(blocks, start + (TINTS + 3 * axis) * LANES, seen, scaled(direction[axis], on_color))
    log_scale = LOG_2 * log2(scale)
    add(blocks, start + SCALE * LANES, seen, weight * log_scale)
    add(blocks, start + (SCALE + 1) * LANES, seen, weight * log_scale * log_scale)
    add(blocks, start + VIEWS * LANES, seen, weight / (weight + GLIMPSE))
