import hashlib
import json
import os
import re
import shlex
import shutil
import signal

import numpy as np
import pytest
import torch

from mvp_nerfstudio.evaluation.metrics import psnr
from mvp_nerfstudio.geometry.cameras import Cameras, flip_opengl
from mvp_nerfstudio.render import render
from mvp_nerfstudio.weight_sources import PACKAGED
from tests.helpers import read_ply
from tests.plugin.commands import Command, checkpoint, evaluate, picture, run, summary, train
from tests.plugin.layouts import edit_transforms

QUICK = "--max-num-iterations", 0, "--pipeline.datamanager.num-views", 6


def frames_in_run(config, capture_dir):
    """Each frame's name, camera in the run's frame, and photo."""
    meta = json.loads((capture_dir / "transforms.json").read_text())
    moved = json.loads((config.parent / "dataparser_transforms.json").read_text())
    for frame in meta["frames"]:
        pose = torch.eye(4)
        pose[:3] = flip_opengl(torch.tensor(moved["transform"]) @ torch.tensor(frame["transform_matrix"]))
        pose[:3, 3] *= moved["scale"]
        camera = Cameras(torch.tensor([meta[key] for key in ("fl_x", "fl_y", "cx", "cy")]), pose, meta["h"], meta["w"])
        yield str(capture_dir / frame["file_path"]), camera, picture(capture_dir / frame["file_path"])


def test_the_run_says_and_records_what_it_did(trained, capture_dir):
    config, output = trained
    for text in ("not the paper's model", "22 at 160x112", "after prediction", "after compaction", "after refinement"):
        assert text in output
    assert summary(config)["weights"] == {
        "source": "packaged",
        "sha256": hashlib.sha256(PACKAGED.read_bytes()).hexdigest(),
    }
    held_out, evaluated = summary(config)["held_out"], evaluate(config)
    assert all(held_out[name] == pytest.approx(evaluated[name], abs=0.01) for name in ("psnr", "psnr_matched", "ssim"))
    assert f"Held out  {held_out['psnr']:.2f} dB, {held_out['psnr_matched']:.2f} dB with exposure" in output
    assert checkpoint(config).stat().st_size < 160 * summary(config)["gaussians"]
    assert sorted(path.name for path in capture_dir.iterdir()) == ["images", "transforms.json"]


def test_the_suggested_export_scores_as_ns_eval_does_and_has_no_holes(trained, capture_dir):
    config, output = trained
    run(*shlex.split(next(line for line in output.splitlines() if "ns-export" in line)))
    splat, frames = read_ply(config.parent / "splat.ply"), list(frames_in_run(config, capture_dir))
    scores = [
        psnr(render(splat, camera).over(0.0), photo)
        for name, camera, photo in frames
        if name not in summary(config)["inputs"]
    ]
    assert (
        len(scores) == 2 and np.mean(scores) == pytest.approx(evaluate(config)["psnr"], abs=0.02) and min(scores) > 25
    )
    for zoom in (1, 2):
        covered = torch.stack(
            [render(splat, camera.resized(112 * zoom, 160 * zoom)).accumulation for _, camera, _ in frames]
        )
        assert (covered >= 0.98).float().mean() >= 0.99


def test_a_preview_spends_less_and_options_still_override(trained, capture_dir, tmp_path):
    options = "--quality", "preview", "--pipeline.model.sh-degree", 1, "--pipeline.model.match-exposure", False
    usual, preview = (summary(run[0])["settings"] for run in (trained, train(capture_dir, tmp_path, *options)))
    assert preview["steps"] < usual["steps"] and preview["max_gaussians"] < usual["max_gaussians"]
    assert preview["sh_degree"] == 1 and usual["match_exposure"] and not preview["match_exposure"]


def test_help_leads_with_the_levels():
    text = run("ns-train", "mvp", "--help")
    assert text.index("Most runs need only") < text.index("Experiment timestamp")


def test_ns_render_dataset_draws_the_held_out_photos(trained, tmp_path):
    run("ns-render", "dataset", "--load-config", trained[0], "--output-path", tmp_path)
    drawn = list((tmp_path / "test" / "rgb").iterdir())
    assert len(drawn) == 2 and all(
        psnr(picture(path), picture(tmp_path / "test" / "gt-rgb" / path.name)) > 25 for path in drawn
    )


