"""Procedural scenes with exact depth: a room with things on a rug, ray traced."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.rotations import quat_to_matrix

Points = Float[Tensor, "3 ray"]

ROOM = torch.tensor([4.5, 4.5, 2.0])
LAMP = torch.tensor([1.8, -1.2, 3.6])
PALETTE = torch.tensor(
    [[0.85, 0.33, 0.25], [0.95, 0.7, 0.25], [0.25, 0.6, 0.55], [0.25, 0.42, 0.7], [0.6, 0.4, 0.65], [0.55, 0.7, 0.35]]
)
CREAM = torch.tensor([0.95, 0.91, 0.82])
NOISE_SIDE = 32


@dataclass(frozen=True)
class Solid:
    """A unit ball or cube, placed by `to_local`: local = to_local · (world - centre)."""

    round: bool
    centre: Float[Tensor, "3 1"]
    to_local: Float[Tensor, "3 3"]
    color: Float[Tensor, "3 1"]

    def span(self, origins: Points, directions: Points) -> tuple[Float[Tensor, " ray"], Float[Tensor, " ray"]]:
        """Where each ray enters and leaves. A miss has no entry before its exit."""
        o, d = self.to_local @ (origins - self.centre), self.to_local @ directions
        if self.round:
            a, b = (d * d).sum(0), (o * d).sum(0)
            half = (b * b - a * ((o * o).sum(0) - 1)).clamp_min(0).sqrt()
            return (-b - half) / a, (-b + half) / a
        middle, half = -o / d, d.abs().reciprocal()
        return (middle - half).amax(0), (middle + half).amin(0)

    def normals(self, points: Points) -> Points:
        local = self.to_local @ (points - self.centre)
        outward = local if self.round else local * (local.abs() == local.abs().amax(0))
        normals = self.to_local.T @ outward
        return normals * normals.square().sum(0).rsqrt()


class Scene:
    """z is up, and the floor is z = 0."""

    def __init__(self, seed: int = 0, solids: int = 8) -> None:
        random = torch.Generator().manual_seed(seed)
        self._noise = torch.rand(1, 1, NOISE_SIDE, NOISE_SIDE, NOISE_SIDE, generator=random)
        self._room = Solid(False, torch.tensor([[0], [0], [ROOM[2]]]), torch.diag(1 / ROOM), CREAM[:, None])
        self._solids = []
        colors = PALETTE[torch.randperm(len(PALETTE), generator=random)]
        for index, (size, stretch, turn) in enumerate(torch.rand(solids, 3, generator=random).tolist()):
            is_round, radius = index % 2 == 0, (0.5 if index == 0 else 0.2 + 0.13 * size)
            half = torch.tensor([radius, radius, radius if is_round else radius * (0.7 + 1.1 * stretch)])
            bearing, reach = 2 * math.pi * index / max(solids - 1, 1), (1.25 if index else 0)
            centre = torch.tensor([[reach * math.cos(bearing)], [reach * math.sin(bearing)], [half[2]]])
            to_local = quat_to_matrix(torch.tensor([1, 0, 0, turn])) / half[:, None]
            self._solids.append(Solid(is_round, centre, to_local, colors[index % len(colors), :, None]))

    def _grain(self, points: Points) -> Float[Tensor, " ray"]:
        """Value noise in 0..1 with cells of one unit."""
        grid = (points.T * (2 / NOISE_SIDE))[None, None, None]
        return F.grid_sample(self._noise, grid, padding_mode="reflection", align_corners=True).flatten()

    def _paint_room(self, points: Points) -> Points:
        x, y, z = points
        plank = self._grain(torch.stack([(x * 2.5).floor(), y * 0.3, z * 0]))
        wood = torch.tensor([[0.72], [0.52], [0.34]]) * (
            0.6 + 0.25 * plank + 0.3 * self._grain(points * torch.tensor([[28], [3], [1]]))
        )
        radius = (x * x + y * y).sqrt()
        petals = radius * 4 + 0.3 * torch.sin(12 * torch.atan2(y, x))
        rug = torch.lerp(PALETTE.T[:, petals.long() % len(PALETTE)], CREAM[:, None], 0.55)
        wall = torch.lerp(
            CREAM[:, None], PALETTE[2, :, None], (z < 1.1) * 0.55 + 0.25 * (self._grain(points * 3) > 0.6)
        )
        return torch.where(z < 1e-3, torch.where(radius < 2, rug, wood), wall)

    def trace(self, origin: Float[Tensor, "3 1"], directions: Points) -> tuple[Points, Float[Tensor, " ray"]]:
        """Each ray's colour, and how many of its own lengths it travels."""
        depth = self._room.span(origin, directions)[1]
        owner = torch.full_like(depth, -1)
        for index, solid in enumerate(self._solids):
            entry, leave = solid.span(origin, directions)
            hit = (entry < leave) & (entry > 0) & (entry < depth)
            depth, owner = torch.where(hit, entry, depth), torch.where(hit, index, owner)
        points = origin + directions * depth
        normals, color = -self._room.normals(points), self._paint_room(points)
        to_lamp, lit = LAMP[:, None] - points, torch.ones_like(depth)
        for index, solid in enumerate(self._solids):
            own = (owner == index).nonzero()[:, 0]
            veins = torch.sin(14 * points[2, own] + 7 * self._grain(points[:, own] * 4))
            normals[:, own] = solid.normals(points[:, own])
            color[:, own] = torch.lerp(solid.color, CREAM[:, None], 0.7 * (6 * veins - 4).sigmoid())
            entry, leave = solid.span(LAMP[:, None], -to_lamp)
            lit *= ~((entry < leave) & (entry < 0.999))
        facing = ((normals * to_lamp).sum(0) * to_lamp.square().sum(0).rsqrt()).clamp_min(0)
        return (color * (0.9 + 0.2 * self._grain(points * 22)) * (0.58 + 0.45 * lit * facing)).clamp(0, 1), depth

    def _trace_pixels(self, camera: Cameras) -> tuple[Float[Tensor, "3 height width"], Float[Tensor, "height width"]]:
        parts = (
            self.trace(camera.centres[:, None], part.T.contiguous())
            for part in camera.rays().flatten(0, 1).split(65536)
        )
        color, depth = (
            torch.cat(each, dim=-1).unflatten(-1, (camera.height, camera.width)) for each in zip(*parts, strict=True)
        )
        return color, depth

    def photograph(self, camera: Cameras) -> Float[Tensor, "3 height width"]:
        """From four samples a pixel."""
        return F.avg_pool2d(self._trace_pixels(camera.resized(2 * camera.height, 2 * camera.width))[0], 2)

    def depth(self, camera: Cameras) -> Float[Tensor, "height width"]:
        """The z-depth at each pixel's centre."""
        return self._trace_pixels(camera)[1]


def orbit(frames: int, height: int, width: int, degrees: float = 360) -> Cameras:
    """A walk around the things, rising and falling."""
    bearing = torch.arange(frames) * math.radians(degrees) / frames
    centres = torch.stack([3.3 * bearing.cos(), 3.3 * bearing.sin(), 1.7 + 0.35 * torch.sin(3 * bearing)], dim=1)
    forward = F.normalize(torch.tensor([0, 0, 0.35]) - centres, dim=1)
    right = F.normalize(torch.linalg.cross(forward, torch.tensor([[0.0, 0, 1]])), dim=1)
    poses = torch.eye(4).repeat(frames, 1, 1)
    poses[:, :3] = torch.stack([right, torch.linalg.cross(forward, right), forward, centres], dim=-1)
    focal = 0.85 * max(height, width)
    return Cameras(torch.tensor([focal, focal, width / 2, height / 2]).repeat(frames, 1), poses, height, width)
