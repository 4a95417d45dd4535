"""Accidents, and runs that have travelled."""

import json
import os
import pkgutil
import resource
import shutil
import signal
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
import torch
from nerfstudio.cameras.cameras import Cameras as HostCameras
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.engine.trainer import TrainerConfig
from nerfstudio.utils.eval_utils import eval_setup

from mvp_nerfstudio.plugin.checkpoints import check_checkpoint
from mvp_nerfstudio.plugin.trainer import MVPTrainerConfig
from tests.helpers import read_ply
from tests.plugin.commands import Command, checkpoint, evaluate, run, summary, train
from tests.plugin.layouts import OPENCV, edit_transforms

SMALL = "--pipeline.model.max-gaussians", 5000, "--pipeline.datamanager.num-views", 8
STORED = Path(__file__).parent / "stored_run"


@pytest.fixture
def moved(trained, tmp_path):
    return shutil.copytree(trained[0].parent, tmp_path / "elsewhere") / "config.yml"


def test_the_stored_run_opens_without_its_capture(tmp_path):
    """It was written in format 1. Every later version must open it, so it is never written again."""
    config = shutil.copytree(STORED, tmp_path / "run") / "config.yml"
    (config.parent / "nerfstudio_models" / ".DS_Store").touch()
    run("ns-export", "gaussian-splat", "--load-config", "run/config.yml", "--output-dir", ".", cwd=tmp_path)
    stored = torch.load(next(STORED.glob("*/*.ckpt")), weights_only=True)["pipeline"]["splat"]
    assert all(torch.equal(tensor, stored[name]) for name, tensor in read_ply(tmp_path / "splat.ply").tensors().items())
    assert "could not be read" in run("ns-eval", "--load-config", config, status=1)


def test_a_run_that_moves_with_its_capture_finds_it_whatever_became_of_the_poses(copied, tmp_path):
    (tmp_path / "before").mkdir()
    config, _ = train(
        copied.rename(tmp_path / "before" / "scene"), tmp_path / "before", *SMALL, "--max-num-iterations", 0
    )
    expected = evaluate(config)["psnr"]
    after = (tmp_path / "before").rename(tmp_path / "after")
    (after / "scene" / "transforms.json").unlink()
    assert evaluate(next(after.glob("outputs/*/*/*/config.yml")))["psnr"] == expected > 15


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("spoil", [lambda path: os.truncate(path, 5000), flip_a_bit])
def test_a_damaged_checkpoint_is_refused_by_name(moved, capture_dir, tmp_path, spoil):
    spoil(checkpoint(moved))
    named = f"{checkpoint(moved)} is damaged"
    assert named in run("ns-eval", "--load-config", moved, status=1)
    assert named in train(capture_dir, tmp_path, "--load-dir", moved.parent, status=1)[1]


@pytest.mark.parametrize("accident", ["kill", "full disk"])
def test_the_last_result_outlives_an_accident_and_a_run_goes_on_from_it(copied, tmp_path, accident):
    options = *SMALL, "--max-num-iterations", 10**6, "--steps-per-save", 1, "--timestamp", "a"
    with Command("ns-train", "mvp", "--data", copied, *options, cwd=tmp_path) as command:
        command.wait_for("Refining")
        if accident == "kill":
            os.kill(command.process.pid, signal.SIGKILL)
            command.finish(-signal.SIGKILL)
        else:
            psutil.Process(command.process.pid).rlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
            assert "could not be written (OSError: [Errno 27]" in command.finish(1)
    first = next(tmp_path.glob("outputs/*/mvp/a/config.yml"))
    # With fewer photos, nerfstudio's frame is another one.
    edit_transforms(copied, lambda meta: meta.update(frames=meta["frames"][:12]))
    second, output = train(
        copied,
        tmp_path,
        "--load-dir",
        first.parent / "nerfstudio_models",
        "--max-num-iterations",
        5,
        "--timestamp",
        "b",
    )
    assert "Predicting" not in output and min(evaluate(first)["psnr"], evaluate(second)["psnr"]) > 15.5


def test_using_a_runs_settings_again_keeps_it_and_gives_the_same_splat(capture_dir, tmp_path):
    first, _ = train(capture_dir, tmp_path, *SMALL, "--max-num-iterations", 20, "--timestamp", "a")
    run("ns-train", "mvp", "--load-config", first)
    splats = [
        torch.load(path, weights_only=True)["pipeline"]["splat"] for path in tmp_path.glob("outputs/*/*/*/*/*.ckpt")
    ]
    assert len(splats) == 2 and all(torch.equal(splats[0][name], splats[1][name]) for name in splats[0])


def test_a_splat_is_not_refined_against_poses_that_were_solved_again(trained, copied, tmp_path):
    def turn(meta):
        for frame in meta["frames"]:
            frame["transform_matrix"] = np.array(frame["transform_matrix"])[[1, 2, 0, 3]].tolist()

    edit_transforms(copied, turn)
    assert "solved again" in train(copied, tmp_path, "--load-dir", trained[0].parent, status=1)[1]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_rerun_under_the_same_timestamp_leaves_the_run_as_it_was(trained, capture_dir, tmp_path):
    kept = shutil.copytree(trained[0].parent, tmp_path / "outputs" / "scene" / "mvp" / "a")
    before = contents(kept)
    output = train(capture_dir, tmp_path, "--experiment-name", "scene", "--timestamp", "a", status=1)[1]
    assert "holds another run's result" in output and contents(kept) == before


