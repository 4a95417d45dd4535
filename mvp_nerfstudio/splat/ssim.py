"""Structural similarity, which refinement raises and evaluation reports."""

from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.transfer import like

Image = Float[Tensor, "3 height width"]

WINDOW = 11
C1, C2 = 0.01**2, 0.03**2
_BELL = torch.exp(-((torch.arange(WINDOW) - WINDOW // 2) ** 2) / (2 * 1.5**2))
TAPS = _BELL / _BELL.sum()


def masked_mean(
    values: Float[Tensor, "3 row column"], counted: Float[Tensor, "row column"] | None
) -> Float[Tensor, ""]:
    return values.mean() if counted is None else (values * counted).sum() / (3 * counted.sum()).clamp_min(1e-6)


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
    return masked_mean(light * (2 * (product - x * y) + C2) / (squares - x * x - y * y + C2), counted)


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
