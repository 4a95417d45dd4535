"""An entry for each tile of each Gaussian's box, from near to far."""

from typing import Any

import triton
import triton.language as tl

from mvp_nerfstudio.render import view
from mvp_nerfstudio.render.cuda_kernels.splats import read_row

LOG2_FAINT = tl.constexpr(view.LOG2_FAINT)
ENTRIES = tl.constexpr(256)


@triton.jit
def _highest_power(shape: tl.tensor, left: tl.tensor, top: tl.tensor, rows: tl.constexpr, columns: tl.constexpr) -> Any:
    """Over a tile. It lies on the row or the column of pixels that is nearest to the ellipse's centre."""
    x, y, xx, xy, yy, peak = shape
    first_dx, first_dy = left + 0.5 - x, top + 0.5 - y
    last_dx, last_dy = first_dx + (columns - 1), first_dy + (rows - 1)
    dx, dy = tl.minimum(tl.maximum(first_dx, 0), last_dx), tl.minimum(tl.maximum(first_dy, 0), last_dy)
    best_dx = tl.minimum(tl.maximum(first_dx, -0.5 * xy * dy / xx), last_dx)
    best_dy = tl.minimum(tl.maximum(first_dy, -0.5 * xy * dx / yy), last_dy)
    on_row = best_dx * (xx * best_dx + xy * dy) + yy * dy * dy
    on_column = best_dy * (yy * best_dy + xy * dx) + xx * dx * dx
    return peak + tl.maximum(on_row, on_column)


@triton.jit(do_not_specialize=["count", "halvings", "room", "columns", "tiles"])
def list_entries(
    order: tl.tensor,
    ends: tl.tensor,
    boxes: tl.tensor,
    ellipses: tl.tensor,
    numbers: tl.tensor,
    places: tl.tensor,
    owners: tl.tensor,
    count: tl.tensor,
    halvings: tl.tensor,
    room: tl.tensor,
    columns: tl.tensor,
    tiles: tl.tensor,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    """`ends` are where the entries of the Gaussians in `order` end. One that shows nowhere is placed at `tiles`."""
    entry, total = tl.program_id(0) * ENTRIES + tl.arange(0, ENTRIES), tl.load(ends + count - 1)
    place = tl.full((ENTRIES,), tiles, tl.int32)
    if tl.program_id(0) * ENTRIES < total:
        used, rank, step = entry < total, tl.zeros((ENTRIES,), tl.int32), 1 << halvings
        for _ in range(halvings):
            step //= 2
            rank += step * (tl.load(ends + tl.minimum(rank + step, count) - 1) <= entry)
        owner = tl.load(order + rank, used, 0)
        within = entry - tl.load(ends + rank - 1, used & (rank > 0), 0).to(tl.int32)
        width = tl.load(boxes + 3 * owner + 2, used, 1)
        column = tl.load(boxes + 3 * owner, used, 0) + within % width
        row = tl.load(boxes + 3 * owner + 1, used, 0) + within // width
        shape = read_row(ellipses, owner, 0, 6, used)
        power = _highest_power(shape, column * TILE_COLUMNS, row * TILE_ROWS, TILE_ROWS, TILE_COLUMNS)
        place = tl.where(used & (power > tl.load(numbers + LOG2_FAINT)), row * columns + column, place)
        tl.store(owners + entry, owner, entry < room)
    tl.store(places + entry, place, entry < room)
