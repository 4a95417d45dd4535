"""A dome of large discs far behind all that was photographed, so that a splat looks right on any background."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.capture.frames import Photo
from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.harmonics import color_to_dc
from mvp_nerfstudio.render import render

Frames = list[tuple[Cameras, Photo]]

# The dome is at least this many times as far as the cameras are apart.
DISTANCE = 250
# Its discs span at least this share of a frame's length, and reach this share of it beyond the frames.
FINEST, MARGIN = 1 / 24, 0.3
# A disc's deviation, in the spacing of the discs. Less would leave gaps.
WIDTH = 0.9
# The discs' opacity logit, by which they are told from the other Gaussians.
LOGIT = 4.125


def _directions(count: int, device: torch.device) -> Float[Tensor, "disc 3"]:
    """Evenly over the sphere, along Fibonacci's spiral."""
    number = torch.arange(count, dtype=torch.float64, device=device)
    height, bearing = 1 - (2 * number + 1) / count, number * math.pi * (3 - math.sqrt(5))
    ring = (1 - height**2).sqrt()
    return torch.stack([ring * bearing.cos(), ring * bearing.sin(), height], dim=1).float()


def _in_reach(directions: Float[Tensor, "disc 3"], frames: Frames, spacing: float) -> Float[Tensor, "shown 3"]:
    reached = torch.zeros_like(directions[:, 0], dtype=torch.bool)
    for camera, _ in frames:
        half_diagonal = math.atan(math.hypot(camera.height, camera.width) / 2 / float(camera.intrinsics[0]))
        angle = min(math.pi, (1 + 2 * MARGIN) * half_diagonal + 2 * spacing)
        reached |= directions @ camera.rotations[:, 2] > math.cos(angle)
    return directions[reached]


def _colors(directions: Float[Tensor, "disc 3"], splat: Splat, frames: Frames, near: float) -> Float[Tensor, "disc 3"]:
    """What the photos show where the splat leaves them open, and elsewhere the colour of their edges."""
    sums = directions.new_zeros(4, len(directions))
    for camera, photo in frames:
        weights = photo.counted * (render(splat, camera, near).accumulation < 0.5)
        maps, cells = torch.cat([photo.image * weights, weights[None]]), camera.within(round(1 / FINEST))
        maps = F.adaptive_avg_pool2d(maps, (cells.height, cells.width))
        found, inside, ahead = cells[None].sample(maps[None], camera.centres + directions)
        edges = photo.counted.clone()
        edges[2:-2, 2:-2] = 0
        usual = torch.cat([photo.image * edges, edges[None]]).mean((1, 2))
        sums += found[0] * inside + usual[:, None] * (0.01 * ahead**8 + 1e-8)
    return ((sums[:3] + 0.5e-20) / (sums[3] + 1e-20)).T


def without_backdrop(splat: Splat) -> tuple[Splat, Splat]:
    """And the backdrop. It is kept out of refinement, or surfaces would turn translucent and lean on it."""
    discs = splat.opacity_logits == LOGIT
    return splat[~discs], splat[discs]


def add_backdrop(splat: Splat, frames: Frames, budget: int, near: float) -> Splat:
    """The splat with the finest dome that leaves it within `budget` Gaussians."""
    first, centres = frames[0][0], torch.stack([camera.centres for camera, _ in frames])
    spacing = FINEST * max(first.height, first.width) / float(first.intrinsics[0])
    # A long lens would ask for millions of directions.
    count = min(round(4 * math.pi / spacing**2), 50_000)
    while True:
        spacing = math.sqrt(4 * math.pi / count)
        directions = _in_reach(_directions(count, centres.device), frames, spacing)
        if len(splat) + len(directions) <= budget or count < 50:
            break
        count = count * 3 // 4
    middle = centres.mean(0)
    extents = torch.cat([DISTANCE * (centres - middle).norm(dim=1), 1.1 * (splat.means - middle).norm(dim=1)])
    radius, (x, y, z) = max(float(extents.max()), DISTANCE * near), directions.T
    discs = Splat(
        means=middle + radius * directions,
        # The shortest turn that takes the z axis to the direction.
        quats=F.normalize(torch.stack([1 + z, -y, x, 0 * z], dim=1), dim=1),
        log_scales=(radius * spacing * z.new_tensor([WIDTH, WIDTH, WIDTH / 3])).log().repeat(len(z), 1),
        opacity_logits=torch.full_like(z, LOGIT),
        color_dc=color_to_dc(_colors(directions, splat, frames, near)),
        color_rest=splat.color_rest.new_zeros(len(z), *splat.color_rest.shape[1:]),
    )
    return Splat.cat([splat, discs])[:budget]
