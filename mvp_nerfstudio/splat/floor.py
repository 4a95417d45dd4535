"""Which way is up, and where the floor is."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

SAMPLES, TRIPLES, TRIALS, FITS = 6000, 40_000, 1500, 6
# A point lies on a plane to within this share of its distance from the cameras.
THICKNESS = 0.015
# A floor holds this share of the points.
MIN_SHARE = 0.06
# And this many times as many as a layer just above it. A slice through a round thing does not.
STANDS_OUT = 1.6
# People point a camera far up or down, but they seldom hold it askew.
MAX_PITCH, MAX_ROLL = math.radians(65), math.radians(15)


def held_up(rotations: Float[Tensor, "view 3 3"]) -> Float[Tensor, "3"]:
    """By how the cameras were held: square to their x axes, which are level, and otherwise near their own up."""
    right, down, forward = rotations.unbind(-1)
    # Cameras that seem upside down beside each other are looking straight down, and have turned about.
    looks_down = down.mean(0).norm() < 0.25 or F.cosine_similarity(down, down.mean(0)).quantile(0.15) < -0.5
    usual = -(forward if looks_down else down).mean(0)
    up = torch.linalg.solve(right.T @ right / len(right) + 0.02 * torch.eye(3), usual)
    return F.normalize(up, dim=0) if up.norm() > 1e-3 else -down[0]


@dataclass(frozen=True)
class Floor:
    up: Float[Tensor, "3"]
    height: float
    """Along `up`, from the origin."""


def find_floor(
    points: Float[Tensor, "point 3"],
    distances: Float[Tensor, " point"],
    about_up: Float[Tensor, "3"],
    poses: Float[Tensor, "view 4 4"],
) -> Floor | None:
    """The plane that holds most and hides least, of those that the cameras may have been held over, if there are any.

    `distances` are from where each point was seen.
    """
    if len(points) < 3:
        return None
    random = torch.Generator().manual_seed(0)
    chosen = torch.randint(len(points), (SAMPLES,), generator=random)
    points, tolerances = points[chosen], THICKNESS * distances[chosen]
    # A floor is among the lowest things, so every second triple is taken from those.
    ranks = (SAMPLES * torch.rand(3, TRIPLES, generator=random) / (1 + 3 * (torch.arange(TRIPLES) % 2))).long()
    a, b, c = points[(points @ about_up).argsort()[ranks]]
    normals = F.normalize(torch.linalg.cross(b - a, c - a), dim=1)
    normals = normals * (normals @ about_up).sign()[:, None]
    heights = (normals * a).sum(1)
    possible = normals @ about_up > math.cos(MAX_PITCH)
    if len(poses):
        rolls, clearances = (poses[:, :3, 0] @ normals.T).abs(), poses[:, :3, 3] @ normals.T - heights
        possible &= (rolls.median(0).values < math.sin(MAX_ROLL)) & ((clearances > 0).float().mean(0) > 0.9)
    if not possible.any():
        return None
    normals, heights = normals[possible][:TRIALS], heights[possible][:TRIALS]
    above = (normals @ points.T - heights[:, None]) / tolerances
    # A table has the room's floor under it, and is as level.
    on, over, under = (each.float().mean(1) for each in (above.abs() < 1, (above - 3).abs() < 1, above < -3))
    share, best = ((on - 0.25 * under) * (on > STANDS_OUT * over)).max(0)
    if share < MIN_SHARE:
        return None
    up, height = normals[best], heights[best]
    for _ in range(FITS):
        weights = (1 - ((points @ up - height) / (2 * tolerances)) ** 2).clamp_min(0) ** 2 / tolerances**2
        middle = weights @ points / weights.sum()
        normal = torch.linalg.eigh((points - middle).T * weights @ (points - middle)).eigenvectors[:, 0]
        up = normal * (normal @ up).sign()
        height = middle @ up
    return Floor(up, float(height))
