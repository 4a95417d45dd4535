"""The Trainer of `mvp-network`: runs the training loop, and logs, scores and saves as it goes."""

import os
import shlex
import signal
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, field, fields, make_dataclass, replace
from datetime import timedelta
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import tyro
from nerfstudio.utils import comms, writer
from nerfstudio.utils.misc import step_check

from mvp_nerfstudio.network.config import PRESETS
from mvp_nerfstudio.network.model import MVPNetwork
from mvp_nerfstudio.plugin.network_pipeline import PROCEDURAL, SCRATCH, NetworkPipeline, NetworkPipelineConfig
from mvp_nerfstudio.plugin.scenes import find_scenes
from mvp_nerfstudio.plugin.trainer import INTERRUPTED, MVPTrainer, MVPTrainerConfig, Vis
from mvp_nerfstudio.report import SECONDS_BETWEEN_LOG_LINES, MVPError, console, exit_on_error, quiet
from mvp_nerfstudio.training.loop import Training, uninterrupted
from mvp_nerfstudio.training.procedural.capture import write_capture
from mvp_nerfstudio.training.recipes import RECIPES, Recipe, RecipeName
from mvp_nerfstudio.training.sampling import Source
from mvp_nerfstudio.training.start import fresh_network

WEIGHTS_FILE = "network.safetensors"
# However slow the steps are, no more work than this is ever lost.
SECONDS_BETWEEN_SAVES = 600

# A Recipe in which every field may be None. It inherits the fields' descriptions, for --help.
RecipeChoices: Any = make_dataclass(
    "RecipeChoices",
    [(each.name, each.type | None, None) for each in fields(Recipe)],  # type: ignore[operator]
    bases=(Recipe,),
    frozen=True,
    namespace={"__post_init__": lambda self: None, "__doc__": "Changes to the preset. None keeps its value."},
)
RecipeChoices.__module__ = __name__


def _absolute(path: Path) -> Path:
    return path if path == PROCEDURAL else Path(os.path.abspath(path))


@dataclass
class NetworkTrainerConfig(MVPTrainerConfig):
    _target: type = field(default_factory=lambda: NetworkTrainer)
    method_name: str | None = "mvp-network"
    """Method name."""
    preset: RecipeName | None = None
    """The recipe. None takes a resumed run's own, packaged for the packaged network, narrow on a CPU, and on a GPU
    phase1 from scratch and phase2 from weights."""
    recipe: RecipeChoices = field(default_factory=RecipeChoices)
    """Changes to the preset. None keeps its value."""
    max_num_iterations: int | None = None
    """The same as --recipe.steps."""
    steps_per_save: int = 250
    """Steps between checkpoints. One is also saved every ten minutes."""
    steps_per_eval_all_images: int = 250
    """Steps between scores of the held-out view sets."""
    pipeline: NetworkPipelineConfig = field(default_factory=NetworkPipelineConfig)
    """Pipeline configuration"""
    vis: Vis = "tensorboard"
    """Which visualizer to use."""
    # The recipe's precision and batch_size take their place.
    mixed_precision: tyro.conf.Suppress[bool] = False
    gradient_accumulation_steps: tyro.conf.Suppress[dict[str, int]] = field(default_factory=dict)

    def changed(self, recipe: Recipe) -> Recipe:
        """With the user's changes."""
        changes = {name: value for name, value in vars(self.recipe).items() if value is not None}
        if self.max_num_iterations is not None:
            changes["steps"] = self.max_num_iterations
        return replace(recipe, **changes)

    def _prepare(self) -> None:
        machine, manager = self.machine, self.pipeline.datamanager
        if machine.device_type == "mps" or (
            machine.device_type == "cpu" and machine.num_devices * machine.num_machines > 1
        ):
            raise MVPError("nerfstudio starts several processes only on CUDA devices, and MVP does not run on mps.")
        if self.preset:
            self.changed(RECIPES[self.preset])
        if (manager.workers or 0) < 0:
            raise MVPError("workers must not be negative.")
        if (given := manager.scenes or manager.data) is None:
            raise MVPError(
                "Name the scenes with --data: a capture, a folder or a list of them, or the word procedural."
            )
        manager.scenes, manager.eval_data = _absolute(given), manager.eval_data and _absolute(manager.eval_data)
        if (shown := manager.eval_data or manager.scenes) == PROCEDURAL:
            manager.data = self.get_base_dir() / "scene"
            write_capture(manager.data, "showroom", frames=24, height=160, width=240, seed=0)
        else:
            manager.data = find_scenes(shown)[0]