def test_runs_that_start_together_never_share_a_folder(capture_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(TrainerConfig, "set_timestamp", lambda config: setattr(config, "timestamp", "now"))
    configs = [MVPTrainerConfig(output_dir=tmp_path) for _ in range(3)]
    for config in configs:
        config.pipeline.datamanager.data = capture_dir
        config.set_timestamp()
        config.save_config()
    assert [config.get_base_dir().name for config in configs] == ["now", "now-2", "now-3"]
    options = "--output-dir", tmp_path, "--timestamp", "now"
    assert "Another run is at work" in train(capture_dir, tmp_path, *options, status=1)[1]
    assert len(list(tmp_path.glob("*/mvp/*/config.yml"))) == 3


def signalling(target, kinds):
    """A set-up for a command, which gets these signals whenever it calls `target`."""
    real = pkgutil.resolve_name(target)

    def call(*arguments, **options):
        for kind in kinds:
            signal.raise_signal(kind)
        return real(*arguments, **options)

    mock.patch(target, call).start()


@pytest.mark.parametrize(
    "during",
    [
        "mvp_nerfstudio.plugin.trainer.replacing",
        "nerfstudio.utils.writer.setup_event_writer",
        "mvp_nerfstudio.pipeline.check_memory",
    ],
)
def test_ctrl_c_before_the_first_result_leaves_nothing(capture_dir, tmp_path, during):
    interrupt = partial(signalling, during, [signal.SIGINT])
    with Command("ns-train", "mvp", "--data", capture_dir, cwd=tmp_path, prepare=interrupt) as command:
        assert "Interrupted. Nothing to save yet." in command.finish(130)
    assert list(tmp_path.iterdir()) == []


def test_no_number_of_signals_cuts_a_save_short(trained, capture_dir, tmp_path):
    interrupt = partial(signalling, "torch.save", [signal.SIGINT, signal.SIGINT, signal.SIGTERM])
    options = "--data", capture_dir, "--load-dir", trained[0].parent
    with Command("ns-train", "mvp", *options, cwd=tmp_path, prepare=interrupt) as command:
        assert f"Saved at step {summary(trained[0])['steps']} in" in command.finish(130)
    check_checkpoint(*tmp_path.glob("outputs/*/*/*/*/*.ckpt"))


def test_the_partial_file_of_a_killed_run_goes_when_the_run_is_next_used(trained, capture_dir, tmp_path):
    options = "--data", capture_dir, "--load-dir", trained[0].parent
    kill = partial(signalling, "torch.save", [signal.SIGKILL])
    with Command("ns-train", "mvp", *options, cwd=tmp_path, prepare=kill) as command:
        command.finish(-signal.SIGKILL)
    (left,) = tmp_path.rglob("*.partial")
    run("ns-eval", "--load-config", left.parent / "config.yml", status=1)
    assert not left.exists()


def test_the_viewers_background_changes_no_score(trained):
    model = eval_setup(trained[0])[1].model
    model.splat = model.splat[::50]
    camera = HostCameras(torch.eye(4)[None, :3], 9.0, 9.0, 8.0, 8.0, 16, 16)
    before = model.get_outputs_for_camera(camera)
    model.set_background(torch.ones(3))
    assert before["accumulation"].min() < 0.5 and torch.equal(
        model.get_outputs_for_camera(camera)["rgb"], before["rgb"]
    )


def test_poses_with_the_wrong_axes_are_no_success(copied, trained, tmp_path):
    def flip(meta):
        for frame in meta["frames"]:
            frame["transform_matrix"] = (np.array(frame["transform_matrix"]) * OPENCV).tolist()

    edit_transforms(copied, flip)
    config, output = train(copied, tmp_path, *SMALL, "--max-num-iterations", 0, status=1)
    assert "The poses do not fit the photos" in output and "Next:" not in output
    assert summary(config)["poses"]["agreement"] < 0.05 < 0.4 < summary(trained[0])["poses"]["agreement"]
    assert "y and z axes negated" in output and "Warning" not in trained[1].split("Weights")[1]


def test_no_odd_camera_raises_in_the_viewers_thread(trained):
    model = eval_setup(trained[0])[1].model
    for kind in (CameraType.PERSPECTIVE, CameraType.FISHEYE, CameraType.EQUIRECTANGULAR):
        for focal, pose, side in (
            (1e-9, 1, 9),
            (1e12, 1, 9),
            (float("nan"), 1, 9),
            (9.0, 0, 9),
            (9.0, torch.nan, 9),
            (9.0, 1, 1),
        ):
            camera = HostCameras((pose * torch.eye(4))[None, :3], focal, focal, 4.0, 4.0, side, side, camera_type=kind)
            assert model.get_outputs_for_camera(camera)["rgb"].shape == (side, side, 3)


def test_a_newer_record_of_the_frames_is_refused(moved):
    (moved.parent / "frames.json").write_text(json.dumps({"format_version": 2}))
    assert "frames.json is in format 2" in run("ns-eval", "--load-config", moved, status=1)


def test_solving_that_is_killed_and_then_interrupted_leaves_nothing(capture_dir, tmp_path):
    photos, output = shutil.copytree(capture_dir / "images", tmp_path / "photos"), tmp_path / "scene"
    for kind, status, left in [(signal.SIGKILL, -9, 1), (signal.SIGINT, 130, 0)]:
        stop = partial(signalling, "mvp_nerfstudio.capture.solving.solve.from_photos", [kind])
        with Command("ns-mvp", "poses", photos, output, prepare=stop) as command:
            command.finish(status)
        assert len(list(output.iterdir())) == left
