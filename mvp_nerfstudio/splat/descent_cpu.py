"""`Descent` on the CPU. Only the blocks in a frame's view are read, and each goes from moments to its step at once."""

import math
from typing import Any

import numpy as np
import torch
from jaxtyping import Float32, Int32, Int64, UInt8
from numba import prange

from mvp_nerfstudio.kernels.lanes import (
    LANES,
    absolute,
    aligned,
    any_lane,
    exp,
    full,
    gather,
    inline,
    kernel,
    load,
    maximum,
    next_ticket,
    prefetch,
    scatter,
    smallest,
    sqrt,
    store,
    threaded,
    total,
    where,
)
from mvp_nerfstudio.kernels.launch import launch, threads
from mvp_nerfstudio.kernels.memory import Pool
from mvp_nerfstudio.render import BLUR
from mvp_nerfstudio.render.blocks import LOG_SCALES, MEANS, QUATS, REST, Blocks
from mvp_nerfstudio.render.cpu import Blend, packed, room_for_ellipses
from mvp_nerfstudio.render.kernels.projection import (
    CX,
    CY,
    DEPTH,
    FX,
    FY,
    HEIGHT,
    PEAK,
    WEIGHT,
    WIDTH,
    project_shapes,
    sum_moments,
    write_ellipses,
    write_gradient,
)
from mvp_nerfstudio.render.kernels.vectors import dot, load3, mix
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
    Descent,
    Planes,
    Rates,
    View,
)

BLOCKS_PER_JOB = 32
# A block's sphere holds its Gaussians to this many deviations, which leaves them room to grow until it is found again.
REACH = 4.0
# A block is left out of a frame in which its longest stride would take under this many pixels. Nearer frames see it
# that much better, and without the limit each frame of a long straight walk would draw all that lies ahead.
FAINTEST_STRIDE = 1 / 40


@threaded
def _enclose(blocks: Float32[np.ndarray, "block field 16"], spheres: Float32[np.ndarray, "block 5"]) -> None:
    """Each block's centre, radius and longest stride."""
    for block in prange(len(blocks)):
        start = np.int64(block) * blocks.shape[1] * LANES
        means = load3(blocks, start + (VALUES + MEANS) * LANES)
        logs = load3(blocks, start + (VALUES + LOG_SCALES) * LANES)
        centre = total(means[0]) / LANES, total(means[1]) / LANES, total(means[2]) / LANES
        offset = mix(1, means, -1, centre)
        radius = sqrt(dot(offset, offset)) + REACH * exp(maximum(maximum(logs[0], logs[1]), logs[2]))
        stride = load(blocks, start + STRIDE * LANES)
        for field, value in enumerate((*centre, 0 - smallest(0 - radius), 0 - smallest(0 - stride))):
            scatter(spheres, np.int64(block) * 5 + field, 1, 1, value)


@kernel
def _in_view(spheres: Float32[np.ndarray, "block 5"], camera: Any, whole_focal: float) -> Int64[np.ndarray, " shown"]:
    found, count = np.empty(len(spheres), np.int64), 0
    # The slopes of the frame's four sides, two pixels out.
    left, right = (-2 - camera[CX]) / camera[FX], (camera[WIDTH] + 2 - camera[CX]) / camera[FX]
    top, bottom = (-2 - camera[CY]) / camera[FY], (camera[HEIGHT] + 2 - camera[CY]) / camera[FY]
    slant = np.sqrt(1 + max(left * left, right * right, top * top, bottom * bottom))
    for block in range(len(spheres)):
        a, b, c = spheres[block, 0] - camera[9], spheres[block, 1] - camera[10], spheres[block, 2] - camera[11]
        x, y = camera[0] * a + camera[1] * b + camera[2] * c, camera[3] * a + camera[4] * b + camera[5] * c
        z, radius = camera[6] * a + camera[7] * b + camera[8] * c, spheres[block, 3]
        outside = max(left * z - x, x - right * z, top * z - y, y - bottom * z)
        too_far = (z - radius) * FAINTEST_STRIDE > spheres[block, 4] * whole_focal
        found[count] = block
        count += not (outside > slant * radius or z < -radius or too_far)
    return found[:count]


@inline
def _prefetch_next(blocks: Any, shown: Any, place: int, first_field: int) -> None:
    start = shown[min(place + 1, len(shown) - 1)] * blocks.shape[1]
    for field in range(first_field, blocks.shape[1]):
        prefetch(blocks, (start + field) * LANES)


@kernel
def _project_jobs(tickets: Any, blocks: Any, shown: Any, camera: Any, ellipses: Any, boxes: Any) -> None:
    basis, coefficients = aligned(15 * LANES), (blocks.shape[1] - VALUES - REST) // 3
    while True:
        first = next_ticket(tickets) * BLOCKS_PER_JOB
        if first >= len(shown):
            break
        for place in range(first, min(first + BLOCKS_PER_JOB, len(shown))):
            at = (shown[place] * blocks.shape[1] + VALUES) * LANES
            _prefetch_next(blocks, shown, place, VALUES)
            any_shown, shapes = project_shapes(blocks, at, camera, boxes, place * LANES)
            if any_shown:
                write_ellipses(blocks, at, coefficients, camera, shapes, basis, ellipses, place * LANES)


@threaded
def _project(workers: int, blocks: Any, shown: Any, camera: Any, ellipses: Any, boxes: Any) -> None:
    tickets = np.zeros(1, np.int64)
    for _ in prange(workers):
        _project_jobs(tickets, blocks, shown, camera, ellipses, boxes)


