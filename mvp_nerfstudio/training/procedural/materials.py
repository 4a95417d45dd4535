"""What a solid's surface looks like: three layers of pattern and a gloss."""

import colorsys
from random import Random
from typing import NamedTuple

from mvp_nerfstudio.training.procedural.textures import CLOUDS, FAMILIES, GRAIN, VARIANTS

Vector = tuple[float, float, float]


class Material(NamedTuple):
    """The first layer mixes `color` with `second`, the next adds blotches of `third`, and the last is a grain."""

    color: Vector
    second: Vector
    third: Vector
    patterns: Vector
    texels_per_unit: Vector
    amounts: Vector
    gloss_and_glow: tuple[float, float]


def log_uniform(random: Random, low: float, high: float) -> float:
    return low * (high / low) ** random.random()


def patterned(
    color: Vector, second: Vector, family: int, texels_per_unit: float, *, gloss: float = 0, glow: float = 0
) -> Material:
    patterns = family * VARIANTS + 1, CLOUDS * VARIANTS, GRAIN * VARIANTS + 2
    sizes = texels_per_unit, 0.37 * texels_per_unit, 45
    return Material(color, second, second, patterns, sizes, (1, 0.2, 0.2 * (1 - glow)), (gloss, glow))


def random_color(random: Random) -> Vector:
    return colorsys.hsv_to_rgb(random.random(), 0.95 * random.random() ** 1.7, 0.04 + 0.96 * random.random() ** 0.7)


def random_material(random: Random, blank: float, color: Vector | None = None) -> Material:
    """All but featureless with the chance `blank`."""
    color = color or random_color(random)
    shade = random.uniform(0.3, 1.5)
    second = random_color(random) if random.random() < 0.5 else (shade * color[0], shade * color[1], shade * color[2])
    strength = log_uniform(random, 0.003, 0.06) if random.random() < blank else random.uniform(0.3, 1)
    patterns = random.randrange(FAMILIES * VARIANTS), random.randrange(5 * VARIANTS), random.randrange(2 * VARIANTS)
    sizes = log_uniform(random, 20, 160), log_uniform(random, 5, 60), log_uniform(random, 20, 90)
    amounts = strength, strength * random.random() ** 2, strength * log_uniform(random, 0.05, 1)
    gloss = random.uniform(0.1, 0.8) if random.random() < 0.3 else 0
    return Material(color, second, random_color(random), patterns, sizes, amounts, (gloss, 0))
