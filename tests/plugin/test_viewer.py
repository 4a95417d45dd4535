import http.client
import json
import math
import os
import re
import shlex
import shutil
import signal
import socket
from pathlib import Path
from unittest import mock

import psutil
import pytest
import torch
import torch.nn.functional as F
import viser
from nerfstudio.utils.eval_utils import eval_setup
from websockets.datastructures import Headers

from mvp_nerfstudio.evaluation.metrics import psnr
from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.rotations import quat_to_matrix
from mvp_nerfstudio.plugin.viewer.access import objection
from tests.plugin.browser import needs_browser, open_tab
from tests.plugin.commands import Command, checkpoint, summary

# The viewer's unit, in the run's.
UNIT = 0.1


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def hosts(command):
    connections = psutil.Process(command.process.pid).net_connections()
    return {each.laddr.ip for each in connections if each.status == psutil.CONN_LISTEN}


def status_of(port, host, origin=None, path="/"):
    """Of a request to the test's own viewer that bears these names. With an `origin`, it asks for the socket."""
    upgrade = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
    upgrade |= {"Sec-WebSocket-Key": "A" * 22 + "==", **({"Origin": origin} if origin else {})}
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", path, headers={"Host": host} | ({} if origin is None else upgrade))
    status = connection.getresponse().status
    connection.close()
    return status


@pytest.fixture(scope="module")
def viewer(trained, tmp_path_factory):
    config = shutil.copytree(trained[0].parent, tmp_path_factory.mktemp("viewed") / "it's a $run ```") / "config.yml"
    port = free_port()
    with Command("ns-viewer", "--load-config", config, "--viewer.websocket-port", port) as command:
        command.wait_for("disabled local writer")
        assert hosts(command) == {"127.0.0.1"}
        yield port, config
        assert "Traceback" not in command.output, command.output


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("127.0.0.1:7007", "http://127.0.0.1:7007", 101),
        pytest.param("localhost:9000", "http://localhost:9000", 101, id="a forwarded port"),
        ("[::1]:9000", "http://[::1]:9000", 101),
        ("127.0.0.1:7007", "https://site.example", 403),
        ("127.0.0.1:7007", "http://127.0.0.1:8000", 403),
        ("127.0.0.1:7007", "null", 403),
        ("127.0.0.1:7007", "", 403),
        pytest.param("site.example:7007", "http://site.example:7007", 403, id="a name that is pointed here"),
        ("localhost.site.example", "http://localhost.site.example", 403),
        ("site.example:7007", None, 403),
        ("localhost:9000", None, 200),
    ],
)
def test_only_the_viewers_own_page_connects(viewer, host, origin, status):
    assert status_of(viewer[0], host, origin) == status


def test_the_viewer_serves_its_page_and_no_other_file(viewer):
    port, config = viewer
    (note := config.parent.parent / "note.txt").write_text("private")
    outside = os.path.relpath(note, Path(viser.__file__).parent / "client" / "build")
    assert status_of(port, "localhost", path=f"/{outside}") == 404
    assert status_of(port, "localhost", path="/?websocket=ws://site.example") == 302


def test_a_proxy_that_the_user_names_is_let_in(monkeypatch):
    def answer(host, origin):
        return objection("/", Headers(Host=host, Origin=origin, Upgrade="websocket"), "0.0.0.0")

    machine = f"{socket.gethostname()}:7007"
    assert answer(machine, f"http://{machine}") is None and answer("localhost:7007", "https://proxy.example")
    monkeypatch.setenv("MVP_VIEWER_HOSTS", "other.example, proxy.example")
    assert answer("localhost:7007", "https://proxy.example") is answer("proxy.example", "https://proxy.example") is None
    assert answer("proxy.example", "https://site.example")


def test_a_host_that_the_user_names_is_kept(trained):
    with Command("ns-viewer", "--load-config", trained[0], "--viewer.websocket-host=127.0.0.2") as viewer:
        viewer.wait_for("disabled local writer")
        assert hosts(viewer) == {"127.0.0.2"}


