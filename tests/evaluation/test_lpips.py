import pytest
import torch
import torch.nn.functional as F

from mvp_nerfstudio.evaluation import lpips

torchvision = pytest.importorskip("torchvision")
# The layers of torchvision's VGG-16 that LPIPS compares, and how it standardises images from -1 to 1.
TAPS, SHIFT, SCALE = (3, 8, 15, 22, 29), (-0.030, -0.088, -0.188), (0.458, 0.448, 0.450)


def test_lpips_follows_its_definition_with_the_weights_that_it_is_given(monkeypatch):
    torch.manual_seed(0)
    features, photo = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"]), torch.rand(3, 40, 48)
    image = (photo + 0.2 * torch.randn_like(photo)).clamp(0, 1)
    for layer in features:
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    monkeypatch.setattr(lpips, "vgg16_weights", lambda: features.state_dict(prefix="features."))
    monkeypatch.setattr(lpips, "_network", lpips._network.__wrapped__)
    heads, expected = iter(lpips._network(torch.device("cpu")).lins), 0.0
    x = (2 * torch.stack([image, photo]) - 1 - torch.tensor(SHIFT).view(3, 1, 1)) / torch.tensor(SCALE).view(3, 1, 1)
    with torch.no_grad():
        for index, layer in enumerate(features):
            x = layer(x)
            if index in TAPS:
                first, second = F.normalize(x, dim=1)
                expected += float(((first - second).square() * next(heads).model[-1].weight[0]).sum(0).mean())
    assert lpips.lpips(image, photo) == pytest.approx(expected, rel=1e-3) and expected > 0.01
    assert lpips.lpips(photo, photo) == 0
