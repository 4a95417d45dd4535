"""The CPU back end: Numba kernels as an autograd function."""

from typing import Any, NamedTuple

import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.kernels.lanes import LANES
from mvp_nerfstudio.kernels.launch import launch, threads
from mvp_nerfstudio.kernels.memory import Pool
from mvp_nerfstudio.render.kernels.blending import PLANES, blend, blend_backward
from mvp_nerfstudio.render.kernels.projection import ELLIPSE, HEIGHT, LOG2_FAINT, LOG2_MIN_ALPHA, WIDTH
from mvp_nerfstudio.render.kernels.splats import project, project_backward
from mvp_nerfstudio.render.kernels.tiles import TILE, count_tiles, fill_tiles
from mvp_nerfstudio.report import MVPError

MAX_ENTRIES = 2**31 - 1


def _list_tiles(boxes: Tensor, count: int, height: int, width: int, pool: Pool) -> tuple[Tensor, Tensor, Tensor]:
    """Where each tile's entries start, where each Gaussian's slots start, and the entries."""
    columns, chunks = -(-width // TILE), 4 * threads()
    counts = torch.empty(chunks, -(-height // TILE), columns, dtype=torch.int64)
    launch(count_tiles, boxes, count, counts)
    counts, slots = counts.flatten(1), pool.at_least((boxes.shape[1] + 1,), torch.int32)
    starts = torch.cat([counts.new_zeros(1), counts.sum(0).cumsum(0)])
    total = int(starts[-1])
    if total > MAX_ENTRIES:
        raise MVPError(
            f"These Gaussians touch {total:,} tiles, past the limit of {MAX_ENTRIES:,}. Draw a smaller image."
        )
    entries, per_chunk = pool.at_least((total, 4), torch.int32), counts.sum(1)
    cursors = starts[:-1] + counts.cumsum(0) - counts
    launch(fill_tiles, boxes, columns, cursors, per_chunk.cumsum(0) - per_chunk, slots[:count], entries)
    slots[count:] = total
    return starts, slots, entries


def packed(camera: Cameras, near: float, blur: float, log2_faint: float, *, with_depth: bool) -> Float[Tensor, "22"]:
    """As the projection kernels take it."""
    rest = torch.tensor([camera.width, camera.height, near, blur, log2_faint, with_depth])
    return torch.cat([camera.rotations.T.flatten(), camera.centres, camera.intrinsics, rest]).float()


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
    def of(ellipses: Tensor, boxes: Tensor, count: int, camera: Tensor, hidden: float, pool: Pool) -> "Blend":
        width, height, log2_faint = int(camera[WIDTH]), int(camera[HEIGHT]), float(camera[LOG2_FAINT])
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
    def forward(ctx: Any, camera: Tensor, hidden: float, *splat: Tensor) -> Tensor:
        ellipses, boxes = room_for_ellipses(len(splat[0]), Pool())
        launch(project, threads(), camera, ellipses, boxes, splat)
        drawn = Blend.of(ellipses, boxes, len(splat[0]), camera, hidden, Pool())
        ctx.save_for_backward(camera, *drawn, *splat)
        return drawn.image

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        camera, *saved = ctx.saved_tensors
        drawn, splat = Blend(*saved[: len(Blend._fields)]), tuple(saved[len(Blend._fields) :])
        moments, grads = drawn.moments(d_outputs[0], Pool()), tuple(camera.new_zeros(tensor.shape) for tensor in splat)
        launch(project_backward, threads(), camera, drawn.ellipses, drawn.slots, *moments, splat, grads)
        return None, None, *grads


def rasterize(
    splat: Splat, camera: Cameras, near: float, hidden: float, blur: float
) -> Float[Tensor, "5 height width"]:
    tensors = (tensor.float().unsqueeze(-1).flatten(1).contiguous() for tensor in splat.tensors().values())
    view = packed(camera, near, blur, LOG2_MIN_ALPHA, with_depth=True)
    return _Rasterize.apply(view, float(hidden), *tensors)
