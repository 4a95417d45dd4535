import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import safetensors.torch
import torch

from mvp_nerfstudio import MVPNetwork
from mvp_nerfstudio.evaluation.metrics import psnr
from mvp_nerfstudio.render import render
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.training.procedural import Scene, orbit
from tests.helpers import golden_error

LOAD = """
import sys
from mvp_nerfstudio import MVPNetwork
from tests.helpers import golden_error
network = MVPNetwork.from_pretrained(sys.argv[1], device="cpu")
print("source:", network.origin.source)
assert network.origin.source == "packaged" or golden_error(network, "paper", "float32") < 2e-5
"""


@pytest.fixture(scope="module")
def released_file(paper_network, tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "mvp.pt"
    tensors = {f"module._orig_mod.{name}": tensor for name, tensor in paper_network.state_dict().items()}
    torch.save({"ema": tensors | {"loss_computer.vgg.weight": torch.ones(3)}, "step": 7}, path)
    yield path
    path.unlink()


@pytest.fixture
def hub(released_file, tmp_path):
    """A mock hub on loopback. Its `status` is an HTTP code, or None for silence."""
    finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if server.status is None:
                finished.wait(120)
                return
            self.send_response(server.status if self.path == "/Gynjn/MVP/resolve/main/mvp.pt" else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", f'"{"b" * 64}"')
            self.send_header("Content-Length", str(released_file.stat().st_size if "mvp.pt" in self.path else 0))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            if "mvp.pt" in self.path:
                with released_file.open("rb") as file:
                    shutil.copyfileobj(file, self.wfile)

    def load(source):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "cache")}
        command = [sys.executable, "-c", LOAD, source]
        return subprocess.run(
            command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=100
        )

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.load = 200, load
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        finished.set()
        server.shutdown()
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)


def test_auto_downloads_the_released_weights_and_then_needs_no_hub(hub):
    for hub.status in (200, 500):
        result = hub.load("auto")
        assert result.returncode == 0 and "source: released" in result.stdout, result.stderr


@pytest.mark.parametrize(("status", "reason"), [(403, "403"), (None, "Timeout")])
def test_auto_falls_back_and_says_why(hub, status, reason):
    hub.status = status
    output = hub.load("auto").stdout
    assert "source: packaged" in output and "not the paper's model" in output and reason in output


def test_a_named_source_never_falls_back(hub):
    hub.status = 403
    result = hub.load("released")
    assert result.returncode != 0 and "could not be downloaded" in result.stderr
    with pytest.raises(MVPError, match="no weights file at"):
        MVPNetwork.from_pretrained("relased")


def test_saved_weights_describe_themselves(narrow_network, tmp_path):
    narrow_network.save(tmp_path / "narrow.safetensors")
    loaded = MVPNetwork.from_pretrained(tmp_path / "narrow.safetensors", device="cpu")
    assert loaded.config == narrow_network.config and golden_error(loaded, "narrow", "float32") < 2e-5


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
