"""The gradient of `loss.loss`: first each window's derivatives, then their sum at each pixel."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from mvp_nerfstudio.kernels.cuda import on_its_card
from mvp_nerfstudio.splat import ssim

WINDOW, C1, C2 = map(tl.constexpr, (ssim.WINDOW, ssim.C1, ssim.C2))
PIXELS = 256
ssim_slopes = triton.jit(ssim.ssim_slopes)


@triton.jit
def _pixels(height: tl.tensor, width: tl.tensor, PIXELS: tl.constexpr) -> Any:
    pixel = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    return pixel // width, pixel % width, tl.program_id(1) * height * width + pixel


@triton.jit(do_not_specialize=["height", "width"])
def _derive(
    image: tl.tensor,
    photo: tl.tensor,
    taps: tl.tensor,
    slopes: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    PIXELS: tl.constexpr,
) -> None:
    """SSIM's derivatives by a window's three means, kept at its top left pixel."""
    row, column, at = _pixels(height, width, PIXELS)
    whole = (row + WINDOW <= height) & (column + WINDOW <= width)
    x = tl.zeros((PIXELS,), tl.float32)
    y, squares, product = x, x, x
    for i in range(WINDOW):
        for j in tl.static_range(WINDOW):
            a, b = tl.load(image + at + i * width + j, whole, 0), tl.load(photo + at + i * width + j, whole, 0)
            tap = tl.load(taps + i) * tl.load(taps + j)
            ta, tb = tap * a, tap * b
            x, y, squares, product = x + ta, y + tb, squares + ta * a + tb * b, product + ta * b
    by_mean, by_squares, by_product = ssim_slopes(x, y, squares, product, C1, C2)
    tl.store(slopes + at, by_mean, whole)
    tl.store(slopes + 3 * height * width + at, by_squares, whole)
    tl.store(slopes + 6 * height * width + at, by_product, whole)


@triton.jit(do_not_specialize=["height", "width"])
def _spread(
    image: tl.tensor,
    photo: tl.tensor,
    taps: tl.tensor,
    slopes: tl.tensor,
    result: tl.tensor,
    absolute: tl.tensor,
    squared: tl.tensor,
    structural: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    PIXELS: tl.constexpr,
) -> None:
    row, column, at = _pixels(height, width, PIXELS)
    a, b = tl.load(image + at, row < height), tl.load(photo + at, row < height)
    total = tl.zeros((PIXELS,), tl.float32)
    for i in range(WINDOW):
        for j in tl.static_range(WINDOW):
            whole = (row >= i) & (row - i + WINDOW <= height) & (column >= j) & (column - j + WINDOW <= width)
            window = slopes + at - i * width - j
            slope = tl.load(window, whole, 0) + a * tl.load(window + 3 * height * width, whole, 0)
            total += (
                tl.load(taps + i) * tl.load(taps + j) * (slope + b * tl.load(window + 6 * height * width, whole, 0))
            )
    direct = absolute * tl.where(a > b, 1, tl.where(a < b, -1, 0)) + 2 * squared * (a - b)
    tl.store(result + at, direct - structural * total, row < height)


@on_its_card
def gradient(image: ssim.Image, photo: ssim.Image, taps: Tensor, weights: tuple[float, float, float]) -> ssim.Image:
    image, photo, (height, width) = image.contiguous(), photo.contiguous(), image.shape[1:]
    slopes, result, grid = (
        image.new_empty(3, *image.shape),
        torch.empty_like(image),
        (triton.cdiv(height * width, PIXELS), 3),
    )
    windows = 3 * (height - ssim.WINDOW + 1) * (width - ssim.WINDOW + 1)
    shares = weights[0] / image.numel(), weights[1] / image.numel(), weights[2] / windows
    _derive[grid](image, photo, taps, slopes, height, width, PIXELS)
    _spread[grid](image, photo, taps, slopes, result, *shares, height, width, PIXELS)
    return result
