"""One step of `Descent` for a block of Gaussians, in the words of `lanes`. Both devices compile it."""

import math
from typing import Any

from mvp_nerfstudio.kernels.lanes import LANES, inline, load, sqrt, store, where
from mvp_nerfstudio.render.blocks import QUATS, REST
from mvp_nerfstudio.render.kernels.colors import add_to_harmonics
from mvp_nerfstudio.render.kernels.projection import DEPTH, WEIGHT
from mvp_nerfstudio.render.kernels.vectors import Vector, dot
from mvp_nerfstudio.splat.descent import (
    EPS,
    ERROR,
    FIRST,
    FIRST_OF_ONE,
    FIRST_PACE,
    SECOND,
    SECOND_OF_ONE,
    SECOND_PACE,
    SHOWN,
    STRIDE,
    VALUES,
)
from mvp_nerfstudio.splat.noting import add

# In any direction a band's basis functions have a mean square of 1 / 4π, and there are three channels.
MEAN_SQUARE = 1 / (12 * math.pi)


@inline
def _run_mean(blocks: Any, at: int, seen: Any, pace: float, value: Any) -> Any:
    before = load(blocks, at)
    after = where(seen, before + pace * (value - before), before)
    store(blocks, at, after)
    return after


@inline
def tally(blocks: Any, start: int, seen: Any, moments: Any) -> None:
    """The ellipses carry a depth of zero. The gradient by that depth is then the sum of weight times error."""
    add(blocks, start + SHOWN * LANES, seen, moments[WEIGHT])
    add(blocks, start + ERROR * LANES, seen, moments[DEPTH])


@inline
def step(
    blocks: Any, start: int, coefficients: int, seen: Any, slopes: Any, direction: Vector, d_color: Vector, rates: Any
) -> None:
    at = start + VALUES * LANES
    per_first = 1 / _run_mean(blocks, start + FIRST_OF_ONE * LANES, seen, FIRST_PACE, 1.0)
    per_second = 1 / _run_mean(blocks, start + SECOND_OF_ONE * LANES, seen, SECOND_PACE, 1.0)
    stride = load(blocks, start + STRIDE * LANES)
    for field in range(REST):
        slope = slopes[field]
        first = _run_mean(blocks, start + (FIRST + field) * LANES, seen, FIRST_PACE, slope)
        second = _run_mean(blocks, start + (SECOND + field) * LANES, seen, SECOND_PACE, slope * slope)
        change = -rates[field] * first * per_first / (sqrt(second * per_second) + EPS)
        add(blocks, at + field * LANES, seen, change * stride if field < QUATS else change)
    squares = MEAN_SQUARE * dot(d_color, d_color)
    second = _run_mean(blocks, start + (SECOND + REST) * LANES, seen, SECOND_PACE, squares)
    change = -rates[REST] / (sqrt(second * per_second) + EPS)
    red, green, blue = change * d_color[0], change * d_color[1], change * d_color[2]
    add_to_harmonics(
        blocks, at, coefficients, direction, (where(seen, red, 0), where(seen, green, 0), where(seen, blue, 0))
    )
