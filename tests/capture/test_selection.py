import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mvp_nerfstudio.capture.selection import Viewpoints
from mvp_nerfstudio.training.procedural import orbit
from tests.helpers import random_similarity


def choose_views(poses, count, group_size):
    viewpoints = Viewpoints(poses)
    return viewpoints.in_groups(viewpoints.cover(count), group_size)


def walk(frames, seed=0):
    poses = orbit(frames, 32, 32, degrees=300).camera_to_world.double()
    poses[:, :3, 3] += 0.01 * torch.randn(frames, 3, generator=torch.Generator().manual_seed(seed))
    return poses


@given(st.integers(2, 60), st.integers(2, 40))
def test_any_count_gives_distinct_frames(frames, count):
    chosen = choose_views(walk(frames), count, 4)
    assert len(chosen) == len(set(chosen)) == min(count, frames)


def test_frames_that_share_a_pose_are_not_chosen_twice():
    assert len(set(choose_views(walk(3).repeat(5, 1, 1), 8, 4))) == 8


def test_a_video_keeps_its_order_and_is_covered_despite_a_pause():
    places = torch.cat([torch.zeros(100).long(), torch.arange(60)])
    chosen = choose_views(walk(60)[places], 12, 4)
    assert chosen == sorted(chosen)
    assert (torch.arange(60)[:, None] - places[chosen]).abs().amin(1).max() <= 5


@given(st.integers(0, 1000))
def test_names_and_frame_change_neither_the_choice_nor_that_groups_are_neighbours(seed):
    poses, names = walk(48, seed), torch.randperm(48, generator=torch.Generator().manual_seed(seed))
    chosen = names[choose_views(random_similarity(seed).poses(poses)[names], 16, 4)]
    assert sorted(chosen.tolist()) == choose_views(poses, 16, 4)
    ranks = chosen.argsort().argsort().view(4, 4)
    around = (ranks[:, :, None] - ranks[:, None]).abs()
    assert torch.minimum(around, 16 - around).float().mean() < 2.2


def line(frames, step=0.2):
    poses = torch.eye(4).repeat(frames, 1, 1)
    poses[:, 2, 3] = step * torch.arange(frames)
    return poses


def test_the_views_needed_follow_the_length_and_the_depth_and_not_the_frame_rate():
    def needed(frames, step, depth):
        return Viewpoints(line(frames, step), torch.full([frames], depth)).needed(0.2)

    usual = needed(257, 0.2, 4.0)
    assert needed(1025, 0.05, 4.0) == usual and needed(1025, 0.2, 4.0) > 3.5 * usual > 10 * needed(257, 0.2, 16.0)


def test_a_pause_is_worth_one_frame():
    poses = line(50)[torch.cat([torch.zeros(199).long(), torch.arange(50)])]
    worth = Viewpoints(poses, torch.full([249], 3.0)).worth
    assert worth[:200].sum() == pytest.approx(1, abs=1e-3) and (worth[200:] > 0.999).all()


def test_windows_are_stretches_of_a_walk_whatever_the_frames_order():
    names = torch.randperm(500, generator=torch.Generator().manual_seed(0))
    windows = Viewpoints(line(500)[names]).windows(list(range(500)), 128)
    assert sorted(sorted(names[window].tolist()) for window in windows) == torch.arange(500).view(4, 125).tolist()
