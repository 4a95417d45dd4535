from dataclasses import replace

import pytest
import torch

from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.capture.layouts import read_listing
from mvp_nerfstudio.capture.layouts.listing import read_frames
from mvp_nerfstudio.capture.reading import Reader
from mvp_nerfstudio.geometry.rotations import quat_to_matrix
from mvp_nerfstudio.stereo import survey
from mvp_nerfstudio.stereo.pose_check import screen
from mvp_nerfstudio.training.procedural import Scene
from mvp_nerfstudio.training.procedural.walks import street_walk

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def clean(capture_dir):
    return Reader().capture(read_frames(read_listing(capture_dir)), 160, CPU)


def posed(clean, poses, photos=range(24)):
    cameras = [replace(clean.cameras[0], camera_to_world=pose) for pose in poses]
    return Capture(cameras, lambda frame: clean.frame(photos[frame], 160)[1], CPU)


def test_a_sound_capture_is_surveyed_once_and_kept_whole(clean, monkeypatch):
    passes, coarse_pass = [], survey.coarse_pass
    monkeypatch.setattr(survey, "coarse_pass", lambda views: passes.append(len(views)) or coarse_pass(views))
    screened = screen(clean)
    assert screened.capture is clean and screened.verdict.doubt is None and passes == [24]


def test_a_shuffled_third_is_left_out_and_named(clean):
    verdict = screen(
        posed(clean, clean.poses[[5, 0, 7, 3, 2, 6, 4, 1, *range(8, 24)]]), "abcdefghijklmnopqrstuvwx"
    ).verdict
    assert set(verdict.left_out) - {3} == {0, 1, 2, 4, 5, 6, 7} and "a, b, c" in verdict.doubt and not verdict.misfit


def test_neighbours_that_swapped_poses_do_not_vouch_for_each_other(clean):
    assert screen(posed(clean, clean.poses[[0, 2, 1, *range(3, 24)]])).verdict.left_out in ((1, 2), (0, 1, 2))


@pytest.mark.parametrize("spreads", [0.3, 5, 100])
def test_a_camera_that_has_strayed_is_left_out(clean, spreads):
    poses = clean.poses.clone()
    poses[5, :3, 3] += spreads * poses[:, :3, 3].std(0).norm() * torch.tensor([0.6, 0.64, 0.48])
    screened = screen(posed(clean, poses))
    assert screened.verdict.left_out == (5,) and screened.kept == [*range(5), *range(6, 24)]


def test_a_wrong_frame_is_found_although_the_survey_skips_it(clean):
    """A frame that has another's pose seems to be part of a pause."""
    capture = posed(clean, clean.poses[[*range(24), 9, 9]], [*range(24), 9, 15])
    assert len(survey.Survey.of(capture).looks) == 24 and screen(capture).verdict.left_out == (25,)


def test_a_long_pause_costs_no_frame_and_weighs_as_one(clean):
    frames = [*range(24), *[4] * 200]
    poses = clean.poses[frames]
    poses[24:, :3, 3] += 1e-4 * torch.randn(200, 3, generator=torch.Generator().manual_seed(0))
    screened = screen(posed(clean, poses, frames))
    assert screened.verdict.doubt is None and screened.survey.viewpoints.worth.sum() == pytest.approx(24, abs=0.1)


def test_few_photos_that_hardly_overlap_are_all_kept(clean):
    assert screen(clean.part([0, 1, 2, 3, 8, 12, 17, 23])).verdict.left_out == ()


def test_a_pan_from_one_spot_shows_no_depth(clean):
    scene, cameras, jitter = Scene(), [], 1e-3 * torch.randn(8, 3, generator=torch.Generator().manual_seed(0))
    for yaw in torch.linspace(-0.1, 0.1, 8).tolist():
        pose = clean.poses[0].clone()
        pose[:3, :3] @= quat_to_matrix(torch.tensor([1, 0, yaw, 0]))
        cameras.append(replace(clean.cameras[0], camera_to_world=pose))
    photos = [Photo.of(scene.photograph(camera)) for camera in cameras]
    for camera, shift in zip(cameras, jitter, strict=True):
        camera.camera_to_world[:3, 3] += shift
    verdict = screen(Capture(cameras, photos.__getitem__, CPU)).verdict
    assert verdict.misfit and "show no depth" in verdict.doubt


def test_black_photos_are_no_success(clean):
    verdict = screen(Capture(clean.cameras[:4], lambda _: Photo.of(torch.zeros(3, 112, 160)), CPU)).verdict
    assert verdict.misfit and "show no detail" in verdict.doubt


def test_a_walk_that_is_surveyed_in_parts_is_no_misfit(monkeypatch):
    monkeypatch.setattr(survey, "WINDOW", 40)
    cameras = street_walk(140, 54, 96)
    scene = Scene(0, "street", cameras)
    each = [cameras[frame] for frame in range(140)]
    verdict = screen(Capture(each, lambda frame: Photo.of(scene.photograph(each[frame])), CPU)).verdict
    assert verdict.doubt is None and not verdict.left_out