@inline
def _run_mean(blocks: Any, at: int, seen: Any, pace: float, value: Any) -> Any:
    before = load(blocks, at)
    after = where(seen, before + pace * (value - before), before)
    store(blocks, at, after)
    return after


@inline
def _subtract(blocks: Any, at: int, seen: Any, value: Any) -> None:
    store(blocks, at, load(blocks, at) - where(seen, value, 0))


@inline
def _adam(blocks: Any, start: int, seen: Any, gradient: Any, rates: Any) -> None:
    per_first = 1 / _run_mean(blocks, start + FIRST_OF_ONE * LANES, seen, FIRST_PACE, 1.0)
    per_second = 1 / _run_mean(blocks, start + SECOND_OF_ONE * LANES, seen, SECOND_PACE, 1.0)
    for field in range(REST):
        at, slope = start + field * LANES, load(gradient, field * LANES)
        first = _run_mean(blocks, at + FIRST * LANES, seen, FIRST_PACE, slope)
        second = _run_mean(blocks, at + SECOND * LANES, seen, SECOND_PACE, slope * slope)
        step = rates[field] * first * per_first / (sqrt(second * per_second) + EPS)
        _subtract(
            blocks, at + VALUES * LANES, seen, step * load(blocks, start + STRIDE * LANES) if field < QUATS else step
        )
    fields, squares = blocks.shape[1] - VALUES, full(0)
    for field in range(REST, fields):
        squares += load(gradient, field * LANES) * load(gradient, field * LANES)
    second = _run_mean(blocks, start + (SECOND + REST) * LANES, seen, SECOND_PACE, squares / max(fields - REST, 1))
    step = rates[REST] / (sqrt(second * per_second) + EPS)
    for field in range(REST, fields):
        _subtract(blocks, start + (VALUES + field) * LANES, seen, step * load(gradient, field * LANES))


@kernel
def _descend_jobs(
    tickets: Any,
    blocks: Any,
    shown: Any,
    camera: Any,
    ellipses: Any,
    slots: Any,
    moments: Any,
    filled: Any,
    rates: Any,
    tally: bool,
) -> None:
    fields = blocks.shape[1] - VALUES
    basis, summed, gradient = aligned(15 * LANES), aligned(LANES * LANES), aligned(fields * LANES)
    while True:
        first = next_ticket(tickets) * BLOCKS_PER_JOB
        if first >= len(shown):
            break
        for place in range(first, min(first + BLOCKS_PER_JOB, len(shown))):
            row, start = place * LANES, shown[place] * blocks.shape[1] * LANES
            if not sum_moments(slots, moments, filled, row, summed):
                continue
            _prefetch_next(blocks, shown, place, 0)
            seen = absolute(gather(summed, PEAK, LANES, LANES)) > 0
            if not any_lane(seen):
                continue
            if tally:
                for field, moment in ((SHOWN, WEIGHT), (ERROR, DEPTH)):
                    _subtract(blocks, start + field * LANES, seen, 0 - gather(summed, moment, LANES, LANES))
            at = start + VALUES * LANES
            write_gradient(blocks, at, (fields - REST) // 3, camera, summed, basis, ellipses, row, gradient)
            _adam(blocks, start, seen, gradient, rates)


@threaded
def _descend(
    workers: int,
    blocks: Float32[np.ndarray, "block field 16"],
    shown: Int64[np.ndarray, " shown"],
    camera: Float32[np.ndarray, "22"],
    ellipses: Float32[np.ndarray, "16*shown 10"],
    slots: Int32[np.ndarray, " 16*shown+1"],
    moments: Float32[np.ndarray, "entry+1 16"],
    filled: UInt8[np.ndarray, " entry"],
    rates: Float32[np.ndarray, "15"],
    tally: bool,
) -> None:
    tickets = np.zeros(1, np.int64)
    for _ in prange(workers):
        _descend_jobs(tickets, blocks, shown, camera, ellipses, slots, moments, filled, rates, tally)


class CpuDescent(Descent):
    """Its ellipses carry a depth of zero. The gradient by that depth is then the sum of weight times error."""

    def __init__(self, blocks: Blocks) -> None:
        super().__init__(blocks)
        self._spheres, self._pool = torch.empty(len(blocks), 5), Pool()
        self.locate()

    def locate(self) -> None:
        launch(_enclose, self.blocks, self._spheres)

    def draw(self, view: View) -> Planes:
        camera = view.camera
        self._camera = packed(camera, view.near, view.blur, math.log2(view.faint), with_depth=False)
        # The blur tells how many of the photo's pixels one of this view's spans.
        self._shown = launch(
            _in_view, self._spheres, self._camera, float(camera.intrinsics[0]) * (BLUR / view.blur) ** 0.5
        )
        ellipses, boxes = room_for_ellipses(LANES * len(self._shown), self._pool)
        launch(_project, threads(), self.blocks, self._shown, self._camera, ellipses, boxes)
        self._drawn = Blend.of(ellipses, boxes, len(ellipses), self._camera, view.hidden, self._pool)
        return self._drawn.image

    def descend(self, d_planes: Planes, rates: Rates, *, tally: bool) -> None:
        drawn, moments = self._drawn, self._drawn.moments(d_planes, self._pool)
        given = self._shown, self._camera, drawn.ellipses, drawn.slots, *moments
        launch(_descend, threads(), self.blocks, *given, rates, tally)
