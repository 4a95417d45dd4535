"""LPIPS with VGG-16, the variant that the paper reports."""

from functools import cache

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from mvp_nerfstudio.hub import from_hub
from mvp_nerfstudio.report import MVPError, console
from mvp_nerfstudio.splat.ssim import Image

# torchvision's weights, as timm publishes them.
VGG16_REPOSITORY = "timm/vgg16.tv_in1k"
MIN_SIDE = 32


def vgg16_weights() -> dict[str, Tensor]:
    return load_file(from_hub(VGG16_REPOSITORY, "model.safetensors"))


@cache
def _network(device: torch.device) -> nn.Module | None:
    from torchmetrics.functional.image.lpips import _LPIPS

    try:
        weights = vgg16_weights()
    except MVPError as error:
        console.print(f"LPIPS is left out, because {error}.")
        return None
    network = _LPIPS(net="vgg", pnet_rand=True)
    network.net.load_state_dict(
        {name: weights["features." + name.split(".", 1)[1]] for name in network.net.state_dict()}
    )
    return network.to(device)


@torch.no_grad()
def lpips(image: Image, photo: Image) -> float | None:
    """None if the weights cannot be had, which is said once, or if the image is too small."""
    if min(image.shape[1:]) < MIN_SIDE or (network := _network(image.device)) is None:
        return None
    return network(image[None].clamp(0, 1), photo[None], normalize=True).item()
