"""Working through the views a few at a time, and fewer when memory runs out."""

from collections.abc import Callable, Iterator

import torch

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.network.ops import Ops
from mvp_nerfstudio.report import console


def in_chunks[T](
    work: Callable[[slice], T], cameras: Cameras, ops: Ops, multiple: int = 1
) -> Iterator[tuple[slice, T]]:
    """Each run of views with its result. Runs start at multiples of `multiple`."""
    start, pixels = 0, cameras.height * cameras.width
    while start < len(cameras):
        size = multiple * max(1, ops.chunk_pixels // (multiple * pixels))
        views = slice(start, min(start + size, len(cameras)))
        try:
            result = work(views)
        except torch.OutOfMemoryError:
            if views.stop - start <= multiple:
                raise
            ops.chunk_pixels, ops.piece_values = (views.stop - start) * pixels // 2, ops.piece_values // 2
            console.print("The GPU ran out of memory, so the network takes fewer views at a time.")
            continue
        yield views, result
        del result
        start = views.stop
