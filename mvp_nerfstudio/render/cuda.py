"""The CUDA back end: Triton kernels as an autograd function."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor
from triton import cdiv

from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.kernels.cuda import on_its_card
from mvp_nerfstudio.render.blocks import OPACITY, PER_BLOCK, UNUSED_LOGIT, Blocks, to_table
from mvp_nerfstudio.render.cuda_kernels import blending, splats, tiles
from mvp_nerfstudio.render.view import View, check_entries

# A tile's rows and columns.
TILE = 8, 8
FORWARD = {"AT_ONCE": 16, "num_warps": 1}
BACKWARD = {"AT_ONCE": 16, "num_warps": 1}


def programs(blocks: Blocks) -> tuple[int]:
    """For a kernel that gives each Gaussian a thread."""
    return (cdiv(len(blocks) * PER_BLOCK, splats.GAUSSIANS.value),)


class Ellipses(NamedTuple):
    """Projected Gaussians. Only those that touch a tile are filled in."""

    table: Float[Tensor, "gaussian 12"]
    boxes: Int[Tensor, "gaussian 3"]
    order: Int[Tensor, " gaussian"]
    """From near to far."""
    ends: Int[Tensor, " gaussian"]
    """How many entries the tiles' lists have, up to and with each Gaussian of that order."""

    @staticmethod
    @on_its_card
    def of(blocks: Blocks, first_field: int, view: View) -> "Ellipses":
        count = len(blocks) * PER_BLOCK
        table, depths = blocks.new_empty(count, splats.ROW.value), blocks.new_empty(count)
        boxes, areas = (blocks.new_empty(shape, dtype=torch.int32) for shape in ((count, 3), (count,)))
        results = table, boxes, areas, depths
        splats.project[programs(blocks)](blocks, view.numbers, *results, count, first_field, blocks.shape[1], *TILE)
        order = depths.argsort(stable=True)
        return Ellipses(table, boxes, order, areas[order].cumsum(0))


class Blend(NamedTuple):
    """A picture of ellipses, with what its backward pass needs."""

    ellipses: Float[Tensor, "gaussian 12"]
    starts: Int[Tensor, " tile+1"]
    listed: Int[Tensor, " room"]
    numbers: Float[Tensor, "23"]
    image: Float[Tensor, "5 height width"]

    @staticmethod
    def of(ellipses: Ellipses, view: View, room: int) -> "Blend":
        """It does not wait for the card. Entries that find no `room` are left out, the farthest first."""
        table, boxes, order, ends = ellipses
        rows, columns = cdiv(view.height, TILE[0]), cdiv(view.width, TILE[1])
        # Short keys sort twice as fast.
        places = table.new_empty(room, dtype=torch.int16 if rows * columns < 2**15 else torch.int32)
        owners, image = table.new_empty(room, dtype=torch.int32), table.new_empty(5, view.height, view.width)
        sizes = len(order), len(order).bit_length(), room, columns, rows * columns
        with torch.cuda.device_of(table):
            given = order, ends, boxes, table, view.numbers
            tiles.list_entries[(cdiv(room, tiles.ENTRIES.value),)](*given, places, owners, *sizes, *TILE)
            places, entries = places.sort(stable=True)
            every_place = torch.arange(rows * columns + 1, dtype=places.dtype, device=places.device)
            starts = torch.searchsorted(places, every_place, out_int32=True)
            drawn = Blend(table, starts, owners[entries], view.numbers, image)
            blending.blend[(rows * columns,)](*drawn, view.height, view.width, *TILE, **FORWARD)
        return drawn

    def moments(self, d_image: Float[Tensor, "5 height width"]) -> Float[Tensor, "gaussian 12"]:
        moments = torch.zeros_like(self.ellipses)
        with torch.cuda.device_of(moments):
            given = *self, d_image.contiguous(), moments, *d_image.shape[1:]
            blending.blend_backward[(len(self.starts) - 1,)](*given, *TILE, **BACKWARD)
        return moments


class _Rasterize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, blocks: Blocks, view: View) -> Tensor:
        ellipses = Ellipses.of(blocks, 0, view)
        drawn = Blend.of(ellipses, view, 1 + check_entries(int(ellipses.ends[-1])))
        ctx.save_for_backward(blocks, *drawn)
        return drawn.image

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor, None]:
        blocks, drawn = ctx.saved_tensors[0], Blend(*ctx.saved_tensors[1:])
        moments, gradient = drawn.moments(d_outputs[0]), torch.zeros_like(blocks)
        given = blocks, drawn.numbers, drawn.ellipses, moments, gradient
        splats.project_backward[programs(blocks)](*given, len(moments), blocks.shape[1])
        return gradient, None


def rasterize(splat: Splat, view: View) -> Float[Tensor, "5 height width"]:
    table = F.pad(to_table(splat).float(), (0, 0, 0, PER_BLOCK - len(splat) % PER_BLOCK))
    table[len(splat) :, OPACITY] = UNUSED_LOGIT
    return _Rasterize.apply(table.unflatten(0, (-1, PER_BLOCK)).mT.contiguous(), view)
