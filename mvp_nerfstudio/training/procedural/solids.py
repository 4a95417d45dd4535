"""Boxes, cylinders and ellipsoids, and what a camera's rays meet of them."""

from dataclasses import dataclass

import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Rows

BOX, CYLINDER, BALL = (0, 0, 0), (1, 1, 0), (1, 1, 1)
TILE = 8
PAIRS_AT_ONCE = {"cpu": 1024, "cuda": 2**18}
OWNER_BITS = 20


@dataclass(frozen=True)
class Solids(Rows):
    """Each is the cube ±1, cut to the unit circle or sphere along its `rounded` axes, then stretched and placed."""

    centres: Float[Tensor, "solid 3"]
    rotations: Float[Tensor, "solid 3 3"]
    halves: Float[Tensor, "solid 3"]
    rounded: Float[Tensor, "solid 3"]

    @property
    def to_local(self) -> Float[Tensor, "solid 3 3"]:
        return self.rotations.mT / self.halves[..., None]


def _reached(edges: Float[Tensor, "view edge"], centres: Tensor, axes: Tensor, axis: int) -> Tensor:
    """Which solids reach into each strip between two of the planes `axis` = edge · z. In the cameras' frames."""
    slopes = edges[..., None]
    offset = centres[:, None, :, axis] - slopes * centres[:, None, :, 2]
    reach = (axes[:, None, :, axis] - slopes[..., None] * axes[:, None, :, 2]).abs().sum(-1)
    return (offset + reach > 0)[:, :-1] & (offset - reach < 0)[:, 1:]


def _first_hit(origins: Tensor, directions: Tensor, rounded: Tensor) -> Float[Tensor, "pair ray"]:
    """In a solid's own frame, axes first. From inside a ray meets the far side, and a miss is infinitely far."""
    inverse = 1 / (directions + 1e-20)
    middle, half = -origins * inverse, inverse.abs_()
    curved = directions * rounded
    a, b = (curved * directions).sum(0).clamp_min_(1e-20), (curved * origins).sum(0)
    chord = (b * b - a * ((rounded * origins**2).sum(0) - 1)).clamp_min_(0).sqrt_()
    entry = torch.maximum((middle - half).amax(0), (-b - chord) / a)
    leave = torch.minimum((middle + half).amin(0), (chord - b) / a)
    return torch.where((entry < leave) & (leave > 0), torch.where(entry > 0, entry, leave), torch.inf)


def trace(
    solids: Solids, cameras: Cameras
) -> tuple[Float[Tensor, "view height width"], Int[Tensor, "view height width"]]:
    """Each pixel's z-depth and the solid there. A tile of pixels tests only the solids that reach into it."""
    device, rows, columns = solids.centres.device, -(-cameras.height // TILE), -(-cameras.width // TILE)
    fx, fy, cx, cy = cameras.intrinsics[..., None].unbind(1)
    x = (torch.arange(columns * TILE + 1, device=device) - cx) / fx
    y = (torch.arange(rows * TILE + 1, device=device) - cy) / fy
    offsets = solids.centres - cameras.centres[:, None]
    centres = offsets @ cameras.rotations
    axes = cameras.rotations.mT[:, None] @ (solids.rotations * solids.halves[:, None])
    across, down = _reached(x[:, ::TILE], centres, axes, 0), _reached(y[:, ::TILE], centres, axes, 1)
    pairs = (down[:, :, None] & across[:, None]).nonzero()

    x, y = (x[:, :-1] + 0.5 / fx).unflatten(1, (-1, TILE)), (y[:, :-1] + 0.5 / fy).unflatten(1, (-1, TILE))
    origins, turns = -(solids.to_local @ offsets[..., None]), solids.to_local @ cameras.rotations[:, None]
    # Positive floats order as their bits do, so one minimum finds the depth and its owner.
    nearest = torch.full((len(cameras) * rows * columns, TILE**2), 0x7F800000 << OWNER_BITS, device=device)
    for part in pairs.split(PAIRS_AT_ONCE[device.type]):
        view, row, column, solid = part.T
        right, below, ahead = turns[view, solid].permute(2, 1, 0).contiguous()[..., None]
        directions = (right * x[view, column] + ahead)[:, :, None] + (below * y[view, row])[..., None]
        own = origins[view, solid].transpose(0, 1).contiguous(), solids.rounded[solid].T.contiguous()[..., None]
        depth = _first_hit(own[0], directions.flatten(2), own[1])
        keys = depth.view(torch.int32).long() << OWNER_BITS | solid[:, None]
        nearest.scatter_reduce_(0, ((view * rows + row) * columns + column)[:, None].expand_as(keys), keys, "amin")
    nearest = rearrange(nearest, "(v r c) (i j) -> v (r i) (c j)", r=rows, c=columns, i=TILE)
    nearest = nearest[:, : cameras.height, : cameras.width]
    return (nearest >> OWNER_BITS).int().view(torch.float32), nearest & 2**OWNER_BITS - 1


def surface(
    solids: Solids, owners: Int[Tensor, " point"], points: Float[Tensor, "3 point"]
) -> tuple[Float[Tensor, "3 point"], Float[Tensor, "2 point"]]:
    """The outward normals at points on their owners, and texture coordinates in the world's units."""
    table = torch.cat([solids.centres, solids.halves, solids.rounded, solids.rotations.flatten(1)], dim=1)
    centres, halves, rounded, rotations = per_point(table, owners).split([3, 3, 3, 9])
    rotations = rotations.unflatten(0, (3, 3))
    turned = (rotations * (points - centres)[:, None]).sum(0)
    local = turned / halves
    flat = local.abs() * (1 - rounded)
    largest = flat.amax(0)
    curved = (local * local * rounded).sum(0) > largest * largest
    outward = local * torch.where(curved, rounded, flat == largest) / halves
    x, y, z = outward.abs()
    level = (z >= x) & (z >= y)
    places = torch.where(level | (y > x), turned[0], turned[1]), torch.where(level, turned[1], turned[2])
    return unit((rotations * outward).sum(1)), torch.stack(places)


def per_point(table: Float[Tensor, "solid field"], owners: Int[Tensor, " point"]) -> Float[Tensor, "field point"]:
    return table.T.contiguous().gather(1, owners.expand(table.shape[1], -1))


def unit(vectors: Float[Tensor, "3 point"]) -> Float[Tensor, "3 point"]:
    """Equals F.normalize along the first axis, which is slow on the CPU."""
    return vectors * vectors.square().sum(0).clamp_min_(1e-30).rsqrt_()
