"""The viewer's panel for the network's inputs: which frames they were, how they were grouped, and predicting again."""

import colorsys
import math
from typing import Any

from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO
from nerfstudio.viewer.viewer_elements import ViewerControl

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.rotations import matrix_to_quat
from mvp_nerfstudio.settings import LIMITS

# Steps of this share of the hues keep neighbouring groups unlike each other.
HUE_STEP = 0.382


class InputsPanel(ViewerControl):
    def __init__(self) -> None:
        super().__init__()
        # The view count that the user asked for. The trainer takes it from here.
        self.request: int | None = None
        self._groups: list[list[tuple[str, Cameras]]] = []
        self._server: Any = None
        self._marks: list[Any] = []

    def _setup(self, viewer: Any) -> None:
        super()._setup(viewer)
        self._server, self._frustum_scale = viewer.viser_server, viewer.config.camera_frustum_scale
        with self._server.gui.add_folder("Network inputs"):
            self._status = self._server.gui.add_text("Views", "", disabled=True)
            self._shown = self._server.gui.add_checkbox("Show groups", False, hint="Each group has a colour.")
            self._shown.on_update(lambda _: self._draw())
            if getattr(viewer.trainer, "predicts_on_request", False):
                fewest, most = LIMITS["num_views"]
                count = self._server.gui.add_number("New view count", 16, min=fewest, max=most, step=1)
                button = self._server.gui.add_button("Predict again")
                button.on_click(lambda _: setattr(self, "request", min(max(int(count.value), fewest), most)))
        self.show(self._groups)

    def say(self, text: str) -> None:
        if self._server is not None:
            self._status.value = text

    def show(self, groups: list[list[tuple[str, Cameras]]]) -> None:
        """Each group's frames, with their names."""
        self._groups = groups
        self.say(f"{sum(map(len, groups))} in {len(groups)} groups" if groups else "predicting")
        self._draw()

    def _draw(self) -> None:
        if self._server is None:
            return
        marks, self._marks = self._marks, []
        for mark in marks:
            mark.remove()
        for number, group in enumerate(self._groups if self._shown.value else []):
            # viser reads an integer channel as out of 255.
            color = colorsys.hsv_to_rgb(number * HUE_STEP % 1, 1.0, 1.0)
            for place, (name, camera) in enumerate(group):
                path, position = f"/inputs/{number}-{place}", camera.centres.numpy() * VISER_NERFSTUDIO_SCALE_RATIO
                frustum = self._server.scene.add_camera_frustum(
                    path,
                    fov=2 * math.atan(camera.height / 2 / camera.intrinsics[1]),
                    aspect=camera.width / camera.height,
                    scale=2 * self._frustum_scale,
                    color=color,
                    wxyz=matrix_to_quat(camera.rotations).numpy(),
                    position=position,
                )
                label = self._server.scene.add_label(f"{path}-name", f"{number + 1}: {name}", position=position)
                self._marks += [frustum, label]
