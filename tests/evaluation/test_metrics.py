import pytest
import torch

from mvp_nerfstudio.evaluation.metrics import psnr
from mvp_nerfstudio.splat.loss import loss, loss_gradient
from mvp_nerfstudio.splat.ssim import ssim
from tests.helpers import DEVICES, relative_error


def pair(height, width):
    torch.manual_seed(0)
    photo = torch.rand(3, height, width)
    return photo + 0.1 * torch.randn_like(photo), photo


def test_the_metrics_are_the_usual_ones():
    pytorch_msssim, (image, photo) = pytest.importorskip("pytorch_msssim"), pair(40, 50)
    assert abs(ssim(image, photo) - pytorch_msssim.ssim(image[None], photo[None], data_range=1)) < 1e-5
    assert psnr(torch.full((3, 2, 2), 0.1), torch.zeros(3, 2, 2)) == pytest.approx(20)


@pytest.mark.parametrize("size", [(26, 26), (27, 101), (64, 48), (8, 40)])
@pytest.mark.parametrize("device", DEVICES)
def test_the_kernel_equals_autograd(size, device):
    image, photo = pair(*size)
    expected = torch.func.grad(loss)(image.double(), photo.double(), (0.5, 3.0, 0.7))
    assert (
        relative_error(
            loss_gradient(image.to(device), photo.to(device), torch.tensor([0.5, 3.0, 0.7], device=device)).cpu(),
            expected,
        )
        < 1e-4
    )


def test_masked_pixels_neither_help_nor_harm_a_score():
    image, photo = pair(200, 200)
    counted = (torch.arange(200) < 100).float().expand(200, -1)
    spoilt, halves = torch.where(counted > 0, image, 0), (image[..., :100], photo[..., :100])
    assert psnr(spoilt, photo, counted) == pytest.approx(psnr(*halves), abs=1e-4)
    assert abs(ssim(spoilt, photo, counted) - ssim(*halves)) < 0.002
