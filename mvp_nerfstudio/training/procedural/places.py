"""Places to walk in, in metres: where a sweep meets open sky, far hills, blank walls and things close by."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from random import Random

from mvp_nerfstudio.training.procedural import textures, things
from mvp_nerfstudio.training.procedural.materials import Material, Vector, log_uniform, patterned, random_material
from mvp_nerfstudio.training.procedural.solids import BALL, BOX, CYLINDER
from mvp_nerfstudio.training.procedural.things import Builder
from mvp_nerfstudio.training.procedural.walks import AROUND

Eyes = Sequence[Sequence[float]]

HORIZON = 4000.0
# With their sizes.
FURNITURE = (
    *[(things.chair, 1.0)] * 3,
    *[(things.table, 1.5)] * 3,
    (things.shelves, 1.6),
    (things.block, 1.2),
    (things.plant, 1.2),
    (things.pole, 1.5),
    (things.wire, 1.0),
)


def _coarser(material: Material, factor: float) -> Material:
    first, second, grain = material.texels_per_unit
    return material._replace(texels_per_unit=(first / factor, second / factor, grain / factor))


def _dull(random: Random, low: float, high: float) -> Vector:
    grey, warmth = random.uniform(low, high), random.gauss(0.04, 0.08)
    return grey * (1 + warmth), grey * (1 + random.gauss(0, 0.02)), grey * (1 - 1.5 * warmth)


def _plain(random: Random, blank: float, color: Vector) -> Material:
    """A pattern in shades of one colour, more often than not."""
    material, shade = random_material(random, blank, color), random.uniform(0.4, 1.4)
    if random.random() < 0.25:
        return material
    return material._replace(
        second=(shade * color[0], shade * color[1], shade * color[2]), third=_dull(random, 0.2, 0.8)
    )


def _open_country(builder: Builder) -> Material:
    """The sky, the ground and the hills. It returns the trees' foliage."""
    random, glare = builder.random, log_uniform(builder.random, 0.75, 1.7)
    red = random.uniform(0.2, 0.75)
    clear = red, red + (1 - red) * random.uniform(0.35, 0.6), random.uniform(0.85, 1.05)
    sky = clear if random.random() < 0.7 else _dull(random, 0.8, 1)
    clouds = patterned(sky, (1, 1, 1), random.choice([textures.CLOUDS, textures.PATCHES]), 1, glow=1)
    clouds = _coarser(clouds, log_uniform(random, 8, 60))._replace(amounts=(random.random() ** 3, 0.02, 0))
    bright = [(glare * r, glare * g, glare * b) for r, g, b in (clouds.color, clouds.second, (0.8, 0.88, 0.97))]
    builder.add(BALL, (0, 0, 0), (HORIZON,) * 3, clouds._replace(color=bright[0], second=bright[1]))
    builder.haze = bright[2], log_uniform(random, 400, 2000)

    green = random.uniform(0.1, 0.4), random.uniform(0.2, 0.5), random.uniform(0.05, 0.2)
    ground = _plain(random, 0.15, green if random.random() < 0.2 else _dull(random, 0.2, 0.7))
    builder.add(CYLINDER, (0, 0, -1), (HORIZON / 2, HORIZON / 2, 1), ground._replace(gloss_and_glow=(0, 0)))
    land = _plain(random, 0.1, random.choice([green, _dull(random, 0.2, 0.6)]))
    for _ in range(random.choice([0, 6, 14])):
        away, bearing = log_uniform(random, 150, 900), random.uniform(0, math.tau)
        halves = 0.45 * away, away * random.uniform(0.2, 0.5), away * random.uniform(0.03, 0.25)
        centre = away * math.cos(bearing), away * math.sin(bearing), 0
        builder.add(BALL, centre, halves, _coarser(land, away / 6), bearing)
    blank = random.uniform(0.05, 0.5)
    builder.material = lambda: (
        random_material(random, blank) if random.random() < 0.5 else _plain(random, blank, _dull(random, 0.05, 0.9))
    )
    return random_material(random, 0, green)._replace(second=(0.03, 0.06, 0.02), third=green, gloss_and_glow=(0, 0))


def _outdoor_thing(builder: Builder, foot: Vector, foliage: Material) -> None:
    random, tree = builder.random, partial(things.tree, foliage=foliage)
    choices: list[tuple[Callable[..., None], float]] = [(tree, 6), (tree, 6), (tree, 1.5), (things.pole, 5)]
    choices += [(things.fence, 2.2), (things.machine, 4), (things.block, 1.3), (things.sheet, 3)]
    thing, size = random.choice(choices)
    thing(builder.place(foot, size * random.uniform(0.6, 1.4)))


def _building(builder: Builder, foot: Vector, halves: Vector, yaw: float) -> None:
    usual, factor = builder.material, builder.random.uniform(1, 4)
    builder.material = lambda: _coarser(usual(), factor)
    things.building(builder.place(foot, 1, yaw), halves)
    builder.material = usual


