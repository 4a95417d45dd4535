"""The network's two ends: pixels to patches, and the head's outputs to Gaussians."""

from typing import Any

import numpy as np
from jaxtyping import Float32, Int16
from numba import prange

from mvp_nerfstudio.kernels.bfloat16 import store_short
from mvp_nerfstudio.kernels.lanes import LANES, inline, kernel, load, threaded
from mvp_nerfstudio.network.embedding import CHANNELS
from mvp_nerfstudio.network.head import LOG_SCALE_OFFSET, MAX_DISTANCE, MAX_LOG_SCALE, OPACITY_OFFSET


@inline
def _direction(rays: Any, view: int, row: int, column: int) -> tuple[float, float, float]:
    x, y, z = rays[view, 0, row, column], rays[view, 1, row, column], rays[view, 2, row, column]
    closeness = np.float32(1) / np.sqrt(x * x + y * y + z * z)
    return x * closeness, y * closeness, z * closeness


@kernel
def _embed_row(images: Any, rays: Any, centres: Any, view: int, top: int, side: int, result: Any) -> None:
    (a, b, c), patch = centres[view], np.empty((side, side, CHANNELS), np.float32)
    for left in range(result.shape[2]):
        for i in range(side):
            for j in range(side):
                row, column = top * side + i, left * side + j
                x, y, z = _direction(rays, view, row, column)
                for channel, value in enumerate((a, b, c, x, y, z, b * z - c * y, c * x - a * z, a * y - b * x)):
                    patch[i, j, channel] = value
                for channel in range(3):
                    color = images[view, channel, min(row, images.shape[2] - 1), min(column, images.shape[3] - 1)]
                    patch[i, j, 9 + channel] = 2 * color - 1
        for at in range(0, patch.size, LANES):
            store_short(
                result, ((view * result.shape[1] + top) * result.shape[2] + left) * patch.size + at, load(patch, at)
            )


@threaded
def embed(
    images: Float32[np.ndarray, "view 3 _height _width"],
    rays: Float32[np.ndarray, "view 3 height width"],
    centres: Float32[np.ndarray, "view 3"],
    side: int,
    result: Int16[np.ndarray, "view row column value"],
) -> None:
    """Equals `Ops.patches`, for an even `side`."""
    for job in prange(len(result) * result.shape[1]):
        view, top = divmod(np.int64(job), result.shape[1])
        _embed_row(images, rays, centres, view, top, side, result)


@kernel
def _read_row(outputs: Any, rays: Any, centres: Any, unit: float, view: int, row: int, into: Any) -> None:
    (means, quats, log_scales, color_sh, opacity_sh), side, log_unit = into, outputs.shape[3], np.log(unit)
    for column in range(rays.shape[3]):
        given = outputs[view, row // side, column // side, row % side, column % side]
        gaussian = np.uint64((view * rays.shape[2] + row) * rays.shape[3] + column)
        distance = unit * MAX_DISTANCE / (1 + np.exp((given[0] + given[1] + given[2]) * np.float32(-1 / 3)))
        for k, along in enumerate(_direction(rays, view, row, column)):
            means[gaussian, k] = centres[view, k] + distance * along
            log_scales[gaussian, k] = min(given[15 + k] + LOG_SCALE_OFFSET, MAX_LOG_SCALE) + log_unit
        for k in range(4):
            quats[gaussian, k] = given[18 + k]
            for channel in range(3):
                color_sh[gaussian, k, channel] = given[3 + 3 * k + channel]
        for k in range(9):
            opacity_sh[gaussian, k] = given[22 + k]
        opacity_sh[gaussian, 0] += OPACITY_OFFSET


@threaded
def read_head(
    outputs: Float32[np.ndarray, "view row column side side 31"],
    rays: Float32[np.ndarray, "view 3 height width"],
    centres: Float32[np.ndarray, "view 3"],
    unit: float,
    into: tuple[Float32[np.ndarray, "gaussian ..."], ...],
) -> None:
    """Equals `head.to_gaussians`."""
    means, quats, log_scales, color_sh, opacity_sh = into
    for job in prange(len(rays) * rays.shape[2]):
        view, row = divmod(np.int64(job), rays.shape[2])
        _read_row(outputs, rays, centres, unit, view, row, (means, quats, log_scales, color_sh, opacity_sh))
