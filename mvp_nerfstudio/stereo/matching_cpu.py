"""`sweep.match_by_volumes`, 16 planes to a vector and a view to a thread."""

from typing import Any

import numpy as np
from jaxtyping import Float32, Int64
from numba import prange

from mvp_nerfstudio.kernels.lanes import (
    LANES,
    clamp,
    floor,
    full,
    kernel,
    load,
    maximum,
    minimum,
    smallest,
    sqrt,
    store,
    take,
    threaded,
    where,
)
from mvp_nerfstudio.stereo.matching import WINDOW

REACH = WINDOW // 2


@kernel
def _warp(other: Any, warp: Any, inverse_depths: Any, first: int, warped: Any, inside: Any) -> None:
    height, width = other.shape
    inverse = load(inverse_depths, first)
    for row in range(height):
        x0 = inverse * warp[0, 3] + (warp[0, 1] * row + warp[0, 2])
        y0 = inverse * warp[1, 3] + (warp[1, 1] * row + warp[1, 2])
        z0 = inverse * warp[2, 3] + (warp[2, 1] * row + warp[2, 2])
        for column in range(width):
            z = z0 + full(column) * warp[2, 0]
            closeness = 1 / maximum(z, 1e-9)
            x, y = (x0 + full(column) * warp[0, 0]) * closeness, (y0 + full(column) * warp[1, 0]) * closeness
            at = (row * width + column) * LANES
            store(inside, at, where((z > 0) & (x > 0) & (x < width - 1) & (y > 0) & (y < height - 1), 1, 0))
            x, y = clamp(x, 0, width - 1), clamp(y, 0, height - 1)
            left, top = minimum(floor(x), width - 2), minimum(floor(y), height - 2)
            corner = top * width + left
            a, b, c, d = (
                take(other, 0, corner),
                take(other, 1, corner),
                take(other, width, corner),
                take(other, width + 1, corner),
            )
            upper, lower = a + (x - left) * (b - a), c + (x - left) * (d - c)
            store(warped, at, upper + (y - top) * (lower - upper))


@kernel
def _keep_best_two(grey: Any, warped: Any, inside: Any, variance_floor: float, chance: float, best: Any) -> None:
    height, width = grey.shape
    columns = np.empty((width, 5, LANES), np.float32)
    for row in range(height):
        for column in range(width):
            a = b = aa = bb = ab = full(0)
            for step in range(-REACH, REACH + 1):
                source = min(max(row + step, 0), height - 1)
                own, other = full(grey[source, column]), load(warped, (source * width + column) * LANES)
                a, b, aa, bb, ab = a + own, b + other, aa + own * own, bb + other * other, ab + own * other
            for k, value in enumerate((a, b, aa, bb, ab)):
                store(columns, (column * 5 + k) * LANES, value * (1 / WINDOW**2))
        for column in range(width):
            a = b = aa = bb = ab = full(0)
            for step in range(-REACH, REACH + 1):
                at = min(max(column + step, 0), width - 1) * 5 * LANES
                a, b, aa = a + load(columns, at), b + load(columns, at + LANES), aa + load(columns, at + 2 * LANES)
                bb, ab = bb + load(columns, at + 3 * LANES), ab + load(columns, at + 4 * LANES)
            correlation = (ab - a * b) / sqrt((aa - a * a + variance_floor) * (bb - b * b + variance_floor))
            at = (row * width + column) * LANES
            cost, lowest = 1 - maximum(correlation * load(inside, at), chance), load(best, 2 * at)
            store(best, 2 * at + LANES, minimum(maximum(cost, lowest), load(best, 2 * at + LANES)))
            store(best, 2 * at, minimum(cost, lowest))


@kernel
def _smooth(costs: Any, step_penalty: float, jump_penalty: float, total: Any) -> None:
    height, width, planes = costs.shape
    for down, across in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        # The paths that reach a row's pixels, each between two guards, less its least cost.
        paths, fresh = np.zeros((width, planes + 2), np.float32), np.empty(planes, np.float32)
        paths[:, 0] = paths[:, -1] = jump_penalty
        for i in range(height):
            row = i if down >= 0 else height - 1 - i
            if across:
                paths[0, 1:-1] = 0
            for j in range(width):
                column = j if across >= 0 else width - 1 - j
                path, at, least = (
                    (0 if across else column * (planes + 2)) + 1,
                    (row * width + column) * planes,
                    full(np.inf),
                )
                for k in range(0, planes, LANES):
                    stepped = minimum(load(paths, path + k - 1), load(paths, path + k + 1)) + step_penalty
                    value = load(costs, at + k) + minimum(minimum(load(paths, path + k), stepped), jump_penalty)
                    store(fresh, k, value)
                    store(total, at + k, load(total, at + k) + value)
                    least = minimum(least, value)
                least = smallest(least)
                for k in range(0, planes, LANES):
                    store(paths, path + k, load(fresh, k) - least)


@kernel
def _match_view(
    greys: Any, view: int, neighbours: Any, warps: Any, inverse_depths: Any, settings: Any, matches: Any
) -> None:
    (height, width), planes = greys.shape[1:], len(inverse_depths)
    costs, total = np.empty((height, width, planes), np.float32), np.zeros((height, width, planes), np.float32)
    warped, inside = np.empty((height, width, LANES), np.float32), np.empty((height, width, LANES), np.float32)
    best = np.empty((height, width, 2, LANES), np.float32)
    for first in range(0, planes, LANES):
        best.fill(1 - settings[3])
        for n in range(len(neighbours)):
            _warp(greys[neighbours[n]], warps[n], inverse_depths, first, warped, inside)
            _keep_best_two(greys[view], warped, inside, settings[0], settings[3], best)
        for pixel in range(height * width):
            store(
                costs,
                pixel * planes + first,
                0.5 * (load(best, 2 * pixel * LANES) + load(best, (2 * pixel + 1) * LANES)),
            )
    _smooth(costs, settings[1], settings[2], total)
    for row in range(height):
        for column in range(width):
            plane, least = 0, total[row, column, 0]
            for k in range(planes):
                if total[row, column, k] < least:
                    plane, least = k, total[row, column, k]
            plane = min(max(plane, 1), planes - 2)
            before, at, after = total[row, column, plane - 1], total[row, column, plane], total[row, column, plane + 1]
            matches[0, row, column] = plane + min(
                max(0.5 * (before - after) / max(before - 2 * at + after, 1e-6), -1), 1
            )
            matches[1, row, column] = costs[row, column, plane]


@threaded
def match(
    greys: Float32[np.ndarray, "view height width"],
    neighbours: Int64[np.ndarray, "view neighbour"],
    warps: Float32[np.ndarray, "view neighbour 3 4"],
    inverse_depths: Float32[np.ndarray, "view plane"],
    settings: tuple[float, float, float, float],
    matches: Float32[np.ndarray, "view 2 height width"],
) -> None:
    """Fill `matches`. Images are at least 2x2; `settings` are the variance floor, the two penalties and chance."""
    for view in prange(len(greys)):
        _match_view(greys, np.int64(view), neighbours[view], warps[view], inverse_depths[view], settings, matches[view])
