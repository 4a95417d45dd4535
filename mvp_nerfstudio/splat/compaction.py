"""Compaction: a stream of pixel Gaussians to a splat within a budget, with one opacity each.

Phase one takes each view on its own: it settles the opacities, culls, merges down to the view's share and keeps a
small depth map. Phase two drops what other views see through or see better, and merges across views. A `Review` then
keeps what shows most. Nothing here depends on which weights made the Gaussians.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.capture.selection import cover
from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians, Splat
from mvp_nerfstudio.splat.clusters import Clusters

MIN_OPACITY = 0.01
# The share of a view's mean opacity past which a Gaussian counts as a surface.
SOLID = 0.75
# Which of a view's nearest cameras, itself being 0, settle its Gaussians' opacity.
WITNESS_RANKS = (0, 1, 2, 4)
# A view that is merged further than this loses more than it adds, and quality would fall as views are added.
PIXELS_PER_SURVIVOR = 3
# The fewest and the most.
SURVIVORS_PER_GAUSSIAN = (6, 18)
MAX_SURVIVORS = 9_000_000
CANDIDATES_PER_GAUSSIAN = 1.15
DEPTH_STRIDE = 3
MAX_JUDGES = 48
# No depth is known better than to this many pixels of disparity.
DISPARITY = 0.5
# Two views agree within this relative depth difference, or this many of the prediction's usual ones if that is more.
# Past that, one sees through the other. Any looser, and the front of a surface thickens and blurs as views are added.
MIN_THICKNESS, THICKNESSES = 0.01, 6
# A floater just outside a frame is in front of the next view along. So a view also judges what no two views confirm in
# this share of a frame around it, by the depths at its edge, which must be this much farther.
MARGIN, FAR_BEHIND = 0.2, 0.5
# A far view's Gaussians blur what a near one draws. So they go where a view that is this many times finer sees their
# place, its own surface being no more than this share nearer.
FINER, UNHIDDEN = 3.0, 0.05


@dataclass(frozen=True)
class Survivors:
    """What phase one leaves. A depth is the nearest solid surface in a cell, and 0 where there is none."""

    clusters: Clusters
    cameras: Cameras
    depths: Float[Tensor, "view row column"]


def _cull_view(gaussians: Gaussians, cameras: Cameras, view: int, share: int) -> tuple[Clusters, Tensor]:
    camera = cameras[view]
    distances = (cameras.centres - camera.centres).norm(dim=1)
    # The cameras of a rig share a centre, and the view itself must still come first.
    distances[view] = -1
    nearest = distances.argsort(stable=True)
    witnesses = cameras[nearest[[rank for rank in WITNESS_RANKS if rank < len(cameras)]]]
    # Opacity towards a camera that does not see the Gaussian was never trained and means nothing.
    sees = witnesses.look_up(gaussians.means.new_ones(len(witnesses), camera.height, camera.width), gaussians.means)[0]
    towards = torch.stack([gaussians.seen_from(centre).opacity_logits for centre in witnesses.centres]).sigmoid()
    opacities = (towards * sees).sum(0) / sees.sum(0).clamp_min(1)
    depth = (gaussians.means - camera.centres) @ camera.rotations[:, 2]
    keep = gaussians.finite() & (opacities > MIN_OPACITY) & (depth > 0)

    # A network may build its surfaces from many faint layers, so solid is relative to the view's other Gaussians.
    solid = (SOLID * opacities[keep].mean()).clamp_max(0.5)
    closeness = torch.where(keep & (opacities > solid), 1 / depth, 0).view(1, camera.height, camera.width)
    closest = F.adaptive_max_pool2d(closeness, [-(-side // DEPTH_STRIDE) for side in closeness.shape[1:]])[0]
    clusters = Clusters.of(gaussians[keep], opacities[keep], depth[keep] / camera.intrinsics[:2].mean())
    return clusters.merged(share, camera.centres), torch.where(closest > 0, 1 / closest, 0)


def survivor_count(budget: int, pixels: int) -> int:
    """For that many input pixels in all."""
    fewest, most = (multiple * budget for multiple in SURVIVORS_PER_GAUSSIAN)
    return min(max(fewest, pixels // PIXELS_PER_SURVIVOR), most, max(MAX_SURVIVORS, 2 * budget))


def cull(stream: Iterable[Gaussians], cameras: Cameras, budget: int) -> Survivors:
    """Phase one, on the Gaussians of each of `cameras` in turn."""
    share = max(1, survivor_count(budget, len(cameras) * cameras.height * cameras.width) // len(cameras))
    clusters, depths = zip(*(_cull_view(each, cameras, view, share) for view, each in enumerate(stream)), strict=True)
    return Survivors(Clusters.cat(clusters), cameras, torch.stack(depths))


def _overruled(survivors: Survivors, judges: list[int]) -> Tensor:
    """The survivors that the judges see through, or see better."""
    cameras, depths = survivors.cameras.resized(*survivors.depths.shape[1:])[judges], survivors.depths[judges]
    means, margin = survivors.clusters.means, round(MARGIN * max(depths.shape[1:]))
    cameras = cameras.widened(margin)
    in_frame, extended = F.pad(depths, (margin,) * 4), F.pad(depths, (margin,) * 4, mode="replicate")

    def gaps(maps: Tensor, points: Float[Tensor, "point 3"]) -> Float[Tensor, "judge point"]:
        """How far each judge's surface lies behind a point, as a share of the point's depth. -1 is no surface."""
        surface, depth = cameras.look_up(maps, points)
        return surface / depth.clamp_min_(1e-30) - 1

    # A point's own view always agrees with it, so its second smallest gap tells how thick the surfaces are.
    some = means[:: max(1, len(means) // 4096)]
    thickness = gaps(in_frame, some).abs_().kthvalue(min(2, len(judges)), dim=0).values.median()
    same = (THICKNESSES * thickness).clamp_min(MIN_THICKNESS)

    # For far things that is a large share of their depth.
    centres = survivors.cameras.centres
    steps = torch.cdist(cameras.centres, centres).kthvalue(min(5, len(centres)), dim=1, keepdim=True).values
    blur = DISPARITY / (survivors.cameras.intrinsics[judges, :1] * steps).clamp_min(1e-20)

    focals = survivors.cameras.intrinsics[judges, :2].mean(1, keepdim=True)

    def overruled(points: Float[Tensor, "point 3"], footprints: Float[Tensor, " point"]) -> Tensor:
        surface, depth = cameras.look_up(in_frame, points)
        behind, allowed = surface - depth, torch.addcmul(same, blur, surface).mul_(depth)
        agreeing, seen_through = (behind.abs() < allowed).sum(0), (behind > allowed) & (surface > 0)
        doubtful = (agreeing < 2).nonzero()[:, 0]
        seen_through[:, doubtful] |= gaps(extended, points[doubtful]) > same.clamp_min(FAR_BEHIND)
        seen_better = (behind > -UNHIDDEN * depth) & (surface > 0) & (FINER * depth < focals * footprints)
        return (seen_through.sum(0) > agreeing) | seen_better.any(0)

    size = 8192 if depths.device.type == "cpu" else 2**19
    return torch.cat(list(map(overruled, means.split(size), survivors.clusters.footprints.split(size), strict=True)))


def merge(survivors: Survivors, budget: int) -> Splat:
    """Phase two: a few more Gaussians than the budget."""
    cameras, centre = survivors.cameras, survivors.cameras.centres.mean(0)
    judges = cover(cameras.camera_to_world, MAX_JUDGES)
    clusters = survivors.clusters[~_overruled(survivors, judges)]
    return clusters.merged(int(CANDIDATES_PER_GAUSSIAN * budget), centre).to_splat()
