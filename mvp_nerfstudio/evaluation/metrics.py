"""How like its photo a picture is."""

from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.splat.exposure import best_gains
from mvp_nerfstudio.splat.ssim import Image, masked_mean, ssim


def psnr(image: Image, photo: Image, counted: Float[Tensor, "height width"] | None = None) -> float:
    return float(-10 * masked_mean((image.clamp(0, 1) - photo).square(), counted).clamp_min(1e-10).log10())


def picture_scores(
    image: Image, photo: Image, counted: Float[Tensor, "height width"] | None = None
) -> dict[str, float]:
    """psnr_matched is the PSNR once each channel has the gain that suits the photo, which takes its exposure out."""
    image = image.clamp(0, 1)
    return {
        "psnr": psnr(image, photo, counted),
        "psnr_matched": psnr(image * best_gains(image, photo, counted), photo, counted),
        "ssim": float(ssim(image, photo, counted)),
    }
