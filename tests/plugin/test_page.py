"""From a video to a page, by the two commands of the README, and that page in a browser."""

import base64
import io
import json
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from playwright.sync_api import expect, sync_playwright

from mvp_nerfstudio import load_splat, look_at
from mvp_nerfstudio.capture.layouts import read_listing
from mvp_nerfstudio.capture.layouts.listing import read_frames
from mvp_nerfstudio.evaluation.metrics import psnr
from mvp_nerfstudio.render import render
from mvp_nerfstudio.splat.formats.page import VIEWER, VIEWER_URL
from tests.plugin.commands import picture, run, summary, train
from tests.solving.footage import walk, write_video

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = ["--enable-unsafe-swiftshader", "--disable-background-networking", "--disable-component-update"]
# run.sh installs it, and it stands in for the copy that a page fetches.
INSTALLED = Path(__file__).parents[2] / "node_modules" / VIEWER.rpartition("@")[0] / "public"
TITLE = '</title><b id="markup">"$title" & é</b>'
SIZE = {"width": 240, "height": 180}
OPTIONS = "--max-num-iterations", 60, "--pipeline.model.max-gaussians", 12_000


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("from video")
    config, _ = train(write_video(folder / "my walk.mp4", walk()), folder, *OPTIONS)
    run("ns-mvp", "export", "--load-config", config, "--output", folder / "scene.html", "--title", TITLE)
    return config, folder / "scene.html"


@contextmanager
def opened(path, *, tampered=False):
    """As by a double click. Nothing but the viewer's own files is let through."""
    if not INSTALLED.exists():
        pytest.skip(f"needs npm install {VIEWER}")

    def answer(route):
        folder, _, name = route.request.url.rpartition("/")
        if folder != VIEWER_URL:
            return route.continue_() if route.request.url == path.as_uri() else route.abort()
        kind, body = "text/css" if name.endswith("css") else "text/javascript", (INSTALLED / name).read_bytes()
        route.fulfill(body=body + b" " * tampered, content_type=kind, headers={"Access-Control-Allow-Origin": "*"})

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS).new_page(viewport=SIZE)
        page.set_default_timeout(240_000)
        page.route("**/*", answer)
        page.goto(path.as_uri())
        yield page


def own_render(path):
    """Of the splat that the page holds, from the view that it opens on."""
    settings, splat = re.findall(r'id="(?:settings|splat)">(.*?)</script>', path.read_text("utf8"))
    path.with_suffix(".spz").write_bytes(base64.b64decode(splat))
    view = json.loads(settings)["cameras"][0]["initial"]
    camera = look_at(view["position"], view["target"], up=(0, 1, 0), degrees=view["fov"], **SIZE)
    return render(load_splat(path.with_suffix(".spz"), spz_axes="ply"), camera).over(0.0).clamp(0, 1)


def test_a_video_gives_a_run_that_holds_its_capture(made):
    config, _ = made
    assert config.parents[2].name == "my walk" and summary(config)["held_out"]["psnr"] > 22
    assert len(read_frames(read_listing(config.parent / "capture"))) >= 12


def test_the_page_opens_on_our_own_picture_of_a_filmed_view_and_orbits(made):
    expected = own_render(made[1])
    with opened(made[1]) as page:
        page.locator("#still").wait_for(state="detached")
        page.add_style_tag(
            content="#viewer * { visibility: hidden !important } #viewer canvas { visibility: visible !important }"
        )
        first = picture(io.BytesIO(page.screenshot()))
        assert page.title() == TITLE and page.locator("#markup").count() == 0
        page.mouse.move(100, 90)
        page.mouse.down()
        page.mouse.move(160, 90, steps=2)
        page.mouse.up()
        assert any(psnr(picture(io.BytesIO(page.screenshot())), first) < 20 for _ in range(50))
    assert psnr(first, expected) > 30
    filmed = torch.nn.functional.interpolate(
        torch.from_numpy(walk()).permute(0, 3, 1, 2) / 255, (180, 240), mode="area"
    )
    assert max(psnr(first, frame) for frame in filmed) > 19


def test_another_viewer_than_the_pinned_one_is_not_run_and_a_still_picture_stays(made):
    with opened(made[1], tampered=True) as page:
        expect(page.locator("#status")).to_contain_text("still picture", timeout=120_000)
        shown = picture(io.BytesIO(page.screenshot()))
    assert psnr(shown[:, :60], own_render(made[1])[:, :60]) > 22
