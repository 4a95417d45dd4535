"""Runs and weights that commit 1b66ea9 made of the tests' capture. They are never written again."""

import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from nerfstudio.utils.eval_utils import eval_setup

from mvp_nerfstudio import MVPNetwork
from mvp_nerfstudio.training.procedural import Scene, orbit
from tests.helpers import read_ply, relative_error
from tests.plugin.commands import evaluate, run, train

RELEASED = Path(__file__).parent / "released_runs"


@pytest.fixture
def runs(capture_dir, tmp_path):
    shutil.copytree(capture_dir, tmp_path / "scene")
    return shutil.copytree(RELEASED, tmp_path / "outputs" / "scene")


def test_a_splat_opens_from_python_scores_as_it_did_and_is_refined_further(runs, tmp_path):
    config = runs / "mvp" / "splat" / "config.yml"
    stored = torch.load(next(config.parent.glob("*/*.ckpt")), weights_only=True)["pipeline"]["splat"]
    assert torch.equal(eval_setup(config)[1].model.splat.means, stored["means"])
    assert evaluate(config)["psnr"] == pytest.approx(22.164, abs=0.01)
    options = "--load-dir", config.parent, "--max-num-iterations", 150, "--timestamp", "z"
    assert evaluate(train(tmp_path / "scene", tmp_path, *options)[0])["psnr"] > 22.5


def test_a_raw_run_predicts_no_worse_than_it_did(runs):
    assert evaluate(runs / "mvp" / "raw" / "config.yml")["psnr"] > 16.0


@pytest.mark.parametrize("kind", ["paper", "stereo"])
def test_a_networks_run_exports_and_resumes(runs, tmp_path, kind):
    folder = runs / "mvp-network" / kind
    run("ns-export", "gaussian-splat", "--load-config", folder / "config.yml", "--output-dir", tmp_path)
    assert 1000 < len(read_ply(tmp_path / "splat.ply")) <= 2000
    options = "--data", "scene", "--load-dir", folder / "nerfstudio_models", "--max-num-iterations", 5
    output = run("ns-train", "mvp-network", *options, cwd=tmp_path)
    assert "at step 3." in output and "Saved at step 5 of 5, with 0 skipped" in output


@pytest.mark.parametrize("kind", ["paper", "stereo"])
def test_weights_load_whole(kind):
    path = RELEASED / "mvp-network" / kind / "network.safetensors"
    stored, loaded = safetensors.torch.load_file(path), MVPNetwork.from_pretrained(path, device="cpu").state_dict()
    assert stored.keys() == loaded.keys() and all(torch.equal(stored[name], loaded[name]) for name in stored)


def test_weights_of_the_papers_kind_predict_what_they_did():
    network = MVPNetwork.from_pretrained(RELEASED / "mvp-network" / "paper" / "network.safetensors", device="cpu")
    cameras, expected = orbit(4, 32, 48, degrees=40), safetensors.torch.load_file(RELEASED / "predictions.safetensors")
    images = torch.stack([Scene().photograph(cameras[view]) for view in range(4)])
    found = network.predict(images, cameras.intrinsics, cameras.camera_to_world, precision="float32")[::97]
    assert all(relative_error(tensor, expected[f"paper.{name}"]) < 1e-4 for name, tensor in found.tensors().items())
