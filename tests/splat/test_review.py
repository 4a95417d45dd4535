from dataclasses import replace

import pytest
import torch

from mvp_nerfstudio import MVPNetwork
from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.capture.selection import Viewpoints
from mvp_nerfstudio.network.windows import Windows
from mvp_nerfstudio.pipeline import Job
from mvp_nerfstudio.render import render
from mvp_nerfstudio.splat import reviser
from mvp_nerfstudio.splat.stepper import descent_of
from mvp_nerfstudio.training import packaged, revising
from mvp_nerfstudio.training.procedural import Scene, orbit
from mvp_nerfstudio.training.procedural.walks import street_walk
from tests.helpers import DEVICES, random_similarity, relative_error
from tests.splat.plain_descent import check_against_plain_notes

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def network():
    return MVPNetwork.from_pretrained("packaged", device="cpu")


@pytest.fixture(scope="module")
def small_drafts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(revising, "SIZES", [(72, 112)])
        patch.setattr(revising, "FRAMES", [15])
        yield


@pytest.fixture(scope="module")
def draft(network, small_drafts):
    return revising.draft("tested", network)


def best(draft, part, sh_degree=1):
    return draft.review().best(draft.splat, len(draft.splat), sh_degree, part)


def with_photos(draft, change, background=None):
    capture = draft.capture
    photos = [change(frame, capture.frame(frame, 1000)[1]) for frame in range(len(capture))]
    return replace(draft, capture=Capture(capture.cameras, photos.__getitem__, CPU, background))


@pytest.mark.parametrize("device", DEVICES)
def test_the_kernels_note_what_autograd_gives(device):
    check_against_plain_notes(descent_of, device)


def test_an_untrained_reviser_changes_nothing(draft):
    found, expected = best(draft, reviser.Reviser()), best(draft, None)
    assert all(map(torch.equal, found.tensors().values(), expected.tensors().values(), strict=True))


def test_the_packaged_reviser_gains_on_frames_that_it_has_not_seen(draft, network):
    assert draft.psnr(best(draft, network.reviser)) > draft.psnr(best(draft, None)) + 1


@pytest.mark.parametrize("scale", [1e-3, 300.0])
def test_it_does_the_same_in_any_frame_and_unit(draft, network, scale):
    change = random_similarity(1, scale)
    cameras = [camera.moved(change) for camera in draft.capture.cameras]
    capture = Capture(cameras, lambda frame: draft.capture.frame(frame, 1000)[1], CPU)
    moved = replace(draft, splat=draft.splat.moved(change), capture=capture, near=draft.near * scale)
    found, expected = best(moved, network.reviser).moved(change.inverse()), best(draft, network.reviser)
    assert draft.psnr(found) == pytest.approx(draft.psnr(expected), abs=0.05)


def test_taking_the_gaussians_in_parts_changes_nothing(draft, network, monkeypatch):
    expected = best(draft, network.reviser)
    monkeypatch.setitem(reviser.AT_ONCE, "cpu", 3 * reviser.DISTRICT)
    assert draft.psnr(best(draft, network.reviser)) == pytest.approx(draft.psnr(expected), abs=0.01)


def test_what_is_masked_changes_nothing(draft, network):
    mask = (torch.arange(112) >= 40).repeat(72, 1)
    black = with_photos(draft, lambda _, photo: Photo(photo.pixels.masked_fill(~mask, 0), mask))
    white = with_photos(draft, lambda _, photo: Photo(photo.pixels.masked_fill(~mask, 255), mask))
    assert torch.equal(best(black, network.reviser).color_dc, best(white, network.reviser).color_dc)


def test_a_cut_out_object_gains_and_does_not_spread_into_empty_space(network):
    cameras, found = orbit(16, 72, 96, degrees=180), []
    images, depth = Scene().draw(cameras)
    points = cameras.unproject(depth)
    inside = ((points[..., :2].norm(dim=-1) < 1.3) & (points[..., 2] > 0.03)).float()
    on_white = images * inside[:, None] + 1 - inside[:, None]
    photos = [replace(Photo.of(on_white[frame]), alpha=(255 * inside[frame]).byte()) for frame in range(16)]
    capture = Capture([cameras[frame] for frame in range(16)], photos.__getitem__, CPU, torch.ones(3))
    for part in (None, network.reviser):
        job = Job.plan(capture, network, steps=0, withheld=[7])
        job.reviser = part
        drawn = render(job.feed_forward(), cameras[7])
        errors = (drawn.over(behind) - torch.lerp(torch.tensor(behind), images[7], inside[7]) for behind in (0.0, 1.0))
        found.append(
            torch.stack([*(each.square().mean() for each in errors), drawn.accumulation[inside[7] == 0].mean()])
        )
    assert (found[1] < 0.8 * found[0]).all()