def eye(tab):
    """The browser's camera, in the run's frame and the canvas's pixels."""
    height, width, pose = round(tab.box["height"]), round(tab.box["width"]), torch.eye(4)
    pose[:3, :3], pose[:3, 3] = quat_to_matrix(tab.camera["wxyz"]), UNIT * tab.camera["position"]
    focal = height / 2 / math.tan(tab.camera["fov"] / 2)
    return Cameras(torch.tensor([focal, focal, width / 2, height / 2]), pose, height, width)


def shows(tab, photo):
    """Whether the middle of the canvas is the photo, which is no wider."""
    canvas = tab.canvas()
    spare = (canvas.shape[2] - round(canvas.shape[1] * photo.shape[2] / photo.shape[1])) // 2
    middle = F.interpolate(canvas[None, :, :, spare : canvas.shape[2] - spare], photo.shape[1:], mode="area")[0]
    # The page has a sign of its own in the lower corner.
    return psnr(middle[:, :80], photo[:, :80]) > 23


def command_given(tab):
    tab.button("Generate Command").click()
    tab.says("Run this in a terminal")
    words = shlex.split(tab.page.get_by_role("dialog").locator("pre").inner_text())
    tab.button("Close").click()
    return words


@needs_browser
def test_a_finished_run_in_a_browser(viewer, tmp_path):
    port, config = viewer
    pipeline, record = eval_setup(config)[1], summary(config)
    dataset = pipeline.datamanager.train_dataset
    capture, centre = dataset.capture, pipeline.model.subject().centre
    with open_tab(port, tmp_path / "page.png") as tab:
        tab.says(f"Finished: {record['gaussians']:,} Gaussians after {record['steps']:,} steps")
        tab.says(f"Step: {record['steps']}")
        assert not re.search("Pause|Resume|Predict again", tab.page.inner_text("body"))

        # It opens at a photo's place, on the subject. Every camera of this capture looks at that.
        tab.until(lambda: tab.camera and torch.allclose(UNIT * tab.camera["look_at"], centre, atol=1e-3))
        assert (capture.poses[:, :3, 3] - eye(tab).centres).norm(dim=1).min() < 1e-3
        for camera in capture.cameras:
            assert (camera.project(centre[None])[:2, 0] - camera.intrinsics[2:]).abs().max() < 30

        # From further back, the marks of the inputs show, and a click on one gives that photo's view.
        tab.page.get_by_label("Show groups").check()
        tab.until(lambda: len({mark["color"] for mark in tab.marks.values()}) == 6 and len(tab.marks) == 22)
        start = eye(tab).centres
        tab.page.mouse.move(tab.box["width"] / 2, tab.box["y"] + 100)
        tab.page.mouse.wheel(0, 1000)
        tab.until(lambda: (eye(tab).centres - start).norm() > 0.5)
        frame = int((capture.poses[:, :3, 3] - start).norm(dim=1).argmin())

        def click_the_mark():
            column, row, _ = eye(tab).project(start[None])[:, 0].tolist()
            tab.page.mouse.click(column, tab.box["y"] + row)
            tab.page.wait_for_timeout(600)
            return (eye(tab).centres - start).norm() < 1e-3

        tab.until(click_the_mark)
        tab.until(lambda: shows(tab, capture.frame(frame, 160)[1].image))
        assert tab.page.get_by_label("Go to").first.input_value().endswith(dataset.image_filenames[frame].name)
        tab.choose("Go to", "3.2:")
        tab.until(lambda: shows(tab, capture.frame(record["input_frames"][9], 160)[1].image))

        # The crop box is round the subject, and its depth has more than two colours.
        tab.page.get_by_label("Enable").last.check()
        tab.until(lambda: (tab.pictures[-1][:, 2, 2] - torch.tensor([38, 42, 55]) / 255).abs().max() < 0.03)
        subject = (tab.pictures[-1] - tab.pictures[-1][:, :1, :1]).abs().amax(0) > 0.1
        assert subject[len(subject) // 2, subject.shape[1] // 2] and 0.1 < subject.float().mean() < 0.9
        tab.choose("Output type", "depth")
        tab.until(lambda: tab.pictures[-1][0, 2, 2] > 0.4)
        hues = tab.pictures[-1]
        assert ((hues[1] > 0.7) & (hues[0] < 0.7)).float().mean() > 0.03

        tab.page.get_by_role("tab", name="Export").click()
        tab.page.locator('input[value="scene"]').fill("my scene")
        words = command_given(tab)
        assert words[:7] == [
            "ns-mvp",
            "export",
            "--load-config",
            str(config),
            "--output",
            "my scene.html",
            "--obb-center",
        ]
        assert list(map(float, words[7:10])) == pytest.approx(centre.tolist(), abs=1e-3)

        tab.page.get_by_role("tab", name="Render").click()
        tab.button("Add Keyframe").click()
        tab.button("Add Keyframe").click()
        words = command_given(tab)
        assert words[:4] == ["ns-render", "camera-path", "--load-config", str(config)] and Path(words[5]).is_file()
        tab.button("Add Keyframe").click()
        tab.page.get_by_label("Loop").uncheck()
        assert not json.loads(Path(command_given(tab)[5]).read_text())["is_cycle"]


def step_shown(tab):
    return int(re.search(r"Step: (\d+)", tab.page.inner_text("body"))[1])


@needs_browser
def test_a_live_run_in_a_browser(trained, capture_dir, tmp_path):
    port = free_port()
    options = "--load-dir", trained[0].parent, "--max-num-iterations", 10**6, "--viewer.websocket-port", port
    options += "--pipeline.model.max-gaussians", 3000, "--start-paused", True
    with (
        Command("ns-train", "mvp", "--data", capture_dir, *options, cwd=tmp_path) as trainer,
        open_after(trainer, port, tmp_path) as tab,
    ):
        assert hosts(trainer) == {"127.0.0.1"} and status_of(port, f"127.0.0.1:{port}", "https://site.example") == 403
        tab.says(f"Paused at step {summary(trained[0])['steps']:,}")
        tab.until(lambda: tab.pictures and tab.pictures[-1].std() > 0.1)
        count = tab.page.get_by_label("New view count")
        assert count.input_value() == "22"
        count.fill("1000")
        count.blur()
        tab.until(lambda: count.input_value() == "22")

        # Pressed twice and while paused, it predicts once and goes on from step 0, with the right button.
        count.fill("5")
        tab.button("Predict again").dblclick()
        tab.says("Refining: 0 %")
        assert tab.page.locator("input[value$=groups]").input_value() == "5 in 2 groups"
        assert not tab.button("Resume").count()
        step, drawn = step_shown(tab), len(tab.pictures)
        assert step < summary(trained[0])["steps"]
        tab.until(lambda: step_shown(tab) > step and len(tab.pictures) > drawn + 3)

        tab.button("Pause").click()
        tab.says("Paused at step")
        config = next(tmp_path.glob("outputs/*/*/*/config.yml"))
        step = int(checkpoint(config).stem.removeprefix("step-"))
        tab.says(f"Paused at step {step:,}, and saved")
        tab.button("Resume").click()
        tab.until(lambda: step_shown(tab) > step)
        os.kill(trainer.process.pid, signal.SIGINT)
        assert trainer.finish(130).count("Matching") == 1
    assert len(torch.load(checkpoint(config), weights_only=True)["pipeline"]["record"]["inputs"]) == 5


def open_after(command, port, folder):
    command.wait_for("Viewer running")
    return open_tab(port, folder / "page.png")


def press_predict_again_at_the_end_then_interrupt():
    """A set-up for a command, in place of a user at a terminal."""
    from mvp_nerfstudio.plugin.trainer import MVPTrainer

    def press(trainer):
        panel = trainer.pipeline.panel
        assert (trainer.base_dir / "summary.json").exists() and panel._status.text.startswith("Finished")
        panel.request = 4
        mock.patch.object(MVPTrainer, "_refine", side_effect=lambda _: signal.raise_signal(signal.SIGINT)).start()
        return True

    mock.patch.object(MVPTrainer, "_await_request", press).start()


def test_no_summary_outlives_its_splat(trained, capture_dir, tmp_path):
    options = "--data", capture_dir, "--load-dir", trained[0].parent, "--max-num-iterations", 2
    with Command(
        "ns-train", "mvp", *options, cwd=tmp_path, prepare=press_predict_again_at_the_end_then_interrupt
    ) as run:
        assert "Saved at step 0" in run.finish(130)
    assert not list(tmp_path.rglob("summary.json")) and not list(tmp_path.rglob("contact_sheet.jpg"))
