import math
from dataclasses import replace
from functools import partial
from random import Random

import pytest
import torch
import torch.nn.functional as F

from mvp_nerfstudio import MVPNetwork, memory, pipeline, reconstruct
from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.capture.selection import Viewpoints
from mvp_nerfstudio.evaluation.metrics import psnr
from mvp_nerfstudio.files import replacing
from mvp_nerfstudio.network.paper import PaperPredictor
from mvp_nerfstudio.network.stages import Stage
from mvp_nerfstudio.pipeline import Job
from mvp_nerfstudio.render import render
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.settings import default_settings
from mvp_nerfstudio.splat import compaction
from mvp_nerfstudio.stereo.pose_check import judge_poses
from mvp_nerfstudio.stereo.predictor import StereoPredictor
from mvp_nerfstudio.stereo.survey import Survey
from mvp_nerfstudio.training.procedural import Scene, orbit
from mvp_nerfstudio.training.procedural.walks import looking, street_walk
from tests import wall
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


def test_a_file_is_not_saved_under_another_formats_name_or_within_no_budget(result, tmp_path):
    for name in ("x.spz", "x.splat"):
        with pytest.raises(MVPError, match="call save"):
            result.save_ply(tmp_path / name)
    with pytest.raises(MVPError, match="max_gaussians must be"):
        result.save(tmp_path / "x.ply", max_gaussians=-1)
    assert not list(tmp_path.iterdir())


def test_a_stray_camera_and_a_pause_cost_little(result, images):
    expected, frames = score(result.splat, images), torch.cat([TRAINING, TRAINING[:1]])
    poses = CAMERAS.camera_to_world[frames].clone()
    poses[-1, :3, 3] += 100 * poses[:, :3, 3].std(0).norm()
    spoilt = run(images[frames], replace(CAMERAS[frames], camera_to_world=poses), slice(None))
    assert list(spoilt.poses.left_out) == [12] and score(spoilt.splat, images) > expected - 0.5
    paused = run(images, frames=torch.cat([TRAINING, TRAINING[4].repeat(60)]))
    assert score(paused.splat, images) > expected - 0.5


def test_frame_unit_and_order_do_not_matter(result, images):
    moved = CAMERAS.moved(random_similarity(5, scale=1000.0))
    other = run(images, moved, TRAINING[torch.randperm(12, generator=torch.Generator().manual_seed(1))])
    assert score(other.splat, images, moved) == pytest.approx(score(result.splat, images), abs=0.5)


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
    with pytest.raises(MVPError, match="could not be written"), replacing(tmp_path / "a") as file:
        file.write(b"new")
        raise OSError
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_portrait_photos_among_landscape_ones_lose_nothing(images):
    network, scores = MVPNetwork.from_pretrained("packaged", device="cpu"), []
    for turned in ([], TRAINING[::3].tolist()):
        cameras = [CAMERAS[i].quarter_turned() if i in turned else CAMERAS[i] for i in TRAINING.tolist()]
        photos = [Photo.of(images[i].rot90(int(i in turned), (1, 2))) for i in TRAINING.tolist()]
        capture = Capture(cameras, photos.__getitem__, network.device)
        scores.append(score(Job.plan(capture, network, max_gaussians=15_000).feed_forward(), images))
    assert scores[1] == pytest.approx(scores[0], abs=0.5)


def ring():
    angles = torch.arange(24) * (2 * math.pi / 24)
    eyes = torch.stack([3 * angles.cos(), 3 * angles.sin(), torch.ones(24)], dim=1)
    return looking(eyes, eyes * torch.tensor([0, 0, 1]), torch.tensor([0.0, 0, 1]).expand(24, 3), 0.8, 80, 120)


