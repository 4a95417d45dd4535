"""What the reviser reads of each Gaussian, and the changes that it chooses among.

All that it reads is in pixels, shares and angles, so it means the same in any scene.
"""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.harmonics import band1, dc_to_color
from mvp_nerfstudio.render import BLUR
from mvp_nerfstudio.splat.notes import Each, Notes, Sight

SIGNS = 44
# The colour's slope over the viewing direction is halved when the views span this many radians.
SLOPE_SPAN = 0.1
# The harmonics of degree 1 at two directions, multiplied and summed, give their dot product times this.
BAND1_SQUARED = band1(0, 0, 1)[1] ** 2

Vectors = Float[Tensor, "3 gaussian"]


class Remarks(NamedTuple):
    signs: Float[Tensor, "sign gaussian"]
    """In the order that trained weights expect. Each lies around -1 to 1."""
    along: Vectors
    """A move along the line of sight, of about the length that the views can tell."""
    across: Vectors
    """A move across it, the way that the photos pull."""
    turn: Float[Tensor, "4 gaussian"]
    color: Vectors
    """What this round's pictures lack."""
    slope: Float[Tensor, "3 3 gaussian"]
    """How that follows the direction of sight, as harmonics of degree 1. Earlier rounds' pictures lack nothing."""
    basis: Vectors
    """Those harmonics in the mean direction of sight."""


def _length(vectors: Float[Tensor, "_axis gaussian"]) -> Each:
    return vectors.square().sum(0).sqrt()


def _signed(values: Tensor, usual: float) -> Tensor:
    """A logarithm that keeps the sign, and is linear below the `usual` size."""
    return values.sign() * (values.abs() / usual).log1p() / 2


def _level(values: Tensor, usual: float) -> Tensor:
    """A logarithm that is about 0 at the `usual` value."""
    return (values / usual + 0.1).log() / 1.5


def _means(sight: Sight) -> tuple[Vectors, Each, Each, Each]:
    """Of the direction and of the log scale, each with its deviation."""
    shown = sight.shown.clamp_min(1e-20)
    middle, (log_scale, square) = sight.direction / shown, sight.log_scale / shown
    return (
        middle,
        (1 - middle.square().sum(0)).clamp_min(0).sqrt(),
        log_scale,
        (square - log_scale**2).clamp_min(0).sqrt(),
    )


@torch.no_grad()
def remarks(splat: Splat, notes: Notes, so_far: Sight) -> Remarks:
    """`so_far` counts this round and those before it."""
    now, seen = notes.sight, notes.sight.shown > 0
    (middle, spread, log_scale, scale_spread), (own_middle, own_spread, own_log_scale, _) = _means(so_far), _means(now)
    line, per_shown = own_middle / _length(own_middle).clamp_min(1e-6), 1 / (now.shown + 0.05)
    # Merging sorts the axes, so the first is the one through the surface.
    log_pixels = (splat.log_scales.T.contiguous() + log_scale).clamp(-4, 5)
    size = ((2 * log_pixels[1:]).exp() + BLUR).prod(0) ** 0.25
    clear = (-splat.opacity_logits).sigmoid().clamp_min(0.01)

    error, on_mean, on_quat, on_scales, on_opacity, color = (
        each * per_shown
        for each in (
            notes.error,
            notes.on_mean * size,
            notes.on_quat,
            notes.on_log_scales,
            notes.on_logit / clear,
            notes.on_color,
        )
    )
    along = (on_mean * line).sum(0)
    across = on_mean - along * line
    # A pull is near its root mean square where the views agree.
    mean_root, scales_root, opacity_root, color_root = (notes.squares * per_shown).sqrt() + 1e-5
    mean_root, opacity_root = mean_root * size, opacity_root / clear

    slope = (notes.tints - middle[:, None] * notes.on_color) / ((so_far.shown + 0.05) * (spread**2 + SLOPE_SPAN**2))
    basis, old_slope = torch.stack(band1(*middle)), splat.color_rest.permute(1, 2, 0).contiguous()
    own_color = dc_to_color(splat.color_dc.T.contiguous()) + (basis[:, None] * old_slope).sum(0)
    of_the_gaussian = [
        _level(so_far.shown, 15),
        _level(so_far.views, 3),
        _level(so_far.shown / (so_far.views + 0.1) / size**2, 1),
        _level(spread, 0.15),
        _level(scale_spread, 0.15),
        *log_pixels / 1.5,
        splat.opacity_logits / 3,
        *4 * own_color - 2,
        _level(_length(old_slope.flatten(0, 1)), 0.1),
    ]
    of_this_round = [
        _level(now.shown, 10),
        _level(now.views, 2),
        _level(now.shown / size**2, 3),
        2 * now.shown / so_far.shown,
        _level(own_spread, 0.15),
        _level(_length(own_middle - middle), 0.1),
        4 * (own_log_scale - log_scale),
        _level(error, 0.04),
        _level(color.sum(0).abs() / (error + 1e-4), 1),
        _level(_length(slope.flatten(0, 1)), 0.05),
        *_signed(color, 0.015),
        _signed(along / (own_spread + 0.02), 0.001),
        _level(_length(across), 0.001),
        _level(_length(on_quat), 0.001),
        *_signed(on_scales, 0.001),
        _signed(on_opacity, 0.002),
        *(_level(root, 0.003) for root in (mean_root, scales_root, opacity_root, color_root / 10)),
        4 * along / mean_root,
        2 * _length(across) / mean_root,
        *2 * on_scales / scales_root,
        2 * on_opacity / opacity_root,
        2 * _length(color) / color_root,
    ]
    signs = torch.cat([torch.stack(of_the_gaussian) * (so_far.shown > 0), torch.stack(of_this_round) * seen])
    length = seen * size * (-log_scale).exp()
    return Remarks(
        signs.nan_to_num_(0, 0, 0).clamp_(-8, 8),
        along=line * length / (2 * spread + 0.2),
        across=across * length / (_length(across) + 0.2 * mean_root + 1e-4),
        turn=0.3 * on_quat / (_length(on_quat) + 0.2 * scales_root + 1e-4),
        color=color,
        slope=torch.stack(band1(*slope)) / BAND1_SQUARED,
        basis=basis,
    )
