"""The Trainer: one prediction, then refinement steps, with the viewer and the loggers alongside."""

import math
import os
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import torch
import tyro
import yaml
from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, MachineConfig, ViewerConfig
from nerfstudio.engine.trainer import Trainer, TrainerConfig
from nerfstudio.utils import writer
from nerfstudio.utils.misc import step_check

from mvp_nerfstudio.files import replacing, write_json
from mvp_nerfstudio.pipeline import Job
from mvp_nerfstudio.plugin import stored_frames
from mvp_nerfstudio.plugin.checkpoints import FOLDER, check_checkpoint, latest_step, sound_step, write_checkpoint
from mvp_nerfstudio.plugin.dataset import parsing
from mvp_nerfstudio.plugin.parser import adapted
from mvp_nerfstudio.plugin.pipeline import MVPPipeline, MVPPipelineConfig
from mvp_nerfstudio.plugin.summary import CONTACT_SHEET, print_summary, review
from mvp_nerfstudio.predictors import default_device
from mvp_nerfstudio.render import drawing_device
from mvp_nerfstudio.report import MVPError, console, exit_on_error, progress
from mvp_nerfstudio.settings import Quality, check_choices, default_resolution

Vis = Literal["viewer", "wandb", "tensorboard", "comet", "viewer+wandb", "viewer+tensorboard", "viewer+comet"]

LOOPBACK = "127.0.0.1"
INTERRUPTED = 130


def _loader() -> tuple[Path, bool] | None:
    """The file that nerfstudio is loading a config from, and whether it does so to open the run's result.

    It hands YAML only the file's text, so the path is found among the variables of the function that called.
    """
    for frame, _ in traceback.walk_stack(None):
        caller = Path(frame.f_code.co_filename).stem, frame.f_code.co_name
        if caller == ("eval_utils", "eval_setup"):
            return frame.f_locals["config_path"], True
        if caller == ("train", "main") and isinstance(config := frame.f_locals.get("config"), TrainerConfig):
            return config.load_config and (config.load_config, False)
    return None


