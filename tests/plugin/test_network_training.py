import json
import os
import shutil
import signal

import numpy as np
import psutil
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import yaml
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.scripts.train import train_loop
from PIL import ExifTags, Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mvp_nerfstudio import cli
from mvp_nerfstudio.capture.finding import find_scenes
from mvp_nerfstudio.plugin.scenes import Opener
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.training.procedural import Scene, orbit
from mvp_nerfstudio.weight_sources import PACKAGED
from tests.helpers import read_ply
from tests.plugin.commands import Command, checkpoint, in_processes, run, train

SMALL = "--recipe.image-size", 64, 48, "--recipe.input-views", 4, "--recipe.target-views", 2, "--recipe.warmup-steps", 2
# Starting workers takes an import of nerfstudio, so only one test does.
NO_WORKERS = "--pipeline.datamanager.workers", 0


def command(data, folder, stamp, *options):
    return "ns-train", "mvp-network", "--data", data, "--output-dir", folder, "--timestamp", stamp, *options


def run_dir(folder, stamp):
    (path,) = folder.glob(f"*/mvp-network/{stamp}")
    return path


def weights(folder, stamp):
    return safetensors.torch.load_file(run_dir(folder, stamp) / "network.safetensors")


def same(ours, theirs):
    return ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)


@pytest.fixture(scope="module")
def scenes(capture_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    shutil.copytree(capture_dir, folder / "a" / "first")
    cli.scene(folder / "second", kind="table", frames=12, width=48, height=64)
    return folder


@pytest.fixture(scope="module")
def taught(scenes, tmp_path_factory):
    folder, before = tmp_path_factory.mktemp("taught"), set(scenes.rglob("*"))
    options = "--max-num-iterations", 12, "--steps-per-eval-all-images", 6, "--logging.local-writer.enable", True
    output = run(*command(scenes, folder, "run", *SMALL, *NO_WORKERS, *options))
    assert set(scenes.rglob("*")) == before and (folder / scenes.name).is_dir()
    return run_dir(folder, "run"), output


def test_tensorboard_shows_the_loss_the_held_out_score_and_pictures(taught):
    events = EventAccumulator(str(taught[0])).Reload()
    scores = events.Scalars("Held-out/psnr")
    assert [score.step for score in scores] == [0, 6, 12] and scores[-1].value > scores[0].value
    assert [loss.step for loss in events.Scalars("Train/total")] == [10, 12]
    assert len(events.Tags()["images"]) == 2 and "Saved at step 12 of 12, with 0 skipped" in taught[1]


def test_the_run_opens_in_the_stock_commands(taught, tmp_path):
    config = "--load-config", taught[0] / "config.yml"
    run("ns-eval", *config, "--output-path", tmp_path / "scores.json")
    assert json.loads((tmp_path / "scores.json").read_text())["results"]["psnr"] > 8
    run("ns-export", "gaussian-splat", *config, "--output-dir", tmp_path)
    assert len(read_ply(tmp_path / "splat.ply")) > 1000


def test_its_weights_predict_at_the_size_they_know(taught, capture_dir, tmp_path):
    options = "--pipeline.model.weights", taught[0] / "network.safetensors", "--pipeline.model.output", "raw"
    assert "Views     4 at 64x45" in train(capture_dir, tmp_path, *options)[1]


def test_fine_tuning_starts_from_the_weights_given(tmp_path):
    options = "--pipeline.model.weights", "packaged", "--max-num-iterations", 1, "--recipe.learning-rate", 1e-9
    assert "recipe packaged-tune" in run(*command("procedural", tmp_path, "run", *SMALL, *options))
    for name, tensor in safetensors.torch.load_file(PACKAGED).items():
        torch.testing.assert_close(weights(tmp_path, "run")[name], tensor.float())
    run(
        "ns-export",
        "gaussian-splat",
        "--load-config",
        run_dir(tmp_path, "run") / "config.yml",
        "--output-dir",
        tmp_path,
    )
    assert len(read_ply(tmp_path / "splat.ply")) > 10_000


def test_a_stopped_or_killed_run_with_workers_and_a_broken_scene_ends_on_the_same_weights(tmp_path):
    data = tmp_path / "data"
    (data / "broken").mkdir(parents=True)
    (data / "broken" / "transforms.json").write_text("{")
    # Only a Numba kernel can tell that such photos are to be turned, and it does not run in a plain fork.
    cli.scene(data / "turned", frames=12, width=96, height=64)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 3
    for path in (data / "turned" / "images").iterdir():
        Image.open(path).rotate(180).save(path, exif=exif)
    options = *SMALL, "--preset", "packaged", "--max-num-iterations", 18, "--steps-per-save", 2
    output = run(*command(data, tmp_path, "whole", *options, *NO_WORKERS))
    assert output.count(f"Left out: The scene {data / 'broken'} cannot") == 1 and "as unusable: 1." in output
    for turn, (stop, status) in enumerate([(signal.SIGTERM, 130), (signal.SIGKILL, -9), (signal.SIGINT, 130)]):
        words = command(data, tmp_path, "stopped", *options, "--steps-per-eval-all-images", 3)
        with Command(*words, "--pipeline.datamanager.workers", int(turn == 0)) as running:
            running.wait_for("on held-out frames", times=2)
            # As a terminal or a scheduler does, to the workers too.
            job = psutil.Process(running.process.pid)
            for process in (*job.children(recursive=True), job):
                process.send_signal(stop)
            assert ("Going on from" in running.finish(status)) == (turn > 0)
        assert not same(weights(tmp_path, "stopped"), weights(tmp_path, "whole"))
    run(*command(data, tmp_path, "last", *NO_WORKERS, "--load-dir", run_dir(tmp_path, "stopped") / "nerfstudio_models"))
    assert same(weights(tmp_path, "last"), weights(tmp_path, "whole"))


def test_a_finished_run_is_not_started_again_over_its_weights(taught):
    before = (taught[0] / "network.safetensors").read_bytes()
    assert "has taken 12 of its 12 steps" in run(
        "ns-train", "mvp-network", "--load-config", taught[0] / "config.yml", status=1
    )
    assert (taught[0] / "network.safetensors").read_bytes() == before


def _rank(rank, config, meeting):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=2)
    train_loop(rank, 2, config, rank)
    dist.destroy_process_group()


