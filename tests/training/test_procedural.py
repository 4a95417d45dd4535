import json
import typing
from random import Random

import pytest
import torch

from mvp_nerfstudio import cli
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.training.procedural import Kind, Scene, orbit, solids
from mvp_nerfstudio.training.procedural.layouts import lay_out
from mvp_nerfstudio.training.procedural.shoots import KINDS, shoot

CPU = torch.device("cpu")


def test_depth_and_colour_agree_between_views():
    scene, cameras = Scene(), orbit(2, 200, 300, degrees=20)
    points = cameras[0].unproject(scene.depth(cameras[0])).flatten(0, 1)
    found, depth = cameras[1].look_up(scene.depth(cameras[1]), points)
    both = (found / depth - 1).abs() < 0.01
    assert both.float().mean() > 0.7
    red = cameras[1].look_up(scene.photograph(cameras[1])[0], points)[0]
    assert (red - scene.photograph(cameras[0])[0].flatten())[both].abs().median() < 0.015


@pytest.mark.parametrize("kind", typing.get_args(Kind))
def test_each_pixel_lies_on_its_solid_and_no_tile_misses_a_nearer_one(kind, monkeypatch):
    cameras = orbit(2, 37, 50)
    things = lay_out(kind, Random(3), cameras.centres.tolist()).finish()[0]
    depth, owners = solids.trace(things, cameras)
    own = things[owners.flatten()]
    local = (own.to_local @ (cameras.unproject(depth).flatten(0, 2) - own.centres)[..., None])[..., 0]
    reach = torch.maximum(local.abs().amax(1), (local * own.rounded).norm(dim=1))
    assert (reach - 1).abs().quantile(0.99) < 5e-3

    reached = solids._reached
    monkeypatch.setattr(solids, "_reached", lambda *arguments: torch.ones_like(reached(*arguments)))
    assert torch.equal(solids.trace(things, cameras)[0], depth)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_a_shoot_is_well_exposed_and_its_views_overlap(kind, seed):
    views, depth = shoot(Random(seed), 8, 48, 64, CPU, kind)
    assert 0.15 < views.images.mean() < 0.7 and views.images.min() >= 0 and views.images.max() <= 1
    assert depth.isfinite().all() and depth.min() > 0.1
    found, expected = views.cameras.look_up(depth, views.cameras[3].unproject(depth[3]).flatten(0, 1))
    assert (((found / expected - 1).abs() < 0.03).sum(0) > 1).float().mean() > 0.5


def test_the_seed_picks_the_scene():
    first, again, other = (shoot(Random(seed), 3, 24, 32, CPU)[0].images for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_gpu_draws_the_same_scene():
    (ours, depth), (theirs, other) = (shoot(Random(0), 4, 48, 64, device) for device in (CPU, torch.device("cuda")))
    assert (other.cpu() / depth - 1).abs().median() < 1e-5
    assert (theirs.images.cpu() - ours.images).abs().mean() < 0.02


@pytest.mark.parametrize("kind", ["outdoors", "aerial"])
def test_the_command_writes_other_kinds(kind, tmp_path):
    cli.scene(tmp_path, kind=kind, frames=2, width=32, height=24)
    frames = json.loads((tmp_path / "transforms.json").read_text())["frames"]
    assert [(tmp_path / frame["file_path"]).is_file() for frame in frames] == [True, True]


def test_the_command_overwrites_nothing(capture_dir):
    with pytest.raises(MVPError, match="not empty"):
        cli.scene(capture_dir)
