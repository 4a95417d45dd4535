"""HDR video as ordinary sRGB, by the curves of ITU-R BT.2100. The mapping is fixed, so all frames get the same."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor

Colors = Float[Tensor, "*pixels 3"]

# BT.2408's white of a sheet of paper, and the peak of the display that HLG is made for, in nits.
WHITE, HLG_PEAK = 203, 1000
LUMINANCE = torch.tensor([0.2627, 0.6780, 0.0593])
BT2020_TO_BT709 = torch.tensor([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
# Light up to this share of white stays as it is. All above it is squeezed into the rest of the range.
KNEE = 0.5


def _pq_to_nits(signal: Colors) -> Colors:
    root = signal ** (1 / 78.84375)
    return 10_000 * ((root - 0.8359375).clamp_min(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)


def _hlg_to_nits(signal: Colors) -> Colors:
    scene = torch.where(signal <= 0.5, signal**2 / 3, (((signal - 0.55991073) / 0.17883277).exp() + 0.28466892) / 12)
    return HLG_PEAK * scene * (scene @ LUMINANCE)[..., None] ** 0.2


# By the numbers that video files give their transfer curves (ITU-T H.273).
TO_NITS: dict[int, Callable[[Colors], Colors]] = {16: _pq_to_nits, 18: _hlg_to_nits}


def tone_mapped(signal: Colors, transfer: int) -> Colors:
    """From BT.2020 colours under that transfer curve. Both run from 0 to 1."""
    light = (TO_NITS[transfer](signal) @ BT2020_TO_BT709.T).clamp_min(0) / WHITE
    brightest = light.amax(-1, keepdim=True).clamp_min(KNEE)
    excess = (brightest - KNEE) / (1 - KNEE)
    light = light * (KNEE + (1 - KNEE) * excess / (1 + excess)) / brightest
    return torch.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
