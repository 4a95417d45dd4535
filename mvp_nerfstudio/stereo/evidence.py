"""What the other views say of each hinted pixel: cues for the network to read, and proposals for it to weigh.

Everything is at the hint's resolution. Cues are ratios and logarithms, so they mean the same in any scene.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Rows
from mvp_nerfstudio.geometry.harmonics import band1
from mvp_nerfstudio.stereo.cues import Cues, Map
from mvp_nerfstudio.stereo.each_view import for_each_view

DEPTH_PROPOSALS, COLOR_PROPOSALS = 5, 3
# Two views agree on a point whose log depths differ by about this much.
AGREEMENT_GAP = 0.025
# Depth proposals are tried against this many of the witnesses.
JUDGES = 3
# A fit is minus the logarithm of a colour error. This is that of a usual match.
USUAL_FIT = 3.3
# A colour's slope over the viewing direction is halved when the witnesses span this many radians.
SLOPE_SPAN = 0.15

Maps = Float[Tensor, "_map row column"]
Pairs = Float[Tensor, "witness row column"]


@dataclass(frozen=True)
class Hint(Rows):
    """One row a view. Proposals are changes, in half precision like the cues."""

    log_depth: Float[Tensor, "view 1 row column"]
    trust: Float[Tensor, "view 1 row column"]
    cues: Float[Tensor, "view cue row column"]
    depth_proposals: Float[Tensor, "view depth_proposal row column"]
    color_proposals: Float[Tensor, "view color_proposal 3 row column"]
    color_slope: Float[Tensor, "view 4 3 row column"]
    """Harmonics of degree 1 that follow the witnesses' colours and are zero at their mean direction."""


