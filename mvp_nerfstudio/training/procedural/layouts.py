"""Where things stand. The ground is z = 0, and cameras look at the origin from about three units away."""

import math
from collections.abc import Callable, Sequence
from random import Random
from typing import Literal

from mvp_nerfstudio.training.procedural import places, textures, things
from mvp_nerfstudio.training.procedural.materials import Material, log_uniform, patterned, random_material
from mvp_nerfstudio.training.procedural.solids import BALL, BOX, CYLINDER
from mvp_nerfstudio.training.procedural.things import Builder
from mvp_nerfstudio.training.procedural.walks import street_middle

Kind = Literal["showroom", "room", "table", "outdoors", "aerial", "street", "yard", "avenue", "hall", "corridor"]
Thing = Callable[[Builder], None]

SKY_RADIUS = 400.0
CREAM = (0.96, 0.92, 0.84)
PALETTE = (
    (0.85, 0.33, 0.25),
    (0.95, 0.7, 0.25),
    (0.25, 0.6, 0.55),
    (0.25, 0.42, 0.7),
    (0.6, 0.4, 0.65),
    (0.55, 0.7, 0.35),
)
SMALL: Sequence[Thing] = (*[things.block] * 4, things.toy, things.toy, things.bowl, things.wire, things.sheet)
FURNITURE: Sequence[Thing] = (things.table, things.shelves, things.plant, things.block, things.toy, things.fence)


def _scatter(builder: Builder, choices: Sequence[Thing], count: int, spread: float, size: float) -> None:
    random = builder.random
    for _ in range(count):
        foot = random.gauss(0, spread), random.gauss(0, spread), 0
        random.choice(choices)(builder.place(foot, size * log_uniform(random, 0.5, 1.5)))


def _sky(builder: Builder, radius: float = SKY_RADIUS) -> None:
    random = builder.random
    blue = random.uniform(0.4, 0.7), random.uniform(0.65, 0.8), random.uniform(0.85, 1)
    sky = patterned(blue, (0.95, 0.95, 0.97), textures.CLOUDS, log_uniform(random, 0.02, 0.5), glow=1)
    builder.add(BALL, (0, 0, 0), (radius,) * 3, sky)


def _walls(builder: Builder, eyes: Sequence[Sequence[float]], floor: float) -> None:
    """A room around the cameras. A wall that none of them is near may stand right behind the subject."""
    random, paint = builder.random, random_material(builder.random, blank=0.6)
    height = max(eye[2] for eye in eyes) + random.uniform(0.5, 3)
    builder.add(BOX, (0, 0, height / 2 + floor - 0.5), (40, 40, height / 2 + 0.5 - floor), paint)
    builder.add(BOX, (0, 0, floor - 1), (39, 39, 1), random_material(random, blank=0.15))
    turn = random.uniform(0, math.tau)
    for side in range(4):
        yaw = turn + side * math.pi / 2
        reach = max(0.3, *(y * math.cos(yaw) - x * math.sin(yaw) for x, y, _ in eyes)) + log_uniform(random, 0.5, 5)
        builder.place((0, 0, 0), 1, yaw).add(BOX, (0, reach + 1, 0), (30, 1, 30), paint)
        for _ in range(random.randint(0, 6)):
            halves = random.uniform(0.15, 0.9), log_uniform(random, 0.01, 0.3), random.uniform(0.15, 0.9)
            builder.add(BOX, (random.gauss(0, 2.5), reach, random.uniform(0.3, 3)), halves, builder.material())
        along, inside = random.gauss(0, 2), reach - 0.4
        foot = along * math.cos(yaw) - inside * math.sin(yaw), along * math.sin(yaw) + inside * math.cos(yaw), floor
        random.choice(FURNITURE)(builder.place(foot, random.uniform(1.3, 2.5), yaw))


def _room(builder: Builder, eyes: Sequence[Sequence[float]]) -> None:
    _walls(builder, eyes, 0)
    _scatter(builder, FURNITURE, builder.random.randint(1, 3), 0.6, 1.3)
    _scatter(builder, SMALL, builder.random.randint(2, 14), 1.6, 0.8)


def _table(builder: Builder, eyes: Sequence[Sequence[float]]) -> None:
    random = builder.random
    builder.add(
        BOX, (0, 0, -0.06), (random.uniform(1.8, 6), random.uniform(1.8, 6), 0.06), random_material(random, 0.3)
    )
    _walls(builder, eyes, -random.uniform(1, 3))
    _scatter(builder, (things.toy, things.toy, things.bowl, things.block, things.plant), 1, 0.2, 1.6)
    _scatter(builder, SMALL, round(log_uniform(random, 1, 40)) - 1, 1.1, 0.75)


