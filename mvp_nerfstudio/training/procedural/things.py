"""Things made of solids: furniture, plants, bowls and wires. z is up."""

import math
from collections.abc import Callable
from random import Random

import torch
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.training.procedural.materials import Material, Vector, log_uniform
from mvp_nerfstudio.training.procedural.solids import BALL, BOX, CYLINDER, Solids


class Builder:
    """Collects solids. A thing is described in a unit of its own, standing on its origin, and `place` puts it."""

    def __init__(self, random: Random, material: Callable[[], Material]) -> None:
        self.random, self.material = random, material
        # The colour and the distance of the haze, in a scene that has any.
        self.haze: tuple[Vector, float] | None = None
        self._rows: list[list[float]] = []
        self.place((0, 0, 0), 1, 0)

    def place(self, foot: Vector, size: float, yaw: float | None = None) -> "Builder":
        self._foot, self._size, self._yaw = foot, size, self.random.uniform(0, math.tau) if yaw is None else yaw
        return self

    def add(
        self, shape: Vector, centre: Vector, halves: Vector, material: Material, yaw: float = 0, pitch: float = 0
    ) -> None:
        (x, y, z), cos, sin = centre, math.cos(self._yaw), math.sin(self._yaw)
        offsets = x * cos - y * sin, x * sin + y * cos, z
        placed = [foot + self._size * offset for foot, offset in zip(self._foot, offsets, strict=True)]
        looks = [value for field in material for value in field]
        self._rows.append([*placed, *(self._size * half for half in halves), *shape, self._yaw + yaw, pitch, *looks])

    def rod(self, start: Vector, end: Vector, radius: float, material: Material) -> None:
        x, y, z = (b - a for a, b in zip(start, end, strict=True))
        centre, halves = (
            (start[0] + x / 2, start[1] + y / 2, start[2] + z / 2),
            (radius, radius, math.hypot(x, y, z) / 2),
        )
        self.add(CYLINDER, centre, halves, material, math.atan2(y, x), math.atan2(math.hypot(x, y), z))

    def finish(self) -> tuple[Solids, Float[Tensor, "solid field"]]:
        """The solids, and their materials as a table."""
        table = torch.tensor(self._rows)
        centres, halves, rounded, angles = table[:, :11].split([3, 3, 3, 2], dim=1)
        (cos, upright), (sin, lean) = angles.cos().T, angles.sin().T
        entries = [cos * upright, -sin, cos * lean, sin * upright, cos, sin * lean, -lean, 0 * cos, upright]
        return Solids(centres, torch.stack(entries, dim=1).view(-1, 3, 3), halves, rounded), table[:, 11:]


def block(builder: Builder, centre: Vector = (0, 0, 0), size: float = 1) -> None:
    random = builder.random
    x, y, z = (size * log_uniform(random, 0.12, 0.55) for _ in range(3))
    shape, pitch = random.choice([BOX, BOX, CYLINDER, BALL]), random.choice([0, 0, random.gauss(0, 0.7)])
    builder.add(shape, (*centre[:2], centre[2] + z), (x, y, z), builder.material(), random.uniform(0, 3), pitch)


def toy(builder: Builder) -> None:
    """A heap of rounded parts."""
    random, materials = builder.random, [builder.material(), builder.material()]
    for part in range(random.randint(4, 10)):
        x, y, z = (random.uniform(0.1, 0.42) / (1 + 0.15 * part) for _ in range(3))
        centre = random.gauss(0, 0.17), random.gauss(0, 0.17), random.uniform(0.1, 0.9) if part else z
        builder.add(BALL, centre, (x, y, z), random.choice(materials), random.uniform(0, 3), random.gauss(0, 0.8))


def table(builder: Builder) -> None:
    random, wood = builder.random, builder.material()
    depth, leg, height = random.uniform(0.3, 0.5), random.uniform(0.012, 0.04), random.uniform(0.4, 0.6)
    builder.add(BOX, (0, 0, height), (0.55, depth, 0.02), wood)
    for x, y in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
        builder.add(BOX, (0.5 * x, (depth - 0.05) * y, height / 2), (leg, leg, height / 2), wood)
    for _ in range(random.randint(1, 5)):
        block(builder, (random.uniform(-0.4, 0.4), random.uniform(-0.2, 0.2), height + 0.02), 0.27)


