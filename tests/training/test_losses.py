from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import scipy.io
import torch
import torchvision

from mvp_nerfstudio.geometry.gaussians import Gaussians
from mvp_nerfstudio.geometry.harmonics import C0, color_to_dc
from mvp_nerfstudio.render import render
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.training import losses, perceptual
from tests.helpers import relative_error
from tests.training.small import RECIPE, SOURCE

WHITE = torch.ones(3)


@pytest.fixture(scope="module")
def example():
    return SOURCE.sample(RECIPE, 0, 0)


def true_gaussians(example, stretch=1.0):
    means = example.inputs.cameras.unproject(stretch * example.depth.clamp_max(200)).flatten(0, 2)
    colors = color_to_dc(example.inputs.images.permute(0, 2, 3, 1).reshape(-1, 1, 3))
    ones = torch.ones(len(means), 4)
    return Gaussians(means, ones, -4 * ones[:, :3], colors, ones[:, :1] / C0).map(lambda x: x.clone().requires_grad_())


def terms(gaussians, example, features=None, **changes):
    values = losses.backward(gaussians, example, WHITE, replace(RECIPE, **changes), features, torch.Generator())
    return dict(zip(losses.TERMS, values.tolist(), strict=True))


def test_the_loss_and_its_gradient_are_the_papers_sum(example):
    ours, plain = true_gaussians(example), true_gaussians(example)
    found = terms(ours, example, torch.nn.L1Loss(), depth_weight=0)
    images = torch.stack([render(plain, example.targets.cameras[view]).over(1.0) for view in range(3)])
    errors = images - example.targets.images
    loss = errors.square().mean() + 0.2 * errors.abs().mean() + 0.001 * (plain.opacity_sh * C0).sigmoid().mean()
    loss.backward()
    assert found["total"] == pytest.approx(loss.item(), rel=1e-5)
    for name in ("means", "log_scales", "color_sh", "opacity_sh"):
        assert relative_error(getattr(ours, name).grad, getattr(plain, name).grad) < 1e-4


def test_depth_counts_only_where_it_is_known(example):
    assert terms(true_gaussians(example), example, depth_weight=1)["depth"] < 1e-3
    holed = replace(example, depth=example.depth * (torch.arange(5) > 1)[:, None, None])
    found = terms(true_gaussians(example, stretch=1.1), holed, depth_weight=1)["depth"]
    assert found == pytest.approx(np.log1p(np.log(1.1) / losses.DEPTH_TOLERANCE), rel=1e-3)


def test_masked_pixels_do_not_count(example):
    counted = torch.ones_like(example.targets.images[:, 0])
    counted[:, :20] = 0
    painted = replace(example.targets, pixels=example.targets.images * counted[:, None])
    masked, also_painted = replace(example, counted=counted), replace(example, counted=counted, targets=painted)
    assert terms(true_gaussians(example), masked) == terms(true_gaussians(example), also_painted)


def vgg_loss(layers, images, photos, prepare, taps):
    """The feature loss straight from torchvision's network, with mean pooling."""
    ours, theirs, parts = prepare(images), prepare(photos), []
    for index, layer in enumerate(layers[: taps[-1] + 1]):
        layer = torch.nn.AvgPool2d(2) if isinstance(layer, torch.nn.MaxPool2d) else layer
        ours, theirs = layer(ours), layer(theirs)
        if index in taps:
            parts.append((ours - theirs).abs().mean())
    return sum(
        weight * part for weight, part in zip((1 / 2.6, 1 / 4.8, 1 / 3.7, 1 / 5.6, 10 / 1.5), parts, strict=True)
    )


@pytest.mark.parametrize("name", ["vgg16", "vgg19"])
@torch.no_grad()
def test_the_feature_loss_reads_each_weights_file_as_its_makers_meant(name, tmp_path, monkeypatch):
    torch.manual_seed(0)
    vgg = torchvision.models.vgg
    layers, (images, photos) = vgg.make_layers(vgg.cfgs["D" if name == "vgg16" else "E"]), torch.rand(2, 1, 3, 32, 48)
    convolutions = [layer for layer in layers if isinstance(layer, torch.nn.Conv2d)]
    for layer in convolutions:
        torch.nn.init.kaiming_normal_(layer.weight)
    if name == "vgg16":
        safetensors.torch.save_file(layers.state_dict(prefix="features."), tmp_path / "file")
        monkeypatch.setattr("mvp_nerfstudio.evaluation.lpips.from_hub", lambda *_: tmp_path / "file")
        prepare = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        expected = vgg_loss(layers, images, photos, prepare, (3, 8, 13, 20, 27))
    else:
        cells = np.empty(2 * len(convolutions), object)
        for index, layer in enumerate(convolutions):
            pair = np.empty(2, object)
            pair[:] = layer.weight.permute(2, 3, 1, 0).numpy(), layer.bias[:, None].numpy()
            cells[2 * index : 2 * index + 2] = {"name": f"conv{index}", "weights": pair}, {"name": f"relu{index}"}
        scipy.io.savemat(tmp_path / "file.mat", {"layers": cells})
        monkeypatch.setattr(perceptual, "VGG19_URL", (tmp_path / "file.mat").as_uri())
        monkeypatch.setenv("TORCH_HOME", str(tmp_path))
        mean = torch.tensor([123.68, 116.779, 103.939])[:, None, None]
        expected = vgg_loss(layers, images, photos, lambda x: 255 * x - mean, (3, 8, 13, 22, 31)) / 255
    expected += (images - photos).abs().mean()
    assert perceptual.PerceptualLoss(name)(images, photos).item() == pytest.approx(expected.item(), rel=2e-3)


def test_weights_that_cannot_be_had_name_the_other_choices(tmp_path, monkeypatch):
    monkeypatch.setattr(perceptual, "VGG19_URL", (tmp_path / "absent.mat").as_uri())
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    with pytest.raises(MVPError, match=r"vgg19 could not be had.*vgg16 or none"):
        perceptual.PerceptualLoss("vgg19")