def test_two_ranks_of_the_trainer_equal_one(capture_dir, tmp_path):
    """nerfstudio's launcher insists on CUDA, so the test starts its per-rank function itself."""
    options = (
        "--max-num-iterations",
        2,
        "--recipe.batch-size",
        2,
        "--recipe.precision",
        "float32",
        "--recipe.optimizer",
        "adamw",
    )
    run(*command(capture_dir, tmp_path, "one", *SMALL, *options))
    config = yaml.load((run_dir(tmp_path, "one") / "config.yml").read_text(), yaml.Loader)
    config.timestamp = "two"
    config.save_config()
    in_processes(_rank, *((rank, config, (tmp_path / "meeting").as_uri()) for rank in (0, 1)))
    one, two = (
        torch.load(checkpoint(run_dir(tmp_path, stamp) / "config.yml"))["pipeline"]["training"]["optimiser"]
        for stamp in ("one", "two")
    )
    first, second = (torch.cat([state["exp_avg"].flatten() for state in each.values()]) for each in (one, two))
    assert (first - second).norm() < 0.01 * first.norm()


def test_a_run_whose_scenes_are_all_unreadable_stops_by_name_and_the_work_is_saved(scenes, tmp_path):
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad" / "transforms.json").write_text("{")
    (tmp_path / "list.txt").write_text("\ufeffbad\r\n\r\n", "utf8")
    options = "--pipeline.datamanager.eval-data", scenes / "second", *SMALL
    output = run(*command(tmp_path / "list.txt", tmp_path, "run", *options), status=1)
    assert f"in a row could not be made. The scene {tmp_path / 'bad'} cannot" in output and weights(tmp_path, "run")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--machine.num-devices", 2, "--machine.device-type", "cpu"], "only on CUDA"),
        (["--preset", "phase3"], "needs trained ones"),
        (["--recipe.min-zoom", 2], "min_zoom must be"),
    ],
)
def test_what_cannot_run_is_refused(options, message, capture_dir, tmp_path):
    assert message in run(*command(capture_dir, tmp_path, "run", *options), status=1)
    assert list(tmp_path.iterdir()) == []


def test_scenes_are_found_in_folders_and_lists(scenes, tmp_path):
    assert find_scenes(scenes) == [scenes / "a" / "first", scenes / "second"]
    assert find_scenes(scenes / "second") == [scenes / "second"]
    with pytest.raises(MVPError, match="holds no captures"):
        find_scenes(tmp_path)
    (tmp_path / "list.txt").write_text("absent")
    with pytest.raises(MVPError, match="absent, which does not exist"):
        find_scenes(tmp_path / "list.txt")


@pytest.mark.parametrize("suffix", [".png", ".npy"])
def test_a_captures_depth_comes_in_the_unit_of_its_poses(suffix, tmp_path):
    cli.scene(tmp_path, frames=4, width=64, height=48)
    meta, cameras, scene = json.loads((tmp_path / "transforms.json").read_text()), orbit(4, 48, 64), Scene()
    for index, frame in enumerate(meta["frames"]):
        millimetres, frame["depth_file_path"] = 1000 * scene.depth(cameras[index]).numpy(), f"{index}{suffix}"
        if suffix == ".npy":
            np.save(tmp_path / frame["depth_file_path"], millimetres)
        else:
            Image.fromarray(millimetres.round().astype(np.uint16)).save(tmp_path / frame["depth_file_path"])
    (tmp_path / "transforms.json").write_text(json.dumps(meta))
    capture = Opener(NerfstudioDataParserConfig(), 64, with_depth=True)(tmp_path)[0]
    scale = (capture.poses[0, :3, 3] - capture.poses[1, :3, 3]).norm() / (
        cameras.centres[0] - cameras.centres[1]
    ).norm()
    torch.testing.assert_close(capture.frame(1, 64)[1].depth / scale, scene.depth(cameras[1]), atol=1e-3, rtol=0)
