"""Adam on a splat, in which a Gaussian's clock runs only in the frames that show it.

So a step costs what its frame shows, and the rates mean the same in a capture of any length. All that is known of a
Gaussian is one row of a table.
"""

from typing import Protocol

import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.kernels.memory import Pool
from mvp_nerfstudio.render.blocks import OPACITY, PER_BLOCK, REST, UNUSED_LOGIT, Blocks, Table, to_table
from mvp_nerfstudio.render.view import View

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

Planes = Float[Tensor, "5 height width"]
# One for each field before REST, and one for all the rest.
Rates = Float[Tensor, "15"]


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


class Descent(Protocol):
    blocks: Blocks

    def hold(self, blocks: Blocks) -> None:
        """Go on with other Gaussians."""

    def locate(self) -> bool:
        """To be called now and then, as the Gaussians move. True if steps take other memory from now on."""

    def draw(self, view: View) -> Planes:
        """The view is one without depth."""

    def descend(self, d_planes: Planes, rates: Rates, *, tally: bool) -> None:
        """One step on the last picture. With `tally`, the depth plane of `d_planes` holds the pixels' errors."""

    def note(self, lacking: Planes) -> None:
        """In place of a step, add the last picture to the `Notes`. The depth plane holds the pixels' errors."""
