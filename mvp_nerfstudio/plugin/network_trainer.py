"""The Trainer of `mvp-network`: runs the training loop, and logs, scores and saves as it goes."""

import multiprocessing
import os
import shlex
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, field, fields, make_dataclass, replace
from datetime import timedelta
from multiprocessing import forkserver
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import tyro
from nerfstudio.utils import writer
from nerfstudio.utils.misc import step_check

from mvp_nerfstudio.network.config import PRESETS
from mvp_nerfstudio.plugin.checkpoints import latest_step
from mvp_nerfstudio.plugin.interruptions import INTERRUPTED, interruptions
from mvp_nerfstudio.plugin.network_pipeline import (
    PROCEDURAL,
    SCRATCH,
    NetworkPipeline,
    NetworkPipelineConfig,
    first_usable,
)
from mvp_nerfstudio.plugin.run_folder import PROCEDURAL_SCENE
from mvp_nerfstudio.plugin.trainer import MVPTrainer, MVPTrainerConfig, Vis
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.report import SECONDS_BETWEEN_LOG_LINES, MVPError, console, quiet
from mvp_nerfstudio.training.loop import DivergedError, Training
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


def _start_workers_server() -> None:
    """On Linux, workers are forks of a server. It imports for all of them, and must outlive a signal to the job."""
    if multiprocessing.get_start_method() == "forkserver":
        multiprocessing.set_forkserver_preload(["nerfstudio.scripts.train"])
        with interruptions.ignored():
            forkserver.ensure_running()


@dataclass
class NetworkTrainerConfig(MVPTrainerConfig):
    _target: type = field(default_factory=lambda: NetworkTrainer)
    method_name: str | None = "mvp-network"
    """Method name."""
    preset: RecipeName | None = None
    """The recipe. None takes a resumed run's own, or else the one that suits the weights and the device."""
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
        # The run is named after all the scenes, not after the one that it shows.
        manager.data = manager.scenes
        self.set_experiment_name()

    def _move_in(self) -> None:
        manager = self.pipeline.datamanager
        # Starting again in a run's own folder would replace its checkpoint and its weights.
        if latest_step(self.get_checkpoint_dir()) is not None:
            self.load_dir, self.load_step = self.get_checkpoint_dir(), None
            self._check_checkpoint()
        if (shown := manager.eval_data or manager.data) == PROCEDURAL:
            manager.data = self.get_base_dir() / PROCEDURAL_SCENE
            write_capture(manager.data, "showroom", frames=24, height=160, width=240, seed=0)
        else:
            manager.data = first_usable(shown, manager.dataparser)


