"""Niantic's SPZ, version 3. Its axes are right, up and back, where those of a .ply are right, down and forward."""

import gzip
import math
import struct
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.splat.formats.rounding import Sight, smallest_three, to_bytes

# Those of the specification, or those of a .ply file, which some programs expect of every format.
Axes = Literal["spec", "ply"]

HALF_TURN = Similarity(torch.diag(torch.tensor([1.0, -1, -1])).double(), torch.zeros(3).double(), 1.0)
MIN_LOG_SCALE, MAX_LOG_SCALE = -10, -10 + 255 / 16
# Harmonics are bytes, in steps of this many, which compress better.
HARMONICS_STEP = 8


def _fractional_bits(splat: Splat) -> int:
    return min(max(22 - math.floor(math.log2(float(splat.means.abs().max()) + 1)), 0), 16)


def position_steps(means: Float[Tensor, "some 3"], splat: Splat) -> Float[Tensor, "some 3"]:
    return torch.full_like(means, 2.0 ** -_fractional_bits(splat) if splat.means.abs().max() < 2**23 - 1 else math.inf)


def holds_sizes(splat: Splat) -> bool:
    longest = splat.log_scales.amax(1)
    return bool(longest.max() < MAX_LOG_SCALE + 0.3 and longest.median() > MIN_LOG_SCALE + 2)


def _little_endian(numbers: Tensor, size: int) -> Tensor:
    return (numbers[..., None] >> 8 * torch.arange(size) & 255).byte()


def encode(splat: Splat, sight: Sight, axes: Axes = "spec") -> bytes:
    rest = (splat.color_rest * (128 / HARMONICS_STEP)).round() * (HARMONICS_STEP / 128)
    rest = rest.clamp(-1 + HARMONICS_STEP / 128, 1 - HARMONICS_STEP / 128)
    dc = sight.corrected_dc(splat, rest)
    splat = Splat(splat.means, splat.quats, splat.log_scales, splat.opacity_logits, dc, rest)
    splat = splat.moved(HALF_TURN) if axes == "spec" else splat
    bits, (largest, others) = _fractional_bits(splat), smallest_three(splat.quats.roll(-1, 1))
    fields = (511 * others.abs()).round().long() | (others < 0).long() << 9
    sections = (
        _little_endian((splat.means.double() * 2**bits).round().long(), 3),
        to_bytes(255 * splat.opacity_logits.sigmoid()),
        to_bytes(255 * (0.15 * splat.color_dc + 0.5)),
        to_bytes(16 * (splat.log_scales - MIN_LOG_SCALE)),
        _little_endian(largest << 30 | fields[:, 0] << 20 | fields[:, 1] << 10 | fields[:, 2], 4),
        to_bytes(128 * splat.color_rest + 128),
    )
    header = struct.pack("<4sIIBBBB", b"NGSP", 3, len(splat), splat.sh_degree, bits, 0, 0)
    return gzip.compress(b"".join([header, *(section.numpy().tobytes() for section in sections)]), 4, mtime=0)
