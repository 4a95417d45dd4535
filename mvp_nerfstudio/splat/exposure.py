"""Matching each frame's exposure and white balance, so that the splat need not imitate them with floaters."""

import math

import torch
from jaxtyping import Float, Int
from torch import Tensor

from mvp_nerfstudio.splat.ssim import Image

Gains = Float[Tensor, "3 1 1"]
FrameNumber = Int[Tensor, "1"]
# A frame whose picture is wrong for another reason must not be explained away.
MAX_GAIN = math.e


def best_gains(image: Image, photo: Image, counted: Float[Tensor, "height width"] | None = None) -> Gains:
    """The factor for each channel that brings the image closest to the photo."""
    weighted = image if counted is None else image * counted
    return ((weighted * photo).sum((1, 2), True) + 1e-3) / ((weighted * image).sum((1, 2), True) + 1e-3)


class Exposures:
    """Each frame's gains as last fitted. Their mean is taken out, which holds the splat at the usual exposure."""

    def __init__(self, frames: int, device: torch.device) -> None:
        self._log_gains = torch.zeros(frames, 3, 1, 1, device=device)

    def gains(
        self, frame: FrameNumber, image: Image, photo: Image, counted: Float[Tensor, "height width"] | None
    ) -> Gains:
        own = best_gains(image, photo, counted).clamp(1 / MAX_GAIN, MAX_GAIN).log()
        return (own - self._log_gains.index_copy_(0, frame, own[None]).mean(0)).exp()
