"""The packaged preset's stereo hint: each pixel's depth and how far to trust it, from the images and cameras alone.

A coarse sweep over every plausible depth finds each view's range and its best neighbours. A fine sweep follows.
Depths that no other view confirms are filled in from those around them. Lengths are in the canonical frame.
"""

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.filling import fill_inverse_depth
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.report import MVPError, console
from mvp_nerfstudio.stereo import evidence
from mvp_nerfstudio.stereo.sweep import sweep

COARSE_SIDE, COARSE_PLANES = 112, 128
FINE_PLANES = 96
MATCHED_NEIGHBOURS, CONFIRMING_NEIGHBOURS, WITNESSES = 4, 8, 12
# Triangulation angles in radians: smaller ones tell little about depth, larger ones match badly.
NARROW, WIDE = 0.08, 0.5
# Chance agreements come in specks: a depth is trusted only where this share of the patch around it agrees too.
PATCH, PATCH_SHARE = 11, 0.6
# The share of a view's coarse depths, at each end, that its range may leave out.
TAIL = 0.015
MAX_DEPTH = 200
MIN_SIDE = 8

Maps = Float[Tensor, "view height width"]


def _shrunk(views: ViewSet, cameras: Cameras) -> Float[Tensor, "view 3 height width"]:
    parts = (views[start : start + 16].images for start in range(0, len(views), 16))
    return torch.cat(
        [F.interpolate(x, (cameras.height, cameras.width), mode="bilinear", antialias=True) for x in parts]
    )


def _rank_neighbours(cameras: Cameras, points: Float[Tensor, "view point 3"]) -> Int[Tensor, "view neighbour"]:
    """For each view, the others that best triangulate its `points`, favouring points that are not yet served."""
    ranked = []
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


def _confirm(inverse: Maps, cameras: Cameras, neighbours: Tensor, spacing: Float[Tensor, " view"]) -> tuple[Maps, Maps]:
    """Inverse depths averaged with the neighbours' that agree to about a plane, and how many do."""
    fused, counts = [], []
    for view, others in enumerate(neighbours[:, :CONFIRMING_NEIGHBOURS]):
        own = inverse[view].flatten()
        found, depth = cameras[others].look_up(
            inverse[others], cameras[view].unproject(1 / inverse[view]).flatten(0, 1)
        )
        ratio = found * depth
        agrees = (ratio - 1).abs() < (spacing[view] / own).clamp(0.005, 0.05)
        counts.append(agrees.sum(0).float())
        fused.append(own * (1 + (ratio * agrees).sum(0)) / (1 + counts[-1]))
    return torch.stack(fused).view_as(inverse), torch.stack(counts).view_as(inverse)


def _depth_pass(
    colors: Tensor, cameras: Cameras, neighbours: Tensor, far: Tensor, near: Tensor, planes: int
) -> tuple[Maps, Maps, Maps]:
    """Inverse depth, correlation and trust, between the inverse depths `far` and `near` of each view."""
    inverse_depths = torch.lerp(far[:, None], near[:, None], torch.linspace(0, 1, planes, device=far.device))
    inverse, correlation = sweep(colors.mean(1), cameras, neighbours[:, :MATCHED_NEIGHBOURS], inverse_depths).unbind(1)
    inverse, agreeing = _confirm(inverse.clamp_min(1 / MAX_DEPTH), cameras, neighbours, (near - far) / planes)
    # One agreement can be chance, so it counts only with a good match.
    trust = ((agreeing - 1 + (4 * correlation - 2).clamp(0, 1)) / 2).clamp(0, 1)
    trust *= F.avg_pool2d((trust > 0.25).float(), PATCH, 1, PATCH // 2, count_include_pad=False) > PATCH_SHARE
    return inverse, correlation, trust


def _halved(cameras: Cameras) -> Cameras:
    return cameras.resized(cameras.height // 2, cameras.width // 2)


def coarse_pass(views: ViewSet) -> tuple[Maps, Maps]:
    """Inverse depth and trust in small maps, from a sweep over every plausible depth."""
    fine = _halved(views.cameras)
    coarse = fine.within(COARSE_SIDE)
    coarse = coarse.resized(max(coarse.height, 2), max(coarse.width, 2))
    guesses = torch.logspace(-0.5, 0.8, 64, device=views.pixels.device)[torch.arange(64) * 27 % 64].view(8, 8)
    neighbours = _rank_neighbours(fine, fine.resized(8, 8).unproject(guesses.expand(len(views), 8, 8)).flatten(1, 2))
    baselines = (fine.centres[neighbours[:, :MATCHED_NEIGHBOURS]] - fine.centres[:, None]).norm(dim=-1)
    near = 1 / baselines.median(1).values.clamp(0.02, 1)
    inverse, _, trust = _depth_pass(
        _shrunk(views, coarse), coarse, neighbours, torch.full_like(near, 1 / MAX_DEPTH), near, COARSE_PLANES
    )
    return inverse, trust


@torch.no_grad()
def estimate(views: ViewSet) -> evidence.Hint:
    """The hint at half the images' resolution."""
    if len(views) < 2 or min(views.pixels.shape[2:]) < MIN_SIDE:
        raise MVPError(f"The stereo hint needs at least 2 views of {MIN_SIDE}x{MIN_SIDE} pixels.")
    console.print(f"Matching {len(views)} views")
    fine, (inverse, trust) = _halved(views.cameras), coarse_pass(views)
    filled = fill_inverse_depth(inverse, (2 * trust).clamp_max(1))
    far, near = filled.flatten(1).quantile(filled.new_tensor([TAIL, 1 - TAIL]), dim=1)
    depths = 1 / F.adaptive_avg_pool2d(filled, 8)
    neighbours = _rank_neighbours(fine, fine.resized(8, 8).unproject(depths).flatten(1, 2))
    colors = _shrunk(views, fine)
    inverse, correlation, trust = _depth_pass(colors, fine, neighbours, 0.8 * far, 1.2 * near, FINE_PLANES)
    log_depth = -fill_inverse_depth(inverse, (2 * trust).clamp_max(1)).log()
    return evidence.gather(
        colors, fine, neighbours, log_depth, trust, torch.stack([correlation, -inverse.log()], dim=1)
    )
