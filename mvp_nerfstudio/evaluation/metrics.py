"""How like its photo a picture is."""

from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.splat.ssim import Image, masked_mean


def psnr(image: Image, photo: Image, counted: Float[Tensor, "height width"] | None = None) -> float:
    return float(-10 * masked_mean((image.clamp(0, 1) - photo).square(), counted).clamp_min(1e-10).log10())
