"""Sweeps of procedural scenes with their true depth, made once and then learnt from many times."""

from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from random import Random

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from mvp_nerfstudio.geometry.cameras import canonical_frame
from mvp_nerfstudio.geometry.gaussians import Rows
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.report import progress, quiet
from mvp_nerfstudio.stereo import signs
from mvp_nerfstudio.stereo.depth import sweep_views
from mvp_nerfstudio.training.procedural.shoots import shoot

# The photos' height and width, each with its share of the scenes.
SIZES = {(180, 320): 0.45, (270, 480): 0.17, (240, 320): 0.18, (368, 256): 0.2}
VIEWS = (8, 14, 20, 20)
# The share of the scenes whose photos lie on their side, so that up in a picture is not always up.
TURNED = 0.06
# Four pixels are one surface if their inverse depths are within this share.
ONE_SURFACE = 0.1


@dataclass(frozen=True)
class Lesson(Rows):
    """One row a view."""

    signs: Float[Tensor, "view sign row column"]
    guesses: Float[Tensor, "view guess row column"]
    truth: Float[Tensor, "view row column"]
    """Inverse depth, in the guesses' unit."""


@quiet()
@torch.no_grad()
def lesson(name: str, device: torch.device) -> Lesson:
    """The name decides the scene."""
    random = Random(name)
    size, turns = (
        random.choices(list(SIZES), list(SIZES.values()))[0],
        (random.random() < TURNED) * random.choice([1, 3]),
    )
    height, width = size[:: -1 if turns else 1]
    views, depth = shoot(random, random.choice(VIEWS), height, width, device)
    cameras = views.cameras
    for _ in range(turns):
        cameras = cameras.quarter_turned()
    change = canonical_frame(cameras.camera_to_world)
    reading = signs.read(
        sweep_views(ViewSet(views.pixels.rot90(turns, (2, 3)), cameras.moved(change).to(torch.float32)))
    )
    inverse = 1 / (change.scale * reading.unit[:, None, None] * depth.rot90(turns, (1, 2)))
    mean, nearest = F.avg_pool2d(inverse, 2), F.max_pool2d(inverse, 2)
    truth = torch.where(nearest < (1 + ONE_SURFACE) * mean, mean, inverse[:, ::2, ::2])
    return Lesson(
        reading.signs.nan_to_num(0, 0, 0), reading.guesses.nan_to_num(1), truth.nan_to_num().clamp_max(100).half()
    )


def _as_arrays(name: str, device: torch.device) -> list[np.ndarray]:
    torch.set_num_threads(1)
    return [tensor.cpu().numpy() for tensor in lesson(name, device).tensors().values()]


class Lessons:
    """They stay on the device, in about 22 MB a scene."""

    def __init__(self, lessons: Iterable[Lesson]) -> None:
        self._by_size = defaultdict[torch.Size, list[Lesson]](list)
        for each in lessons:
            self._by_size[each.truth.shape[1:]] += [each[view : view + 1] for view in range(len(each))]

    @staticmethod
    def made(seed: int, scenes: int, device: torch.device, workers: int) -> "Lessons":
        """Even on a GPU a scene is bound by Python, so several processes share the card."""
        names = [f"lesson {seed} {number}" for number in range(scenes)]
        if not workers:
            return Lessons(lesson(name, device) for name in progress(names, "Sweeping scenes", scenes))
        with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
            found = progress(pool.map(partial(_as_arrays, device=device), names), "Sweeping scenes", scenes)
            return Lessons(Lesson(*map(torch.from_numpy, arrays)).to(device) for arrays in found)

    def batch(self, random: Random, pixels: int) -> Lesson:
        """Views of one size, with about so many pixels in all."""
        sizes = list(self._by_size)
        size = random.choices(sizes, [len(self._by_size[each]) for each in sizes])[0]
        return Lesson.cat(random.choices(self._by_size[size], k=max(1, pixels // size.numel())))