def test_ns_render_interpolate_writes_a_video(trained, tmp_path):
    run("ns-render", "interpolate", "--load-config", trained[0], "--output-path", tmp_path / "a.mp4")
    assert (tmp_path / "a.mp4").stat().st_size > 5000


def render_path(config, capture_dir, folder, status=0, **path):
    _, camera, photo = next(frames_in_run(config, capture_dir))
    fov = float(2 * torch.atan(56 / camera.intrinsics[1]).rad2deg())
    keyframe = {"camera_to_world": flip_opengl(camera.camera_to_world).flatten().tolist(), "fov": fov}
    path = {"render_height": 112, "render_width": 160, "seconds": 1, "camera_path": [keyframe]} | path
    (folder / "path.json").write_text(json.dumps(path))
    options = (
        "--camera-path-filename",
        "path.json",
        "--output-path",
        "out.mp4",
        "--output-format",
        "images",
        "--image-format",
        "png",
    )
    output = run("ns-render", "camera-path", "--load-config", config, *options, status=status, cwd=folder)
    return output if status else (picture(folder / "out" / "00000.png"), photo)


@pytest.mark.parametrize("kind", ["perspective", "fisheye"])
def test_a_camera_path_shows_the_photo(trained, capture_dir, tmp_path, kind):
    drawn, photo = render_path(trained[0], capture_dir, tmp_path, camera_type=kind)
    assert psnr(drawn[:, 36:76, 60:100], photo[:, 36:76, 60:100]) > 22


def test_an_empty_crop_shows_its_colour(trained, capture_dir, tmp_path):
    crop = {
        "crop_bg_color": {"r": 255, "g": 0, "b": 0},
        "crop_center": [900.0] * 3,
        "crop_scale": [1.0] * 3,
        "crop_rot": [0.0] * 3,
    }
    assert render_path(trained[0], capture_dir, tmp_path, crop=crop)[0].mean((1, 2)).tolist() == [1, 0, 0]


def test_a_stereo_path_is_refused(trained, capture_dir, tmp_path):
    assert "cannot be drawn" in render_path(trained[0], capture_dir, tmp_path, status=1, camera_type="vr180")


def test_held_out_frames_are_never_read_and_shared_ones_are_trained_on(copied, tmp_path):
    names = [f"images/{path.name}" for path in sorted((copied / "images").iterdir())]
    split = {"train_filenames": names[:7], "val_filenames": names[6:], "test_filenames": names[6:7]}
    edit_transforms(copied, lambda meta: meta.update(split))
    for name in names[7:]:
        os.truncate(copied / name, 500)
    config, _ = train(copied, tmp_path, "--max-num-iterations", 10)
    assert summary(config)["inputs"] == [str(copied / name) for name in names[:7]]
    assert evaluate(config)["psnr"] > 18


def test_zero_steps_give_the_feed_forward_splat_and_a_run_can_go_on_from_it(capture_dir, tmp_path):
    first, _ = train(capture_dir, tmp_path, *QUICK, "--pipeline.model.sh-degree", 0, "--timestamp", "a")
    run("ns-export", "gaussian-splat", "--load-config", first, "--output-dir", tmp_path)
    _, camera, photo = next(frames_in_run(first, capture_dir))
    exported = read_ply(tmp_path / "splat.ply")
    assert exported.sh_degree == 0 and (render(exported, camera).over(0.0).mean() - photo.mean()).abs() < 0.05
    assert len(summary(first)["inputs"]) == 6 and "refinement" not in summary(first)["psnr"]
    options = (
        "--load-dir",
        checkpoint(first).parent,
        "--max-num-iterations",
        150,
        "--timestamp",
        "b",
        "--vis",
        "tensorboard",
    )
    second, output = train(capture_dir, tmp_path, *options)
    assert summary(first)["settings"]["steps"] == 0 and summary(second)["settings"]["steps"] == 150
    assert "Predicting" not in output and evaluate(second)["psnr"] > evaluate(first)["psnr"] + 1
    assert list(second.parent.glob("events.out.tfevents.*"))