@dataclass
class MVPTrainerConfig(TrainerConfig):
    _target: type = field(default_factory=lambda: MVPTrainer)
    method_name: str | None = "mvp"
    """Method name."""
    max_num_iterations: int | None = None
    """Refinement steps. None follows --quality and the capture's size, and 0 keeps the feed-forward result."""
    quality: Quality = "default"
    """How much time to spend. preview takes about a quarter of default's, and best about four times."""
    steps_per_eval_all_images: int = 0
    """Steps between evaluations of all held-out frames, besides the one at the end. Needs a logger in --vis."""
    pipeline: MVPPipelineConfig = field(default_factory=MVPPipelineConfig)
    """Pipeline configuration"""
    machine: MachineConfig = field(default_factory=lambda: MachineConfig(device_type=default_device().type))
    """Machine configuration"""
    logging: LoggingConfig = field(
        default_factory=lambda: LoggingConfig(local_writer=LocalWriterConfig(enable=False), profiler="none")
    )
    """Logging configuration"""
    viewer: ViewerConfig = field(
        default_factory=lambda: ViewerConfig(websocket_host=LOOPBACK, max_num_display_images=64)
    )
    """Viewer configuration"""
    vis: Vis = "viewer"
    """Which visualizer to use."""
    optimizers: dict[str, Any] = field(default_factory=dict)
    """Unused: refinement has its own optimiser."""

    timestamp: str = "{timestamp}"
    """Experiment timestamp."""
    # Where the run was found, which need not be where it was made.
    found_in: tyro.conf.Suppress[Path | None] = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A run may have been moved or copied, so a loaded config goes by the path that the command was given."""
        self.__dict__.update(state)
        if loader := _loader():
            path, opens_result = loader
            self.found_in = self.pipeline.datamanager.run_dir = path.resolve().parent
            if opens_result:
                # nerfstudio's own search for the latest fails on any other file in the folder.
                self.load_step: int | None = latest_step(self.get_checkpoint_dir())

    def __setattr__(self, name: str, value: Any) -> None:
        # ns-viewer replaces the saved viewer config with one whose default host is every interface.
        # A host that the user typed is another string object than that default, even if it reads the same.
        if name == "viewer" and value.websocket_host is ViewerConfig.websocket_host:
            value.websocket_host = LOOPBACK
        super().__setattr__(name, value)

    def get_base_dir(self) -> Path:
        return self.found_in or super().get_base_dir()

    def print_to_terminal(self) -> None:
        """The run's summary says what matters, and config.yml holds the rest."""

    def _prepare(self) -> None:
        """The part of `save_config` that is particular to the method."""
        if self.machine.num_devices * self.machine.num_machines != 1 or self.machine.device_type == "mps":
            raise MVPError("ns-train mvp runs on one CUDA device or on the CPU. Leave out the --machine options.")
        if self.pipeline.model.output == "raw" and self.max_num_iterations:
            raise MVPError("A raw run is never refined. Leave out --max-num-iterations.")
        if self.found_in is not None:
            # A run's settings are being used again. Its result must stay.
            self.found_in, self.timestamp = None, "{timestamp}"
            self.set_timestamp()

    @exit_on_error()
    def save_config(self) -> None:
        """Refuse what cannot run, and make the paths absolute so that later commands work from any folder."""
        check_choices(self.pipeline.choices() | {"steps": self.max_num_iterations})
        self.output_dir: Path = self.output_dir.resolve()
        self._prepare()
        self.pipeline.quality = self.quality
        manager = self.pipeline.datamanager
        manager.data = Path(os.path.abspath(manager.data or manager.dataparser.data))
        manager.resolution = manager.resolution or default_resolution(
            drawing_device(torch.device(self.machine.device_type))
        )
        manager.dataparser = adapted(manager.dataparser)
        manager.run_dir = self.get_base_dir()
        # The viewer saves camera paths under `data` if that is set, and otherwise in the run.
        self.data = None
        self._check_checkpoint()
        if self.get_checkpoint_dir().exists():
            # A mistake in --data must not cost the result that is there.
            with parsing(manager.data):
                replace(manager.dataparser, data=manager.data).setup().get_dataparser_outputs("train")
        with replacing(manager.run_dir / "config.yml") as file:
            file.write(yaml.dump(self).encode())
        # Training reads the capture itself, and records it anew.
        (manager.run_dir / stored_frames.FILENAME).unlink(missing_ok=True)

    def _check_checkpoint(self) -> None:
        if (folder := self.load_dir) is not None:
            folder = (folder / FOLDER if (folder / FOLDER).is_dir() else folder).resolve()
            self.load_dir: Path | None = folder
            self.load_step = sound_step(folder, self.load_step)
        elif self.load_checkpoint is not None:
            check_checkpoint(self.load_checkpoint)


