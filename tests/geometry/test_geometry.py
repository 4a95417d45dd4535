import pytest
import torch
import torch.nn.functional as F
from gsplat.cuda._torch_impl import _eval_sh_bases_fast
from hypothesis import given
from hypothesis import strategies as st

from mvp_nerfstudio.geometry import harmonics
from mvp_nerfstudio.geometry.cameras import canonical_frame
from mvp_nerfstudio.geometry.eigen import eigh3
from mvp_nerfstudio.geometry.filling import fill_inverse_depth
from mvp_nerfstudio.geometry.rotations import matrix_to_quat, quat_to_matrix
from mvp_nerfstudio.render import render
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.training.procedural import orbit
from tests.helpers import random_gaussians, random_similarity, random_splat, relative_error, tilted_camera

seeds = st.integers(0, 10_000)


def test_the_harmonics_are_gsplats():
    directions = F.normalize(torch.randn(50, 3), dim=-1)
    torch.testing.assert_close(harmonics.basis(directions, 16), _eval_sh_bases_fast(16, directions))


def test_quaternions_survive_a_round_trip_even_at_half_turns():
    matrices = quat_to_matrix(torch.cat([torch.eye(4), torch.randn(100, 4)]))
    torch.testing.assert_close(quat_to_matrix(matrix_to_quat(matrices)), matrices)


@given(seeds, st.booleans())
def test_moving_gaussians_and_camera_together_keeps_the_picture(seed, view_dependent):
    gaussians = random_gaussians(100) if view_dependent else random_splat(100, sh_degree=3)
    similarity, camera = random_similarity(seed), tilted_camera()
    moved = render(gaussians.moved(similarity), camera.moved(similarity), near=0.01 * similarity.scale)
    assert relative_error(moved.over(1.0), render(gaussians, camera).over(1.0)) < 1e-3


def test_projection_undoes_unprojection_at_pixel_centres():
    camera = tilted_camera(4, 6)
    depth = 1 + torch.rand(4, 6)
    points = camera.unproject(depth).flatten(0, 1)
    torch.testing.assert_close(camera.project(points)[:, 8], torch.tensor([2.5, 1.5, depth[1, 2]]))
    assert torch.equal(camera.look_up(depth, points)[0], depth.flatten())
    assert (camera.look_up(depth, 2 * camera.centres - points)[0] == 0).all()


@given(seeds)
def test_the_canonical_frame_follows_the_recipe_from_any_frame(seed):
    poses = orbit(7, 32, 32, degrees=100).camera_to_world.double()
    moved = random_similarity(seed).poses(poses)
    canonical = canonical_frame(moved).poses(moved)
    torch.testing.assert_close(canonical, canonical_frame(poses).poses(poses))
    _, down, forward, centre = canonical[:, :3].mean(0).unbind(-1)
    assert torch.cat([centre, forward[:2], down[:1]]).abs().max() < 1e-6 and forward[2] > 0 and down[1] > 0
    assert canonical[:, :3, 3].abs().max() == pytest.approx(1)


@pytest.mark.parametrize("level", [True, False])
def test_a_symmetric_ring_has_a_canonical_frame(level):
    turns = torch.arange(8.0) * torch.pi / 8
    poses = torch.eye(4).repeat(8, 1, 1)
    tilt = quat_to_matrix(torch.tensor([1, 0.0 if level else -0.3, 0, 0]))
    poses[:, :3, :3] = quat_to_matrix(torch.stack([turns.cos(), 0 * turns, turns.sin(), 0 * turns], dim=1)) @ tilt
    poses[:, :3, 3] = -poses[:, :3, 2]
    rotation = canonical_frame(poses).rotation
    torch.testing.assert_close(rotation @ rotation.T, torch.eye(3).double())
    assert torch.linalg.det(rotation) > 0


def test_cameras_at_one_point_are_refused():
    poses = orbit(4, 32, 32).camera_to_world
    poses[:, :3, 3] = 0.3
    with pytest.raises(MVPError, match="one point"):
        canonical_frame(poses)


def test_a_floor_is_filled_in_as_a_floor():
    floor = torch.linspace(1, 1.6, 40)[None, :, None].repeat(1, 1, 50)
    known = (torch.arange(40) < 28).float()[None, :, None].expand_as(floor)
    assert (fill_inverse_depth(torch.where(known > 0, floor, 9), known) / floor - 1).abs().max() < 0.01


def test_the_unknown_floor_behind_an_object_is_not_drawn_towards_it():
    floor = torch.linspace(0.6, 1.6, 80)[None, :, None].repeat(1, 1, 120)
    inverse, known = floor.clone(), torch.zeros_like(floor)
    known[:, 40:] = 1
    inverse[:, 20:65, 35:85], known[:, 20:65, 35:85] = floor[0, 65, 0], 1
    known[:, 28:32, 58:62] = 0
    errors = fill_inverse_depth(torch.where(known > 0, inverse, 9), known) / inverse - 1
    # At the object's depth, the far rows would be off by 1.2.
    assert errors[:, :10].abs().mean() < 0.45 and errors[:, 28:32, 58:62].abs().max() < 0.05


@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 99))
def test_a_quarter_turned_camera_has_the_rays_of_the_turned_image(height, width, seed):
    camera = tilted_camera(height, width).moved(random_similarity(seed))
    torch.testing.assert_close(camera.quarter_turned().rays(), camera.rays().rot90())


@given(st.integers(0, 99))
def test_eigh3_equals_torchs_on_flat_round_and_empty_covariances(seed):
    torch.manual_seed(seed)
    sizes = torch.cat([(3 * torch.randn(200, 3)).exp(), torch.tensor([[1.0, 1, 1], [0, 0, 0], [2, 2, 0]])])
    turned = quat_to_matrix(torch.randn(len(sizes), 4))
    matrices = torch.cat([turned * sizes[:, None] @ turned.mT, torch.diag_embed(sizes)])
    (values, axes), scale = eigh3(matrices), matrices.abs().amax((1, 2), keepdim=True) + 1e-9
    assert ((values - torch.linalg.eigvalsh(matrices)).abs() / scale[:, 0]).max() < 1e-5
    assert ((axes * values[:, None] @ axes.mT - matrices).abs() / scale).max() < 1e-5
