"""A plane sweep: normalised correlation against neighbouring views, then semi-global smoothing."""

from typing import Any

import torch

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.kernels import cuda as triton_kernels
from mvp_nerfstudio.stereo import matching
from mvp_nerfstudio.stereo.matching import (
    CHANCE,
    JUMP_PENALTY,
    STEP_PENALTY,
    VARIANCE_FLOOR,
    Greys,
    Matches,
    Neighbours,
    Planes,
    Warps,
)

COSTS_AT_ONCE = 10**8


def sweep(greys: Greys, cameras: Cameras, neighbours: Neighbours, inverse_depths: Planes) -> Matches:
    """Each pixel's inverse depth and its correlation there. The planes are evenly spaced, a multiple of 16.

    Only the first views are swept, as many as have `neighbours`.
    """
    # A warp takes (column, row, 1, inverse depth) to a neighbour's homogeneous pixel, both counted from whole numbers.
    matrices = cameras.matrices
    matrices[:, :2, 2] -= 0.5
    own = slice(len(neighbours)), None
    relative = matrices[neighbours] @ (cameras.world_to_camera[neighbours] @ cameras.camera_to_world[own])[:, :, :3]
    warps = torch.cat([relative[..., :3] @ torch.linalg.inv_ex(matrices).inverse[own], relative[..., 3:]], dim=-1)
    match = match_in_numba if greys.device.type == "cpu" else match_by_volumes
    plane, cost = match(greys - greys.mean(), neighbours, warps, inverse_depths).unbind(1)
    first, second = inverse_depths[:, 0, None, None], inverse_depths[:, 1, None, None]
    return torch.stack([first + plane * (second - first), 1 - cost], dim=1)


def match_in_numba(greys: Greys, neighbours: Neighbours, warps: Warps, inverse_depths: Planes) -> Matches:
    """Equals `match_by_volumes`."""
    from mvp_nerfstudio.kernels.launch import launch, threads
    from mvp_nerfstudio.stereo.matching_cpu import match

    matches = greys.new_empty(len(neighbours), 2, *greys.shape[1:])
    launch(
        match,
        threads(),
        greys,
        neighbours,
        warps,
        inverse_depths,
        (VARIANCE_FLOOR, STEP_PENALTY, JUMP_PENALTY, CHANCE),
        matches,
    )
    return matches


def match_by_volumes(greys: Greys, neighbours: Neighbours, warps: Warps, inverse_depths: Planes) -> Matches:
    """Each pixel's best plane, as a fractional index, and its cost there. Whole volumes of costs are held."""
    back_end: Any = matching
    if greys.is_cuda and triton_kernels.available():
        from mvp_nerfstudio.stereo import matching_cuda as back_end
    matches, size = [], max(1, COSTS_AT_ONCE // (greys[0].numel() * inverse_depths.shape[1]))
    for start in range(0, len(neighbours), size):
        views = range(len(neighbours))[start : start + size]
        costs = back_end.costs(greys, neighbours, warps, inverse_depths, views)
        total = back_end.smoothed(costs)
        best = total.argmin(-1, keepdim=True).clamp(1, costs.shape[-1] - 2)
        before, at, after = (total.gather(-1, best + step) for step in (-1, 0, 1))
        vertex = (0.5 * (before - after) / (before - 2 * at + after).clamp_min(1e-6)).clamp(-1, 1)
        matches.append(torch.cat([best + vertex, costs.gather(-1, best)], dim=-1).permute(0, 3, 1, 2))
    return torch.cat(matches)