def shelves(builder: Builder) -> None:
    random, wood = builder.random, builder.material()
    builder.add(BOX, (0, 0.17, 0.6), (0.5, 0.01, 0.6), wood)
    for side in (-0.5, 0.5):
        builder.add(BOX, (side, 0, 0.605), (0.015, 0.185, 0.605), wood)
    for level in (0.03, 0.42, 0.81, 1.19):
        builder.add(BOX, (0, 0, level), (0.5, 0.175, 0.012), wood)
        for _ in range(random.randint(1, 4)):
            block(builder, (random.uniform(-0.38, 0.38), 0, level), 0.3)


def bowl(builder: Builder) -> None:
    """A ring of staves, closed or with gaps: a bowl, a mug or a basket."""
    random, material = builder.random, builder.material()
    staves, height, flare = random.choice([4, 8, 12]), random.uniform(0.12, 0.4), random.uniform(0, 0.4)
    width = 0.36 * math.tan(math.pi / staves) * random.choice([1.1, 1.1, 0.4])
    builder.add(CYLINDER, (0, 0, 0.01), (0.33, 0.33, 0.01), material)
    for stave in range(staves):
        bearing = math.tau * stave / staves
        centre = 0.35 * math.cos(bearing), 0.35 * math.sin(bearing), height * math.cos(flare)
        builder.add(BOX, centre, (0.012, width, height), material, bearing, flare)


def plant(builder: Builder, foliage: Material | None = None) -> None:
    random, bark, foliage = builder.random, builder.material(), foliage or builder.material()
    builder.rod((0, 0, 0), (0, 0, 0.6), random.uniform(0.01, 0.04), bark)
    size, thickness = random.uniform(0.07, 0.17), random.choice([0.1, 0.8])
    for leaf in range(random.randint(12, 36)):
        tip = random.gauss(0, 0.17), random.gauss(0, 0.17), random.uniform(0.45, 1.1)
        builder.add(
            BALL, tip, (size, 0.6 * size, thickness * size), foliage, random.uniform(0, 6), random.gauss(0, 0.7)
        )
        if leaf % 3 == 0:
            builder.rod((0, 0, random.uniform(0.3, 0.6)), tip, 0.006, bark)


def wire(builder: Builder) -> None:
    random, material, radius = builder.random, builder.material(), log_uniform(builder.random, 0.004, 0.025)
    start = (0.0, 0.0, 0.0)
    for _ in range(random.randint(2, 7)):
        end = start[0] + random.gauss(0, 0.3), start[1] + random.gauss(0, 0.3), abs(start[2] + random.gauss(0, 0.4))
        builder.rod(start, end, radius, material)
        start = end


def fence(builder: Builder) -> None:
    material, radius = builder.material(), log_uniform(builder.random, 0.006, 0.025)
    for post in range(-4, 5):
        builder.rod((0.17 * post, 0, 0), (0.17 * post, 0, 0.55), radius, material)
    builder.rod((-0.7, 0, 0.45), (0.7, 0, 0.45), radius, material)


def house(builder: Builder) -> None:
    random = builder.random
    length, width, height = random.uniform(0.4, 0.8), random.uniform(0.25, 0.4), random.uniform(0.15, 0.45)
    builder.add(BOX, (0, 0, height), (width, length, height), builder.material())
    builder.add(BOX, (0, 0, 2 * height), (0.7 * width, 0.99 * length, 0.7 * width), builder.material(), 0, math.pi / 4)


def sheet(builder: Builder) -> None:
    """A rug, a page, a lawn or a pond."""
    random = builder.random
    halves = random.uniform(0.3, 1), random.uniform(0.3, 1), random.uniform(0.002, 0.012)
    builder.add(random.choice([BOX, CYLINDER]), (0, 0, 0), halves, builder.material())


