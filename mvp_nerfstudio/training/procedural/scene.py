"""A scene, lit and photographed."""

from copy import copy
from random import Random

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.transfer import like
from mvp_nerfstudio.training.procedural import textures
from mvp_nerfstudio.training.procedural.layouts import Kind, lay_out
from mvp_nerfstudio.training.procedural.solids import Solids, per_point, surface, trace, unit
from mvp_nerfstudio.training.procedural.walks import looking

Points = Float[Tensor, "3 point"]

POINTS_AT_ONCE = {"cpu": 2**14, "cuda": 2**22}
# Solids at least this wide are the ground, walls and sky: they may enclose a camera, and they cast no shadow.
SHELL = 4.0
CLEARANCE = 0.45
SUN_DISTANCE, SHADOWED_WIDTH = 40, 10


def _clear_of(solids: Solids, eyes: Float[Tensor, "eye 3"]) -> Bool[Tensor, " solid"]:
    local = torch.einsum("esi,sij->esj", eyes[:, None] - solids.centres, solids.rotations)
    return ((local.abs() - solids.halves).amax(2) > CLEARANCE).all(0)


class Scene:
    """Built around `cameras`, if they are given, with nothing in their way. The showroom suits `orbit`."""

    def __init__(
        self, seed: int = 0, kind: Kind = "showroom", cameras: Cameras | None = None, *, shadow_side: int = 768
    ) -> None:
        random, eyes = Random(seed), torch.tensor([[3.0, 0, 2]]) if cameras is None else cameras.centres
        builder = lay_out(kind, random, eyes.tolist())
        (solids, materials), self._haze = builder.finish(), builder.haze
        solids, self.device = solids.to(eyes.device), eyes.device
        shell = solids.halves.amax(1) >= SHELL
        kept = shell | torch.stack([_clear_of(solids, some) for some in eyes.split(64)]).all(0)
        self._solids, self._materials = solids[kept], materials.to(self.device)[kept]

        towards = F.normalize(torch.tensor([[random.gauss(0, 0.6), random.gauss(0, 0.6), 1]]))
        self._ambient = 0.62 if kind == "showroom" else random.uniform(0.35, 0.9)
        focal, side = SUN_DISTANCE / SHADOWED_WIDTH, shadow_side
        sun = looking(SUN_DISTANCE * towards, 0 * towards, torch.tensor([[0.0, 1, 0]]), focal, side, side)
        self._sun, self._towards_sun = sun.to(self.device), towards.T.to(self.device)
        self._closeness_to_sun = 1 / trace(solids[kept & ~shell], self._sun)[0]

    def around(self, eye: Float[Tensor, "3"], reach: float) -> "Scene":
        """Without the things that are farther away, which makes a long street quick to draw."""
        solids, nearby = self._solids, copy(self)
        kept = (solids.halves.amax(1) >= SHELL) | ((solids.centres - eye).norm(dim=1) < reach)
        nearby._solids, nearby._materials = solids[kept], self._materials[kept]
        return nearby

    def _shade(self, points: Points, rays: Points, footprints: Tensor, owners: Int[Tensor, " point"]) -> Points:
        normals, places = surface(self._solids, owners, points)
        color, second, third, patterns, sizes, amounts, (gloss, glow) = per_point(self._materials, owners).split(3)
        rays = unit(rays)
        cosine = (normals * rays).sum(0)
        mirrored, normals = rays - 2 * cosine * normals, normals * -cosine.sign()
        layers = textures.look_up(patterns, sizes, places, footprints * (cosine.abs() + 0.02).rsqrt()) * amounts
        color = color.lerp(second, layers[0]).lerp_(third, layers[1]).mul_(1 + 2 * layers[2] - amounts[2])

        closeness, depth = self._sun.look_up(self._closeness_to_sun, points.addcmul(normals, points.new_tensor(0.06)).T)
        sun = (normals * self._towards_sun).sum(0).clamp_min_(0) * (closeness * (depth - 0.05) < 1)[0]
        light = self._ambient * (0.9 + 0.1 * normals[2]) + (1.08 - self._ambient) * sun
        # A made-up surrounding to reflect: bright bands and a highlight.
        highlight = (30 * ((mirrored * self._towards_sun).sum(0) - 1)).clamp_min_(-20).exp_()
        reflected = 0.25 + 0.25 * torch.sin(5 * mirrored[0] + 3 * mirrored[2]) * torch.cos(4 * mirrored[1]) + highlight
        return color.mul_(light.lerp_(light.new_ones(1), glow) * (1 - 0.5 * gloss)).add_(gloss * reflected)

    def draw(self, cameras: Cameras) -> tuple[Float[Tensor, "view 3 height width"], Float[Tensor, "view height width"]]:
        """Colour, which may exceed 1, and z-depth, both at the pixels' centres."""
        cameras = cameras.to(self.device)
        (depth, owners), rays = trace(self._solids, cameras), cameras.rays().permute(3, 0, 1, 2).contiguous()
        points = cameras.centres.T[..., None, None] + rays * depth
        footprints = depth / cameras.intrinsics[:, :1, None]
        columns = (
            each.flatten(-3).split(POINTS_AT_ONCE[self.device.type], -1) for each in (points, rays, footprints, owners)
        )
        colors = torch.cat([self._shade(*part) for part in zip(*columns, strict=True)], dim=1).view_as(rays)
        if self._haze is not None:
            color, distance = self._haze
            # The air thins with height, so the sky pales towards the horizon.
            air = torch.minimum(depth, 0.2 * distance / rays[2].clamp_min(0.02))
            colors = torch.lerp(like(color, colors)[:, None, None, None], colors, (-air / distance).exp())
        return colors.transpose(0, 1), depth

    def photograph(self, camera: Cameras) -> Float[Tensor, "3 height width"]:
        """From four samples a pixel."""
        return F.avg_pool2d(self.draw(camera[None].resized(2 * camera.height, 2 * camera.width))[0][0].clamp(0, 1), 2)

    def depth(self, camera: Cameras) -> Float[Tensor, "height width"]:
        """The z-depth at each pixel's centre."""
        return trace(self._solids, camera[None].to(self.device))[0][0]
