import os
from dataclasses import replace

import pytest
import safetensors.torch
import torch

from mvp_nerfstudio import MVPNetwork
from mvp_nerfstudio.evaluation.metrics import psnr
from mvp_nerfstudio.network.config import PRESETS, RELEASED
from mvp_nerfstudio.render import render
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.training.procedural import Scene, orbit
from mvp_nerfstudio.weight_sources import locate
from tests.helpers import golden_error
from tests.hub import serving


@pytest.fixture(scope="module")
def released_file(paper_network, tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "mvp.pt"
    tensors = {f"module._orig_mod.{name}": tensor for name, tensor in paper_network.state_dict().items()}
    torch.save({"ema": tensors | {"loss_computer.vgg.weight": torch.ones(3)}, "step": 7}, path)
    yield path
    path.unlink()


def test_the_released_layout_is_downloaded_and_then_needs_no_hub(released_file, tmp_path):
    with serving(released_file, tmp_path / "cache") as hub:
        network = MVPNetwork.from_pretrained("auto", device="cpu")
        assert network.config == RELEASED and golden_error(network, "paper", "float32") < 2e-5
        hub.status, hub.asked = 500, 0
        assert locate("released") == network.origin and not hub.asked


@pytest.fixture
def hub(tmp_path):
    (tmp_path / "served").write_bytes(b"PK\3\4 and no more")
    with serving(tmp_path / "served", tmp_path / "cache") as server:
        yield server


@pytest.mark.parametrize(("status", "reason"), [(403, "403"), (None, "Timeout"), (200, "truncated")])
def test_auto_falls_back_and_says_why(hub, capsys, monkeypatch, status, reason):
    monkeypatch.setattr("mvp_nerfstudio.hub.HUB_TIMEOUT_SECONDS", 60 if status else 0.1)
    hub.status = status
    assert MVPNetwork.from_pretrained("auto").origin.source == "packaged"
    output = capsys.readouterr().out
    assert "not the paper's model" in output and reason in output


def test_a_named_source_never_falls_back(hub):
    hub.status = 403
    with pytest.raises(MVPError, match="could not be downloaded"):
        MVPNetwork.from_pretrained("released")
    with pytest.raises(MVPError, match="no weights file at"):
        MVPNetwork.from_pretrained("relased")


def test_saved_weights_describe_themselves(narrow_network, tmp_path):
    narrow_network.save(tmp_path / "narrow.safetensors")
    loaded = MVPNetwork.from_pretrained(tmp_path / "narrow.safetensors", device="cpu")
    assert loaded.config == narrow_network.config and golden_error(loaded, "narrow", "float32") < 2e-5


def test_the_sizes_that_training_records_are_those_that_a_job_reads():
    network = MVPNetwork(PRESETS["narrow"])
    network.config = replace(network.config, trained_side=200)
    assert network.predictor.pyramid.config.trained_side == 200


@pytest.mark.parametrize(
    ("tensor", "message"),
    [(None, "lacks the tensor"), (torch.ones(5), r"\[5\], not \[128\]"), (torch.ones(128) / 0, "not finite")],
)
def test_a_bad_tensor_is_named(narrow_network, tmp_path, tensor, message):
    path = tmp_path / "bad.safetensors"
    narrow_network.save(path)
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = narrow_network.state_dict() | {"merge_block1.bias": tensor}
    safetensors.torch.save_file({name: value for name, value in tensors.items() if value is not None}, path, metadata)
    with pytest.raises(MVPError, match=message) as raised:
        MVPNetwork.from_pretrained(path)
    assert "merge_block1.bias" in str(raised.value)


@pytest.mark.parametrize("size", [0, 100_000])
@pytest.mark.parametrize("name", ["cut.pt", "cut.safetensors"])
def test_a_truncated_file_is_named(narrow_network, tmp_path, name, size):
    path = tmp_path / name
    torch.save(narrow_network.state_dict(), path) if name.endswith(".pt") else narrow_network.save(path)
    os.truncate(path, size)
    with pytest.raises(MVPError, match=f"{name} is truncated"):
        MVPNetwork.from_pretrained(path)


def test_code_in_a_file_is_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"ema": Payload()}, tmp_path / "odd.pt")
    with pytest.raises(MVPError, match="more than tensors"):
        MVPNetwork.from_pretrained(tmp_path / "odd.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif("MVP_RELEASED_WEIGHTS" not in os.environ, reason="set MVP_RELEASED_WEIGHTS to the path of mvp.pt")
def test_the_real_weights_draw_a_view_that_they_did_not_see():
    cameras, scene = orbit(9, 544, 960, degrees=60), Scene()
    images, inputs = torch.stack([scene.photograph(cameras[view]) for view in range(9)]), [0, 1, 2, 3, 5, 6, 7, 8]
    network = MVPNetwork.from_pretrained(os.environ["MVP_RELEASED_WEIGHTS"])
    gaussians = network.predict(images[inputs], cameras.intrinsics[inputs], cameras.camera_to_world[inputs])
    assert psnr(render(gaussians, cameras[4]).over(1.0).cpu(), images[4]) > psnr(images[3], images[4]) + 5
