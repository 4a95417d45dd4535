import pytest
import torch

from mvp_nerfstudio import MVPNetwork
from mvp_nerfstudio.stereo import sweep
from mvp_nerfstudio.training.procedural import Scene, orbit
from tests.helpers import DEVICES, random_similarity


@pytest.mark.parametrize("device", DEVICES)
def test_the_kernel_equals_the_torch_sweep(monkeypatch, device):
    cameras, scene = orbit(4, 37, 50, degrees=40), Scene()
    greys = torch.stack([scene.photograph(cameras[view]).mean(0) for view in range(4)])
    neighbours = torch.tensor([[1, 2, 3], [0, 2, 3], [1, 3, 0], [2, 1, 0]])
    arguments = greys, cameras, neighbours, torch.linspace(0.1, 0.6, 48).expand(4, -1)
    fast = sweep.sweep(*(each.to(torch.device(device)) for each in arguments)).cpu()
    monkeypatch.setattr(sweep, "match_in_numba", sweep.match_by_volumes)
    assert ((fast - sweep.sweep(*arguments)).abs().amax(1) < 2e-3).float().mean() > 0.99


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_packaged_network_finds_true_depth_from_cameras_alone(scale):
    cameras, scene = orbit(8, 160, 240, degrees=70), Scene()
    images, depth = (
        torch.stack([draw(cameras[view]) for view in range(8)]) for draw in (scene.photograph, scene.depth)
    )
    moved = cameras.moved(random_similarity(1, scale))
    gaussians = (
        MVPNetwork.from_pretrained("packaged").predict(images, moved.intrinsics, moved.camera_to_world).to("cpu")
    )
    found = ((gaussians.means.view(8, -1, 3) - moved.centres[:, None]) * moved.rotations[:, None, :, 2]).sum(-1)
    assert (found / (scale * depth.flatten(1)) - 1).abs().median() < 0.02
