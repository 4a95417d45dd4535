"""The gradient of `loss.loss`, in bands of rows that stay in the cache."""

from typing import Any

import numpy as np
from jaxtyping import Float32
from numba import prange

from mvp_nerfstudio.kernels.lanes import LANES, Lanes, full, inline, kernel, load, store, threaded, where
from mvp_nerfstudio.splat.ssim import C1, C2, WINDOW, ssim_slopes

# A row's last vector overlaps the one before it, so a row of windows must fill one.
MIN_SIDE = LANES + WINDOW - 1
BORDER = WINDOW - 1
_ssim_slopes = inline(ssim_slopes)


@inline
def _across(row: Any, offset: int, taps: Any) -> Lanes:
    total = full(0)
    for k in range(WINDOW):
        total += taps[k] * load(row, offset + k)
    return total


@kernel
def _band(image: Any, photo: Any, top: int, bottom: int, taps: Any, weights: Any, result: Any) -> None:
    height, width = image.shape
    by_pixel, by_window = 1 / (3 * height * width), -weights[2] / (3 * (height - BORDER) * (width - BORDER))
    padded = width + BORDER
    columns, spread = np.empty((4, width), np.float32), np.empty((3, padded), np.float32)
    # The last 11 rows of each window's derivatives by its three means, between zero borders.
    recent = np.zeros((WINDOW, 3, padded), np.float32)
    for row in range(max(top - BORDER, 0), bottom):
        slot = row % WINDOW * 3 * padded + BORDER
        if row >= height - BORDER:
            recent[row % WINDOW] = 0
        else:
            for start in range(0, width, LANES):
                column = min(start, width - LANES)
                x = y = squares = product = full(0)
                for k in range(WINDOW):
                    a, b = load(image, (row + k) * width + column), load(photo, (row + k) * width + column)
                    ta, tb = taps[k] * a, taps[k] * b
                    x, y, squares, product = x + ta, y + tb, squares + (ta * a + tb * b), product + ta * b
                for plane, value in enumerate((x, y, squares, product)):
                    store(columns, plane * width + column, value)
            for start in range(0, width - BORDER, LANES):
                column = min(start, width - BORDER - LANES)
                x, y = _across(columns, column, taps), _across(columns, width + column, taps)
                squares, product = (
                    _across(columns, 2 * width + column, taps),
                    _across(columns, 3 * width + column, taps),
                )
                for plane, value in enumerate(_ssim_slopes(x, y, squares, product, C1, C2)):
                    store(recent, slot + plane * padded + column, by_window * value)
        if row < top:
            continue
        for start in range(0, 3 * padded, LANES):
            column, total, source = min(start, 3 * padded - LANES), full(0), row % WINDOW
            for k in range(WINDOW):
                total += taps[k] * load(recent, source * 3 * padded + column)
                source = source - 1 if source else WINDOW - 1
            store(spread, column, total)
        for start in range(0, width, LANES):
            column = min(start, width - LANES)
            a, b = load(image, row * width + column), load(photo, row * width + column)
            structural = _across(spread, column, taps) + a * _across(spread, padded + column, taps)
            structural += b * _across(spread, 2 * padded + column, taps)
            direct = weights[0] * where(a > b, 1, where(a < b, -1, 0)) + 2 * weights[1] * (a - b)
            store(result, row * width + column, structural + by_pixel * direct)


@threaded
def gradient(
    bands: int,
    image: Float32[np.ndarray, "3 height width"],
    photo: Float32[np.ndarray, "3 height width"],
    taps: Float32[np.ndarray, "11"],
    weights: tuple[float, float, float],
    result: Float32[np.ndarray, "3 height width"],
) -> None:
    height = image.shape[1]
    for job in prange(3 * bands):
        band, channel = divmod(np.int64(job), 3)
        top, bottom = height * band // bands, height * (band + 1) // bands
        _band(image[channel], photo[channel], top, bottom, taps, weights, result[channel])
