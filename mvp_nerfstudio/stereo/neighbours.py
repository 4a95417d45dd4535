"""Which other views to match a view with. Nothing here assumes a scale for the whole capture."""

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras

WITNESSES = 12
# Triangulation angles in radians: smaller ones tell little about depth, larger ones match badly.
NARROW, WIDE = 0.08, 0.5
# Turning by this many radians counts as much as stepping to the fourth nearest camera.
TURN = 0.35


def nearest_by_pose(cameras: Cameras) -> Int[Tensor, "view neighbour"]:
    """For each view, those that stand nearest and look the same way. It serves until something is known of depth."""
    steps = torch.cdist(cameras.centres.double(), cameras.centres.double())
    turns = torch.cdist(cameras.rotations[..., 2], cameras.rotations[..., 2])
    spacing = steps.kthvalue(min(5, len(cameras)), dim=1, keepdim=True).values.clamp_min(1e-9)
    unlike = (steps / spacing + (turns / TURN) ** 2).fill_diagonal_(torch.inf)
    return unlike.topk(min(WITNESSES, len(cameras) - 1), largest=False).indices


def best_by_depth(
    cameras: Cameras, inverse_depths: Float[Tensor, "view height width"]
) -> Int[Tensor, "view neighbour"]:
    """For each view, the others that best triangulate what it shows, favouring points that are not yet served."""
    points, ranked = cameras.resized(8, 8).unproject(1 / F.adaptive_avg_pool2d(inverse_depths, 8)).flatten(1, 2), []
    for views in torch.arange(len(points), device=points.device).split(64):
        own, rows = points[views], torch.arange(len(views), device=views.device)
        # The axes are view, other view and point.
        column, row, depth = cameras.project(own.flatten(0, 1)).unflatten(2, own.shape[:2]).permute(1, 2, 0, 3)
        inside = (depth > 0) & (column > 0) & (column < cameras.width) & (row > 0) & (row < cameras.height)
        directions = F.normalize(own[:, None] - cameras.centres[:, None], dim=-1)
        angles = (directions - directions[rows, views][:, None]).norm(dim=-1)
        merit = inside * (angles / NARROW).clamp_max(1) ** 2 / (1 + (angles / WIDE) ** 4)
        merit /= 1 + 4 * (depth.clamp_min(1e-6) / depth[rows, views][:, None]).log() ** 2
        need, taken, chosen = torch.ones_like(own[..., :1]), torch.zeros_like(merit[..., 0]), [views]
        for _ in range(min(WITNESSES, len(cameras) - 1)):
            taken.scatter_(1, chosen[-1][:, None], torch.inf)
            chosen.append(((merit @ need)[..., 0] - taken).argmax(1))
            need = need * (1 - 0.5 * merit[rows, chosen[-1], :, None])
        ranked.append(torch.stack(chosen[1:], dim=1))
    return torch.cat(ranked)
