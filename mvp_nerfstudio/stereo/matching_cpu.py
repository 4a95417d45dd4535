"""`sweep.match_by_volumes`, 16 planes to a vector and a view to a thread."""

from typing import Any

import numpy as np
from jaxtyping import Float32, Int64
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils

from mvp_nerfstudio.kernels.lanes import (
    I32,
    INTS,
    LANES,
    aligned,
    clamp,
    floor,
    full,
    indices,
    inline,
    kernel,
    lane_numbers,
    load,
    maximum,
    minimum,
    next_ticket,
    operation,
    scatter,
    smallest,
    sqrt,
    store,
    threaded,
    vector,
    where,
)
from mvp_nerfstudio.stereo.matching import WINDOW

REACH = WINDOW // 2


def _take_fours(builder: Any, data: Any, positions: Any) -> Any:
    whole, four = builder.fptosi(positions, INTS), ir.VectorType(ir.FloatType(), 4)
    start = builder.bitcast(data, four.as_pointer())
    parts = [builder.load(builder.gep(start, [builder.extract_element(whole, I32(i))]), align=4) for i in range(LANES)]
    while len(parts) > 1:
        both = indices(range(2 * parts[0].type.count))
        parts = [builder.shuffle_vector(x, y, both) for x, y in zip(parts[::2], parts[1::2], strict=True)]
    columns = [builder.shuffle_vector(parts[0], parts[0], indices(range(k, 4 * LANES, 4))) for k in range(4)]
    return cgutils.pack_array(builder, columns)


# take_fours(array, positions): the four columns of those rows. A row is one load, where four gathers would be four.
take_fours = operation(types.UniTuple(vector, 4), "av", _take_fours)


@kernel
def _corners(grey: Any, corners: Any) -> None:
    """Each pixel with those to its right, below it and below that."""
    for row in range(grey.shape[0] - 1):
        for column in range(grey.shape[1] - 1):
            for k in range(4):
                corners[row, column, k] = grey[row + k // 2, column + k % 2]


@kernel
def _warp(corners: Any, warp: Any, inverse_depths: Any, first: int, warped: Any, inside: Any) -> None:
    height, width = corners.shape[:2]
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
            a, b, c, d = take_fours(corners, top * width + left)
            upper, lower = a + (x - left) * (b - a), c + (x - left) * (d - c)
            store(warped, at, upper + (y - top) * (lower - upper))


@kernel
def _keep_best_two(grey: Any, warped: Any, inside: Any, variance_floor: float, chance: float, best: Any) -> None:
    height, width = grey.shape
    columns = aligned(width * 5 * LANES)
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


@inline
def _room(height: int, width: int, depth: int) -> Float32[np.ndarray, "height width depth"]:
    return aligned(height * width * depth).reshape(height, width, depth)


@kernel
def _pick_planes(costs: Any, total: Any, matches: Any) -> None:
    height, width, planes = costs.shape
    for row in range(height):
        for column in range(width):
            least, best = full(np.inf), full(0)
            for k in range(0, planes, LANES):
                value = load(total, (row * width + column) * planes + k)
                least, best = minimum(value, least), where(value < least, lane_numbers() + k, best)
            scatter(matches, row * width + column, 1, 1, smallest(where(least > smallest(least), planes, best)))
            plane = min(max(int(matches[0, row, column]), 1), planes - 2)
            before, at, after = total[row, column, plane - 1], total[row, column, plane], total[row, column, plane + 1]
            vertex = 0.5 * (before - after) / max(before - 2 * at + after, 1e-6)
            matches[0, row, column], matches[1, row, column] = (
                plane + min(max(vertex, -1), 1),
                costs[row, column, plane],
            )


@kernel
def _match_views(
    tickets: Any, greys: Any, neighbours: Any, warps: Any, inverse_depths: Any, settings: Any, matches: Any
) -> None:
    (height, width), planes, count = greys.shape[1:], inverse_depths.shape[1], neighbours.shape[1]
    costs, total, best = _room(height, width, planes), _room(height, width, planes), _room(height, width, 2 * LANES)
    warped, inside = _room(height, width, LANES), _room(height, width, LANES)
    corners = np.empty((count, height, width, 4), np.float32)
    while True:
        view = next_ticket(tickets)
        if view >= len(neighbours):
            break
        for n in range(count):
            _corners(greys[neighbours[view, n]], corners[n])
        for first in range(0, planes, LANES):
            for at in range(0, best.size, LANES):
                store(best, at, 1 - settings[3])
            for n in range(count):
                _warp(corners[n], warps[view, n], inverse_depths[view], first, warped, inside)
                _keep_best_two(greys[view], warped, inside, settings[0], settings[3], best)
            for pixel in range(height * width):
                both = load(best, 2 * pixel * LANES) + load(best, (2 * pixel + 1) * LANES)
                store(costs, pixel * planes + first, 0.5 * both)
                store(total, pixel * planes + first, 0)
        _smooth(costs, settings[1], settings[2], total)
        _pick_planes(costs, total, matches[view])


@threaded
def match(
    workers: int,
    greys: Float32[np.ndarray, "image height width"],
    neighbours: Int64[np.ndarray, "view neighbour"],
    warps: Float32[np.ndarray, "view neighbour 3 4"],
    inverse_depths: Float32[np.ndarray, "view plane"],
    settings: tuple[float, float, float, float],
    matches: Float32[np.ndarray, "view 2 height width"],
) -> None:
    """Fill `matches`. Images are at least 2x2; `settings` are the variance floor, the two penalties and chance."""
    tickets = np.zeros(1, np.int64)
    for _ in prange(workers):
        _match_views(tickets, greys, neighbours, warps, inverse_depths, settings, matches)