def _landscape(builder: Builder, size: float, spread: float) -> None:
    random = builder.random
    _sky(builder)
    builder.add(CYLINDER, (0, 0, -1), (200, 200, 1), random_material(random, blank=0.05))
    foliage = random_material(random, 0, (random.uniform(0.1, 0.4), random.uniform(0.3, 0.55), 0.12))

    def tree(builder: Builder) -> None:
        things.plant(builder, foliage)

    _scatter(builder, (tree, tree, tree, things.house, things.fence), random.randint(5, 24), spread, size)
    _scatter(builder, (things.sheet,), random.randint(1, 7), spread, 2)


def _outdoors(builder: Builder, eyes: Sequence[Sequence[float]]) -> None:
    _landscape(builder, 3.5, 9)
    _scatter(builder, (*FURNITURE, things.house), builder.random.randint(1, 3), 0.6, 1.4)
    _scatter(builder, SMALL, builder.random.randint(0, 10), 2, 0.7)


def _aerial(builder: Builder, eyes: Sequence[Sequence[float]]) -> None:
    size = log_uniform(builder.random, 0.25, 0.9)
    _landscape(builder, size, 1.6)
    _scatter(builder, (things.block,), builder.random.randint(5, 40), 1.8, 0.3 * size)


def _street(builder: Builder, eyes: Sequence[Sequence[float]]) -> None:
    """Houses on both sides of a winding street, as far as the cameras go and a little beyond."""
    random, length = builder.random, max(eye[0] for eye in eyes) + 30
    _sky(builder, SKY_RADIUS + 4 * length)
    paving = patterned((0.3, 0.28, 0.26), (0.7, 0.66, 0.6), textures.CLOUDS, 40)
    builder.add(BOX, (0, 0, -1), (length + 50, 50, 1), paving)
    builder.material = lambda: random_material(random, blank=0.1)
    for along in range(-4, round(length), 2):
        for side in (-1, 1):
            things.house(builder.place((along, street_middle(along) + side * random.uniform(5, 6.5), 0), 3.2))
            beside = along + random.random(), street_middle(along) + side * random.uniform(1.8, 2.8), 0
            random.choice((things.block, things.toy, things.fence, things.table))(builder.place(beside, 1.2))


def _showroom(builder: Builder, eyes: Sequence[Sequence[float]]) -> None:
    """A tidy room in one palette, in which every surface has a pattern."""
    random = builder.random

    def glaze() -> Material:
        color, family = random.choice(PALETTE), random.choice([textures.VEINS, textures.TILES])
        pale = 0.35 + 0.65 * color[0], 0.35 + 0.65 * color[1], 0.3 + 0.65 * color[2]
        return patterned(color, pale, family, random.uniform(150, 300), gloss=0.1)

    builder.material = glaze
    builder.add(
        BOX, (0, 0, 1.9), (4.5, 4.5, 2.1), patterned((0.98, 0.76, 0.62), (1.2, 1.15, 1.05), textures.TILES, 110)
    )
    builder.add(BOX, (0, 0, -1), (5, 5, 1), patterned((0.45, 0.29, 0.17), (0.85, 0.65, 0.43), textures.PLANKS, 55))
    wools = (
        patterned((0.12, 0.27, 0.42), (0.35, 0.55, 0.66), textures.GRAIN, 70),
        patterned(PALETTE[1], CREAM, textures.GRAIN, 70),
    )
    for ring, radius in enumerate((2.0, 1.8, 1.7, 1.0, 0.9)):
        builder.add(CYLINDER, (0, 0, 0), (radius, radius, 0.004 * (1 + ring)), wools[ring % 2])
    builder.add(BALL, (0, 0, 0.5), (0.5, 0.5, 0.5), patterned(PALETTE[0], CREAM, textures.VEINS, 160, gloss=0.15))
    leaves = patterned((0.15, 0.42, 0.2), (0.55, 0.75, 0.3), textures.CLOUDS, 150)
    around: Sequence[Thing] = things.bowl, things.table, things.toy, lambda b: things.plant(b, leaves), things.block
    for index in range(7):
        bearing = math.tau * index / 7
        around[index % 5](builder.place((1.3 * math.cos(bearing), 1.3 * math.sin(bearing), 0.01), 0.8))
    for side in range(4):
        yaw = side * math.pi / 2
        things.shelves(builder.place((-4.2 * math.sin(yaw), 4.2 * math.cos(yaw), 0), 1.5, yaw))


LAYOUTS = {
    "showroom": _showroom,
    "room": _room,
    "table": _table,
    "outdoors": _outdoors,
    "aerial": _aerial,
    "street": _street,
    "yard": places.yard,
    "avenue": places.avenue,
    "hall": places.hall,
    "corridor": places.corridor,
}


def lay_out(kind: Kind, random: Random, eyes: Sequence[Sequence[float]]) -> Builder:
    """A scene for cameras at `eyes`. Its first solids may enclose them."""
    blank = 0.55 * random.random() ** 1.5
    builder = Builder(random, lambda: random_material(random, blank))
    LAYOUTS[kind](builder, eyes)
    return builder
