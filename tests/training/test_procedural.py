import pytest
import torch

from mvp_nerfstudio import cli
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.training.procedural import Scene, orbit


def test_depth_and_colour_agree_between_views():
    scene, cameras = Scene(), orbit(2, 200, 300, degrees=20)
    points = cameras[0].unproject(scene.depth(cameras[0])).flatten(0, 1)
    found, depth = cameras[1].look_up(scene.depth(cameras[1]), points)
    both = (found / depth - 1).abs() < 0.01
    assert both.float().mean() > 0.7
    red = cameras[1].look_up(scene.photograph(cameras[1])[0], points)[0]
    assert (red - scene.photograph(cameras[0])[0].flatten())[both].abs().median() < 0.01


def test_the_seed_picks_the_scene():
    first, again, other = (Scene(seed).photograph(orbit(1, 24, 32)[0]) for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_the_command_overwrites_nothing(capture_dir):
    with pytest.raises(MVPError, match="not empty"):
        cli.scene(capture_dir)
