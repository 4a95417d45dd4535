"""One browser's camera, and the marks of the photos that it sees."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from threading import RLock
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import viser
from jaxtyping import Float, UInt8
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.rotations import matrix_to_quat

# A mark that is nearer to the eye than this many of its sizes would hide the splat.
CLEARANCE = 15


@dataclass(frozen=True)
class Mark:
    frame: int
    camera: Cameras
    picture: UInt8[np.ndarray, "height width 3"]
    color: tuple[float, float, float]
    size: float


def in_viewer(point: Float[Tensor, "3"]) -> Float[np.ndarray, "3"]:
    return point.double().numpy(force=True) * VISER_NERFSTUDIO_SCALE_RATIO


def _vertical_angle(camera: Cameras) -> float:
    return 2 * math.atan(camera.height / 2 / camera.intrinsics[1])


class Visitor:
    def __init__(self, client: viser.ClientHandle, on_click: Callable[["Visitor", int], None]) -> None:
        self._client, self._on_click, self._lock = client, on_click, RLock()
        self._marks: list[tuple[Mark, Any]] = []
        # Where the camera was last put. While it stays there, no marks show.
        self._placed_at: np.ndarray | None = None
        client.camera.on_update(lambda _: self._clear_the_view())

    @property
    def has_moved(self) -> bool:
        return self._placed_at is None or math.dist(self._client.camera.position, self._placed_at) > 1e-3

    def place(self, camera: Cameras, pivot: Float[Tensor, "3"], up: Float[Tensor, "3"]) -> None:
        """At `camera` and with its field of view, looking at `pivot`, round which a drag then orbits."""
        own = self._client.camera
        with self._client.atomic():
            own.position = self._placed_at = in_viewer(camera.centres)
            own.look_at, own.up_direction = in_viewer(pivot), up.double().numpy(force=True)
            own.fov = _vertical_angle(camera)
        self._clear_the_view()

    def take_the_view_of(self, camera: Cameras, depth: float, up: Float[Tensor, "3"]) -> None:
        """Exactly, with an axis to orbit that is as near to `up` as the camera's roll allows."""
        right, down, forward = camera.rotations.unbind(1)
        axis = F.normalize(up - (up @ right) * right, dim=0) if up @ down < -0.1 else -down
        self.place(camera, camera.centres + depth * forward, axis)

    def reveal_marks(self) -> None:
        self._placed_at = None
        self._clear_the_view()

    def draw(self, marks: list[Mark]) -> None:
        with self._lock:
            for _, handle in self._marks:
                handle.remove()
            self._marks = [(mark, self._frustum(mark)) for mark in marks]
        self._clear_the_view()

    def _frustum(self, mark: Mark) -> Any:
        camera = mark.camera.to(torch.device("cpu"))
        handle = self._client.scene.add_camera_frustum(
            f"/photos/{mark.frame}",
            fov=_vertical_angle(camera),
            aspect=camera.width / camera.height,
            scale=mark.size,
            color=mark.color,
            image=mark.picture,
            wxyz=matrix_to_quat(camera.rotations).numpy(),
            position=in_viewer(camera.centres),
            visible=False,
        )
        handle.on_click(partial(self._clicked, mark.frame))
        return handle

    def _clicked(self, frame: int, event: object) -> None:
        self._on_click(self, frame)

    def _clear_the_view(self) -> None:
        with self._lock:
            eye, moved = self._client.camera.position, self.has_moved
            for mark, handle in self._marks:
                handle.visible = bool(moved and np.linalg.norm(handle.position - eye) > CLEARANCE * mark.size)