class NetworkTrainer(MVPTrainer):
    config: NetworkTrainerConfig
    pipeline: NetworkPipeline

    def _begin(self) -> Training:
        config, device, stored = self.config, torch.device(self.device), self.pipeline.loaded
        if stored is not None:
            self.pipeline.loaded = None
            recipe = RECIPES[config.preset] if config.preset else Recipe(**stored["recipe"])
            return Training.resumed(stored, device, config.changed(recipe))
        weights = config.pipeline.model.weights
        network = None if weights == SCRATCH else MVPNetwork.from_pretrained(weights, device=device)
        hinted = config.recipe.network == "packaged" if network is None else network.config.stereo_hint
        usual: RecipeName = (
            "packaged" if hinted else "narrow" if device.type == "cpu" else "phase2" if network else "phase1"
        )
        recipe = config.changed(RECIPES[config.preset or usual])
        if network is None and recipe.freeze_early_stages:
            raise MVPError(
                "This recipe freezes the early stages, so it needs trained ones: give --pipeline.model.weights."
            )
        if comms.is_main_process():
            console.print(f"Training by the recipe {config.preset or usual}, starting from {weights}.")
        network = network or fresh_network(PRESETS[recipe.network], config.machine.seed).to(device)
        return Training(network, recipe, config.machine.seed)

    @exit_on_error()
    def train(self) -> None:
        if self.device.startswith("cuda"):
            torch.cuda.set_device(self.device)
        # Schedulers, and nerfstudio's own launcher, stop a job with SIGTERM.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        self.training = training = self._begin()
        manager, self.step, self.stop_training = self.pipeline.datamanager, training.done, False
        try:
            source, workers = manager.view_sets(training.recipe)
            self._held_out = manager.held_out(source, training.recipe) if training.rank == 0 else []
            if training.rank == 0:
                manager.train_dataparser_outputs.save_dataparser_transform(self.base_dir / "dataparser_transforms.json")
                self._init_viewer_state()
                if not self._held_out:
                    console.print("No frames are held out, so there is no score. See --pipeline.datamanager.eval-data.")
            self._evaluate()
            self._take_steps(source, workers)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        finally:
            with uninterrupted():
                self.save_checkpoint(training.done)
                self._print_summary()
        self.training_state = "completed"
        self._keep_viewer_open()

    def _take_steps(self, source: Source, workers: int) -> None:
        training, config = self.training, self.config
        recent: dict[str, list[float]] = defaultdict(list)
        first = training.done
        started = saved = spoke = time.perf_counter()
        for report in training.run(source, workers):
            self.step, now = training.done, time.perf_counter()
            last = self.step == training.recipe.steps
            for name, value in report.items():
                recent[name].append(value)
            if last or step_check(self.step, config.logging.steps_per_log):
                means = {name: fmean(values) for name, values in recent.items()} | {"skipped": training.skipped}
                writer.put_dict("Train", means, self.step)
                recent.clear()
            if training.rank == 0 and now - spoke > SECONDS_BETWEEN_LOG_LINES:
                left = timedelta(
                    seconds=round((now - started) / (self.step - first) * (training.recipe.steps - self.step))
                )
                loss = f"loss {report['total']:.4f}" if "total" in report else "skipped"
                console.print(f"Step {self.step}/{training.recipe.steps}: {loss}, {left} to go")
                spoke = now
            if last or step_check(self.step, config.steps_per_eval_all_images):
                self._evaluate()
            writer.write_out_storage()
            if not last and (step_check(self.step, config.steps_per_save) or now - saved > SECONDS_BETWEEN_SAVES):
                self.save_checkpoint(self.step)
                saved = time.perf_counter()
            while self.training_state == "paused" and not self.stop_training:
                time.sleep(0.01)
            if self.stop_training:
                return

    def _evaluate(self) -> None:
        if self._held_out:
            evaluation = self.training.evaluate(self._held_out)
            console.print(f"Step {self.step}: {evaluation.psnr:.2f} dB on held-out frames")
            writer.put_scalar("Held-out/psnr", evaluation.psnr, self.step)
            for index, picture in enumerate(evaluation.pictures):
                writer.put_image(f"Held-out/photo and rendering {index}", picture.permute(1, 2, 0), self.step)
        if self.viewer_state is not None and self.training.rank == 0:
            try:
                with quiet():
                    self.pipeline.show(self.training.average)
            except MVPError as error:
                console.print(f"The viewer keeps its last splat. {error}")
            self._refresh_viewer()

    def save_checkpoint(self, step: int) -> None:
        if self.training.rank == 0:
            self._write_checkpoint(step, self.pipeline.stored_training(self.training.stored()))
            self.training.average.save(self.base_dir / WEIGHTS_FILE)

    def _print_summary(self) -> None:
        training, scenes = self.training, self.config.pipeline.datamanager.scenes
        if training.rank:
            return
        weights, config, checkpoints, data = (
            shlex.quote(str(path))
            for path in (self.base_dir / WEIGHTS_FILE, self.base_dir / "config.yml", self.checkpoint_dir, scenes)
        )
        console.print(f"\nSaved at step {training.done} of {training.recipe.steps}, with {training.skipped} skipped.")
        console.print("Next:")
        if training.done < training.recipe.steps:
            console.print(f"  ns-train mvp-network --data {data} --load-dir {checkpoints}")
        console.print(
            f"  ns-train mvp --data CAPTURE --pipeline.model.weights {weights}\n  ns-viewer --load-config {config}"
        )