def chair(builder: Builder) -> None:
    random, frame, cloth = builder.random, builder.material(), builder.material()
    leg, back = random.uniform(0.01, 0.03), random.uniform(0.08, 0.25)
    builder.add(BOX, (0, 0, 0.45), (0.24, 0.24, random.uniform(0.01, 0.05)), cloth)
    builder.add(random.choice([BOX, BALL]), (0, 0.24, 1 - back), (0.24, 0.025, back), cloth)
    for x, y in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
        builder.rod((0.22 * x, 0.22 * y, 0), (0.22 * x, 0.22 * y, 0.45 if y < 0 else 0.9), leg, frame)


def tree(builder: Builder, foliage: Material) -> None:
    """A crown of clumps with sky between them."""
    random, bark = builder.random, builder.material()
    trunk, width, clump = random.uniform(0.1, 0.6), random.uniform(0.1, 0.25), log_uniform(random, 0.04, 0.16)
    builder.rod((0, 0, 0), (0, 0, trunk + 0.3), random.uniform(0.01, 0.035), bark)
    for _ in range(round(min(40, 2.2 / clump))):
        centre = random.gauss(0, width), random.gauss(0, width), trunk + abs(random.gauss(0.25, 0.2))
        builder.add(
            BALL, centre, (clump, 1.3 * clump, 0.6 * clump), foliage, random.uniform(0, 6), random.gauss(0, 0.7)
        )


def pole(builder: Builder) -> None:
    """A lamp or a sign."""
    random, material = builder.random, builder.material()
    builder.rod((0, 0, 0), (0, 0, 1), log_uniform(random, 0.005, 0.025), material)
    halves = log_uniform(random, 0.02, 0.2), 0.01, log_uniform(random, 0.01, 0.12)
    builder.add(BOX, (0, 0, random.uniform(0.7, 1)), halves, builder.material())


def machine(builder: Builder, halves: Vector = (0.5, 0.22, 0.2)) -> None:
    """A vehicle or a monument: bodies along x, with panels, wheels and rails."""
    random, paints, (length, width, height) = builder.random, [builder.material() for _ in range(3)], halves
    floor, bodies = random.uniform(0, 0.6) * height, random.randint(1, 4)
    for body in range(bodies):
        own = length / bodies, width * random.uniform(0.6, 1), height * random.uniform(0.5, 1)
        centre = (2 * body + 1) * own[0] - length, 0, floor + own[2]
        builder.add(random.choice([BOX, BOX, BOX, CYLINDER]), centre, own, random.choice(paints[:2]))
        for _ in range(random.randint(1, 5)):
            place = centre[0] + random.uniform(-0.8, 0.8) * own[0], 0, centre[2] + random.uniform(-0.8, 1) * own[2]
            panel = (
                random.uniform(0.05, 0.4) * own[0],
                own[1] * random.uniform(1.01, 1.1),
                random.uniform(0.03, 0.3) * own[2],
            )
            builder.add(BOX, place, panel, builder.material())
    rail = random.choice([0, log_uniform(random, 0.005, 0.02) * height])
    for x in (-0.9, -0.6, -0.2, 0.2, 0.6, 0.9):
        builder.rod((x * length, -width, floor / 2), (x * length, width, floor / 2), 0.6 * floor + 1e-3, paints[2])
        for y in (-1.15 * width, 1.15 * width) if rail else ():
            builder.rod((x * length, y, floor), (x * length, y, floor + height), rail, paints[2])
            builder.rod((x * length, y, floor + height), (0, y, floor + height), rail, paints[2])


def building(builder: Builder, halves: Vector) -> None:
    """With rows of windows, which repeat."""
    random, wall, glass = builder.random, builder.material(), builder.material()
    length, width, height = halves
    builder.add(BOX, (0, 0, height), halves, wall)
    rows, columns, pane = random.randint(0, 4), random.randint(1, 5), random.uniform(0.3, 0.8)
    for row in range(rows):
        for column in range(columns):
            centre = length * ((2 * column + 1) / columns - 1), 0, height * (2 * row + 1) / rows
            builder.add(BOX, centre, (pane * length / columns, 1.005 * width, 0.5 * height / rows), glass)