def yard(builder: Builder, eyes: Eyes) -> None:
    """Something large in the open."""
    random, foliage = builder.random, _open_country(builder)
    reach = max(math.hypot(x, y) for x, y, _ in eyes)
    halves = AROUND[0] * random.uniform(0.4, 1.05), AROUND[1] * random.uniform(0.5, 1), random.uniform(0.7, 2)
    if random.random() < 0.6:
        random.choice([things.machine, things.machine, things.building])(builder.place((0, 0, 0), 1, 0), halves)
    else:
        for _ in range(random.randint(1, 5)):
            thing = random.choice([things.toy, things.house, things.plant, things.bowl, things.table, things.wire])
            thing(builder.place((random.uniform(-2.5, 2.5), random.gauss(0, 0.4), 0), random.uniform(1.2, 3.5)))
    for _ in range(random.randint(4, 30)):
        away, bearing = log_uniform(random, 5, 70), random.uniform(0, math.tau)
        _outdoor_thing(builder, (away * math.cos(bearing), away * math.sin(bearing), 0), foliage)
    for _ in range(random.randint(0, 7)):
        away, bearing = reach + log_uniform(random, 10, 70), random.uniform(0, math.tau)
        halves = random.uniform(3, 8), random.uniform(3, 5), random.uniform(1.5, 5)
        _building(builder, (away * math.cos(bearing), away * math.sin(bearing), 0), halves, random.uniform(0, 3))


def avenue(builder: Builder, eyes: Eyes) -> None:
    """Along x, between buildings and trees."""
    random, foliage = builder.random, _open_country(builder)
    length, half = max(eye[0] for eye in eyes) + 40, random.uniform(1.2, 5)
    paving = _plain(random, 0.2, _dull(random, 0.2, 0.7))
    builder.place((0, 0, 0), 1, 0).add(BOX, (0, 0, 0), (300, half, 0.02), paving)
    for side in (-1, 1):
        along, back, built = -15.0, half + log_uniform(random, 0.5, 20), random.random() ** 0.5
        while along < length:
            halves = random.uniform(4, 12), random.uniform(3, 6), log_uniform(random, 1.5, 9)
            if random.random() < built:
                _building(builder, (along + halves[0], side * (back + halves[1] + 2 * random.random()), 0), halves, 0)
            along += 2 * halves[0] + random.uniform(0, 8)
    if random.random() < 0.5:
        _building(builder, (length + 10, random.gauss(0, 8), 0), (15, 5, random.uniform(3, 10)), math.pi / 2)
    for _ in range(random.randint(6, 40)):
        foot = random.uniform(0, length), random.choice([-1, 1]) * (half + log_uniform(random, 0.3, 12)), 0
        _outdoor_thing(builder, foot, foliage)


def _interior(builder: Builder, middle: Vector, halves: Vector, furniture: int) -> None:
    """A room along the axes, with things on its walls and its ceiling."""
    random, (length, width, height) = builder.random, halves
    paint, blank = _plain(random, 0.8, _dull(random, 0.6, 1)), random.uniform(0.3, 0.8)
    builder.material = lambda: (
        random_material(random, blank) if random.random() < 0.4 else _plain(random, blank, _dull(random, 0.03, 1))
    )
    builder.place(middle, 1, 0).add(BOX, (0, 0, height - 0.5), (length + 9, width + 9, height + 0.5), paint)
    builder.add(BOX, (0, 0, -1), (length + 8, width + 8, 1), _plain(random, 0.3, _dull(random, 0.15, 0.8)))
    light = patterned((1.6, 1.7, 1.9), (1.2, 1.3, 1.4), textures.CLOUDS, 5, glow=1)
    for _ in range(random.randint(0, 6)):
        centre = random.uniform(-length, length), random.uniform(-width, width), 2 * height
        builder.add(BOX, centre, (0.5, random.uniform(0.05, 0.4), 0.04), light)
    for side in range(4):
        along, reach = (length, width) if side % 2 == 0 else (width, length)
        wall = paint if random.random() < 0.7 else builder.material()
        builder.place(middle, 1, side * math.pi / 2).add(BOX, (0, reach + 1, 0), (along + 5, 1, 9), wall)
        builder.add(BOX, (0, reach, 0), (along + 5, 0.02, random.uniform(0.01, 0.15)), builder.material())
        for _ in range(round(random.uniform(0, 1.5) * along)):
            own = random.uniform(0.15, 0.9), log_uniform(random, 0.01, 0.4), random.uniform(0.15, 1)
            centre = random.uniform(-along, along), reach, random.uniform(0.3, 2)
            builder.add(BOX, centre, own, light if random.random() < 0.1 else builder.material())
    for _ in range(furniture):
        thing, size = random.choice(FURNITURE)
        foot = middle[0] + random.uniform(-length, length), middle[1] + random.uniform(-width, width), 0
        thing(builder.place(foot, size * random.uniform(0.8, 1.2), random.choice([0, math.pi / 2, None])))


def hall(builder: Builder, eyes: Eyes) -> None:
    """A furnished room around the cameras."""
    random, reach = builder.random, max(max(abs(x), abs(y)) for x, y, _ in eyes)
    length, width = (reach + log_uniform(random, 0.6, 4) for _ in range(2))
    furniture = round(min(40, length * width * random.uniform(0.4, 2)))
    _interior(builder, (0, 0, 0), (length, width, random.uniform(1.2, 1.8)), furniture)


def corridor(builder: Builder, eyes: Eyes) -> None:
    random, middle = builder.random, max(eye[0] for eye in eyes) / 2
    halves = middle + random.uniform(2, 10), random.uniform(1.1, 2.5), random.uniform(1.2, 1.8)
    _interior(builder, (middle, 0, 0), halves, random.randint(0, 14))
