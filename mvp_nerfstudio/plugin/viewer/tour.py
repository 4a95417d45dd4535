"""Finding one's way in the splat: where a browser opens, the crop box, and the photos to jump to."""

import colorsys
from functools import cache
from typing import Any

import numpy as np
import torch
import viser
from jaxtyping import Float, UInt8
from nerfstudio.viewer.viewer import Viewer
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.plugin.viewer.visitor import Mark, Visitor
from mvp_nerfstudio.report import printable
from mvp_nerfstudio.splat.subject import Subject

# Steps of this share of the hues keep neighbouring groups unlike each other.
HUE_STEP = 0.382
GREY = 0.3, 0.3, 0.3
OPENING = "(the opening view)"


class Tour:
    def __init__(self, viewer: Viewer) -> None:
        self._viewer, self._dataset = viewer, viewer.pipeline.datamanager.train_dataset
        self._cameras: list[Cameras] = [camera.to(torch.device("cpu")) for camera in self._dataset.capture.cameras]
        self._subject: Subject | None = None
        self._visitors: dict[int, Visitor] = {}
        # Each input frame's group, and its line in the list to choose from.
        self._groups: dict[int, int] = {}
        self._lines: dict[int, str] = {}
        self._picture, self._marks_shown = cache(self._read_picture), True
        # These marks replace nerfstudio's, which have the wrong field of view and stay in the way after a click.
        self._sample = viewer._pick_drawn_image_idxs(len(self._cameras))
        viewer.config.max_num_display_images = 0
        viewer.hide_images.on_click(lambda _: self._show_marks(False))
        viewer.show_images.on_click(lambda _: self._show_marks(True))

        server = viewer.viser_server
        self._by_group = server.gui.add_checkbox(
            "Show groups", False, hint="Only the inputs, in a colour for each group."
        )
        self._by_group.on_update(lambda _: self._show_marks(self._marks_shown))
        self._choice = server.gui.add_dropdown("Go to", [OPENING], hint="The view of an input, listed by group.")
        self._choice.on_update(self._chosen)
        server.on_client_connect(self._welcome)
        server.on_client_disconnect(lambda client: self._visitors.pop(client.client_id, None))

    def show(self, groups: list[list[int]], subject: Subject | None) -> None:
        """For a new splat. A camera or a crop box that the user has taken over stays as it is."""
        self._subject = subject
        self._groups = {frame: number for number, group in enumerate(groups) for frame in group}
        names = [printable(self._dataset.image_filenames[frame].name) for frame in self._groups]
        self._lines = {
            frame: f"{number + 1}.{groups[number].index(frame) + 1}: {name}"
            for (frame, number), name in zip(self._groups.items(), names, strict=True)
        }
        self._choice.options = [OPENING, *self._lines.values()]
        controls = self._viewer.control_panel
        if subject is not None and not controls.crop_viewport:
            controls._crop_center.value = tuple(round(value, 3) for value in subject.centre.tolist())
            controls._crop_scale.value = (round(2 * subject.radius, 3),) * 3
        for visitor in list(self._visitors.values()):
            visitor.draw(self._marks())
            if not visitor.has_moved and self._choice.value == OPENING:
                self._open(visitor)

    def _welcome(self, client: viser.ClientHandle) -> None:
        self._visitors[client.client_id] = visitor = Visitor(client, self._jump)
        self._open(visitor)
        visitor.draw(self._marks())

    @property
    def _up(self) -> Float[Tensor, "3"]:
        return torch.tensor([0.0, 0, 1]) if self._subject is None else self._subject.up.float().cpu()

    def _open(self, visitor: Visitor) -> None:
        if (subject := self._subject) is None:
            visitor.take_the_view_of(self._cameras[len(self._cameras) // 2], 1, self._up)
            return
        camera, centre = self._cameras[subject.view], subject.centre.float().cpu()
        # Looking straight down, the scene's up axis says nothing of which way the picture is turned.
        steep = abs(torch.cosine_similarity(centre - camera.centres, self._up, dim=0)) > 0.98
        visitor.place(camera, centre, -camera.rotations[:, 1] if steep else self._up)

    def _jump(self, visitor: Visitor, frame: int) -> None:
        camera = self._cameras[frame]
        depth = 1.0 if self._subject is None else float((self._subject.centre.cpu() - camera.centres).norm())
        visitor.take_the_view_of(camera, depth, self._up)
        if frame in self._lines:
            self._choice.value = self._lines[frame]

    def _chosen(self, event: Any) -> None:
        # A change that no browser made is that of a click on a mark.
        if visitor := self._visitors.get(event.client_id):
            frames = {line: frame for frame, line in self._lines.items()}
            if self._choice.value in frames:
                self._jump(visitor, frames[self._choice.value])
            else:
                self._open(visitor)

    def _read_picture(self, frame: int) -> UInt8[np.ndarray, "height width 3"]:
        return self._dataset.get_data(frame, "uint8")["image"].contiguous().numpy()

    def _marks(self) -> list[Mark]:
        size = 2 * self._viewer.config.camera_frustum_scale
        if not self._marks_shown:
            return []
        if not self._by_group.value:
            return [Mark(frame, self._cameras[frame], self._picture(frame), GREY, size) for frame in set(self._sample)]
        # viser reads an integer channel as out of 255.
        colors = {frame: colorsys.hsv_to_rgb(number * HUE_STEP % 1, 1.0, 1.0) for frame, number in self._groups.items()}
        return [
            Mark(frame, self._cameras[frame], _framed(self._picture(frame), color), color, 1.5 * size)
            for frame, color in colors.items()
        ]

    def _show_marks(self, shown: bool) -> None:
        self._marks_shown = shown
        for visitor in list(self._visitors.values()):
            visitor.draw(self._marks())
            visitor.reveal_marks()


def _framed(
    picture: UInt8[np.ndarray, "height width 3"], color: tuple[float, float, float]
) -> UInt8[np.ndarray, "height width 3"]:
    """A frustum's own lines are too thin to tell their colour from afar."""
    framed, edge = np.empty_like(picture), max(1, max(picture.shape) // 12)
    framed[:] = 255 * np.array(color)
    framed[edge:-edge, edge:-edge] = picture[edge:-edge, edge:-edge]
    return framed
