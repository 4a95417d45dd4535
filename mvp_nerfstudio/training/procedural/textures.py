"""A bank of grey patterns that tile, each at several degrees of blur."""

from functools import cache

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

SIDE, LEVELS = 256, 7
CLOUDS, GRAIN, PATCHES, VEINS, LEAVES, PLANKS, TILES, PRINT = range(8)
FAMILIES, VARIANTS = 8, 3


def _frequencies() -> Float[Tensor, "row column"]:
    return torch.hypot(torch.fft.fftfreq(SIDE)[:, None], torch.fft.rfftfreq(SIDE))


def _pattern(family: int, variant: int) -> Float[Tensor, "row column"]:
    random = torch.Generator().manual_seed(family * VARIANTS + variant)
    row, column = torch.meshgrid(torch.arange(SIDE), torch.arange(SIDE), indexing="ij")

    def noise(slope: float, lowest: float = 3) -> Tensor:
        spectrum = torch.fft.rfft2(torch.randn(SIDE, SIDE, generator=random))
        values = torch.fft.irfft2(spectrum * (_frequencies() + lowest / SIDE) ** -slope)
        return (values - values.mean()) / values.std()

    def cells(down: Tensor, across: Tensor) -> Tensor:
        return torch.rand(SIDE, SIDE, generator=random)[down % SIDE, across % SIDE]

    if family == CLOUDS:
        return 0.5 + 0.22 * noise(1.3 + 0.35 * variant)
    if family == GRAIN:
        return 0.5 + 0.22 * noise(0.6 + 0.3 * variant, lowest=12)
    if family == PATCHES:
        return (12 * (noise(2.6, lowest=6) - 0.5 * variant)).sigmoid()
    if family == VEINS:
        return (5 * torch.sin(column * (2 + 2 * variant) * 2 * torch.pi / SIDE + 1.3 * noise(2.2)) - 2.5).sigmoid()
    if family == PLANKS:
        plank = row // 2 ** (5 - variant % 2)
        streaks = F.interpolate(noise(1.0)[None, None, :, :12], (SIDE, SIDE), mode="bilinear")[0, 0]
        return 0.25 + 0.5 * cells(plank, (column + 53 * plank) % SIDE // 128) + 0.12 * streaks
    if family == TILES:
        size = 2 ** (4 + variant)
        across = (column + variant % 2 * (row // size) * size // 2) % SIDE
        return torch.where((row % size < 2) | (across % size < 2), 1, 0.5 * cells(row // size, across // size))
    if family == PRINT:
        size = 1 + variant
        lines = (row // size % 8 < 5) & (cells(row // (8 * size), column // (12 * size)) < 0.75)
        return (lines & (cells(row // size, column // size) < 0.5)).float()
    pattern = torch.full((SIDE, SIDE), 0.5)
    for x, y, grey, size in torch.rand(150 * (1 + variant), 4, generator=random).tolist():
        across, down = ((torch.arange(SIDE) - SIDE * centre) % SIDE - SIDE / 2 for centre in (x, y))
        pattern.masked_fill_(across**2 + down[:, None] ** 2 < 12 / (size + 0.01), grey)
    return pattern


@cache
def _atlas(device: torch.device) -> Float[Tensor, "1 1 row column"]:
    """Patterns down and levels across, each with its first row and column repeated at its end."""
    patterns = torch.stack([_pattern(family, variant) for family in range(FAMILIES) for variant in range(VARIANTS)])
    deviations = 0.5 * 2.0 ** torch.arange(LEVELS)[:, None, None]
    blurs = torch.exp(-2 * (torch.pi * deviations * _frequencies()) ** 2)
    levels = torch.fft.irfft2(torch.fft.rfft2(patterns.clamp(0, 1))[:, None] * blurs)
    return F.pad(levels, (0, 1, 0, 1), mode="circular").transpose(1, 2).flatten(2).flatten(0, 1)[None, None].to(device)


def look_up(
    patterns: Float[Tensor, "layer point"],
    texels_per_unit: Float[Tensor, "layer point"],
    places: Float[Tensor, "2 point"],
    footprints: Float[Tensor, " point"],
) -> Float[Tensor, "layer point"]:
    """Values in 0..1, blurred to the `footprints`. A pattern's number is family · VARIANTS + variant."""
    atlas = _atlas(places.device)
    levels = (footprints * texels_per_unit).log2_().round_().clamp_(0, LEVELS - 1)
    texels = places[:, None] * texels_per_unit
    across, down = texels.sub_((texels / SIDE).floor_(), alpha=SIDE)
    x = across.add_(levels, alpha=SIDE + 1).mul_(2 / (atlas.shape[3] - 1))
    y = down.add_(patterns, alpha=SIDE + 1).mul_(2 / (atlas.shape[2] - 1))
    return F.grid_sample(atlas, torch.stack([x, y], dim=-1).sub_(1)[None], align_corners=True)[0, 0]
