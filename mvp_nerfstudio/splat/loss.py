"""The loss that refinement descends."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.kernels import cuda as triton_kernels
from mvp_nerfstudio.splat.ssim import TAPS, WINDOW, Image, ssim

# The weights of the mean absolute error, the mean squared error and 1 - SSIM.
LossWeights = Float[Tensor, "3"]


def loss(image: Image, photo: Image, weights: LossWeights) -> Float[Tensor, ""]:
    absolute, squared, structural = weights
    return (
        absolute * F.l1_loss(image, photo) + squared * F.mse_loss(image, photo) + structural * (1 - ssim(image, photo))
    )


def loss_gradient(image: Image, photo: Image, weights: LossWeights) -> Image:
    """The gradient of `loss` by the image."""
    if image.device.type == "cpu":
        from mvp_nerfstudio.kernels.launch import launch, threads
        from mvp_nerfstudio.splat.loss_cpu import MIN_SIDE, gradient

        if min(image.shape[1:]) >= MIN_SIDE:
            result = image.new_empty(image.shape)
            launch(gradient, threads(), image, photo, TAPS, tuple(weights.tolist()), result)
            return result
    elif image.device.type == "cuda" and min(image.shape[1:]) >= WINDOW and triton_kernels.available():
        from mvp_nerfstudio.splat import loss_cuda

        return loss_cuda.gradient(image, photo, weights)
    with torch.enable_grad():
        image = image.detach().requires_grad_()
        return torch.autograd.grad(loss(image, photo, weights), image)[0]