def test_a_raw_run_predicts_again_and_is_never_exported(capture_dir, narrow_network, tmp_path):
    weights = tmp_path / "narrow.safetensors"
    narrow_network.save(weights)
    config, _ = train(
        capture_dir, tmp_path, *QUICK, "--pipeline.model.output", "raw", "--pipeline.model.weights", weights.name
    )
    frames = {name: rest for name, *rest in frames_in_run(config, capture_dir)}
    cameras, images = zip(*(frames[name] for name in summary(config)["inputs"]), strict=True)
    gaussians = narrow_network.predict(
        torch.stack(images),
        torch.stack([c.intrinsics for c in cameras]),
        torch.stack([c.camera_to_world for c in cameras]),
    )
    drawn, _ = render_path(config, capture_dir, tmp_path)
    assert psnr(render(gaussians, next(iter(frames.values()))[0]).over(1.0), drawn) > 25
    held_out = [frames[str(capture_dir / "images" / f"frame_{number:05d}.png")] for number in (12, 23)]
    expected = np.mean([psnr(render(gaussians, camera).over(1.0), photo) for camera, photo in held_out])
    assert evaluate(config)["psnr"] == pytest.approx(expected, abs=0.1)
    assert checkpoint(config).stat().st_size < 400_000
    assert "view-dependent opacity" in run(
        "ns-export", "gaussian-splat", "--load-config", config, "--output-dir", tmp_path, status=1
    )
    assert not list(tmp_path.glob("*.ply"))
    shutil.copy(PACKAGED, weights)
    assert "have changed" in run("ns-eval", "--load-config", config, status=1)


@pytest.mark.parametrize("signals", [[signal.SIGINT] * 2, [signal.SIGTERM]])
def test_an_interruption_saves_the_result_so_far(trained, capture_dir, tmp_path, signals):
    """It also shows that nerfstudio's own table of progress works."""
    options = "--load-dir", trained[0].parent, "--max-num-iterations", 10**6, "--logging.local-writer.enable", True
    start = summary(trained[0])["steps"]
    with Command("ns-train", "mvp", "--data", capture_dir, *options, cwd=tmp_path) as command:
        command.wait_for(f"{start + 20} (0.")
        for kind in signals:
            os.kill(command.process.pid, kind)
        step = int(re.search(r"Saved at step (\d+)", command.finish(130))[1])
    config = next(tmp_path.glob("outputs/*/mvp/*/config.yml"))
    assert step >= start + 20 and checkpoint(config).name == f"step-{step:09d}.ckpt" and evaluate(config)["psnr"] > 20


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: state.update(format_version=2), "Upgrade"),
        (lambda state: state["splat"].pop("log_scales"), "log_scales"),
    ],
)
def test_a_newer_or_incomplete_checkpoint_is_refused(trained, capture_dir, tmp_path, spoil, message):
    stored = torch.load(checkpoint(trained[0]), weights_only=True)
    spoil(stored["pipeline"])
    torch.save(stored, tmp_path / "spoilt.ckpt")
    assert message in train(capture_dir, tmp_path, "--load-checkpoint", "spoilt.ckpt", status=1)[1]


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda folder: os.truncate(folder / "transforms.json", 100), [], "transforms.json"),
        (
            lambda folder: os.truncate(folder / "images" / "frame_00002.png", 500),
            [],
            "frame_00002.png could not be read",
        ),
        (
            lambda folder: edit_transforms(folder, lambda meta: meta.update(camera_model="EQUIRECTANGULAR")),
            [],
            "EQUIRECT",
        ),
        (lambda folder: None, ["--pipeline.model.weights", "absent.pt"], "no weights file"),
        (lambda folder: None, ["--pipeline.datamanager.num-views", 1], "num_views must be from 2"),
    ],
)
def test_bad_input_ends_with_one_message(copied, tmp_path, spoil, options, message):
    spoil(copied)
    assert message in train(copied, tmp_path, *options, status=1)[1]
    assert not (tmp_path / "outputs").exists()
