"""What photos say of each Gaussian of a splat, when it is drawn from where they were taken."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.render.blocks import DC, LOG_SCALES, OPACITY, QUATS, Blocks
from mvp_nerfstudio.splat.descent import VALUES

# Where each of the notes starts in a row of `Descent`, in which they take the place of Adam's state.
# STRIDE comes before them, and the Gaussian's values start at END.
SHOWN, ERROR, PULLS, SQUARES, DIRECTION, TINTS, SCALE, VIEWS, END = 1, 2, 3, 17, 21, 24, 33, 35, 36
assert END == VALUES

Each = Float[Tensor, " gaussian"]


class Sight(NamedTuple):
    """How a Gaussian is seen: sums over the pixels that it shows in, by its blending weight there."""

    shown: Each
    direction: Float[Tensor, "3 gaussian"]
    """From the cameras."""
    log_scale: Float[Tensor, "2 gaussian"]
    """The logarithm of the pixels to a unit of length, and its square."""
    views: Each
    """How many show it."""

    def plus(self, other: "Sight") -> "Sight":
        return Sight(*map(torch.add, self, other, strict=True))

    def part(self, gaussians: slice) -> "Sight":
        return Sight(*(each[..., gaussians] for each in self))


class Notes(NamedTuple):
    """Sums, as in `Sight`. A pull is how fast half the squared error falls as one of the Gaussian's values rises."""

    sight: Sight
    error: Each
    """Of the pixels' colours."""
    on_mean: Float[Tensor, "3 gaussian"]
    """The pull, for each pixel's length that it moves."""
    on_quat: Float[Tensor, "4 gaussian"]
    on_log_scales: Float[Tensor, "3 gaussian"]
    on_logit: Each
    on_color: Float[Tensor, "3 gaussian"]
    squares: Float[Tensor, "4 gaussian"]
    """Each view's squared pull on the mean, scales, logit and colour, over how much it shows there."""
    tints: Float[Tensor, "3 3 gaussian"]
    """Each view's direction, times its pull on the colour."""

    @staticmethod
    def of(blocks: Blocks, count: int) -> "Notes":
        """Of their first Gaussians."""
        fields = blocks[:, :END].transpose(0, 1).flatten(1)[:, :count]
        on_mean, on_quat, on_scales, on_logit, on_color = fields[PULLS:SQUARES].tensor_split(
            [QUATS, LOG_SCALES, OPACITY, DC]
        )
        return Notes(
            Sight(fields[SHOWN], fields[DIRECTION:TINTS], fields[SCALE:VIEWS], fields[VIEWS]),
            fields[ERROR],
            on_mean,
            on_quat,
            on_scales,
            on_logit[0],
            on_color,
            fields[SQUARES:DIRECTION],
            fields[TINTS:SCALE].unflatten(0, (3, 3)),
        )

    def part(self, gaussians: slice) -> "Notes":
        return Notes(self.sight.part(gaussians), *(each[..., gaussians] for each in self[1:]))
