"""Camera paths: orbits, hand-held video, scattered photos, walks on foot and a drone's survey."""

import math
from random import Random
from typing import Literal

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.training.procedural.materials import log_uniform
from mvp_nerfstudio.training.seeds import generator

Walk = Literal["orbit", "video", "scattered", "survey", "around", "forward", "turning"]
Points = Float[Tensor, "frame 3"]

# Half the length and width of the ground that a walk around keeps off.
AROUND = 3.5, 1.5


def looking(centres: Points, subjects: Points, up: Points, focal: float, height: int, width: int) -> Cameras:
    """`focal` is in long sides of the image."""
    forward = F.normalize(subjects - centres, dim=1)
    right = F.normalize(torch.linalg.cross(forward, up), dim=1)
    poses = torch.eye(4).repeat(len(centres), 1, 1)
    poses[:, :3] = torch.stack([right, torch.linalg.cross(forward, right), forward, centres], dim=-1)
    focal *= max(height, width)
    return Cameras(torch.tensor([focal, focal, width / 2, height / 2]).repeat(len(centres), 1), poses, height, width)


def orbit(frames: int, height: int, width: int, degrees: float = 360) -> Cameras:
    """An even walk around the origin, rising and falling."""
    bearing = torch.arange(frames) * math.radians(degrees) / frames
    centres = torch.stack([3.3 * bearing.cos(), 3.3 * bearing.sin(), 1.7 + 0.35 * torch.sin(3 * bearing)], dim=1)
    return looking(centres, torch.tensor([[0, 0, 0.35]]), torch.tensor([[0.0, 0, 1]]), 0.85, height, width)


def street_middle(along: float) -> float:
    return 4 * math.sin(along / 8)


def street_walk(frames: int, height: int, width: int) -> Cameras:
    """Forward at an even pace, glancing from side to side. More frames go farther."""
    along = 0.2 * torch.arange(frames)
    middle = torch.tensor([street_middle(x) for x in along.tolist()])
    heading = middle.diff(append=middle[-1:]).div(0.2).atan() + 0.5 * (along / 1.7).sin()
    centres = torch.stack([along, middle + 0.3 * (along / 1.1).sin(), 1.5 + 0.05 * (3 * along).sin()], dim=1)
    ahead = torch.stack([heading.cos(), heading.sin(), torch.full_like(along, -0.1)], dim=1)
    return looking(centres, centres + ahead, torch.tensor([[0.0, 0, 1]]), 0.7, height, width)


def jitter(random: Random, *shape: int) -> Tensor:
    """Independent normal values."""
    return torch.randn(shape, generator=generator(random))