def blurred(maps: Maps, factor: int) -> Maps:
    rows, columns = (-(-side // factor) for side in maps.shape[1:])
    coarse = F.adaptive_avg_pool2d(maps, (rows, columns))
    return F.interpolate(coarse[None], maps.shape[1:], mode="bilinear")[0]


def _largest_around(values: Map, reach: int) -> Map:
    padded = F.pad(values[None], (reach,) * 4, mode="replicate")[0]
    tall = torch.stack(padded.unfold(0, 2 * reach + 1, 1).unbind(-1)).amax(0)
    return torch.stack(tall.unfold(1, 2 * reach + 1, 1).unbind(-1)).amax(0)


def lent_depth(camera: Cameras, points: Float[Tensor, "point 3"], trust: Float[Tensor, " point"]) -> tuple[Map, Map]:
    """The mean log depth of the other views' trusted points along each ray, and how many of them there are."""
    cells = camera.resized(-(-camera.height // 2), -(-camera.width // 2))
    column, row, depth = cells.project(points)
    weight = trust * ((depth > 0) & (column >= 0) & (column < cells.width) & (row >= 0) & (row < cells.height))
    index = row.clamp(0, cells.height - 1).long() * cells.width + column.clamp(0, cells.width - 1).long()
    sums = weight.new_zeros(2, cells.height * cells.width)
    sums.scatter_add_(1, index.expand(2, -1), torch.stack([weight * depth.clamp_min(1e-6).log(), weight]))
    total, count = F.interpolate(sums.view(1, 2, cells.height, -1), (camera.height, camera.width), mode="bilinear")[0]
    return total / count.clamp_min(1e-6), count


def _slope(weights: Pairs, directions: Tensor, colors: Tensor) -> Float[Tensor, "4 3 row column"]:
    """A ridge regression of colour on direction, with one variance for all axes. `weights` sum to 1."""
    middle = (weights[:, None] * directions).sum(0)
    spread = (directions - middle) * weights[:, None]
    variance = (1 - middle.square().sum(0)).clamp_min(0) + SLOPE_SPAN**2
    slope = torch.stack([(spread[:, axis, None] * colors).sum(0) for axis in range(3)]) / variance
    unit = band1(0, 0, 1)[1]
    return torch.stack([-(slope * middle[:, None]).sum(0), *(value / unit**2 for value in band1(*slope))])


def _view_hint(
    view: Tensor, others: Tensor, cameras: Cameras, maps: Tensor, points: Tensor, matches: Tensor
) -> tuple[Tensor, ...]:
    camera, witnesses, (correlation, matched) = cameras[view][0], cameras[others], matches[view][0]
    own, own_points, their_maps = maps[view][0], points[view][0], maps[others]
    color, log_depth, trust = own[:3], own[3], own[4]
    found, inside, depth = witnesses.sample(their_maps, own_points)
    colors, trusted, log_depths = found[:, :3], found[:, 4], depth.log()
    gap = (found[:, 3] - log_depths) / AGREEMENT_GAP
    agrees = inside / (1 + gap.square().square())
    sees_through = (inside - agrees) * (gap > 0)
    hidden = inside - agrees - sees_through

    # How much brighter each witness took the surfaces that it shares with this view.
    shared = (agrees * (trusted + 0.05)).flatten(1)
    gains = ((colors.flatten(2) * shared[:, None]).sum(2) + 5) / (shared @ color.flatten(1).T + 5)
    mismatch = (colors / gains[..., None, None] - color).abs_().mean(1)
    overlap = shared.mean(1)
    exposure = (overlap @ gains.log() / (overlap.sum() + 0.3)).exp()

    lent, lenders = lent_depth(
        camera, points[:, ::2, ::2][others].flatten(0, 2), maps[:, 4, ::2, ::2][others].flatten()
    )
    farthest, nearest = _largest_around(log_depth, 4), -_largest_around(-log_depth, 3)
    smooth = blurred(log_depth[None], 4)[0]
    proposals = torch.stack(
        [log_depth, matched, torch.where(lenders > 0.1, lent, log_depth), farthest, nearest, smooth]
    )
    judges = others[:JUDGES]
    tried, in_view, _ = cameras[judges].sample(their_maps[:JUDGES, :3], camera.unproject(proposals.exp()))
    errors = (tried / gains[:JUDGES, :, None, None, None] - color[:, None]).abs_().mean(1)
    fits = torch.where(in_view > 0, 1 / (errors + 0.01), 10).mean(0).log()
    proposals = proposals[1:] - log_depth

    offsets = own_points.permute(2, 0, 1).contiguous() - cameras.centres[torch.cat([others, view])][..., None, None]
    directions = offsets * offsets.square().sum(1, keepdim=True).clamp_min(1e-12).rsqrt()
    votes, voted = F.pad(agrees, (0, 0, 0, 0, 0, 1), value=1), torch.cat([colors, color[None]])
    votes /= votes.sum(0)
    consensus = (votes[:, None] * voted).sum(0) - color
    color_proposals = torch.stack([consensus, blurred(consensus, 6), color * (exposure[:, None, None] - 1)])

    def count(weights: Pairs) -> Map:
        return weights.sum(0).log1p() - 0.7

    def level(error: Map) -> Map:
        return (error + 0.005).log() + 3.5

    def mean_mismatch(weights: Pairs) -> Map:
        return level(((weights * mismatch).sum(0) + 0.003) / (weights.sum(0) + 0.1))

    focal = camera.intrinsics[0]
    coarser = agrees * (log_depth - log_depths + (witnesses.intrinsics[:, 0, None, None] / focal).log())
    parallax = (focal * (witnesses.centres - camera.centres).norm(dim=1).min()).clamp_min(1e-6).log() - log_depth
    grey = color.mean(0, keepdim=True)
    to_matched, to_lent, to_farthest, to_nearest, to_smooth = (proposals / AGREEMENT_GAP).asinh() / 2
    matched_gain, lent_gain, farthest_gain, nearest_gain, smooth_gain = 2 * (fits[1:] - fits[0])
    red, green, blue = 4 * color - 2
    cues = Cues(
        correlation=4 * correlation - 3,
        trust=2 * trust - 1,
        trust_around=2 * blurred(trust[None], 12)[0] - 1,
        in_view=count(inside),
        agreeing=count(agrees),
        trusted_agreeing=count(agrees * trusted),
        seeing_through=count(sees_through),
        trusted_seeing_through=count(sees_through * trusted),
        trusted_hiding=count(hidden * trusted),
        harm=count((inside - hidden) * (10 * mismatch).square()),
        agreeing_mismatch=mean_mismatch(agrees),
        seeing_through_mismatch=mean_mismatch(sees_through),
        hiding_mismatch=mean_mismatch(hidden),
        finest_witness=3 * coarser.amax(0),
        usual_witness=3 * coarser.sum(0) / (agrees.sum(0) + 1),
        lenders=lenders.log1p() - 1,
        to_matched=to_matched,
        to_lent=to_lent,
        to_farthest=to_farthest,
        to_nearest=to_nearest,
        to_smooth=to_smooth,
        fit=fits[0] - USUAL_FIT,
        matched_gain=matched_gain,
        lent_gain=lent_gain,
        farthest_gain=farthest_gain,
        nearest_gain=nearest_gain,
        smooth_gain=smooth_gain,
        red=red,
        green=green,
        blue=blue,
        texture=level(blurred((grey - blurred(grey, 3)).abs(), 3)[0]),
        dissent=level(consensus.abs().mean(0)),
        parallax=parallax.clamp(-2, 6) / 2 - 1,
        relative_depth=(log_depth - log_depth[::4, ::4].flatten().median(0).values).clamp(-2, 2),
    )
    extras = torch.stack(cues), proposals, color_proposals, _slope(votes, directions, voted)
    return log_depth[None], trust[None], *(each.half() for each in extras)


def gather(
    colors: Float[Tensor, "view 3 row column"],
    cameras: Cameras,
    witnesses: Int[Tensor, "view witness"],
    log_depth: Float[Tensor, "view row column"],
    trust: Float[Tensor, "view row column"],
    matches: Float[Tensor, "view 2 row column"],
) -> Hint:
    """`matches` are the sweep's correlation and its log depth before any filling. The best witnesses come first."""
    maps, points = torch.cat([colors, log_depth[:, None], trust[:, None]], dim=1), cameras.unproject(log_depth.exp())
    return Hint(
        *for_each_view(lambda view: _view_hint(view, witnesses[view][0], cameras, maps, points, matches), cameras)
    )
