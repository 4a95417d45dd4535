"""Projection and its gradient, a Gaussian to a thread. The arithmetic is the CPU's own."""

# Triton joins tuples by adding them.
# ruff: noqa: RUF005

from typing import Any

import triton
import triton.language as tl

from mvp_nerfstudio.kernels.translation import loaded, translated
from mvp_nerfstudio.render import blocks as layout
from mvp_nerfstudio.render import view
from mvp_nerfstudio.render.kernels import projection

PER_BLOCK, REST, NUMBERS = map(tl.constexpr, (layout.PER_BLOCK, layout.REST, view.NUMBERS))
ELLIPSE, RED, PEAK = map(tl.constexpr, (projection.ELLIPSE, projection.RED, projection.PEAK))
# The floats from one Gaussian's ellipse, or its moments, to the next.
ROW = tl.constexpr(12)
GAUSSIANS = tl.constexpr(128)

project_shapes, colored = translated(projection.project_shapes), translated(projection.colored)
write_gradient = translated(projection.write_gradient)


@triton.jit
def own_rows(count: tl.tensor, fields: tl.constexpr) -> Any:
    """This program's Gaussians, which of them exist, and where they start in blocks of so many fields."""
    row = tl.program_id(0).to(tl.int64) * GAUSSIANS + tl.arange(0, GAUSSIANS)
    return row, row < count, row // PER_BLOCK * (fields * PER_BLOCK) + row % PER_BLOCK


@triton.jit
def read_row(table: tl.tensor, row: tl.tensor, first: tl.constexpr, count: tl.constexpr, wanted: tl.tensor) -> Any:
    values = ()  # type: Any
    for field in tl.static_range(first, first + count):
        values = values + (tl.load(table + row * ROW + field, wanted, 0),)
    return values


@triton.jit(do_not_specialize=["count"])
def project(
    blocks: tl.tensor,
    numbers: tl.tensor,
    ellipses: tl.tensor,
    boxes: tl.tensor,
    areas: tl.tensor,
    depths: tl.tensor,
    count: tl.tensor,
    FIRST: tl.constexpr,
    FIELDS: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    """Values start at the field FIRST. A box is its first column and row of tiles and its width, an area its tiles."""
    row, exists, start = own_rows(count, FIELDS)
    at, camera = start + FIRST * PER_BLOCK, loaded(numbers, NUMBERS)
    visible, box, depth, shape = project_shapes((blocks, exists), at, camera)
    visible &= exists
    fields = colored((blocks, visible), at, (FIELDS - FIRST - REST) // 3, camera, shape, depth)
    for field in tl.static_range(ELLIPSE):
        tl.store(ellipses + row * ROW + field, fields[field], visible)
    left, top = box[0].to(tl.int32) // TILE_COLUMNS, box[2].to(tl.int32) // TILE_ROWS
    width, height = box[1].to(tl.int32) // TILE_COLUMNS - left + 1, box[3].to(tl.int32) // TILE_ROWS - top + 1
    tl.store(boxes + 3 * row, left, visible)
    tl.store(boxes + 3 * row + 1, top, visible)
    tl.store(boxes + 3 * row + 2, width, visible)
    tl.store(areas + row, tl.where(visible, width * height, 0), exists)
    tl.store(depths + row, tl.where(visible, depth, float("inf")), exists)


@triton.jit(do_not_specialize=["count"])
def project_backward(
    blocks: tl.tensor,
    numbers: tl.tensor,
    ellipses: tl.tensor,
    moments: tl.tensor,
    gradient: tl.tensor,
    count: tl.tensor,
    FIELDS: tl.constexpr,
) -> None:
    """`gradient` arrives zeroed."""
    row, exists, at = own_rows(count, FIELDS)
    seen = tl.load(moments + row * ROW + ELLIPSE, exists, 0) > 0
    summed, color = read_row(moments, row, 0, ELLIPSE, seen), read_row(ellipses, row, RED, 3, seen)
    camera = loaded(numbers, NUMBERS)
    write_gradient((blocks, seen), at, (FIELDS - REST) // 3, camera, summed, color, (gradient, seen))
