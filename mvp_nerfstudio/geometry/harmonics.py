"""Real spherical harmonics, in the basis of gsplat and the original 3DGS."""

import math
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

C0 = 0.28209479177387814
MAX_DEGREE = 3


# The bands are plain arithmetic, so that they serve tensors and the CPU kernels' vectors alike.
def band1(x: Any, y: Any, z: Any) -> tuple[Any, ...]:
    return -0.48860251190292 * y, 0.48860251190292 * z, -0.48860251190292 * x


def band2(x: Any, y: Any, z: Any) -> tuple[Any, ...]:
    return (
        1.092548430592079 * x * y,
        -1.092548430592079 * y * z,
        0.3153915652525201 * (3 * z * z - 1),
        -1.092548430592079 * x * z,
        0.5462742152960395 * (x * x - y * y),
    )


def band3(x: Any, y: Any, z: Any) -> tuple[Any, ...]:
    return (
        -0.5900435899266435 * y * (3 * x * x - y * y),
        2.890611442640554 * x * y * z,
        -0.4570457994644658 * y * (5 * z * z - 1),
        0.3731763325901154 * z * (5 * z * z - 3),
        -0.4570457994644658 * x * (5 * z * z - 1),
        1.445305721320277 * z * (x * x - y * y),
        -0.5900435899266435 * x * (x * x - 3 * y * y),
    )


def degree_of(coefficients: int) -> int:
    return math.isqrt(coefficients) - 1


def basis(directions: Float[Tensor, "*batch 3"], coefficients: int) -> Float[Tensor, "*batch coefficient"]:
    """The first `coefficients` basis functions at unit `directions`."""
    x, y, z = directions.unbind(-1)
    bands = (band1, band2, band3)[: degree_of(coefficients)]
    return torch.stack([torch.full_like(x, C0), *(value for band in bands for value in band(x, y, z))], dim=-1)


def rotation(matrix: Float[Tensor, "3 3"], coefficients: int) -> Float[Tensor, "coefficient coefficient"]:
    """The matrix that takes the coefficients of f to those of d -> f(matrixᵀ d)."""
    # Harmonics are closed under rotation, so a fit on enough directions is exact.
    directions = torch.randn(64, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    directions /= directions.norm(dim=-1, keepdim=True)
    turned = basis(directions @ matrix.double().cpu(), coefficients)
    return (torch.linalg.pinv(basis(directions, coefficients)) @ turned).to(matrix)


def color_to_dc(color: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch 3"]:
    return (color - 0.5) / C0


def dc_to_color(dc: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch 3"]:
    return dc * C0 + 0.5