def _drift(random: Random, frames: int, channels: int) -> Float[Tensor, "frame channel"]:
    """Values of about unit size that change smoothly from frame to frame."""
    knots = jitter(random, 1, channels, 1, 2 + frames // 6)
    return F.interpolate(knots, (1, frames), mode="bicubic", align_corners=True)[0, :, 0].T


def _survey(random: Random, frames: int, focal: float, height: int, width: int) -> Cameras:
    per_line, index = random.randint(max(2, round(frames**0.5)), max(2, frames // 2)), torch.arange(frames)
    line = index // per_line
    along = torch.where(line % 2 == 0, index % per_line, per_line - 1 - index % per_line)
    step = 3 / focal * random.uniform(0.1, 0.24)
    centres = torch.stack([along * step, line * step * random.uniform(1, 1.8), torch.zeros(frames)], dim=1)
    centres += 0.05 * jitter(random, frames, 3) - centres.mean(0)
    up = F.pad(jitter(random, 1, 2), (0, 1)) * (1 - 2 * (line[:, None] % 2))
    return looking(
        centres + torch.tensor([0, 0, 3]), centres + 0.04 * jitter(random, frames, 3), up, focal, height, width
    )


def _on_foot(walk: Walk, random: Random, frames: int, focal: float, height: int, width: int) -> Cameras:
    """In metres, at about the height of the eyes: around the origin, along x, or turning about near the origin."""
    index, offsets = (
        torch.arange(frames),
        _drift(random, frames, 6) + random.uniform(0, 0.4) * jitter(random, frames, 6),
    )
    if walk == "around":
        # Up to two laps, at different distances.
        laps = random.choice([1, 1, 2])
        lap, along = index * laps // frames, index % math.ceil(frames / laps)
        bearing = random.uniform(0, math.tau) + log_uniform(random, 0.04, 0.25) * (along + 0.3 * offsets[:, 0])
        away = log_uniform(random, 1.3, 5) * (0.2 * offsets[:, 1] + lap * random.uniform(0.2, 0.7)).exp()
        x, y = (AROUND[0] + away) * bearing.cos(), (AROUND[1] + away) * bearing.sin()
        heading = torch.atan2(-y, -0.6 * x) + random.uniform(0.1, 0.5) * offsets[:, 2]
        pitch = random.uniform(-0.2, 0.1)
    elif walk == "forward":
        step = log_uniform(random, 0.15, 2)
        x, y = step * (index + 0.3 * offsets[:, 0]), (random.uniform(0.05, 0.4) * offsets[:, 1]).clamp(-0.6, 0.6)
        heading = random.choice([0, 0, random.gauss(0, 0.8)]) + log_uniform(random, 0.03, 0.5) * offsets[:, 2]
        pitch = random.uniform(-0.2, 0.15)
    else:
        bearing = random.uniform(0, math.tau) + log_uniform(random, 0.05, 0.26) * (index + 0.3 * offsets[:, 0])
        away = log_uniform(random, 0.5, 2.5) * (0.2 * offsets[:, 1]).exp()
        x, y = away * bearing.cos(), away * bearing.sin()
        heading = bearing + random.choice([0, math.pi, random.uniform(0, math.tau)]) + 0.25 * offsets[:, 2]
        pitch = random.uniform(-0.5, 0)
    centres = torch.stack([x, y, random.uniform(1.2, 1.8) + 0.1 * offsets[:, 3]], dim=1)
    ahead = torch.stack([heading.cos(), heading.sin(), pitch + random.uniform(0.02, 0.2) * offsets[:, 4]], dim=1)
    up = torch.tensor([0, 0, 1]) + 0.03 * jitter(random, frames, 3)
    return looking(centres, centres + ahead, up, focal**0.7 * 0.8, height, width)


def random_walk(walk: Walk, random: Random, frames: int, height: int, width: int) -> Cameras:
    """With a lens of its own. Frames are in the order in which they were taken."""
    focal = log_uniform(random, 0.55, 1.7)
    if walk == "survey":
        return _survey(random, frames, focal, height, width)
    if walk in ("around", "forward", "turning"):
        return _on_foot(walk, random, frames, focal, height, width)
    # Radians of bearing a frame; then the spread of elevation, of log distance and of the point looked at.
    step, rise, zoom, wander = {
        "orbit": (log_uniform(random, 0.06, 0.4), 0.12, 0.08, 0.12),
        "video": (log_uniform(random, 0.025, 0.16), 0.14, random.uniform(0.05, 0.35), random.uniform(0.1, 0.6)),
        "scattered": (log_uniform(random, 0.04, 0.2), 0.17, random.uniform(0.1, 0.4), random.uniform(0.1, 0.4)),
    }[walk]
    shake = {"orbit": 0.3, "video": 0.05, "scattered": 0.8}[walk]
    offsets = _drift(random, frames, 9) + shake * jitter(random, frames, 9)
    bearing = random.uniform(0, math.tau) + random.choice([-step, step]) * (torch.arange(frames) + offsets[:, 0])
    elevation = (random.uniform(0.15, 1.0) + rise * offsets[:, 1]).clamp(0.03, 1.4)
    distance = 3.2 * focal**0.5 * (zoom * offsets[:, 2]).clamp(-0.8, 0.5).exp()
    outward = torch.stack([bearing.cos() * elevation.cos(), bearing.sin() * elevation.cos(), elevation.sin()], dim=1)
    middle = torch.tensor([0, 0, random.uniform(0.3, 0.8)])
    up = torch.tensor([0, 0, 1]) + 0.06 * offsets[:, 6:] * (1 - outward[:, 2:])
    cameras = looking(middle + distance[:, None] * outward, middle + wander * offsets[:, 3:6], up, focal, height, width)
    cameras.intrinsics[:, 2:] += 0.015 * max(height, width) * jitter(random, 2)
    return cameras