def straight_down():
    eyes = F.pad(torch.cartesian_prod(torch.linspace(-1, 1, 4), torch.linspace(-1, 1, 6)), (0, 1), value=2.6)
    up = torch.tensor([0.0, 1, 0]) * (1 - 2 * (torch.arange(24) // 6 % 2))[:, None]
    return looking(eyes, eyes * torch.tensor([1, 1, 0]), up, 0.8, 80, 120)


@pytest.mark.parametrize("walk", [ring, straight_down])
def test_a_walk_whose_axes_cancel_beats_showing_the_nearest_photo(walk):
    cameras, scene = walk(), Scene()
    images = torch.stack([scene.photograph(cameras[view]) for view in range(24)])
    splat = run(images, cameras, [view for view in range(24) if view % 12 != 8], steps=60).splat
    assert (
        psnr(render(splat, cameras[8]).over(0.0), images[8]) > max(psnr(images[view], images[8]) for view in (7, 9)) + 3
    )


def test_too_little_memory_is_found_before_any_photo_is_read(monkeypatch):
    network = MVPNetwork.from_pretrained("packaged", device="cpu")
    capture = Capture([CAMERAS[frame].resized(3000, 2000) for frame in range(15)], pytest.fail, network.device)
    monkeypatch.setattr(memory, "available", lambda device: 4 * 2**30)
    with pytest.raises(MVPError, match=r"15 views .* 4\.0 GiB is free\. Lower num_views"):
        Job.plan(capture, network, input_resolution=3000)


def failing(function, when):
    """It runs out of a GPU's memory `when` its arguments say so."""

    def limited(*arguments):
        if when(*arguments):
            raise torch.OutOfMemoryError
        return function(*arguments)

    return limited


@pytest.fixture(scope="module")
def plan():
    capture = wall.capture()
    return partial(Job.plan, capture, survey=Survey.of(capture), max_gaussians=8000)


def limit_stage_3(monkeypatch, views):
    limited = failing(Stage.forward, lambda stage, x, *_: stage.level == 2 and len(x) > views)
    monkeypatch.setattr(Stage, "forward", limited)


@pytest.mark.parametrize("raw", [False, True])
def test_stage_3_out_of_memory_is_tried_again_with_fewer_views(plan, monkeypatch, capsys, raw):
    limit_stage_3(monkeypatch, 4)
    job = plan(wall.network(), raw=raw)
    result = job.predict()[0] if raw else job.feed_forward()
    assert (len(job.inputs), job.settings.num_views, job.settings.max_gaussians) == (3, 3, 8000) and len(result)
    output = capsys.readouterr().out
    assert "trying again with 6 views, not 12" in output and "with 3 views, not 6" in output


def test_the_packaged_network_takes_smaller_windows_before_it_takes_fewer_views(plan, monkeypatch, capsys):
    limit_stage_3(monkeypatch, 7)
    monkeypatch.setattr("mvp_nerfstudio.network.windows.LEAST_WINDOW", 2)
    job = plan(MVPNetwork.from_pretrained("packaged", device="cpu"))
    assert len(job.feed_forward()) and len(job.inputs) == 15 and "views at a time, not 15" in capsys.readouterr().out


@pytest.mark.parametrize("phase", ["cull", "merge"])
def test_compaction_out_of_memory_is_tried_again_with_fewer_views_then_a_smaller_budget(
    plan, monkeypatch, capsys, phase
):
    job = plan(wall.network())
    monkeypatch.setattr(
        compaction, phase, failing(getattr(compaction, phase), lambda *_: job.settings.max_gaussians > 2000)
    )
    splat, output = job.feed_forward(), capsys.readouterr().out
    assert (
        output.index("6 views, not 12")
        < output.index("4,000 Gaussians, not 8,000")
        < output.index("2,000 Gaussians, not")
    )
    assert len(job.inputs) == 6 and 0 < len(splat) <= 2000 and job.psnr["compaction"] > 15


def test_memory_that_nothing_fits_in_ends_the_job(plan, monkeypatch):
    monkeypatch.setattr(compaction, "cull", failing(None, lambda *_: True))
    with pytest.raises(torch.OutOfMemoryError):
        plan(wall.network()).feed_forward()


@pytest.mark.parametrize("may_grow", [True, False])
def test_a_costly_budget_is_reported_and_raised_in_windows_too(plan, monkeypatch, capsys, may_grow):
    monkeypatch.setattr(PaperPredictor, "views_at_once", 6)
    monkeypatch.setattr(pipeline, "MAX_COMPACTION_COST_DB", -100)
    job = plan(wall.network(), max_gaussians=1000)
    job.settings = replace(job.settings, budget_may_grow=may_grow)
    splat, output = job.feed_forward(), capsys.readouterr().out
    assert "window by window" in output and "dB against the raw prediction" in output
    assert (len(splat) > 1000) == ("raising the budget" in output) == may_grow


def street(frames, height=54, width=96):
    cameras = street_walk(frames, height, width)
    scene = Scene(0, "street", cameras)
    return cameras, torch.stack([scene.photograph(cameras[frame]) for frame in range(frames)])


def test_a_long_walk_in_several_windows_is_as_good_as_in_one_and_raises_no_doubt(monkeypatch):
    (cameras, images), scores = street(72), []
    for at_once in (128, 16):
        monkeypatch.setattr(StereoPredictor, "views_at_once", at_once)
        result = run(images, cameras, [frame for frame in range(72) if frame % 9 != 4], steps=200, max_gaussians=8000)
        pairs = [(render(result.splat, cameras[frame]).over(0.0), images[frame]) for frame in range(4, 72, 9)]
        scores.append(sum(psnr(*pair) for pair in pairs) / len(pairs))
        assert result.poses.doubt is None and len(result.splat) <= 8000
    assert scores[1] > scores[0] - 0.5 > 22


def test_each_level_spends_more_and_a_longer_capture_gets_more():
    predictor = MVPNetwork.from_pretrained("packaged", device="cpu").predictor

    def spent(frames, quality):
        cameras = street_walk(frames, 540, 960)
        capture = Capture([cameras[frame] for frame in range(frames)], pytest.fail, torch.device("cpu"))
        settings = default_settings(capture, Viewpoints(capture.poses, torch.full([frames], 4.0)), predictor, quality)
        return torch.tensor([settings.num_views, settings.max_gaussians, settings.steps])

    assert ((spent(500, "preview") < spent(500, "default")) & (spent(500, "default") < spent(500, "best"))).all()
    assert (spent(2000, "default") / spent(500, "default")).tolist() == pytest.approx([4, 4, 4], rel=0.1)
    with pytest.raises(MVPError, match="quality must be"):
        spent(10, "good")


def test_shuffled_poses_are_a_misfit_and_a_few_distant_ones_only_a_doubt():
    cameras, scene = orbit(16, 150, 220, degrees=200), Scene()
    photos = [Photo.of(scene.photograph(cameras[view])) for view in range(16)]

    def verdict(frames, poses):
        capture = Capture([cameras[i] for i in poses], lambda i: photos[frames[i]], torch.device("cpu"))
        return judge_poses(capture, Survey.of(capture).agreement)

    assert verdict(range(16), range(16)).doubt is None and verdict(range(16), Random(0).sample(range(16), 16)).misfit
    assert (sparse := verdict([0, 7, 15], [0, 7, 15])).doubt and not sparse.misfit
