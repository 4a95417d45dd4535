"""What a splat is of: the thing that its cameras look at."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.rotations import quat_to_matrix
from mvp_nerfstudio.splat.floor import THICKNESS, Floor, find_floor, held_up

GAUSSIANS, VIEWS = 40_000, 64
# A camera looks at this middle share of its picture, and at the nearer of what lies there.
MIDDLE, NEARER = 0.35, 0.3
# The cameras' axes meet inside a subject. Where they do not meet, this pull to the surfaces that they hit decides.
PULL = 0.1
# A camera that looks this many times as far from the rest as is usual has no say.
STRAY = 4
# A subject is in the pictures of this share of the cameras. A walk or a room has none.
IN_VIEW = 0.6
# The floor is sought within this many times the usual depth.
FAR = 4
# A Gaussian shows out to this many deviations.
REACH = 2


def _solid(splat: Splat) -> Float[Tensor, "point 3"]:
    """A sample of the more opaque half of the Gaussians, which make the surfaces."""
    some = splat[:: 1 + len(splat) // (2 * GAUSSIANS)].to("cpu").drawable()
    return some.means[some.opacity_logits >= some.opacity_logits.median()]


def _depth(points: Float[Tensor, "point 3"], camera: Cameras) -> float:
    """Of what it looks at. NaN if it sees nothing."""
    column, row, depth = camera.project(points)
    aside = torch.maximum((2 * column / camera.width - 1).abs(), (2 * row / camera.height - 1).abs())
    seen = depth[(depth > 0) & (aside < MIDDLE)]
    return float(seen.quantile(NEARER)) if len(seen) else math.nan


@dataclass(frozen=True)
class Subject:
    """In the splat's frame, on the CPU."""

    centre: Float[Tensor, "3"]
    radius: float
    """Of a ball about the centre that holds it."""
    up: Float[Tensor, "3"]
    view: int
    """A camera that shows it well."""
    floor: Floor | None = None
    is_one: bool = True
    """False if the cameras look all about, as on a walk. This is then what one of them looks at."""

    @staticmethod
    @torch.no_grad()
    def of(splat: Splat, cameras: Sequence[Cameras]) -> "Subject":
        numbers = range(0, len(cameras), 1 + (len(cameras) - 1) // VIEWS)
        some = [cameras[number].to(torch.device("cpu")).to(torch.float32) for number in numbers]
        points = _solid(splat)
        poses = torch.stack([camera.camera_to_world for camera in some])
        eyes, axes = poses[:, :3, 3], poses[:, :3, 2]
        depths = torch.tensor([_depth(points, camera) for camera in some])
        usual = depths.nanmedian().nan_to_num(float((eyes - eyes.mean(0)).norm(dim=1).max()) or 1.0)
        # A camera that looks past the subject into the distance must not draw the centre there.
        depths = depths.nan_to_num(float(usual)).clamp_max(2 * usual)
        hits = eyes + depths[:, None] * axes
        pulls = (1 + PULL) * torch.eye(3) - axes[:, :, None] * axes[:, None]
        apart = (hits - hits.median(0).values).norm(dim=1)
        pulls *= (apart <= STRAY * apart.median() + usual)[:, None, None]
        centre = torch.linalg.solve(pulls.sum(0), (pulls @ hits[..., None]).sum(0))[:, 0]

        up = held_up(poses[:, :3, :3])
        ranges = torch.cdist(points, eyes).amin(1)
        floor = find_floor(points[ranges < FAR * usual], ranges[ranges < FAR * usual].clamp_min(usual / 2), up, poses)
        up = floor.up if floor else up

        half_fields = torch.tensor([max(c.height, c.width) / 2 / float(c.intrinsics[0]) for c in some]).atan()
        distances = (centre - eyes).norm(dim=1)
        askance = F.cosine_similarity(centre - eyes, axes).clamp(-1, 1).acos()
        is_one = bool((askance < half_fields).float().mean() >= IN_VIEW)
        # The best view is level, is at the usual distance or a little more, and has others on both sides of it.
        faults = (poses[:, :3, 0] @ up).abs() + 0.1 * (1 - axes @ axes.mean(0))
        if is_one:
            view = int((faults + askance + 0.5 * (distances / distances.quantile(0.7)).log().abs()).argmin())
            framed = (distances * half_fields.sin()).median()
            radius = torch.maximum(framed, 1.1 * (hits - centre).norm(dim=1).quantile(0.9))
        else:
            # It looks far, and a little down.
            view = int((faults + 0.5 * (depths / depths.quantile(0.75)).log().abs() + (axes @ up + 0.2).abs()).argmin())
            centre, radius = hits[view], depths[view] * half_fields[view].sin()
        return Subject(centre, float(radius), up, numbers[view], floor, is_one)

    @staticmethod
    def without_cameras(splat: Splat, about_up: Float[Tensor, "3"]) -> "Subject":
        """Of a file. Gaussians crowd where the cameras looked."""
        points = _solid(splat)
        centre = points.median(0).values
        for _ in range(4):
            distances = (points - centre).norm(dim=1)
            centre = points[distances <= distances.median()].mean(0)
        radius = float(distances.median()) * 1.4 or 1.0
        near = distances < FAR * radius
        floor = find_floor(points[near], distances[near].clamp_min(1.5 * radius), about_up, torch.empty(0, 4, 4))
        return Subject(centre, radius, floor.up if floor else about_up, 0, floor)

    def holds(self, splat: Splat) -> Bool[Tensor, " gaussian"]:
        """The Gaussians that lie within its ball and not under its floor, with all that shows of them."""
        offsets = splat.means - self.centre.to(splat.means)
        axes = quat_to_matrix(splat.quats) * splat.log_scales.exp()[:, None]
        inside = offsets.norm(dim=1) + REACH * splat.log_scales.amax(1).exp() < self.radius
        if self.floor is None:
            return inside
        up = self.floor.up.to(splat.means)
        lowest = splat.means @ up - self.floor.height - REACH * (up @ axes).norm(dim=1)
        return inside & (lowest > -6 * THICKNESS * self.radius)
