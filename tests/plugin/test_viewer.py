import io
import os
import shutil
import signal
import socket
import time
from contextlib import contextmanager
from unittest.mock import MagicMock

import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from viser._scene_api import _encode_rgb

from mvp_nerfstudio.plugin.viewer_panel import InputsPanel
from mvp_nerfstudio.training.procedural import orbit
from tests.plugin.commands import Command, checkpoint

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = [
    "--enable-unsafe-swiftshader",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def hosts(command):
    connections = psutil.Process(command.process.pid).net_connections()
    return {each.laddr.ip for each in connections if each.status == psutil.CONN_LISTEN}


@contextmanager
def browser_page(port):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS).new_page(
            viewport={"width": 1000, "height": 600}
        )
        page.route("**/*", lambda route: route.continue_() if "//127.0.0.1:" in route.request.url else route.abort())
        page.goto(f"http://127.0.0.1:{port}")
        yield page


def wait_for_the_scene(page, path):
    """Until the canvas is mostly coloured: the empty viewer is grey, and camera thumbnails cover little of it."""
    deadline = time.monotonic() + 120
    while True:
        canvas = np.array(Image.open(io.BytesIO(page.screenshot(path=path))).convert("RGB"))[100:550, 50:600]
        if (np.ptp(canvas, axis=2) > 25).mean() > 0.6:
            return
        assert time.monotonic() < deadline, f"no scene in {path}"
        page.wait_for_timeout(500)


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_ns_viewer_shows_the_splat_on_loopback(trained, tmp_path):
    port = free_port()
    with Command("ns-viewer", "--load-config", trained[0], "--viewer.websocket-port", port) as viewer:
        viewer.wait_for("disabled local writer")
        assert hosts(viewer) == {"127.0.0.1"}
        with browser_page(port) as page:
            wait_for_the_scene(page, tmp_path / "viewer.png")
        assert "Traceback" not in viewer.output


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_ns_train_shows_the_splat_as_it_is_refined(capture_dir, tmp_path):
    port = free_port()
    options = "--max-num-iterations", 10**6, "--viewer.websocket-port", port, "--pipeline.model.max-gaussians", 10_000
    with Command("ns-train", "mvp", "--data", capture_dir, *options) as trainer:
        trainer.wait_for("Viewer running")
        assert hosts(trainer) == {"127.0.0.1"}
        with browser_page(port) as page:
            wait_for_the_scene(page, tmp_path / "training.png")
            page.get_by_text("Step: 0").wait_for(state="detached", timeout=120_000)
        assert "Traceback" not in trainer.output


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_the_viewer_shows_the_inputs_and_predicts_again(capture_dir, tmp_path):
    port = free_port()
    sizes = "--pipeline.model.max-gaussians", 3000, "--pipeline.datamanager.num-views", 8
    options = *sizes, "--max-num-iterations", 10**6, "--viewer.websocket-port", port
    with Command("ns-train", "mvp", "--data", capture_dir, *options, cwd=tmp_path) as trainer:
        trainer.wait_for("Refining")
        with browser_page(port) as page:
            page.set_default_timeout(120_000)
            page.get_by_label("Show groups").check()
            page.get_by_label("New view count").fill("5")
            page.get_by_text("2: frame_").nth(3).wait_for(state="attached")
            page.get_by_text("Predict again").click()
            page.get_by_text("2: frame_").nth(1).wait_for(state="detached")
            trainer.wait_for("Matching 5 views")
            expect(page.locator("input[value$=groups]")).to_have_value("5 in 2 groups", timeout=120_000)
            page.screenshot(path=tmp_path / "groups.png")
        os.kill(trainer.process.pid, signal.SIGINT)
        trainer.finish(130)
    stored = torch.load(checkpoint(next(tmp_path.glob("outputs/*/*/*/config.yml"))), weights_only=True)
    assert len(stored["pipeline"]["record"]["inputs"]) == 5


def test_each_group_has_a_bright_colour_of_its_own():
    panel, cameras = InputsPanel(), orbit(3, 32, 48)
    panel._setup(viewer := MagicMock())
    panel.show([[("photo", cameras[view])] for view in range(3)])
    colors = [_encode_rgb(call.kwargs["color"]) for call in viewer.viser_server.scene.add_camera_frustum.call_args_list]
    assert [list(color.to_bytes(3, "big")).index(255) for color in colors] == [0, 1, 2]


def test_a_host_that_the_user_names_is_kept(trained):
    with Command("ns-viewer", "--load-config", trained[0], "--viewer.websocket-host=127.0.0.2") as viewer:
        viewer.wait_for("disabled local writer")
        assert hosts(viewer) == {"127.0.0.2"}
