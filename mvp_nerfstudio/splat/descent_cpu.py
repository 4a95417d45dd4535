"""`Descent` on the CPU. Only the blocks in a frame's view are read, and each goes from moments to its step at once."""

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
    inline,
    kernel,
    load,
    maximum,
    next_ticket,
    prefetch,
    scatter,
    smallest,
    sqrt,
    threaded,
    total,
)
from mvp_nerfstudio.kernels.launch import launch, threads
from mvp_nerfstudio.kernels.memory import Pool
from mvp_nerfstudio.render import BLUR as WHOLE_BLUR
from mvp_nerfstudio.render.blocks import LOG_SCALES, MEANS, REST, Blocks
from mvp_nerfstudio.render.cpu import Blend, room_for_ellipses
from mvp_nerfstudio.render.kernels.ellipses import read_colors, read_moments, sum_moments, write_boxes, write_ellipses
from mvp_nerfstudio.render.kernels.projection import PEAK, WEIGHT, colored, gradients, project_shapes
from mvp_nerfstudio.render.kernels.vectors import dot, load3, mix
from mvp_nerfstudio.render.view import BLUR, CX, CY, FX, FY, HEIGHT, WIDTH, View
from mvp_nerfstudio.splat import adam, noting
from mvp_nerfstudio.splat.descent import STRIDE, VALUES, Planes, Rates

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
def _in_view(spheres: Float32[np.ndarray, "block 5"], camera: Any, whole_blur: float) -> Int64[np.ndarray, " shown"]:
    # The blur tells how many of the photo's pixels one of this view's spans.
    whole_focal = camera[FX] * np.sqrt(whole_blur / camera[BLUR])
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
    coefficients = (blocks.shape[1] - VALUES - REST) // 3
    while True:
        first = next_ticket(tickets) * BLOCKS_PER_JOB
        if first >= len(shown):
            break
        for place in range(first, min(first + BLOCKS_PER_JOB, len(shown))):
            at = (shown[place] * blocks.shape[1] + VALUES) * LANES
            _prefetch_next(blocks, shown, place, VALUES)
            visible, box, depth, shape = project_shapes(blocks, at, camera)
            write_boxes(visible, box, depth, boxes, place * LANES)
            if any_lane(visible):
                write_ellipses(colored(blocks, at, coefficients, camera, shape, depth), ellipses, place * LANES)


@threaded
def _project(workers: int, blocks: Any, shown: Any, camera: Any, ellipses: Any, boxes: Any) -> None:
    tickets = np.zeros(1, np.int64)
    for _ in prange(workers):
        _project_jobs(tickets, blocks, shown, camera, ellipses, boxes)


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
    only_note: bool,
) -> None:
    summed, coefficients = aligned(LANES * LANES), (blocks.shape[1] - VALUES - REST) // 3
    while True:
        first = next_ticket(tickets) * BLOCKS_PER_JOB
        if first >= len(shown):
            break
        for place in range(first, min(first + BLOCKS_PER_JOB, len(shown))):
            row, start = place * LANES, shown[place] * blocks.shape[1] * LANES
            if not sum_moments(slots, moments, filled, row, summed):
                continue
            _prefetch_next(blocks, shown, place, 0)
            own = read_moments(summed)
            seen = absolute(own[WEIGHT] if only_note else own[PEAK]) > 0
            if not any_lane(seen):
                continue
            color = read_colors(ellipses, row)
            slopes, direction, d_color = gradients(blocks, start + VALUES * LANES, coefficients, camera, own, color)
            if tally:
                adam.tally(blocks, start, seen, own)
            if only_note:
                noting.note(blocks, start, camera, seen, own, slopes, d_color)
            else:
                adam.step(blocks, start, coefficients, seen, slopes, direction, d_color, rates)


@threaded
def _descend(
    workers: int,
    blocks: Float32[np.ndarray, "block field 16"],
    shown: Int64[np.ndarray, " shown"],
    camera: Float32[np.ndarray, "23"],
    ellipses: Float32[np.ndarray, "16*shown 10"],
    slots: Int32[np.ndarray, " 16*shown+1"],
    moments: Float32[np.ndarray, "entry+1 16"],
    filled: UInt8[np.ndarray, " entry"],
    rates: Float32[np.ndarray, "15"],
    tally: bool,
    only_note: bool,
) -> None:
    tickets = np.zeros(1, np.int64)
    for _ in prange(workers):
        _descend_jobs(tickets, blocks, shown, camera, ellipses, slots, moments, filled, rates, tally, only_note)


class CpuDescent:
    def __init__(self, blocks: Blocks) -> None:
        self.hold(blocks)

    def hold(self, blocks: Blocks) -> None:
        self.blocks, self._spheres, self._pool = blocks, torch.empty(len(blocks), 5), Pool()
        self.locate()

    def locate(self) -> bool:
        launch(_enclose, self.blocks, self._spheres)
        return False

    def draw(self, view: View) -> Planes:
        self._camera, self._shown = view.numbers, launch(_in_view, self._spheres, view.numbers, WHOLE_BLUR)
        ellipses, boxes = room_for_ellipses(LANES * len(self._shown), self._pool)
        launch(_project, threads(), self.blocks, self._shown, self._camera, ellipses, boxes)
        self._drawn = Blend.of(ellipses, boxes, len(ellipses), view, self._pool)
        return self._drawn.image

    def descend(self, d_planes: Planes, rates: Rates, *, tally: bool) -> None:
        self._backward(d_planes, rates, tally=tally, only_note=False)

    def note(self, lacking: Planes) -> None:
        self._backward(lacking, torch.zeros(REST + 1), tally=False, only_note=True)

    def _backward(self, d_planes: Planes, rates: Rates, *, tally: bool, only_note: bool) -> None:
        drawn, moments = self._drawn, self._drawn.moments(d_planes, self._pool)
        given = self._shown, self._camera, drawn.ellipses, drawn.slots, *moments
        launch(_descend, threads(), self.blocks, *given, rates, tally, only_note)
