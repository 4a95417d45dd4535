"""The Pipeline of `mvp-network`. Its DataManager samples view sets, and its Model shows one capture's splat."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import tyro
from nerfstudio.data.dataparsers.base_dataparser import DataParserConfig

from mvp_nerfstudio.capture.finding import find_scenes
from mvp_nerfstudio.network.config import NetworkConfig
from mvp_nerfstudio.plugin.datamanager import MVPDataManager, MVPDataManagerConfig
from mvp_nerfstudio.plugin.model import MVPModelConfig
from mvp_nerfstudio.plugin.pipeline import FORMAT_VERSION, MVPPipeline, MVPPipelineConfig
from mvp_nerfstudio.plugin.scenes import Opener
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.report import MVPError, console, quiet
from mvp_nerfstudio.settings import LIMITS
from mvp_nerfstudio.training.recipes import Recipe
from mvp_nerfstudio.training.sampling import HELD_OUT_SCENES, Captures, Example, Procedural, Source

PROCEDURAL = Path("procedural")
SCRATCH = "scratch"
MAX_WORKERS = 8
# Photos are read this much larger than the recipe's size, so that one of another shape still covers it.
SPARE_RESOLUTION = 1.4


def first_usable(scenes: Path, parser: DataParserConfig) -> Path:
    """The first capture among `scenes` that opens. If none does, the error is the last one's."""
    *others, last = find_scenes(scenes)
    opener = Opener(parser, LIMITS["resolution"][0])
    with quiet():
        for path in others:
            with suppress(MVPError):
                opener(path)
                return path
        opener(last)
    return last


@dataclass
class NetworkDataManagerConfig(MVPDataManagerConfig):
    _target: type = field(default_factory=lambda: NetworkDataManager)
    eval_data: Path | None = None
    """Other scenes to score, given as --data is. Either way, the held-out frames of the first eight are scored."""
    workers: int | None = None
    """Processes that prepare view sets, for each device. None suits the device and the data."""
    leave_out_misfits: tyro.conf.Suppress[bool] = False
    # What --data named. `data` itself becomes the one capture that the viewer, ns-eval and ns-export show.
    scenes: tyro.conf.Suppress[Path | None] = None


class NetworkDataManager(MVPDataManager):
    config: NetworkDataManagerConfig

    def _captures(self, paths: list[Path], recipe: Recipe) -> Captures:
        resolution = math.ceil(SPARE_RESOLUTION * recipe.image_size[0] / recipe.min_zoom)
        return Captures(paths, Opener(self.dataparser_config, resolution, with_depth=recipe.depth_weight > 0))

    def _source(self, path: Path, recipe: Recipe) -> Source:
        if path == PROCEDURAL:
            # A worker process cannot share its parent's GPU.
            return Procedural(torch.device("cpu" if self.config.workers else self.device))
        return self._captures(find_scenes(path), recipe)

    def view_sets(self, recipe: Recipe) -> tuple[Source, int]:
        """Where the training view sets come from, and how many workers make them."""
        assert self.config.scenes is not None
        source, workers = self._source(self.config.scenes, recipe), self.config.workers
        if workers is None:
            # One capture soon sits in memory, and procedural scenes take a small part of a step.
            many = isinstance(source, Captures) and len(source.paths) > 1
            workers = many * max(1, min(MAX_WORKERS, (os.cpu_count() or 1) // (2 * max(1, torch.cuda.device_count()))))
        return source, workers

    def held_out(self, source: Source, recipe: Recipe) -> list[Example]:
        source = self._source(self.config.eval_data, recipe) if self.config.eval_data else source
        if not isinstance(source, Captures):
            return source.held_out(recipe)
        found = []
        for path in source.paths[:HELD_OUT_SCENES]:
            try:
                found += self._captures([path], recipe).held_out(recipe)
            except MVPError as error:
                console.print(f"Left out of the score: {error}")
        return found


@dataclass
class NetworkModelConfig(MVPModelConfig):
    weights: str = SCRATCH
    """What training starts from: scratch, auto, released, packaged or a file's path."""


@dataclass
class NetworkPipelineConfig(MVPPipelineConfig):
    _target: type = field(default_factory=lambda: NetworkPipeline)
    datamanager: NetworkDataManagerConfig = field(default_factory=NetworkDataManagerConfig)
    """The scenes to train on. Its view count and resolutions are those of the splat that the run shows."""
    model: NetworkModelConfig = field(default_factory=NetworkModelConfig)
    """The weights to start from, and the splat that the run shows."""


class NetworkPipeline(MVPPipeline):
    """A checkpoint holds the state of training. Opening it predicts the splat, with the averaged weights."""

    config: NetworkPipelineConfig
    datamanager: NetworkDataManager

    def __init__(self, config: NetworkPipelineConfig, **kwargs: Any) -> None:
        # The training loop shares the network between processes. nerfstudio would share the weightless Model.
        super().__init__(config, **kwargs | {"world_size": 1})
        self.loaded: dict[str, Any] | None = None

    @staticmethod
    def stored_training(state: dict[str, Any]) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "training": state}

    def restore(self, stored: dict[str, Any]) -> None:
        state = stored["training"]
        if self.test_mode == "val":
            self.loaded = state
        else:
            self.show(lambda: MVPNetwork.of(NetworkConfig(**state["config"]), state["average"]).to(self.device))
