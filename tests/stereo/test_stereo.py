import pytest
import torch

from mvp_nerfstudio import MVPNetwork
from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.stereo import sweep
from mvp_nerfstudio.stereo.sky import find_sky
from mvp_nerfstudio.stereo.survey import Survey
from mvp_nerfstudio.training.procedural import Scene, orbit
from mvp_nerfstudio.training.procedural.walks import street_walk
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


def surveyed(cameras, scene):
    frames = [cameras[frame] for frame in range(len(cameras))]
    return Survey.of(Capture(frames, lambda frame: Photo.of(scene.photograph(frames[frame])), torch.device("cpu")))


def test_the_survey_finds_each_frames_depth_along_a_walk_with_a_pause():
    cameras = street_walk(60, 90, 160)
    scene, places = Scene(0, "street", cameras), torch.cat([torch.zeros(20).long(), torch.arange(60)])
    survey = surveyed(cameras[places], scene)
    true = torch.stack([1 / (1 / scene.depth(cameras[frame])).mean() for frame in places])
    assert survey.agreement > 0.3 and (survey.viewpoints.depths / true).log().abs().quantile(0.9) < 0.3


def open_country():
    """Grey ground, far hills and blue sky, with the depths that a sweep would confirm."""
    cameras = street_walk(4, 54, 96)
    down = -cameras.rays()[..., 2]
    sky, inverse = down < -0.08, (down / 1.5).clamp_min(0.01)
    return torch.where(sky[:, None], torch.tensor([0.4, 0.6, 0.9])[:, None, None], 0.4), cameras, inverse, sky


def test_blank_blue_is_sky_above_far_things_and_a_wall_in_a_room():
    colors, cameras, inverse, sky = open_country()
    assert (find_sky(colors, cameras, inverse, (~sky).float()) == sky).float().mean() > 0.98 and sky.any()
    assert not find_sky(colors, cameras, inverse.clamp_min(0.2), (~sky).float()).any()
