"""From Python's random streams, which take any text as a seed, to torch's."""

from random import Random

import torch


def generator(random: Random, device: torch.device | str = "cpu") -> torch.Generator:
    """Seeded by the next draw from `random`."""
    return torch.Generator(device).manual_seed(random.getrandbits(63))
