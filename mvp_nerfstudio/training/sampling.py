"""View sets to learn from. Each depends on the seed and its number alone, so a run can resume or be shared out."""

import signal
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Protocol

import torch
from jaxtyping import Float
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.geometry.cameras import Cameras, canonical_frame, stack
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.training.procedural.shoots import shoot
from mvp_nerfstudio.training.recipes import Recipe
from mvp_nerfstudio.training.seeds import generator

Maps = Float[Tensor, "view height width"]

PORTRAIT_SHARE = 0.25
HELD_OUT_SCENES, HELD_OUT_TARGETS = 8, 16


@dataclass(frozen=True)
class Example:
    """Inputs and targets, in the inputs' canonical frame."""

    inputs: ViewSet
    targets: ViewSet
    counted: Maps | None
    """1 where a target counts. None is everywhere."""
    depth: Maps | None
    """The inputs' z-depth, and 0 where it is unknown."""

    @staticmethod
    def of(inputs: ViewSet, targets: ViewSet, counted: Maps | None = None, depth: Maps | None = None) -> "Example":
        """From views in any frame."""
        change = canonical_frame(inputs.cameras.camera_to_world)
        moved = (replace(views, cameras=views.cameras.moved(change).to(torch.float32)) for views in (inputs, targets))
        return Example(next(moved), next(moved), counted, None if depth is None else depth * change.scale)

    def to(self, device: torch.device) -> "Example":
        counted, depth = (None if maps is None else maps.to(device) for maps in (self.counted, self.depth))
        return Example(self.inputs.to(device), self.targets.to(device), counted, depth)


class Source(Protocol):
    def sample(self, recipe: Recipe, seed: int, number: int) -> Example:
        """The run's view set with that number."""

    def held_out(self, recipe: Recipe) -> list[Example]:
        """View sets whose targets no `sample` shows."""


def _counts(recipe: Recipe, seed: int, number: int) -> tuple[int, int]:
    """Inputs and targets. They are the same throughout a step, so that no device waits for another."""
    choice = Random(f"counts {seed} {number // recipe.batch_size}").randrange(len(recipe.input_views))
    return recipe.input_views[choice], recipe.target_views[choice % len(recipe.target_views)]


@dataclass(frozen=True)
class Procedural:
    """A new scene for each view set. Its walk stands in for the window, and its lens for the zoom."""

    device: torch.device

    def _example(self, recipe: Recipe, random: Random, inputs: int, targets: int) -> Example:
        height, width = sorted(recipe.image_size, reverse=random.random() < PORTRAIT_SHARE)
        views, depth = shoot(random, inputs + targets, height, width, self.device)
        between = sorted(random.sample(range(1, len(views) - 1), targets))
        given = sorted(set(range(len(views))) - set(between), reverse=random.random() < recipe.reversal)
        return Example.of(views[given], views[between], depth=depth[given])

    def sample(self, recipe: Recipe, seed: int, number: int) -> Example:
        return self._example(recipe, Random(f"scene {seed} {number}"), *_counts(recipe, seed, number))

    def held_out(self, recipe: Recipe) -> list[Example]:
        return [
            self._example(recipe, Random(f"held out {scene}"), *_counts(recipe, 0, scene * recipe.batch_size))
            for scene in range(HELD_OUT_SCENES)
        ]


