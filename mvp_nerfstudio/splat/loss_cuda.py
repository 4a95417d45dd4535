"""The gradient of `loss.loss`: each window's derivatives, then their sum at each pixel."""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.kernels.cuda import on_its_card
from mvp_nerfstudio.splat import ssim

WINDOW, C1, C2 = map(tl.constexpr, (ssim.WINDOW, ssim.C1, ssim.C2))
PIXELS = tl.constexpr(256)
ssim_slopes = triton.jit(ssim.ssim_slopes)
kernel = triton.jit(do_not_specialize=["height", "width"])


@triton.jit
def _pixels(height: tl.tensor, width: tl.tensor) -> Any:
    """Their rows, columns and places in an image, and the size of an image. A window lies at its top left pixel."""
    pixel = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    return pixel // width, pixel % width, tl.program_id(1) * height * width + pixel, 3 * height * width


@triton.jit
def _blurred(values: tl.tensor, taps: tl.tensor, step: tl.tensor, last: tl.tensor) -> Any:
    """Only the taps up to `last` count."""
    total = tl.zeros((PIXELS,), tl.float32)
    for k in tl.static_range(WINDOW):
        total += tl.load(taps + k) * tl.load(values + k * step, k <= last, 0)
    return total


@kernel
def _means_across(
    image: tl.tensor, photo: tl.tensor, taps: tl.tensor, means: tl.tensor, height: tl.tensor, width: tl.tensor
) -> None:
    row, column, at, size = _pixels(height, width)
    whole, x = (row < height) & (column + WINDOW <= width), tl.zeros((PIXELS,), tl.float32)
    y, squares, product = x, x, x
    for k in tl.static_range(WINDOW):
        a, b, tap = tl.load(image + at + k, whole, 0), tl.load(photo + at + k, whole, 0), tl.load(taps + k)
        x, y, squares, product = x + tap * a, y + tap * b, squares + tap * (a * a + b * b), product + tap * a * b
    found = x, y, squares, product
    for place in tl.static_range(4):
        tl.store(means + place * size + at, found[place], row < height)


@kernel
def _slopes(means: tl.tensor, taps: tl.tensor, slopes: tl.tensor, height: tl.tensor, width: tl.tensor) -> None:
    """SSIM's derivatives by a window's three means, and zeros where no whole window lies."""
    row, column, at, size = _pixels(height, width)
    whole = (row + WINDOW <= height) & (column + WINDOW <= width)
    last = tl.where(whole, WINDOW, -1)
    x, y = _blurred(means + at, taps, width, last), _blurred(means + size + at, taps, width, last)
    squares = _blurred(means + 2 * size + at, taps, width, last)
    found = ssim_slopes(x, y, squares, _blurred(means + 3 * size + at, taps, width, last), C1, C2)
    for place in tl.static_range(3):
        tl.store(slopes + place * size + at, tl.where(whole, found[place], 0), row < height)


@kernel
def _spread_down(slopes: tl.tensor, taps: tl.tensor, spread: tl.tensor, height: tl.tensor, width: tl.tensor) -> None:
    row, _, at, size = _pixels(height, width)
    for place in tl.static_range(3):
        total = _blurred(slopes + place * size + at, taps, -width, tl.where(row < height, row, -1))
        tl.store(spread + place * size + at, total, row < height)


@kernel
def _spread_across(
    image: tl.tensor,
    photo: tl.tensor,
    taps: tl.tensor,
    spread: tl.tensor,
    weights: tl.tensor,
    result: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
) -> None:
    row, column, at, size = _pixels(height, width)
    a, b = tl.load(image + at, row < height), tl.load(photo + at, row < height)
    last = tl.where(row < height, column, -1)
    total = _blurred(spread + at, taps, -1, last) + a * _blurred(spread + size + at, taps, -1, last)
    total += b * _blurred(spread + 2 * size + at, taps, -1, last)
    direct = tl.load(weights) * tl.where(a > b, 1, tl.where(a < b, -1, 0)) + 2 * tl.load(weights + 1) * (a - b)
    windows = 3 * (height - WINDOW + 1) * (width - WINDOW + 1)
    tl.store(result + at, direct / size - tl.load(weights + 2) * total / windows, row < height)


@cache
def _taps(device: torch.device) -> Float[Tensor, "11"]:
    return ssim.TAPS.to(device)


@on_its_card
def gradient(image: ssim.Image, photo: ssim.Image, weights: Float[Tensor, "3"]) -> ssim.Image:
    image, photo, size, taps = image.contiguous(), photo.contiguous(), image.shape[1:], _taps(image.device)
    sums, slopes, result = image.new_empty(4, *image.shape), image.new_empty(3, *image.shape), torch.empty_like(image)
    grid = triton.cdiv(size.numel(), PIXELS.value), 3
    _means_across[grid](image, photo, taps, sums, *size)
    _slopes[grid](sums, taps, slopes, *size)
    _spread_down[grid](slopes, taps, sums, *size)
    _spread_across[grid](image, photo, taps, sums, weights, result, *size)
    return result
