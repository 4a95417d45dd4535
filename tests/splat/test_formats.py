import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mvp_nerfstudio.evaluation.metrics import psnr
from mvp_nerfstudio.geometry.rotations import Similarity, quat_to_matrix
from mvp_nerfstudio.render import render
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.splat.formats import write_splat
from mvp_nerfstudio.training.procedural import orbit
from tests.helpers import random_similarity, random_splat, read_splat

SUFFIXES = (".ply", ".spz", ".sog")
CAMERAS = [orbit(3, 48, 64, degrees=60)[view] for view in range(3)]


@given(st.sampled_from(SUFFIXES), st.integers(1, 1500), st.integers(0, 3), st.integers(0, 99), st.floats(0.2, 20))
def test_a_file_holds_the_splat_in_the_frame_asked_for(tmp_path_factory, suffix, count, degree, seed, scale):
    splat, change = random_splat(count, degree, seed), random_similarity(seed, scale)
    splat.color_dc.clamp_(-2, 2)
    splat.color_rest.mul_(0.3)
    write_splat(splat, path := tmp_path_factory.mktemp("files") / f"a{suffix}", change, CAMERAS, 0.01)
    found = read_splat(path).moved(change.inverse())
    assert found.sh_degree == degree and (found.means - splat.means).abs().max() < 2e-3
    assert (quat_to_matrix(found.quats) - quat_to_matrix(splat.quats)).abs().max() < 0.03
    assert psnr(*(render(each, CAMERAS[1]).over(0.0).clamp(0, 1) for each in (found, splat))) > (
        80 if suffix == ".ply" else 37
    )


@pytest.mark.parametrize("suffix", [".spz", ".sog"])
def test_a_very_distant_sky_looks_the_same(tmp_path, suffix):
    splat, same = random_splat(300), Similarity(torch.eye(3).double(), torch.zeros(3).double(), 1.0)
    splat.means[:100] *= 1e6
    splat.log_scales[:100] += torch.tensor(1e6).log() - 1
    write_splat(splat, tmp_path / f"a{suffix}", same, CAMERAS, 0.01)
    pictures = (render(each, CAMERAS[1]).over(0.0).clamp(0, 1) for each in (read_splat(tmp_path / f"a{suffix}"), splat))
    assert psnr(*pictures) > 30


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_origin_too_far_for_the_format_is_refused(tmp_path, suffix):
    far = Similarity(torch.eye(3).double(), torch.tensor([5e5, 5e6, 0]).double(), 1.0)
    with pytest.raises(MVPError, match="Export it upright"):
        write_splat(random_splat(100), tmp_path / f"a{suffix}", far, CAMERAS, 0.01)
    assert not list(tmp_path.iterdir())
