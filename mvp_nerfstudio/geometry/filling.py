"""Filling the unknown parts of maps from the known ones."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.transfer import like

Maps = Float[Tensor, "map height width"]

# How much of a fitted plane's slope is believed when little of the map is known.
SLOPE_PRIOR = 1e-3


def fill(values: Maps, known: Maps) -> Maps:
    """Blend `values` towards ever wider averages where `known` is below 1."""
    if max(values.shape[1:]) == 1:
        return values
    weights = known + 1e-6
    weighted, total = (F.avg_pool2d(x, 2, ceil_mode=True) for x in (values * weights, weights))
    wider = fill(weighted / total, (2 * total).clamp_max(1))
    return torch.lerp(F.interpolate(wider[:, None], values.shape[1:], mode="bilinear")[:, 0], values, known)


def fill_inverse_depth(inverse: Maps, known: Maps) -> Maps:
    """As `fill`, but along each map's main plane, so that a floor goes on as a floor. Values stay positive."""
    rows, columns = (torch.linspace(-1, 1, side, device=inverse.device) for side in inverse.shape[1:])
    terms = F.pad(torch.cartesian_prod(rows, columns), (0, 1), value=1)
    values, weights = inverse.flatten(1), known.flatten(1) + 1e-6
    prior, robust = torch.diag(like([SLOPE_PRIOR, SLOPE_PRIOR, 0], terms)) * len(terms), weights
    for _ in range(4):
        weighted = terms.T * robust[:, None]
        plane = (terms @ torch.linalg.solve_ex(weighted @ terms + prior, weighted @ values[..., None]).result)[..., 0]
        robust = weights / (1 + (10 * (values - plane) / values) ** 2)
    plane, nearby = plane.view_as(inverse), fill(inverse, known)
    return (plane + fill(inverse - plane, known)).clamp(0.5 * nearby, 1.3 * nearby)
