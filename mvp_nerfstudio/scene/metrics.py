"""Image metrics, and the loss that refinement descends."""

from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.transfer import like
from mvp_nerfstudio.kernels import cuda as triton_kernels

Image = Float[Tensor, "3 height width"]

WINDOW = 11
C1, C2 = 0.01**2, 0.03**2
_BELL = torch.exp(-((torch.arange(WINDOW) - WINDOW // 2) ** 2) / (2 * 1.5**2))
TAPS = _BELL / _BELL.sum()
# The weights of the mean absolute error, the mean squared error and 1 - SSIM.
LossWeights = tuple[float, float, float]


def _mean(values: Float[Tensor, "3 row column"], counted: Float[Tensor, "row column"] | None) -> Float[Tensor, ""]:
    return values.mean() if counted is None else (values * counted).sum() / (3 * counted.sum()).clamp_min(1e-6)


def psnr(image: Image, photo: Image, counted: Float[Tensor, "height width"] | None = None) -> float:
    return float(-10 * _mean((image.clamp(0, 1) - photo).square(), counted).clamp_min(1e-10).log10())


def ssim(image: Image, photo: Image, counted: Float[Tensor, "height width"] | None = None) -> Float[Tensor, ""]:
    """The mean over the whole 11x11 Gaussian windows whose centres count. A smaller image is one window."""
    if counted is not None:
        image, inner = torch.lerp(photo, image, counted), slice(WINDOW // 2, -(WINDOW // 2))
        counted = counted[inner, inner] if min(counted.shape) >= WINDOW else None
    moments = torch.stack([image, photo, image * image + photo * photo, image * photo])
    if min(image.shape[1:]) < WINDOW:
        x, y, squares, product = moments.mean((2, 3), keepdim=True)
    else:
        taps = like(TAPS, image).expand(3, 1, 1, WINDOW)
        x, y, squares, product = F.conv2d(F.conv2d(moments, taps, groups=3), taps.mT, groups=3)
    light = (2 * x * y + C1) / (x * x + y * y + C1)
    return _mean(light * (2 * (product - x * y) + C2) / (squares - x * x - y * y + C2), counted)


def ssim_slopes(x: "Any", y: "Any", squares: "Any", product: "Any", c1: "Any", c2: "Any") -> Any:
    """A pixel of value a, beside b in the photo, changes a window's SSIM by its tap times these, weighted 1, a and b.

    The arguments are the window's means. It is plain arithmetic, for the kernels.
    """
    light, structure = 2 * x * y + c1, 2 * (product - x * y) + c2
    per_light, per_structure = 1 / (x * x + y * y + c1), 1 / (squares - x * x - y * y + c2)
    scale = 2 * per_light * per_structure
    value = scale * light * structure
    return (
        scale * y * (structure - light) + value * x * (per_structure - per_light),
        0 - value * per_structure,
        scale * light,
    )


def loss(image: Image, photo: Image, weights: LossWeights) -> Float[Tensor, ""]:
    absolute, squared, structural = weights
    return (
        absolute * F.l1_loss(image, photo) + squared * F.mse_loss(image, photo) + structural * (1 - ssim(image, photo))
    )


def loss_gradient(image: Image, photo: Image, weights: LossWeights) -> Image:
    """The gradient of `loss` by the image."""
    if image.device.type == "cpu":
        from mvp_nerfstudio.kernels.cpu.launch import launch, threads
        from mvp_nerfstudio.kernels.cpu.loss import MIN_SIDE, gradient

        if min(image.shape[1:]) >= MIN_SIDE:
            result = image.new_empty(image.shape)
            launch(gradient, threads(), image, photo, TAPS, weights, result)
            return result
    elif image.device.type == "cuda" and min(image.shape[1:]) >= WINDOW and triton_kernels.available():
        from mvp_nerfstudio.kernels.cuda import loss as kernels

        return kernels.gradient(image, photo, like(TAPS, image), weights)
    with torch.enable_grad():
        image = image.detach().requires_grad_()
        return torch.autograd.grad(loss(image, photo, weights), image)[0]