class NetworkTrainer(MVPTrainer):
    config: NetworkTrainerConfig
    pipeline: NetworkPipeline
    predicts_on_request = False

    def _usual_preset(self, network: MVPNetwork | None) -> RecipeName:
        on_cpu = self.device == "cpu"
        if network is None:
            return "packaged" if self.config.recipe.network == "packaged" else "narrow" if on_cpu else "phase1"
        return "packaged-tune" if network.predictor.kind == "stereo" else "narrow-tune" if on_cpu else "phase2"

    def _begin(self) -> tuple[Training, str]:
        """The training, and what to say of it."""
        config, device, weights = self.config, torch.device(self.device), self.config.pipeline.model.weights
        stored, self.pipeline.loaded = self.pipeline.loaded, None
        if stored is not None:
            training = Training.resumed(
                stored, device, lambda own: config.changed(RECIPES[config.preset] if config.preset else own)
            )
            if training.done >= training.recipe.steps:
                raise MVPError(
                    f"That run has taken {training.done} of its {training.recipe.steps} steps. Raise "
                    f"--max-num-iterations, or start a new run with its {WEIGHTS_FILE} as --pipeline.model.weights."
                )
            return training, f"Going on from the checkpoint's weights, at step {training.done}."
        network = None if weights == SCRATCH else MVPNetwork.from_pretrained(weights, device=device)
        preset = config.preset or self._usual_preset(network)
        recipe, seed = config.changed(RECIPES[preset]), config.machine.seed
        if network is None and recipe.freeze_early_stages:
            raise MVPError(
                "This recipe freezes the early stages, so it needs trained ones: give --pipeline.model.weights."
            )
        network = network or fresh_network(PRESETS[recipe.network], seed).to(device)
        return Training(network, recipe, seed), f"Training by the recipe {preset}, starting from {weights}."

    def _stop(self) -> None:
        """Ask the loop to stop between view sets, where its state is whole."""
        self.stop_training = self.training.stopping = True

    def _train(self) -> None:
        if self.device.startswith("cuda"):
            torch.cuda.set_device(self.device)
        self.training, greeting = self._begin()
        training, manager = self.training, self.pipeline.datamanager
        self.step = training.done
        self._pace_local_writer(training.recipe.steps)
        source, workers = manager.view_sets(training.recipe)
        if workers:
            _start_workers_server()
        self._held_out = manager.held_out(source, training.recipe) if training.rank == 0 else []
        if training.rank == 0:
            console.print(greeting)
            if not self._held_out:
                console.print("No frames are held out, so there is no score. See --pipeline.datamanager.eval-data.")
        with interruptions.asking_first(self._stop):
            try:
                self._evaluate()
                with self.pipeline.panel.pausable():
                    self._take_steps(source, workers)
            except MVPError as error:
                if not isinstance(error, DivergedError):
                    self._finish()
                raise
            self._finish()
        if training.done < training.recipe.steps:
            sys.exit(INTERRUPTED)
        self.training_state = "completed"
        self.pipeline.panel.say(f"Finished after {training.done:,} steps")
        self._await_request()

    def _take_steps(self, source: Source, workers: int) -> None:
        training, config = self.training, self.config
        recent: dict[str, list[float]] = defaultdict(list)
        first = training.done
        training.stopping |= not self._may_go_on()
        started = saved = spoke = time.perf_counter()
        for report in training.run(source, workers):
            self.step, now = training.done, time.perf_counter()
            last = self.step == training.recipe.steps
            self.pipeline.panel.advance("Training the network", self.step / training.recipe.steps, self.step)
            writer.GLOBAL_BUFFER["step"] = self.step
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
            due = step_check(self.step, config.steps_per_save) or now - saved > SECONDS_BETWEEN_SAVES
            # Weights that have just given a step that is not finite must not replace good ones.
            if due and "total" in report and not last:
                self.save_checkpoint(self.step)
                saved = time.perf_counter()
            training.stopping |= not self._may_go_on()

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
                    self.pipeline.show(lambda: self.training.average)
            except MVPError as error:
                console.print(f"The viewer keeps its last splat. {error}")
            self._refresh_viewer()

    @interruptions.held()
    def save_checkpoint(self, step: int) -> None:
        if self.training.rank == 0:
            self._write_checkpoint(step, self.pipeline.stored_training(self.training.stored()))
            self.training.average.save(self.base_dir / WEIGHTS_FILE)

    def _finish(self) -> None:
        training = self.training
        if training.rank == 0:
            writer.write_out_storage()
            self.save_checkpoint(training.done)
            weights, config = (shlex.quote(str(self.base_dir / name)) for name in (WEIGHTS_FILE, "config.yml"))
            console.print(
                f"\nSaved at step {training.done} of {training.recipe.steps}, with {training.skipped} skipped."
            )
            if training.unusable:
                console.print(f"Scenes or photos left out as unusable: {len(training.unusable)}.")
            console.print("Next:")
            if training.done < training.recipe.steps:
                console.print(f"  ns-train mvp-network --load-config {config}")
            console.print(f"  ns-train mvp --data CAPTURE --pipeline.model.weights {weights}")
            console.print(f"  ns-viewer --load-config {config}")
        if training.processes > 1:
            # The launcher kills every process as soon as one fails.
            torch.distributed.barrier()
