"""What refinement does when: which frame, which of its pixels, at which rates, and when the splat grows."""

import math
from collections.abc import Iterator
from random import Random

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.splat.descent import Rates

Worth = Float[Tensor, " frame"]

# For each of a splat's tensors: its fields in `Rates`, and Adam's rate at the first step and at the last.
# Means move in pixels of their nearest camera, counting at most NOMINAL_SIDE to a photo: the distance to go is no
# shorter in a sharper one.
NOMINAL_SIDE = 480
RATES = {
    "means": (3, 0.45, 0.006),
    "quats": (4, 0.03, 0.002),
    "log_scales": (3, 0.07, 0.005),
    "opacity_logits": (1, 0.08, 0.02),
    "color_dc": (3, 0.035, 0.0012),
    "color_rest": (1, 0.008, 0.0007),
}
# They fall geometrically with this power of the share of the steps.
LATENESS = 2.5
# Up to each share of the steps, a step draws a lattice of no more than this many pixels along a photo.
SETTLING = 0.94
LATTICES = {"cpu": ((0.4, 250), (0.7, 340), (SETTLING, 500)), "cuda": ()}
# Until then, faint fringes are not drawn either: at first those under ROUGH, and at last those under LAST_FRINGE.
ROUGH, LAST_FRINGE = 0.03, 0.012
# Nor is what shows through by less than ROUGH. That darkens the picture, so it falls to a grey level by this share.
GREY_LEVEL, SEES_THROUGH_BY = 1 / 255, 0.6
# The splat grows about this often, and until this share of the steps.
GROWTHS, GROWING_UNTIL = 12, 0.65


def frames_in_turn(worth: Worth, random: Random) -> Iterator[int]:
    """Shuffled passes without end. A frame is in the share of them that it is worth."""
    credit = torch.tensor([random.random() for _ in worth])
    while True:
        credit += worth
        due = (credit >= 1).nonzero()[:, 0].tolist()
        credit[due] -= 1
        yield from random.sample(due, len(due))


def growth_steps(steps: int, worth: Worth) -> range:
    """Those after which the splat grows. Whole passes lie between, so that every Gaussian has had its frames."""
    length = math.ceil(worth.sum())
    every = length * max(math.ceil(50 / length), round(GROWING_UNTIL * steps / GROWTHS / length))
    return range(every, int(GROWING_UNTIL * steps) + 1, every)


def rates_at(progress: float, long_side: int) -> Rates:
    """They fall slowly at first: the last steps settle what the high rates have found."""
    rates = torch.cat(
        [torch.full([count], first * (last / first) ** progress**LATENESS) for count, first, last in RATES.values()]
    )
    rates[:3] *= max(1, long_side / NOMINAL_SIDE)
    return rates


def cuts_at(progress: float) -> tuple[float, float]:
    """A `View`'s hidden and faint."""
    hidden = ROUGH * (GREY_LEVEL / ROUGH) ** min(1.0, progress / SEES_THROUGH_BY) ** 2
    return hidden, ROUGH * (LAST_FRINGE / ROUGH) ** progress**2 if progress < SETTLING else GREY_LEVEL


def stride_at(progress: float, long_side: int, device: torch.device) -> int:
    """A lattice of unfiltered pixels, shifted at random, gives the whole photo's gradient on average."""
    return next((math.ceil(long_side / side) for until, side in LATTICES[device.type] if progress < until), 1)
