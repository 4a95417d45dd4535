from dataclasses import replace

import pytest
import torch

from mvp_nerfstudio.capture.frames import Photo
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.render import render
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.splat import thinning
from mvp_nerfstudio.splat.backdrop import add_backdrop, without_backdrop
from tests import wall

CAMERAS = [wall.cameras(5)[frame] for frame in range(5)]


@pytest.fixture(scope="module")
def layered():
    """A wall of many faint Gaussians, as refinement leaves one, before a backdrop."""
    torch.manual_seed(0)
    count = 40_000
    free = Splat(
        means=(2 * torch.rand(count, 3) - 1) * torch.tensor([1.3, 0.2, 0.003]) + torch.tensor([0, 0, wall.DEPTH]),
        quats=torch.randn(count, 4),
        log_scales=torch.full([count, 3], -4.6),
        opacity_logits=torch.full([count], -1.5),
        color_dc=0.1 * torch.randn(count, 3),
        color_rest=torch.zeros(count, 3, 3),
    )
    return add_backdrop(free, [(camera, Photo.of(wall.photograph(camera))) for camera in CAMERAS], count + 300, 0.01)


def test_a_surface_of_faint_layers_stays_opaque_and_the_backdrop_stays_whole(layered, monkeypatch):
    monkeypatch.setattr(thinning, "STEPS", 0)
    free, backdrop = without_backdrop(splat := thinning.thinned(layered, CAMERAS, 2000, 0.01))
    assert len(splat) <= 2000 and torch.equal(backdrop.means, without_backdrop(layered)[1].means)
    assert render(free, CAMERAS[2]).accumulation.mean() > 0.9


def test_a_budget_smaller_than_the_backdrop_holds(layered, monkeypatch):
    monkeypatch.setattr(thinning, "STEPS", 20)
    assert 50 < len(thinning.thinned(layered, CAMERAS, 100, 0.01)) <= 100 < len(without_backdrop(layered)[1])


def test_gaussians_that_no_camera_sees_are_refused(layered):
    free = without_backdrop(layered)[0]
    with pytest.raises(MVPError, match="No camera sees"):
        thinning.thinned(replace(free, means=-free.means), CAMERAS, 2000, 0.01)
