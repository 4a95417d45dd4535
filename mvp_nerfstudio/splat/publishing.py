"""From a finished splat to a file that others can open: cropped, within a budget, level and centred."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from scipy.spatial.transform import Rotation
from torch import Tensor

from mvp_nerfstudio.geometry.aiming import look_at
from mvp_nerfstudio.geometry.cameras import Cameras, canonical_frame
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.geometry.transfer import default_device
from mvp_nerfstudio.render import drawing_device, render
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.splat.formats import check_format, write_splat
from mvp_nerfstudio.splat.formats.page import Opening
from mvp_nerfstudio.splat.formats.spz import Axes
from mvp_nerfstudio.splat.subject import Subject

Coordinates = Literal["upright", "capture"]
Triple = tuple[float, float, float]

UNMOVED = Similarity(torch.eye(3).double(), torch.zeros(3).double(), 1.0)
STILL_SIDE, SMALL_SIDE = 960, 96
# The cameras that stand in for a file's own: how many, and by turns their distance in radii and elevation in degrees.
RING, RING_PLACES = 32, ((2.0, 20), (1.0, 25), (2.0, 45), (1.5, 5))


@dataclass(frozen=True)
class Box:
    """As nerfstudio's viewer and ns-export describe one."""

    centre: Triple
    size: Triple
    rotation: Triple = (0.0, 0.0, 0.0)
    """Roll, pitch and yaw, in radians."""

    def holds(self, points: Float[Tensor, "point 3"]) -> Bool[Tensor, " point"]:
        if not all(map(math.isfinite, (*self.centre, *self.size, *self.rotation))) or min(self.size) <= 0:
            raise MVPError("A box takes finite numbers, and sides that are longer than 0.")
        axes = points.new_tensor(Rotation.from_euler("xyz", self.rotation).as_matrix())
        return (((points - axes.new_tensor(self.centre)) @ axes).abs() < axes.new_tensor(self.size) / 2).all(1)


def _level_axes(up: Float[Tensor, "3"], *headings: Float[Tensor, "3"]) -> Float[Tensor, "3 3"]:
    """The rows right, down and forward. Forward is along the first of the `headings` that is not vertical."""
    up = F.normalize(up.double(), dim=0)
    sides = (torch.linalg.cross(heading.double().cpu(), up) for heading in headings)
    right = F.normalize(next(side for side in sides if side.norm() > 0.1), dim=0)
    return torch.stack([right, -up, torch.linalg.cross(up, right)])