def choose_frames(
    recipe: Recipe, random: Random, frames: int, inputs: int, targets: int
) -> tuple[list[int], list[int]]:
    """Inputs spread over a window, and targets among its other frames. A short capture gives what it has."""
    length = min(frames, max(random.randint(*recipe.window), inputs + 1)) if any(recipe.window) else frames
    start, inputs = random.randint(0, frames - length), max(2, min(inputs, length - 1))
    if recipe.even_inputs:
        given = [start + round(view * (length - 1) / (inputs - 1)) for view in range(inputs)]
    else:
        given = [
            start + random.randrange(view * length // inputs, (view + 1) * length // inputs) for view in range(inputs)
        ]
    others = sorted(set(range(start, start + length)) - set(given)) or given
    return given[:: -1 if random.random() < recipe.reversal else 1], random.sample(others, min(targets, len(others)))


def _framed(
    capture: Capture, frames: Sequence[int], height: int, width: int, zoom: float
) -> tuple[ViewSet, Maps | None, Maps | None]:
    """The middle of each frame at the given size, with its mask and its depth."""
    cameras: list[Cameras] = []
    images, counted, depths = [], [], []
    for frame in frames:
        camera, photo = capture.fitted(frame, height, width, zoom)
        cameras.append(camera)
        images.append(photo.image)
        counted.append(photo.counted)
        depths.append(torch.zeros_like(counted[-1]) if photo.depth is None else photo.depth * counted[-1])
    masks, depth = torch.stack(counted), torch.stack(depths)
    return ViewSet(torch.stack(images), stack(cameras)), None if masks.all() else masks, depth if depth.any() else None


def _example(
    recipe: Recipe, capture: Capture, given: list[int], target_capture: Capture, wanted: list[int], zoom: float
) -> Example:
    first = capture.cameras[given[0]]
    height, width = sorted(recipe.image_size, reverse=first.height > first.width)
    inputs, _, depth = _framed(capture, given, height, width, zoom)
    targets, counted, _ = _framed(target_capture, wanted, height, width, zoom)
    return Example.of(inputs, targets, counted, depth)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Parsers and decoders raise all kinds of errors, and none says which scene of thousands."""
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, MVPError) else f"{type(error).__name__}: {error}"
        raise MVPError(f"The scene {path} cannot be used. {cause}") from error


class Captures:
    """Captures that are opened as they come up, each once an epoch. `opener` gives training and held-out frames."""

    def __init__(self, paths: Sequence[Path], opener: Callable[[Path], tuple[Capture, Capture | None]]) -> None:
        self.paths, self._opener = list(paths), opener
        self._last: dict[Path, tuple[Capture, Capture | None]] = {}

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A worker process starts with nothing open."""
        return Captures, (self.paths, self._opener)

    def _open(self, path: Path) -> tuple[Capture, Capture | None]:
        if path not in self._last:
            for captures in self._last.values():
                for capture in filter(None, captures):
                    capture.forget()
            self._last = {path: self._opener(path)}
        if len(self._last[path][0]) < 2:
            raise MVPError("It has fewer than two training photos.")
        return self._last[path]

    def sample(self, recipe: Recipe, seed: int, number: int) -> Example:
        epoch, place = divmod(number, len(self.paths))
        order = torch.randperm(len(self.paths), generator=generator(Random(f"{seed} {epoch}")))
        random, path = Random(f"frames {seed} {number}"), self.paths[order[place]]
        with _naming(path):
            capture = self._open(path)[0]
            given, wanted = choose_frames(recipe, random, len(capture), *_counts(recipe, seed, number))
            return _example(recipe, capture, given, capture, wanted, random.uniform(recipe.min_zoom, 1))

    def held_out(self, recipe: Recipe) -> list[Example]:
        """The held-out frames of the first few captures, from inputs spread evenly over the rest."""
        plain, found = replace(recipe, window=(0, 0), even_inputs=True, reversal=0), []
        for path in self.paths[:HELD_OUT_SCENES]:
            with _naming(path):
                (capture, spare), random = self._open(path), Random(0)
                if spare is not None:
                    given = choose_frames(plain, random, len(capture), recipe.input_views[0], 1)[0]
                    wanted = sorted(random.sample(range(len(spare)), min(len(spare), HELD_OUT_TARGETS)))
                    found.append(_example(recipe, capture, given, spare, wanted, zoom=1))
        return found


@dataclass
class _Numbered(Dataset):
    source: Source
    recipe: Recipe
    seed: int

    def __getitem__(self, number: int) -> Example | MVPError:
        try:
            return self.source.sample(self.recipe, self.seed, number)
        except MVPError as error:
            # Raised in a worker, it would come back wrapped in a traceback.
            return error


def _ignore_signals(worker: int) -> None:
    """A worker that died of a signal to the whole job would raise in its parent, which is then trying to save."""
    for kind in (signal.SIGINT, signal.SIGTERM):
        signal.signal(kind, signal.SIG_IGN)


def examples(source: Source, recipe: Recipe, seed: int, numbers: range, workers: int) -> Generator[Example | MVPError]:
    """The view sets with these numbers, or why they could not be made. Closing it ends the `workers` processes."""
    # A view set at the paper's sizes takes hundreds of megabytes of shared memory, so a worker holds only one.
    ahead = {"num_workers": workers, "prefetch_factor": 1, "worker_init_fn": _ignore_signals} if workers else {}
    yield from DataLoader(_Numbered(source, recipe, seed), batch_size=None, sampler=numbers, **ahead)  # type: ignore[arg-type]
