"""The cost of matching a view with its neighbours on each plane, in plain torch. The kernels beside it equal this."""

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

WINDOW = 5
# Added to each window's variance, so that noise on a blank surface matches nothing.
VARIANCE_FLOOR = 1e-5
# Unrelated windows correlate this well by chance. Out of view counts the same, or overlap alone would attract.
CHANCE = 0.4
# The price of moving one plane between neighbouring pixels, and of any larger jump.
STEP_PENALTY, JUMP_PENALTY = 0.1, 1.0

Greys = Float[Tensor, "image height width"]
Neighbours = Int[Tensor, "view neighbour"]
Warps = Float[Tensor, "view neighbour 3 4"]
Planes = Float[Tensor, "view plane"]
Matches = Float[Tensor, "view 2 height width"]


def _view_costs(
    grey: Tensor, others: Tensor, warps: Tensor, inverse_depths: Tensor
) -> Float[Tensor, "height width plane"]:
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


def costs(
    greys: Greys, neighbours: Neighbours, warps: Warps, inverse_depths: Planes, views: range
) -> Float[Tensor, "view height width plane"]:
    return torch.stack([_view_costs(greys[v], greys[neighbours[v]], warps[v], inverse_depths[v]) for v in views])


def smoothed(costs: Float[Tensor, "view height width plane"]) -> Float[Tensor, "view height width plane"]:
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