class MVPTrainer(Trainer):
    config: MVPTrainerConfig
    pipeline: MVPPipeline
    predicts_on_request = True

    def setup(self, test_mode: Literal["test", "val", "inference"] = "val") -> None:
        self._started = time.perf_counter()
        super().setup(test_mode)

    def _check_viewer_warnings(self) -> None:
        if self.viewer_state is not None:
            console.print(self.viewer_state.viewer_info[0])

    @exit_on_error()
    def train(self) -> None:
        pipeline, steps = self.pipeline, self.config.max_num_iterations
        pipeline.datamanager.store_frames(self.base_dir)
        self.stop_training, self.step = False, max(self._start_step - 1, 0)
        try:
            self._init_viewer_state()
            self._complete(pipeline.resume(steps) if pipeline.record else pipeline.predict(steps))
            while (views := self._await_request()) is not None:
                self._predict_again(views)
        except KeyboardInterrupt:
            self.save_checkpoint(self.step)
            saved = f"Saved at step {self.step} in {self.base_dir}." if pipeline.record else "Nothing to save yet."
            console.print(f"Interrupted. {saved}")
            sys.exit(INTERRUPTED)

    def _predict_again(self, views: int) -> None:
        """The viewer goes on showing the last splat until the new one is there."""
        self.pipeline.panel.say(f"predicting from {views}")
        self._started, self.config.pipeline.datamanager.num_views = time.perf_counter(), views
        try:
            job = self.pipeline.predict(self.config.max_num_iterations)
        except MVPError as error:
            console.print(f"The last splat stays. {error}")
            self.pipeline.panel.say(str(error))
            return
        self.step, self.stop_training, self.training_state = 0, False, "training"
        self._complete(job)

    def _complete(self, job: Job) -> None:
        """Save the feed-forward result, refine it, and report."""
        pipeline, record, raw = self.pipeline, self.pipeline.record, self.config.pipeline.model.output == "raw"
        self.save_checkpoint(self.step)
        self._refresh_viewer()
        if not raw:
            self._refine(job)
        if self.step:
            record["psnr"]["refinement"] = job.check.psnr(pipeline.model.splat)
        record["gaussians"] = (
            len(record["inputs"]) * math.prod(record["input_size"]) if raw else len(pipeline.model.splat.drawable())
        )
        record |= {"steps": self.step, "seconds": time.perf_counter() - self._started}
        self.save_checkpoint(self.step)
        held_out = review(pipeline.model, pipeline.datamanager, self.base_dir)
        write_json(self.base_dir / "summary.json", record | {"held_out": held_out})
        self._evaluate()
        writer.write_out_storage()
        self.training_state = "completed"
        self._refresh_viewer()
        if record.get("poses", {}).get("misfit"):
            raise MVPError(f"{record['poses']['doubt']} What came of them is in {self.base_dir / CONTACT_SHEET}.")
        print_summary(record, held_out, self.base_dir, raw=raw)

    def _may_go_on(self) -> bool:
        """Waits while the viewer has training paused, with what it shows saved."""
        if self.training_state == "paused":
            self.save_checkpoint(self.step)
        while self.training_state == "paused" and not self.stop_training and self.pipeline.panel.request is None:
            time.sleep(0.01)
        return not self.stop_training and self.pipeline.panel.request is None

    def _refine(self, job: Job) -> None:
        model, manager = self.pipeline.model, self.pipeline.datamanager
        if job.settings.steps == 0:
            return
        refinement = job.refinement(model.splat, self.config.machine.seed)
        model.follow(refinement)
        for _ in progress(range(job.settings.steps), "Refining", job.settings.steps):
            if not self._may_go_on():
                break
            with self.train_lock, writer.TimeWriter(None, None, write=False) as timer:
                refinement.step()
            self.step += 1
            # The viewer paces its refreshes by this rate.
            writer.put_time(
                writer.EventName.TRAIN_RAYS_PER_SEC, manager.get_train_rays_per_batch() / timer.duration, self.step
            )
            self._update_viewer_state(self.step)
            if step_check(self.step, self.config.steps_per_eval_all_images):
                self._evaluate()
            if step_check(self.step, self.config.steps_per_save):
                self.save_checkpoint(self.step)
            writer.write_out_storage()
        model.splat = refinement.splat

    def _evaluate(self) -> None:
        if self.config.vis != "viewer":
            with self.train_lock:
                metrics = self.pipeline.get_average_eval_image_metrics(step=self.step)
                _, images = self.pipeline.get_eval_image_metrics_and_images(self.step)
            writer.put_dict("Eval Images Metrics Dict (all images)", metrics, self.step)
            writer.put_image("Eval Images/img", images["img"], self.step)

    def _refresh_viewer(self) -> None:
        if self.viewer_state is not None:
            self.viewer_state.update_step(self.step)
            self.viewer_state._trigger_rerender()

    def _await_request(self) -> int | None:
        """A view count from the viewer. On a terminal the viewer stays open for one, until Ctrl-C."""
        panel, viewer = self.pipeline.panel, self.viewer_state
        at_terminal = all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stdout))
        if viewer is not None and at_terminal and not self.config.viewer.quit_on_train_completion:
            console.print(f"{viewer.viewer_info[0]}. Ctrl-C ends it.")
            with suppress(KeyboardInterrupt):
                while panel.request is None:
                    time.sleep(0.05)
        request, panel.request = panel.request, None
        return request

    def save_checkpoint(self, step: int) -> None:
        if self.pipeline.record:
            self._write_checkpoint(step, self.pipeline.stored())

    def _write_checkpoint(self, step: int, stored: dict[str, Any]) -> None:
        write_checkpoint(self.checkpoint_dir, step, stored, only_latest=self.config.save_only_latest_checkpoint)
