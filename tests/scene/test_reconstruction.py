import pytest
import torch

from mvp_nerfstudio import reconstruct
from mvp_nerfstudio.files import replacing
from mvp_nerfstudio.render import render
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.scene.metrics import psnr
from mvp_nerfstudio.training.procedural import Scene, orbit
from tests.helpers import random_similarity, read_ply

CAMERAS = orbit(15, 150, 100, degrees=120)
HELD_OUT = [2, 7, 12]
TRAINING = torch.tensor([frame for frame in range(15) if frame not in HELD_OUT])


@pytest.fixture(scope="module")
def images():
    scene = Scene()
    return torch.stack([scene.photograph(CAMERAS[frame]) for frame in range(15)])


def run(images, cameras=CAMERAS, frames=TRAINING, **options):
    options = {"weights": "packaged", "max_gaussians": 15_000, "steps": 150, "device": "cpu"} | options
    return reconstruct(images[frames], cameras.intrinsics[frames], cameras.camera_to_world[frames], **options)


def score(splat, images, cameras=CAMERAS):
    return sum(psnr(render(splat, cameras[frame]).over(0.0), images[frame]) for frame in HELD_OUT) / len(HELD_OUT)


@pytest.fixture(scope="module")
def result(images):
    return run(images)


def test_the_saved_file_is_the_result_and_shows_unseen_views(result, images, tmp_path):
    result.save_ply(tmp_path / "new" / "splat.ply")
    saved = read_ply(tmp_path / "new" / "splat.ply")
    assert all(torch.equal(getattr(saved, name), tensor) for name, tensor in result.splat.tensors().items())
    assert score(saved, images) > 27 and result.psnr["refinement"] > result.psnr["compaction"] + 3


def test_frame_unit_and_order_do_not_matter(result, images):
    moved = CAMERAS.moved(random_similarity(5, scale=1000.0))
    other = run(images, moved, TRAINING[torch.randperm(12, generator=torch.Generator().manual_seed(1))])
    assert score(other.splat, images, moved) == pytest.approx(score(result.splat, images), abs=0.3)


def test_the_same_seed_gives_the_same_splat(result, images):
    assert torch.equal(run(images).splat.means, result.splat.means)


@pytest.mark.parametrize(("frames", "sh_degree"), [([6, 8], 0), ([5, 6, 8], 3)])
def test_a_few_photos_beat_showing_the_nearest(images, frames, sh_degree):
    splat = run(images, frames=frames, sh_degree=sh_degree, steps=30).splat
    assert splat.sh_degree == sh_degree
    assert psnr(render(splat, CAMERAS[7]).over(0.0), images[7]) > psnr(images[6], images[7]) + 2


def test_a_setting_past_its_limit_is_refused(images):
    with pytest.raises(MVPError, match="sh_degree must be from 0 to 3"):
        run(images, sh_degree=4)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(OSError), replacing(tmp_path / "a") as file:
        file.write(b"new")
        raise OSError
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
