"""The CPU back end: Numba kernels as an autograd function."""

from typing import Any, NamedTuple

import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.kernels.lanes import LANES
from mvp_nerfstudio.kernels.launch import launch, threads
from mvp_nerfstudio.kernels.memory import Pool
from mvp_nerfstudio.render.kernels.blending import PLANES, blend, blend_backward
from mvp_nerfstudio.render.kernels.projection import ELLIPSE
from mvp_nerfstudio.render.kernels.splats import project, project_backward
from mvp_nerfstudio.render.kernels.tiles import TILE, count_tiles, fill_tiles
from mvp_nerfstudio.render.view import HIDDEN, LOG2_FAINT, View, check_entries


def _list_tiles(boxes: Tensor, count: int, height: int, width: int, pool: Pool) -> tuple[Tensor, Tensor, Tensor]:
    """Where each tile's entries start, where each Gaussian's slots start, and the entries."""
    columns, chunks = -(-width // TILE), 4 * threads()
    counts = torch.empty(chunks, -(-height // TILE), columns, dtype=torch.int64)
    launch(count_tiles, boxes, count, counts)
    counts, slots = counts.flatten(1), pool.at_least((boxes.shape[1] + 1,), torch.int32)
    starts = torch.cat([counts.new_zeros(1), counts.sum(0).cumsum(0)])
    total = check_entries(int(starts[-1]))
    entries, per_chunk = pool.at_least((total, 4), torch.int32), counts.sum(1)
    cursors = starts[:-1] + counts.cumsum(0) - counts
    launch(fill_tiles, boxes, columns, cursors, per_chunk.cumsum(0) - per_chunk, slots[:count], entries)
    slots[count:] = total
    return starts, slots, entries


def room_for_ellipses(count: int, pool: Pool) -> tuple[Float[Tensor, "padded 10"], Float[Tensor, "5 padded"]]:
    """And for their boxes."""
    padded = -(-count // LANES) * LANES
    return pool.at_least((padded, ELLIPSE)), pool.at_least((5, padded))


class Blend(NamedTuple):
    """A picture of ellipses, with what its backward pass needs."""

    ellipses: Tensor
    starts: Tensor
    entries: Tensor
    touched: Tensor
    image: Float[Tensor, "5 height width"]
    slots: Tensor

    @staticmethod
    def of(ellipses: Tensor, boxes: Tensor, count: int, view: View, pool: Pool) -> "Blend":
        numbers, height, width = view
        hidden, log2_faint = float(numbers[HIDDEN]), float(numbers[LOG2_FAINT])
        starts, slots, entries = _list_tiles(boxes, count, height, width, pool)
        touched, image = pool.at_least((len(entries),), torch.int64), ellipses.new_empty(PLANES, height, width)
        launch(blend, threads(), ellipses, starts, entries, hidden, log2_faint, touched, image)
        return Blend(ellipses, starts, entries, touched, image, slots)

    def moments(
        self, d_image: Float[Tensor, "5 height width"], pool: Pool
    ) -> tuple[Float[Tensor, "entry+1 16"], UInt8[Tensor, " entry"]]:
        """And which of them are filled."""
        moments, filled = (
            pool.at_least((len(self.entries) + 1, LANES)),
            torch.zeros(len(self.entries), dtype=torch.uint8),
        )
        moments[-1] = 0
        lists = self.starts, self.entries, self.touched
        launch(blend_backward, threads(), self.ellipses, *lists, self.image, d_image, moments, filled)
        return moments, filled


class _Rasterize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, view: View, *splat: Tensor) -> Tensor:
        ellipses, boxes = room_for_ellipses(len(splat[0]), Pool())
        launch(project, threads(), view.numbers, ellipses, boxes, splat)
        drawn = Blend.of(ellipses, boxes, len(splat[0]), view, Pool())
        ctx.save_for_backward(view.numbers, *drawn, *splat)
        return drawn.image

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        camera, *saved = ctx.saved_tensors
        drawn, splat = Blend(*saved[: len(Blend._fields)]), tuple(saved[len(Blend._fields) :])
        moments, grads = drawn.moments(d_outputs[0], Pool()), tuple(camera.new_zeros(tensor.shape) for tensor in splat)
        launch(project_backward, threads(), camera, drawn.ellipses, drawn.slots, *moments, splat, grads)
        return None, *grads


def rasterize(splat: Splat, view: View) -> Float[Tensor, "5 height width"]:
    tensors = (tensor.float().unsqueeze(-1).flatten(1).contiguous() for tensor in splat.tensors().values())
    return _Rasterize.apply(view, *tensors)
