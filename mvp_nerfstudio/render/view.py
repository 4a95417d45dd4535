"""All that the rasterisers' kernels are told of one picture, as one row of numbers."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.transfer import sent
from mvp_nerfstudio.report import MVPError

# The camera's three axes start at AXES. BLUR is added to each ellipse's variances. Ellipses carry DEPTH_FACTOR, which
# is 1 or 0, over their depth.
AXES, CENTRE = 0, 9
FX, FY, CX, CY, WIDTH, HEIGHT, NEAR, BLUR, LOG2_FAINT, HIDDEN, DEPTH_FACTOR = range(12, 23)
NUMBERS = 23
MAX_ENTRIES = 2**31 - 2**10


def check_entries(entries: int) -> int:
    """Of the tiles' lists."""
    if entries > MAX_ENTRIES:
        raise MVPError(
            f"These Gaussians touch {entries:,} tiles, past the limit of {MAX_ENTRIES:,}. Draw a smaller image."
        )
    return entries


class View(NamedTuple):
    numbers: Float[Tensor, "23"]
    height: int
    width: int

    @staticmethod
    def of(
        camera: Cameras, near: float, blur: float, hidden: float = 0, faint: float = 1 / 255, *, with_depth: bool
    ) -> "View":
        """It may leave out what shows through by less than `hidden`, and fringes whose alpha is under `faint`."""
        rest = torch.tensor([camera.width, camera.height, near, blur, math.log2(faint), hidden, with_depth])
        own = camera.rotations.T.flatten(), camera.centres, camera.intrinsics
        numbers = torch.cat([*own, sent(rest, camera.intrinsics.device)]).float()
        return View(numbers, camera.height, camera.width)