@dataclass(frozen=True)
class Exhibit:
    """A splat with what it takes to show it, all in one frame."""

    splat: Splat
    cameras: Sequence[Cameras]
    near: float
    to_capture: Similarity = UNMOVED
    """To the frame that the user knows: that of the capture's poses, or a file's own."""
    background: Float[Tensor, "3"] = field(default_factory=lambda: torch.zeros(3))
    to_box: Similarity = UNMOVED
    """To the frame that boxes are given in."""
    subject: Subject | None = None
    """None finds it with the cameras."""

    @staticmethod
    def without_cameras(splat: Splat, about_up: Float[Tensor, "3"]) -> "Exhibit":
        """A ring of cameras stands in. The view is that of the sharpest picture, since a cloud is blurred."""
        subject = Subject.without_cameras(splat, about_up)
        right, _, forward = _level_axes(subject.up, *torch.eye(3).flip(0)).float()
        cameras = []
        for number in range(RING):
            distance, degrees = RING_PLACES[number % len(RING_PLACES)]
            bearing, elevation = 2 * math.pi * number / RING, math.radians(degrees)
            outward = math.sin(bearing) * right - math.cos(bearing) * forward
            offset = distance * subject.radius * (math.cos(elevation) * outward + math.sin(elevation) * subject.up)
            cameras.append(look_at(subject.centre + offset, subject.centre, up=subject.up, degrees=70, width=720))
        near, plain = 0.01 * subject.radius, splat.with_sh_degree(0)
        pictures = torch.stack([render(plain, camera.within(SMALL_SIDE), near).over(0.0) for camera in cameras])
        view = int(pictures.diff().abs().sqrt().mean((1, 2, 3)).argmax())
        return Exhibit(splat, cameras, near, subject=replace(subject, view=view))

    def _cropped(self, subject: Subject, only_subject: bool, box: Box | None) -> tuple[Splat, Subject]:
        splat, middle = self.splat, self.to_box.points(subject.centre.double())
        if only_subject:
            if not subject.is_one:
                raise MVPError("The cameras look all about, as on a walk, so there is no one subject. Crop with a box.")
            splat = splat[subject.holds(splat)]
        if box is not None:
            splat = splat[box.holds(self.to_box.points(splat.means.double()))]
        if not len(splat):
            centre = " ".join(f"{value:.3g}" for value in middle.tolist())
            raise MVPError(
                f"The crop holds no Gaussians, so nothing is written. The subject is at {centre}, "
                f"and about {2 * subject.radius * self.to_box.scale:.3g} across."
            )
        if box is not None and not box.holds(middle[None]):
            subject = replace(subject, centre=splat.means.median(0).values.cpu())
        return splat, subject

    def _opening(self, splat: Splat, subject: Subject, upright: Similarity, title: str) -> Opening:
        """From where a photo was taken. Viewers keep their camera level, and orbit what it is aimed at."""
        taken = self.cameras[subject.view].to(torch.device("cpu"))
        degrees = math.degrees(2 * math.atan(max(taken.height, taken.width) / 2 / float(taken.intrinsics[0])))
        # A camera that looks straight down has no level. One that stands a little back has.
        back = 1e-3 * (taken.centres - subject.centre).norm() * upright.rotation[2].float()
        camera = look_at(
            taken.centres - back, subject.centre, up=subject.up, degrees=degrees, height=STILL_SIDE, width=STILL_SIDE
        )
        picture = render(splat, camera, self.near).over(self.background)
        return Opening(camera.moved(upright), upright.points(subject.centre), self.background, picture, title)

    @torch.no_grad()
    def save(
        self,
        path: Path,
        *,
        subject: bool = False,
        box: Box | None = None,
        max_gaussians: int | None = None,
        coordinates: Coordinates = "upright",
        spz_axes: Axes = "spec",
        title: str | None = None,
    ) -> int:
        """In the format of the path's extension. Returns the number of Gaussians written."""
        check_format(path)
        is_page = path.suffix.lower() == ".html"
        if coordinates not in ("upright", "capture") or spz_axes not in ("spec", "ply"):
            raise MVPError("The coordinates are upright or capture, and the axes of an .spz file spec or ply.")
        if is_page and coordinates != "upright":
            raise MVPError("A page is always upright. For the capture's coordinates, write a .ply, .spz or .sog file.")
        splat, found = self._cropped(self.subject or Subject.of(self.splat, self.cameras), subject, box)
        if max_gaussians is not None:
            # Refinement's kernels take a second to load.
            from mvp_nerfstudio.splat.thinning import thinned

            splat = thinned(splat.to(drawing_device(default_device())), self.cameras, max_gaussians, self.near)
        _, down, forward = self.cameras[found.view].rotations.T
        rotation = _level_axes(found.up, found.centre - self.cameras[found.view].centres.cpu(), -down, forward)
        # The viewer's zoom and near plane suit a scene whose cameras are about a unit apart.
        scale = canonical_frame(torch.stack([each.camera_to_world for each in self.cameras])).scale if is_page else 1.0
        upright = Similarity(rotation, -scale * rotation @ found.centre.double(), scale)
        opening = self._opening(splat, found, upright, title or path.stem) if is_page else None
        change = upright if coordinates == "upright" else self.to_capture
        write_splat(
            splat,
            path,
            change,
            self.cameras,
            self.near,
            spz_axes=spz_axes,
            opening=opening,
            may_blur=coordinates == "upright",
        )
        return len(splat)
