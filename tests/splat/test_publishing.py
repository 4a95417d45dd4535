import gzip
import math

import pytest
import torch
import torch.nn.functional as F

from mvp_nerfstudio import Box, cli, load_splat, look_at
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.rotations import Similarity, quat_to_matrix
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.splat.formats.ply import write_ply
from mvp_nerfstudio.splat.publishing import Exhibit
from mvp_nerfstudio.splat.subject import Subject
from tests.helpers import random_similarity, random_splat, read_splat

# Each part has a colour of its own, by which it is found in a file.
BALL, FLOOR, HAZE, WALL, SKY = -1.0, -0.5, 0.0, 0.5, 1.0
CENTRE = torch.tensor([3.0, 1.0, 0.4])


def part(means, size, mark):
    count = len(means)
    quats, scales = torch.eye(4)[0].repeat(count, 1), torch.full((count, 3), math.log(size))
    return Splat(
        means, quats, scales, torch.full((count,), 3.0), torch.full((count, 3), mark), torch.zeros(count, 0, 3)
    )


def room():
    """A ball on a floor before a wall. z is up."""
    torch.manual_seed(0)
    spread, ground = 2 * torch.rand(3, 1500, 3) - 1, CENTRE * torch.tensor([1, 1, 0])
    return Splat.cat(
        [
            part(CENTRE + 0.4 * F.normalize(torch.randn(3000, 3), dim=1), 0.02, BALL),
            part(ground + spread[0] * torch.tensor([3, 3, 0.004]), 0.03, FLOOR),
            part(ground + spread[1, :40] * torch.tensor([0.8, 0.8, 0.1]), 0.4, HAZE),
            part(CENTRE + torch.tensor([-3, 0, 1]) + spread[2, :1000] * torch.tensor([0.004, 3, 1.4]), 0.05, WALL),
            part(600 * F.normalize(torch.randn(100, 3), dim=1), 60, SKY),
        ]
    )


def arc(roll=0.15):
    """From one side and from above, held askew, so that the cameras' mean up is far from the true one."""
    places = [CENTRE + 2 * torch.tensor([math.cos(turn / 8), math.sin(turn / 8), 0.7]) for turn in range(-5, 6)]
    return [look_at(place, CENTRE, up=(0, roll, 1), degrees=50, height=72, width=96) for place in places]


def exhibit(seed=0):
    change = random_similarity(seed, 0.5)
    return Exhibit(room().moved(change), [camera.moved(change) for camera in arc()], 0.01, change.inverse())


def places(splat, mark):
    return splat.means[(splat.color_dc[:, 0] - mark).abs() < 0.1]


def assert_level_and_centred(splat):
    floor, ball = places(splat, FLOOR), places(splat, BALL)
    normal = torch.linalg.eigh(floor.T.cov()).eigenvectors[:, 0]
    assert normal[1].abs() > math.cos(math.radians(0.5)) and floor[:, 1].mean() > ball[:, 1].mean()
    assert ball.mean(0).norm() < 0.5 * (ball - ball.mean(0)).norm(dim=1).mean()


@pytest.mark.parametrize(("seed", "suffix"), [(0, ".ply"), (1, ".spz"), (2, ".sog")])
def test_the_subject_is_exported_level_centred_and_alone(tmp_path, seed, suffix):
    exhibit(seed).save(tmp_path / f"a{suffix}", subject=True)
    found = read_splat(tmp_path / f"a{suffix}")
    assert_level_and_centred(found)
    assert [len(places(found, mark)) for mark in (BALL, HAZE, WALL, SKY)] == [3000, 0, 0, 0]
    assert (load_splat(tmp_path / f"a{suffix}").means - found.means).abs().max() < 1e-5


def test_without_a_floor_the_cameras_tell_which_way_is_up():
    assert Subject.of(room()[:3000], arc(roll=0)).up[2] > math.cos(math.radians(6))


def test_a_stray_camera_does_not_move_the_subject():
    stray = look_at((300, 0, 0), (0, 500, 0), up=(0, 0, 1))
    assert (Subject.of(room(), [*arc(), stray]).centre - CENTRE).norm() < 0.2


def test_a_walk_has_no_subject(tmp_path):
    cameras = [look_at((2, y, 1), (0, y, 1), up=(0, 0, 1), degrees=40) for y in range(-2, 5)]
    with pytest.raises(MVPError, match="no one subject"):
        Exhibit(room(), cameras, 0.01).save(tmp_path / "a.ply", subject=True)


@pytest.mark.parametrize(("quaternion", "up"), [((1, 0.8, 0.1, 0), None), ((1, 0.1, 0.1, 0), "z")])
def test_a_file_is_levelled_and_cropped_like_a_run(tmp_path, quaternion, up):
    tilt = Similarity(quat_to_matrix(torch.tensor(quaternion).double()), torch.ones(3).double(), 40.0)
    write_ply(room().moved(tilt), tmp_path / "in.ply")
    cli.export(load_config=tmp_path / "in.ply", output=tmp_path / "out.spz", up=up)
    assert_level_and_centred(read_splat(tmp_path / "out.spz"))
    cli.export(load_config=tmp_path / "out.spz", output=tmp_path / "subject.ply", subject=True)
    found = read_splat(tmp_path / "subject.ply")
    assert [len(places(found, mark)) for mark in (BALL, WALL, SKY)] == [3000, 0, 0]


def test_a_box_is_that_of_nerfstudio(tmp_path):
    scene_box = pytest.importorskip("nerfstudio.data.scene_box")
    write_ply(splat := random_splat(500).drawable(), tmp_path / "in.ply")
    box = {"obb_center": (0.2, 0.0, -0.3), "obb_rotation": (0.3, -0.5, 1.1), "obb_scale": (1.0, 2.0, 4.0)}
    cli.export(load_config=tmp_path / "in.ply", output=tmp_path / "out.ply", coordinates="capture", **box)
    inside = scene_box.OrientedBox.from_params(*box.values()).within(splat.means)
    assert torch.equal(read_splat(tmp_path / "out.ply").means, splat.means[inside])


@pytest.mark.parametrize("suffix", [".ply", ".spz", ".sog", ".html"])
def test_an_empty_crop_is_refused(tmp_path, suffix):
    with pytest.raises(MVPError, match="holds no Gaussians"):
        exhibit().save(tmp_path / f"a{suffix}", box=Box((50, 50, 50), (1, 1, 1)))
    assert not list(tmp_path.iterdir())


def test_an_spz_file_can_have_the_axes_of_a_ply(tmp_path):
    for axes in ("spec", "ply"):
        exhibit().save(tmp_path / f"{axes}.spz", spz_axes=axes)
    spec, other = read_splat(tmp_path / "spec.spz"), read_splat(tmp_path / "ply.spz")
    assert torch.allclose(spec.means, other.means * torch.tensor([1, -1, -1]), atol=1e-3)
    assert torch.allclose(spec.means, load_splat(tmp_path / "ply.spz", spz_axes="ply").means, atol=1e-3)


def test_a_damaged_input_is_named_and_a_sound_one_not_overwritten(tmp_path):
    exhibit().save(path := tmp_path / "a.spz")
    with pytest.raises(MVPError, match="is the input"):
        cli.export(load_config=path, output=path)
    path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes())[:-100]))
    with pytest.raises(MVPError, match=r"a\.spz is damaged"):
        load_splat(path)
