"""Adam on a splat, in which a Gaussian's clock runs only in the frames that show it.

So a step costs what its frame shows, and the rates mean the same in a capture of any length. All that is known of a
Gaussian is one row of a table. This file's plain torch serves a GPU, and the CPU's kernels equal it.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.transfer import like
from mvp_nerfstudio.kernels.memory import Pool
from mvp_nerfstudio.render import render
from mvp_nerfstudio.render.blended import blended
from mvp_nerfstudio.render.blocks import OPACITY, PER_BLOCK, QUATS, REST, Blocks, Table, as_splat, to_table

# A row's fields. Its mean moves in units of STRIDE, and its log scales stay between SMALLEST and LARGEST.
STRIDE, SMALLEST, LARGEST = 0, 1, 2
# Sums since the splat last grew: its blending weight, and that weight times each pixel's error.
SHOWN, ERROR = 3, 4
# Adam's running means: of 1 at each of the two paces, of the gradients and of their squares. The harmonics past the
# first have no momentum and share one square, which halves what a step must read and write.
FIRST_OF_ONE, SECOND_OF_ONE, FIRST = 5, 6, 7
SECOND = FIRST + REST
VALUES = SECOND + REST + 1

FIRST_PACE, SECOND_PACE, EPS = 0.15, 0.01, 1e-13
UNUSED_LOGIT = -100.0

Planes = Float[Tensor, "5 height width"]
# One for each field before REST, and one for all the rest.
Rates = Float[Tensor, "15"]


class View(NamedTuple):
    camera: Cameras
    near: float
    blur: float
    hidden: float = 1 / 255
    """The CPU leaves out what shows through by less than this."""
    faint: float = 1 / 255
    """And the fringe of an ellipse, where its alpha is less than this."""


def fresh_rows(splat: Splat) -> Table:
    """With all but their values zero."""
    return F.pad(to_table(splat), (VALUES, 0))


def to_blocks(table: Table) -> Blocks:
    """The last block is filled up with transparent Gaussians."""
    shape, whole = (-(-len(table) // PER_BLOCK), table.shape[1], PER_BLOCK), len(table) // PER_BLOCK
    blocks = Pool().at_least(shape) if table.device.type == "cpu" else table.new_empty(shape)
    blocks[:whole] = table[: whole * PER_BLOCK].unflatten(0, (whole, PER_BLOCK)).mT
    if rest := len(table) % PER_BLOCK:
        blocks[-1] = table[-1, :, None]
        blocks[-1, :, :rest] = table[-rest:].T
        blocks[-1, VALUES + OPACITY, rest:] = UNUSED_LOGIT
    return blocks


def to_rows(blocks: Blocks) -> Table:
    return blocks.mT.flatten(0, 1)


class Descent:
    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks

    def locate(self) -> None:
        """To be called now and then, as the Gaussians move."""

    def draw(self, view: View) -> Planes:
        """Its depth plane means nothing."""
        self._view, self._values = view, to_rows(self.blocks[:, VALUES:]).detach().requires_grad_()
        with torch.enable_grad():
            splat = as_splat(self._values)
            self._planes = render(splat, view.camera, view.near, hidden=view.hidden, blur=view.blur).planes
        return self._planes.detach()

    def descend(self, d_planes: Planes, rates: Rates, *, tally: bool) -> None:
        """One step on the last picture. With `tally`, the depth plane of `d_planes` holds the pixels' errors."""
        blocks, view = self.blocks, self._view

        def by_block(rows: Table) -> Blocks:
            return rows.view(len(blocks), PER_BLOCK, -1).mT

        if tally:
            probes = torch.stack([torch.ones_like(d_planes[3]), d_planes[3], d_planes[3]])
            sums = blended(as_splat(self._values.detach()), [(view.camera, probes)], view.near, view.blur)
            blocks[:, SHOWN : ERROR + 1] += by_block(sums)[:, :2]
        d_planes = d_planes * like([1, 1, 1, 0, 1], d_planes)[:, None, None]
        gradient = by_block(torch.autograd.grad(self._planes, self._values, d_planes)[0])
        seen = (gradient[:, OPACITY, None].abs() > 0).float()
        first, second = blocks[:, FIRST:SECOND], blocks[:, SECOND:VALUES]
        rest = gradient[:, REST:]
        squares = torch.cat([gradient[:, :REST].square(), rest.square().sum(1, True) / max(rest.shape[1], 1)], dim=1)
        first.lerp_(gradient[:, :REST], FIRST_PACE * seen)
        second.lerp_(squares, SECOND_PACE * seen)
        first_of_one = blocks[:, FIRST_OF_ONE, None].lerp_(seen, FIRST_PACE * seen).clamp_min(EPS)
        second_of_one = blocks[:, SECOND_OF_ONE, None].lerp_(seen, SECOND_PACE * seen).clamp_min(EPS)
        steps = seen * like(rates, seen)[:, None] / ((second / second_of_one).sqrt() + EPS)
        steps[:, :QUATS] *= blocks[:, STRIDE, None]
        blocks[:, VALUES : VALUES + REST] -= steps[:, :REST] * (first / first_of_one)
        blocks[:, VALUES + REST :] -= steps[:, REST:] * rest
