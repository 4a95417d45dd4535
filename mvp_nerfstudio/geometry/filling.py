"""Filling the unknown parts of maps from the known ones."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.transfer import like

Maps = Float[Tensor, "map height width"]

# How much of a fitted plane's slope is believed when little of the map is known.
SLOPE_PRIOR = 1e-3
# A value counts half in a plane's fit at these relative distances: first before it, then behind it. The main plane
# runs through the middle of a map. The ground is what the rest stands on, or before.
MAIN, GROUND = (0.1, 0.1), (0.033, 0.2)
# A map has a ground if so much of it lies on that plane: not at all at the first share, and surely at the second.
ON_GROUND, GROUND_SHARES = 0.03, (0.4, 0.55)
# Past this relative distance before the ground, a value belongs to an object.
OBJECT = 0.1


def fill(values: Maps, known: Maps, reach: Maps | None = None) -> Maps:
    """Blend `values` towards ever wider averages where `known` is below 1.

    Known parts spread as the averages widen, unless their `reach` is a half in place of 1.
    """
    if max(values.shape[1:]) == 1:
        return values
    weights = known + 1e-6
    weighted, total = (F.avg_pool2d(x, 2, ceil_mode=True) for x in (values * weights, weights))
    spread = total if reach is None else F.avg_pool2d(reach * weights, 2, ceil_mode=True)
    wider = fill(weighted / total, (2 * spread).clamp_max(1), None if reach is None else spread / total)
    return torch.lerp(F.interpolate(wider[:, None], values.shape[1:], mode="bilinear")[:, 0], values, known)


def fitted_plane(values: Maps, weights: Maps) -> Maps:
    """By least squares. The weights may have more axes in front, and then so has the result."""
    rows, columns = (torch.linspace(-1, 1, side, device=values.device) for side in values.shape[1:])
    terms, weights = F.pad(torch.cartesian_prod(rows, columns), (0, 1), value=1), weights.flatten(-2) + 1e-6
    prior = torch.diag(like([SLOPE_PRIOR, SLOPE_PRIOR, 0], terms)) * len(terms)
    normal = (weights @ (terms[:, :, None] * terms[:, None]).flatten(1)).unflatten(-1, (3, 3)) + prior
    solved = torch.linalg.solve_ex(normal, ((weights * values.flatten(1)) @ terms)[..., None]).result
    return (solved[..., 0] @ terms.T).unflatten(-1, values.shape[1:])


def _main_plane_and_ground(inverse: Maps, weights: Maps) -> Float[Tensor, "2 map height width"]:
    (before, behind), robust = like([*MAIN, *GROUND], inverse).view(2, 2, 1, 1, 1).unbind(1), weights
    for _ in range(6):
        planes = fitted_plane(inverse, robust)
        nearer = 1 - planes / inverse
        robust = weights / (1 + (nearer / torch.where(nearer > 0, before, behind)) ** 2)
    return planes


def fill_inverse_depth(inverse: Maps, known: Maps) -> Maps:
    """As `fill`, but along a plane, so that a floor goes on as a floor. Values stay positive.

    Objects on a ground fill only their own holes: at their depth, what lies behind them would hang in the air.
    """
    weights, (least, most) = known + 1e-6, GROUND_SHARES
    main, ground = _main_plane_and_ground(inverse, weights)
    nearer = 1 - ground / inverse
    share = (weights * (nearer.abs() < ON_GROUND)).sum((1, 2), keepdim=True) / weights.sum((1, 2), keepdim=True)
    grounded = ((share - least) / (most - least)).clamp(0, 1)
    reach = 1 - grounded / 2 * (1 - 1 / (1 + (nearer.clamp_min(0) / OBJECT) ** 2))
    plane, nearby = torch.lerp(main, ground, grounded), fill(inverse, known)
    return (plane + fill(inverse - plane, known, reach)).clamp(0.5 * nearby, 1.3 * nearby)
