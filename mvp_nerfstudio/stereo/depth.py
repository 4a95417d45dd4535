"""The packaged preset's stereo hint: each pixel's depth and how far to trust it, from the images and cameras alone.

A coarse sweep over every plausible depth finds each view's range and its best neighbours. A fine sweep follows.
Depths that no other view confirms are filled in from those around them. Lengths are in the canonical frame.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.filling import fill_inverse_depth
from mvp_nerfstudio.geometry.transfer import like
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.report import MVPError, console
from mvp_nerfstudio.stereo.each_view import for_each_view
from mvp_nerfstudio.stereo.matching import Greys, Matches
from mvp_nerfstudio.stereo.neighbours import best_by_depth, nearest_by_pose
from mvp_nerfstudio.stereo.signs import Swept
from mvp_nerfstudio.stereo.sky import find_sky
from mvp_nerfstudio.stereo.sweep import sweep

COARSE_SIDE, COARSE_PLANES = 96, 96
FINE_PLANES = 96
# A view is swept again, up to this often in all, while most of it lies within so few planes of infinity.
COARSE_ATTEMPTS, FEWEST_PLANES = 3, 5
MIN_BASELINE = 1e-3
MATCHED_NEIGHBOURS, CONFIRMING_NEIGHBOURS = 4, 8
# Depths within this share of each other agree closely.
CLOSE = 0.05
# Chance agreements come in specks: a depth is trusted only where this share of the patch around it agrees too.
PATCH, PATCH_SHARE = 11, 0.6
# The share of a view's coarse depths, at each end, that its range may leave out.
TAIL = 0.015
MAX_DEPTH = 200
MIN_SIDE = 8

Maps = Float[Tensor, "view height width"]
PerView = Float[Tensor, " view"]


def _shrunk(views: ViewSet, cameras: Cameras) -> Float[Tensor, "view 3 height width"]:
    parts = (views[start : start + 16].images for start in range(0, len(views), 16))
    return torch.cat(
        [F.interpolate(x, (cameras.height, cameras.width), mode="bilinear", antialias=True) for x in parts]
    )


def _confirm(inverse: Maps, cameras: Cameras, neighbours: Tensor, spacing: PerView) -> tuple[Maps, Maps, Maps]:
    """Inverse depths averaged with the neighbours' that agree to a plane, how many do, and how many closely.

    Far things agree in their disparity long before they agree to a share of their depth.
    """

    def confirm(view: Tensor) -> tuple[Tensor, ...]:
        own, others = inverse[view], neighbours[view][0, :CONFIRMING_NEIGHBOURS]
        found, depth = cameras[others].look_up(inverse[others], cameras[view].unproject(1 / own).flatten(0, 2))
        ratio = (found * depth).unflatten(1, own.shape[1:])
        gap = (ratio - 1).abs()
        agrees = (gap < (spacing[view] / own).clamp_min(0.005)) & (ratio > 0)
        count = agrees.sum(0).float()
        return own[0] * (1 + (ratio * agrees).sum(0)) / (1 + count), count, (agrees & (gap < CLOSE)).sum(0).float()

    fused, counts, close = for_each_view(confirm, cameras)
    return fused, counts, close


def _sweep(greys: Greys, cameras: Cameras, neighbours: Tensor, far: PerView, near: PerView, planes: int) -> Matches:
    inverse_depths = torch.lerp(far[:, None], near[:, None], torch.linspace(0, 1, planes, device=far.device))
    return sweep(greys, cameras, neighbours[:, :MATCHED_NEIGHBOURS], inverse_depths)


def _judge(matches: Matches, cameras: Cameras, neighbours: Tensor, spacing: PerView) -> tuple[Maps, Maps]:
    """Inverse depth and trust."""
    inverse, agreeing, close = _confirm(matches[:, 0].clamp_min(1 / MAX_DEPTH), cameras, neighbours, spacing)
    # One agreement, or a loose one, can be chance. Those count only with a good match.
    matched = (4 * matches[:, 1] - 2).clamp(0, 1)
    trust = ((torch.lerp(close, agreeing, matched) - 1 + matched) / 2).clamp(0, 1)
    return inverse, trust * (_share_around(trust > 0.25) > PATCH_SHARE)


def _share_around(marked: Tensor) -> Maps:
    tall = F.avg_pool2d(marked.float(), (PATCH, 1), 1, (PATCH // 2, 0), count_include_pad=False)
    return F.avg_pool2d(tall, (1, PATCH), 1, (0, PATCH // 2), count_include_pad=False)


def _halved(cameras: Cameras) -> Cameras:
    return cameras.resized(cameras.height // 2, cameras.width // 2)


class Coarse(NamedTuple):
    inverse_depth: Maps
    """Filled in where it is not trusted."""
    trust: Maps
    spacing: PerView
    """Of the planes, in inverse depth."""


def coarse_pass(views: ViewSet) -> Coarse:
    """Small maps, from a sweep between infinity and about the distance to a view's neighbours.

    The first neighbours are the nearest. A view that hardly shifts in them is swept again, with wider ones.
    """
    cameras = _halved(views.cameras).within(COARSE_SIDE)
    cameras = cameras.resized(max(cameras.height, 2), max(cameras.width, 2))
    greys, neighbours = _shrunk(views, cameras).mean(1), nearest_by_pose(cameras)
    matches, spacing = greys.new_empty(len(greys), 2, *greys.shape[1:]), greys.new_empty(len(greys))
    open_views = everyone = torch.arange(len(greys), device=greys.device)
    for attempt in range(COARSE_ATTEMPTS):
        chosen, order = neighbours[open_views], torch.cat([open_views, everyone])
        baselines = (cameras.centres[chosen[:, :MATCHED_NEIGHBOURS]] - cameras.centres[open_views, None]).norm(dim=-1)
        near = 1 / baselines.median(1).values.clamp(MIN_BASELINE, 1)
        far = torch.full_like(near, 1 / MAX_DEPTH)
        matches[open_views] = _sweep(greys[order], cameras[order], chosen + len(chosen), far, near, COARSE_PLANES)
        spacing[open_views] = near / COARSE_PLANES
        inverse, trust = _judge(matches, cameras, neighbours, spacing)
        filled = fill_inverse_depth(inverse, (2 * trust).clamp_max(1))
        open_views = (filled.flatten(1).quantile(0.7, dim=1) < FEWEST_PLANES * spacing).nonzero()[:, 0]
        if len(open_views) == 0 or attempt == COARSE_ATTEMPTS - 1:
            break
        neighbours[open_views] = best_by_depth(cameras, filled)[open_views]
    return Coarse(filled, trust, spacing)


@torch.no_grad()
def sweep_views(views: ViewSet) -> Swept:
    """At half the images' resolution."""
    if len(views) < 2 or min(views.pixels.shape[2:]) < MIN_SIDE:
        raise MVPError(f"The stereo hint needs at least 2 views of {MIN_SIDE}x{MIN_SIDE} pixels.")
    console.print(f"Matching {len(views)} views")
    fine, coarse = _halved(views.cameras), coarse_pass(views)
    far, near = coarse.inverse_depth.flatten(1).quantile(like([TAIL, 1 - TAIL], coarse.spacing), dim=1)
    far, near = (0.8 * far - coarse.spacing / 2).clamp_min(1 / MAX_DEPTH), 1.2 * near + coarse.spacing / 2
    neighbours, colors = best_by_depth(fine, coarse.inverse_depth), _shrunk(views, fine)
    matches = _sweep(colors.mean(1), fine, neighbours, far, near, FINE_PLANES)
    inverse, trust = _judge(matches, fine, neighbours, (near - far) / FINE_PLANES)
    sky = find_sky(colors, fine, inverse, trust)
    filled = fill_inverse_depth(inverse, (2 * trust * ~sky).clamp_max(1))
    earlier = F.interpolate(coarse.inverse_depth[:, None], inverse.shape[1:], mode="bilinear")[:, 0]
    filled, spacing = filled.masked_fill(sky, 1 / MAX_DEPTH), (near - far) / FINE_PLANES
    return Swept(colors, fine, neighbours, spacing, matches[:, 1], inverse, trust, sky, filled, earlier)
