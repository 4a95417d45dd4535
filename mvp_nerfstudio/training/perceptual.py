"""VGG features: the paper's perceptual loss, and a stand-in whose weights are easier to get."""

from pathlib import Path
from typing import Literal

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from mvp_nerfstudio.evaluation.lpips import vgg16_weights
from mvp_nerfstudio.report import MVPError, one_line

Images = Float[Tensor, "view 3 height width"]
Filters = list[tuple[Tensor, Tensor]]

VGG19_URL = "https://www.vlfeat.org/matconvnet/models/imagenet-vgg-verydeep-19.mat"
# Convolutions at each of the five sizes. The loss reads the second of each.
DEPTHS = {"vgg19": (2, 2, 4, 4, 4), "vgg16": (2, 2, 3, 3, 3)}
# Chen and Koltun's weights (arXiv 1707.09405), beside 1 for the pixels.
LAYER_WEIGHTS = (1 / 2.6, 1 / 4.8, 1 / 3.7, 1 / 5.6, 10 / 1.5)
MEAN, DEVIATION = (0.485, 0.458, 0.4076), (0.229, 0.224, 0.225)


def _vgg19_filters() -> Filters:
    """MatConvNet's, which take pixels in 0..255. With the biases scaled, they take 0..1 and give 1/255 as much."""
    from scipy.io import loadmat

    path = Path(torch.hub.get_dir()) / "checkpoints" / VGG19_URL.rsplit("/", 1)[1]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(VGG19_URL, str(path))
    layers = [layer for layer in loadmat(path, simplify_cells=True)["layers"] if layer["name"].startswith("conv")]
    pairs = (map(torch.from_numpy, layer["weights"]) for layer in layers)
    return [(weight.permute(3, 2, 0, 1), bias / 255) for weight, bias in pairs]


def _vgg16_filters() -> Filters:
    """torchvision's, with the division by the colours' deviations folded into the first."""
    tensors = vgg16_weights()
    tensors["features.0.weight"] /= torch.tensor(DEVIATION)[:, None, None]
    layers = sorted({int(name.split(".")[1]) for name in tensors if name.startswith("features.")})
    return [(tensors[f"features.{layer}.weight"], tensors[f"features.{layer}.bias"]) for layer in layers]


class PerceptualLoss(nn.Module):
    def __init__(self, name: Literal["vgg19", "vgg16"]) -> None:
        super().__init__()
        try:
            filters = iter(_vgg19_filters() if name == "vgg19" else _vgg16_filters())
        except Exception as error:  # Two HTTP clients and two file readers share no base class.
            raise MVPError(
                f"The weights of {name} could not be had ({one_line(error)}). "
                "Choose another perceptual loss for the recipe: vgg19, vgg16 or none."
            ) from error
        layers: list[nn.Module] = []
        self.parts = nn.ModuleList()
        for depth in DEPTHS[name]:
            for index in range(depth):
                weight, bias = next(filters)
                convolution = nn.Conv2d(weight.shape[1], len(weight), 3, padding=1)
                convolution.load_state_dict({"weight": weight, "bias": bias})
                layers += [convolution, nn.ReLU()]
                if index == 1:
                    self.parts.append(nn.Sequential(*layers))
                    layers = []
            layers.append(nn.AvgPool2d(2))
        self.requires_grad_(False)

    def forward(self, images: Images, photos: Images) -> Float[Tensor, ""]:
        loss = F.l1_loss(images, photos)
        ours, theirs = (each - each.new_tensor(MEAN)[:, None, None] for each in (images, photos))
        for part, weight in zip(self.parts, LAYER_WEIGHTS, strict=True):
            ours, theirs = part(ours), part(theirs)
            loss = loss + weight * F.l1_loss(ours, theirs)
        return loss
