"""A plane sweep: normalised correlation against neighbouring views, then semi-global smoothing."""

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.kernels import cuda as triton_kernels

WINDOW = 5
# Added to each window's variance, so that noise on a blank surface matches nothing.
VARIANCE_FLOOR = 1e-5
# Unrelated windows correlate this well by chance. Out of view counts the same, or overlap alone would attract.
CHANCE = 0.4
# The price of moving one plane between neighbouring pixels, and of any larger jump.
STEP_PENALTY, JUMP_PENALTY = 0.1, 1.0
COSTS_AT_ONCE = 10**8

Greys = Float[Tensor, "view height width"]
Neighbours = Int[Tensor, "view neighbour"]
Warps = Float[Tensor, "view neighbour 3 4"]
Planes = Float[Tensor, "view plane"]
Matches = Float[Tensor, "view 2 height width"]


def sweep(greys: Greys, cameras: Cameras, neighbours: Neighbours, inverse_depths: Planes) -> Matches:
    """Each pixel's inverse depth and its correlation there. The planes are evenly spaced, a multiple of 16."""
    # A warp takes (column, row, 1, inverse depth) to a neighbour's homogeneous pixel, both counted from whole numbers.
    matrices = cameras.matrices
    matrices[:, :2, 2] -= 0.5
    relative = matrices[neighbours] @ (cameras.world_to_camera[neighbours] @ cameras.camera_to_world[:, None])[:, :, :3]
    warps = torch.cat([relative[..., :3] @ torch.linalg.inv_ex(matrices).inverse[:, None], relative[..., 3:]], dim=-1)
    match = match_on_cpu if greys.device.type == "cpu" else match_on_gpu
    plane, cost = match(greys - greys.mean(), neighbours, warps, inverse_depths).unbind(1)
    first, second = inverse_depths[:, 0, None, None], inverse_depths[:, 1, None, None]
    return torch.stack([first + plane * (second - first), 1 - cost], dim=1)


def match_on_cpu(greys: Greys, neighbours: Neighbours, warps: Warps, inverse_depths: Planes) -> Matches:
    """Equals `match_on_gpu`."""
    from mvp_nerfstudio.kernels.cpu.launch import launch
    from mvp_nerfstudio.kernels.cpu.sweep import match

    matches = greys.new_empty(len(greys), 2, *greys.shape[1:])
    launch(
        match, greys, neighbours, warps, inverse_depths, (VARIANCE_FLOOR, STEP_PENALTY, JUMP_PENALTY, CHANCE), matches
    )
    return matches


def _costs(grey: Tensor, others: Tensor, warps: Tensor, inverse_depths: Tensor) -> Float[Tensor, "height width plane"]:
    """One minus the correlation, averaged over the two neighbours that match best."""

    def mean(x: Tensor) -> Tensor:
        return F.avg_pool2d(F.pad(x, (WINDOW // 2,) * 4, mode="replicate"), WINDOW, stride=1)

    height, width = grey.shape
    axes = inverse_depths, torch.arange(height).to(grey), torch.arange(width).to(grey)
    inverse, row, column = torch.meshgrid(*axes, indexing="ij")
    x, y, z = torch.einsum("nij,jphw->inphw", warps, torch.stack([column, row, torch.ones_like(row), inverse]))
    grid = torch.stack([x / (width - 1), y / (height - 1)], dim=-1) / z.clamp_min(1e-9)[..., None] * 2 - 1
    warped = F.grid_sample(others[:, None], grid.flatten(1, 2), padding_mode="border", align_corners=True).view_as(z)
    own_mean, other_mean = mean(grey[None]), mean(warped)
    own_variance = mean(grey[None] ** 2) - own_mean**2 + VARIANCE_FLOOR
    other_variance = mean(warped**2) - other_mean**2 + VARIANCE_FLOOR
    correlation = (mean(warped * grey) - own_mean * other_mean) * (own_variance * other_variance).rsqrt()
    costs = torch.where((z > 0) & (grid.abs().amax(-1) < 1), 1 - correlation.clamp_min(CHANCE), 1 - CHANCE)
    return F.pad(costs.permute(2, 3, 1, 0), (0, 1), value=1 - CHANCE).topk(2, largest=False).values.mean(-1)


def _smoothed(costs: Float[Tensor, "view height width plane"]) -> Float[Tensor, "view height width plane"]:
    total = torch.zeros_like(costs)
    for axis in (1, 2):
        for order in (range(costs.shape[axis]), reversed(range(costs.shape[axis]))):
            path = torch.zeros_like(costs.select(axis, 0))
            for position in order:
                path = path - path.amin(-1, keepdim=True)
                beside = F.pad(path, (1, 1), value=JUMP_PENALTY)
                stepped = torch.minimum(beside[..., :-2], beside[..., 2:]) + STEP_PENALTY
                path = costs.select(axis, position) + torch.minimum(path, stepped).clamp_max(JUMP_PENALTY)
                total.select(axis, position).add_(path)
    return total


def match_on_gpu(greys: Greys, neighbours: Neighbours, warps: Warps, inverse_depths: Planes) -> Matches:
    """Each pixel's best plane, as a fractional index, and its cost there. Without Triton it is plain torch."""
    matches, size = [], max(1, COSTS_AT_ONCE // (greys[0].numel() * inverse_depths.shape[1]))
    for start in range(0, len(greys), size):
        views = range(len(greys))[start : start + size]
        if greys.is_cuda and triton_kernels.available():
            from mvp_nerfstudio.kernels.cuda import sweep as kernels

            costs = kernels.costs(greys, neighbours, warps, inverse_depths, views)
            total = kernels.smoothed(costs)
        else:
            costs = torch.stack([_costs(greys[v], greys[neighbours[v]], warps[v], inverse_depths[v]) for v in views])
            total = _smoothed(costs)
        best = total.argmin(-1, keepdim=True).clamp(1, costs.shape[-1] - 2)
        before, at, after = (total.gather(-1, best + step) for step in (-1, 0, 1))
        vertex = (0.5 * (before - after) / (before - 2 * at + after).clamp_min(1e-6)).clamp(-1, 1)
        matches.append(torch.cat([best + vertex, costs.gather(-1, best)], dim=-1).permute(0, 3, 1, 2))
    return torch.cat(matches)
