"""The CPU back end: Numba kernels as an autograd function."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.kernels.lanes import LANES
from mvp_nerfstudio.kernels.launch import launch, threads
from mvp_nerfstudio.render.kernels.blending import PLANES, blend, blend_backward
from mvp_nerfstudio.render.kernels.projection import ELLIPSE, project, project_backward
from mvp_nerfstudio.render.kernels.tiles import TILE, bin_tiles
from mvp_nerfstudio.report import MVPError

MAX_ENTRIES = 2**31 - 1


def _list_tiles(boxes: Tensor, count: int, height: int, width: int) -> tuple[Tensor, Tensor, Tensor]:
    """Where each tile's entries start, where each Gaussian's slots start, and the entries."""
    columns, chunks = -(-width // TILE), 4 * threads()
    counts = torch.zeros(chunks, columns * -(-height // TILE), dtype=torch.int64)
    slots = torch.empty(count + 1, dtype=torch.int32)
    launch(bin_tiles, boxes, columns, counts, torch.zeros(chunks, dtype=torch.int64), slots, slots.new_empty(0, 4))
    starts = torch.cat([counts.new_zeros(1), counts.sum(0).cumsum(0)])
    total = int(starts[-1])
    if total > MAX_ENTRIES:
        raise MVPError(
            f"These Gaussians touch {total:,} tiles, past the limit of {MAX_ENTRIES:,}. Draw a smaller image."
        )
    entries, per_chunk = slots.new_empty(total, 4), counts.sum(1)
    cursors = starts[:-1] + counts.cumsum(0) - counts
    launch(bin_tiles, boxes, columns, cursors, per_chunk.cumsum(0) - per_chunk, slots, entries)
    slots[-1] = total
    return starts, slots, entries


class _Rasterize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, camera: Tensor, height: int, width: int, hidden: float, *splat: Tensor) -> Tensor:
        count = len(splat[0])
        padded = -(-count // LANES) * LANES
        ellipses, boxes = camera.new_empty(padded, ELLIPSE), camera.new_empty(5, padded)
        launch(project, threads(), camera, ellipses, boxes, splat)
        starts, slots, entries = _list_tiles(boxes, count, height, width)
        touched, image = starts.new_empty(len(entries)), camera.new_empty(PLANES, height, width)
        launch(blend, threads(), ellipses, starts, entries, hidden, touched, image)
        ctx.save_for_backward(camera, ellipses, starts, slots, entries, touched, image, *splat)
        return image

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        camera, ellipses, starts, slots, entries, touched, image, *splat = ctx.saved_tensors
        moments = camera.new_empty(len(entries), LANES)
        launch(blend_backward, threads(), ellipses, starts, entries, touched, image, d_outputs[0], moments)
        grads = tuple(camera.new_zeros(tensor.shape) for tensor in splat)
        launch(project_backward, threads(), camera, ellipses, slots, moments, tuple(splat), grads)
        return None, None, None, None, *grads


def rasterize(splat: Splat, camera: Cameras, near: float, hidden: float) -> Float[Tensor, "5 height width"]:
    limits = torch.tensor([camera.width, camera.height, near])
    packed = torch.cat([camera.rotations.T.flatten(), camera.centres, camera.intrinsics, limits]).float()
    tensors = (tensor.float().contiguous() for tensor in splat.tensors().values())
    return _Rasterize.apply(packed, camera.height, camera.width, float(hidden), *tensors)