def test_a_black_photo_of_a_faint_splat_spoils_no_gaussian(draft, network):
    faint = replace(draft.splat, opacity_logits=draft.splat.opacity_logits * 0 - 3)
    first_black = with_photos(draft, lambda frame, photo: Photo(photo.pixels * (frame > 0)))
    splat = best(replace(first_black, splat=faint), network.reviser)
    assert len(splat) > len(faint) / 2 and splat.finite().all()


def test_without_harmonics_a_gaussian_keeps_the_colour_that_it_is_seen_in(draft):
    camera = draft.capture.cameras[0]
    sloped = replace(draft, splat=replace(draft.splat, color_rest=draft.splat.color_rest + 0.3), given=[0])
    whole, plain = (best(sloped, None, degree) for degree in (1, 0))
    expected, cut, found = (render(each, camera).over(0.0) for each in (whole, whole.with_sh_degree(0), plain))
    assert plain.sh_degree == 0 and relative_error(found, expected) < 1e-3 < 0.05 < relative_error(cut, expected)


def test_as_many_frames_again_are_taken_from_between_the_inputs(network):
    cameras = street_walk(200, 8, 8)
    capture = Capture([cameras[frame] for frame in range(200)], None, CPU)
    windows = Windows(capture, Viewpoints(capture.poses), network.config, 48, 16, withheld=range(0, 200, 5))
    frames = windows.with_those_between
    assert len(frames) == len(set(frames) - set(windows.withheld)) == 96
    assert [frame for frame in frames if frame in windows.frames] == windows.frames
    assert torch.tensor(frames).diff().abs().median() <= 4


def test_withheld_frames_do_not_reach_the_reviser(network):
    cameras, scene, withheld, splats = orbit(12, 48, 64, degrees=80), Scene(), [3, 8], []
    images = [scene.photograph(cameras[frame]) for frame in range(12)]
    for changed in ([], withheld):
        photos = [Photo.of(1 - image if frame in changed else image) for frame, image in enumerate(images)]
        capture = Capture([cameras[frame] for frame in range(12)], photos.__getitem__, CPU)
        survey = splats[0][1] if splats else None
        job = Job.plan(capture, network, survey=survey, withheld=withheld, num_views=6, max_gaussians=3000)
        splats.append((job.feed_forward(), job.survey))
    assert torch.equal(splats[0][0].color_dc, splats[1][0].color_dc)


def test_training_mends_the_splat_that_it_is_shown(draft):
    torch.manual_seed(0)
    learner = revising.Revising(reviser.Reviser(), replace(packaged.TEACHING, steps=30, warmup_steps=3), seed=0)
    for _ in range(30):
        learner.step([draft])
    merged, revised = learner.psnr([draft])
    assert revised > merged + 0.5


def test_an_interrupted_training_ends_as_a_whole_one_does(draft, tmp_path, monkeypatch):
    whole, resumed = (MVPNetwork.from_pretrained("packaged", device="cpu") for _ in range(2))
    monkeypatch.setattr(packaged, "draft", lambda *_: draft)
    packaged.add_reviser(whole, tmp_path / "whole.ckpt", 1, 4, seed=0)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(revising.Revising, "psnr", lambda *_: 1 / 0)
        packaged.add_reviser(resumed, tmp_path / "resumed.ckpt", 1, 4, seed=0)
    packaged.add_reviser(resumed, tmp_path / "resumed.ckpt", 1, 4, seed=0)
    resumed.save(tmp_path / "weights.safetensors")
    found = MVPNetwork.from_pretrained(tmp_path / "weights.safetensors", device="cpu").reviser
    assert relative_error(found.leave.weight, whole.reviser.leave.weight) < 1e-6
