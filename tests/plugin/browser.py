"""The viewer's page in Chromium, and what passes through its socket."""

import io
import shutil
import time
from contextlib import contextmanager

import msgspec
import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = [
    "--enable-unsafe-swiftshader",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
]
# Drawing without a GPU would take a whole core at the usual rate.
SLOW_FRAMES = """
window.requestAnimationFrame = draw => setTimeout(() => draw(performance.now()), 200);
window.cancelAnimationFrame = clearTimeout;
"""
PATIENCE = 60
needs_browser = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")


def _pixels(content):
    return torch.from_numpy(np.array(Image.open(io.BytesIO(content)).convert("RGB"))).permute(2, 0, 1) / 255


class Tab:
    def __init__(self, page):
        self.page, self.camera, self.pictures, self.marks = page, None, [], {}
        page.on("websocket", self._listen)

    def _listen(self, socket):
        socket.on("framesent", self._sent)
        socket.on("framereceived", self._received)

    def _sent(self, frame):
        if (message := msgspec.msgpack.decode(frame))["type"] == "ViewerCameraMessage":
            self.camera = {name: torch.tensor(value).float() for name, value in message.items() if name != "type"}

    def _received(self, frame):
        for message in msgspec.msgpack.decode(frame):
            if message["type"] == "BackgroundImageMessage":
                self.pictures.append(_pixels(message["rgb_bytes"]))
            elif message["type"] == "CameraFrustumMessage":
                self.marks[message["name"]] = message
            elif message["type"] == "RemoveSceneNodeMessage":
                self.marks.pop(message["name"], None)

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline
            self.page.wait_for_timeout(200)

    def says(self, text):
        self.page.get_by_text(text).first.wait_for()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def choose(self, label, option):
        self.page.get_by_label(label, exact=True).first.click()
        self.page.get_by_role("option", name=option).first.click()

    @property
    def box(self):
        return self.page.locator("canvas").last.bounding_box()

    def canvas(self):
        return _pixels(self.page.screenshot(clip=self.box))


@contextmanager
def open_tab(port, last_look):
    """A screenshot is left at the path `last_look`."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        page = browser.new_page(viewport={"width": 760, "height": 360})
        page.set_default_timeout(1000 * PATIENCE)
        page.add_init_script(SLOW_FRAMES)
        page.route("**/*", lambda route: route.continue_() if "//127.0.0.1:" in route.request.url else route.abort())
        tab = Tab(page)
        page.goto(f"http://127.0.0.1:{port}")
        try:
            yield tab
        finally:
            page.screenshot(path=last_look)
