"""The signs: what the completer reads of each pixel of a sweep, and the guesses at its depth that it chooses among.

Inverse depths here are in units of their view's usual one, so they mean the same in any scene.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.stereo.cues import Map
from mvp_nerfstudio.stereo.each_view import for_each_view
from mvp_nerfstudio.stereo.evidence import JUDGES, blurred, lent_depth

Maps = Float[Tensor, "view row column"]

# Things this far away, in inverse depth, and all that are farther, shift about equally little between views.
FAR = 0.15
# So many witnesses are asked what they see at a point.
WITNESSES = 8


class Swept(NamedTuple):
    """What the sweeps find by themselves. Depths are inverse ones in the canonical frame."""

    colors: Float[Tensor, "view 3 row column"]
    cameras: Cameras
    neighbours: Int[Tensor, "view neighbour"]
    spacing: Float[Tensor, " view"]
    correlation: Maps
    matched: Maps
    trust: Maps
    sky: Bool[Tensor, "view row column"]
    filled: Maps
    """`matched` where it is trusted, and filled in by rule elsewhere."""
    coarse: Maps
    """The same from the coarse sweep, which had other neighbours and a wider range."""


class Guesses(NamedTuple):
    matched: Map
    filled: Map
    coarse: Map
    lent: Map
    """From the trusted points of other views."""


class Signs(NamedTuple):
    """In the order that trained weights expect. Each lies around -1 to 1. A gap is a difference of inverse depths."""

    red: Map
    green: Map
    blue: Map
    detail: Map
    """The brightness less that around it."""
    texture: Map
    elevation: Map
    """How far the ray points up, by the cameras' mean up axis."""
    correlation: Map
    trust: Map
    parallax: Map
    """How many pixels the view's usual depth shifts by in its best neighbour."""
    spacing: Map
    """Of the sweep's planes."""
    in_view: Map
    """The share of the witnesses that have the matched point in their frame."""
    agreeing: Map
    """That put their own match there."""
    loosely_agreeing: Map
    seeing_through: Map
    """That put a trusted match behind it."""
    hiding: Map
    """That put one before it."""
    lenders: Map
    matched: Map
    filled: Map
    to_filled: Map
    """The gap from the matched depth to the filled one."""
    to_coarse: Map
    to_lent: Map
    to_right: Map
    """To the matched depth of the next pixel."""
    to_below: Map
    to_around: Map
    matched_error: Map
    """The colour error in the best judges at the matched depth."""
    filled_error: Map
    lent_error: Map
    infinity_error: Map
    filled_in_view: Map
    infinity_in_view: Map


SIGNS, GUESSES = len(Signs._fields), len(Guesses._fields)


class Reading(NamedTuple):
    """The completer's input, one row a view."""

    signs: Float[Tensor, "view sign row column"]
    guesses: Float[Tensor, "view guess row column"]
    unit: Float[Tensor, " view"]
    """The usual inverse depth, in the canonical frame."""


def gap(first: Tensor, second: Tensor) -> Tensor:
    return ((second - first) / (0.01 * (first + second + 2 * FAR))).asinh() / 3


def _read_view(view: Tensor, swept: Swept, points: Tensor, up: Float[Tensor, "3"]) -> tuple[Tensor, ...]:
    cameras, others = swept.cameras, swept.neighbours[view][0, :WITNESSES]
    camera, color, trust = cameras[view][0], swept.colors[view][0], swept.trust[view][0]
    unit = swept.filled[view].mean()
    matched, filled, coarse = (each[view][0] / unit for each in (swept.matched, swept.filled, swept.coarse))

    own = points[view].flatten(0, 2)
    (found, trusted), depth = cameras[others].look_up(torch.stack([swept.matched[others], swept.trust[others]]), own)
    inside, nearer = (found > 0).float(), (found * depth - 1) * (matched / (matched + FAR)).flatten()
    agreeing, loosely = (inside / (1 + (nearer / width).square().square()) for width in (0.015, 0.06))
    opposed = (inside - loosely) * trusted
    votes = torch.stack([inside, agreeing, loosely, opposed * (nearer < 0), opposed * (nearer > 0)])
    in_view, agreeing, loosely, seeing_through, hiding = (votes.sum(1) / WITNESSES).sqrt().view(5, *trust.shape) * 2 - 1

    lenders = points[:, ::2, ::2][others].flatten(0, 2), swept.trust[:, ::2, ::2][others].flatten()
    log_depth, count = lent_depth(camera, *lenders)
    lent = torch.where(count > 0.1, ((-log_depth).exp() / unit).clamp_max(20), filled)

    judges, tried = others[:JUDGES], torch.stack([matched, filled, lent, torch.full_like(lent, 1e-3)])
    colors, seen, _ = cameras[judges].sample(swept.colors[judges], camera.unproject(1 / (unit * tried)))
    shared = (seen[:, 0] * (trust + 0.02))[:, None]
    gains = ((colors[:, :, 0] * shared).sum((2, 3)) + 2) / ((color * shared).sum((2, 3)) + 2)
    errors = (colors / gains[..., None, None, None] - color[:, None]).abs().mean(1)
    errors = (seen.sum(0) + 0.1) / ((seen / (errors + 0.01)).sum(0) + 1)
    matched_error, filled_error, lent_error, infinity_error = errors.log() + 3.3

    grey, (red, green, blue), ones = color.mean(0, keepdim=True), 4 * color - 2, torch.ones_like(trust)
    detail, beside = grey - blurred(grey, 3), F.pad(matched[None], (0, 1, 0, 1), mode="replicate")[0]
    rays, baseline = camera.ray_planes(), (cameras.centres[judges[:1]] - camera.centres).norm()
    signs = Signs(
        red=red,
        green=green,
        blue=blue,
        detail=(50 * detail[0]).asinh() / 2,
        texture=(blurred(detail.abs(), 3)[0] + 0.002).log() + 4.5,
        elevation=(5 * (rays * up[:, None, None]).sum(0) * rays.square().sum(0).rsqrt()).asinh(),
        correlation=4 * swept.correlation[view][0] - 3,
        trust=2 * trust - 1,
        parallax=ones * ((camera.intrinsics[0] * baseline * unit + 0.1).log() - 2.5).clamp(-3, 3),
        spacing=ones * ((swept.spacing[view] / unit).log() + 4).clamp(-3, 3),
        in_view=in_view,
        agreeing=agreeing,
        loosely_agreeing=loosely,
        seeing_through=seeing_through,
        hiding=hiding,
        lenders=count.log1p() - 1,
        matched=(matched + FAR).log(),
        filled=(filled + FAR).log(),
        to_filled=gap(matched, filled),
        to_coarse=gap(matched, coarse),
        to_lent=gap(matched, lent),
        to_right=gap(matched, beside[:-1, 1:]),
        to_below=gap(matched, beside[1:, :-1]),
        to_around=gap(matched, blurred(matched[None], 4)[0]),
        matched_error=matched_error,
        filled_error=filled_error,
        lent_error=lent_error,
        infinity_error=infinity_error,
        filled_in_view=2 * seen[:, 1].mean(0) - 1,
        infinity_in_view=2 * seen[:, 3].mean(0) - 1,
    )
    return torch.stack(signs).half(), torch.stack(Guesses(matched, filled, coarse, lent)).clamp_max(100).half(), unit


def read(swept: Swept) -> Reading:
    points, up = swept.cameras.unproject(1 / swept.matched), -swept.cameras.rotations[..., 1].mean(0)
    return Reading(*for_each_view(lambda view: _read_view(view, swept, points, up), swept.cameras))
