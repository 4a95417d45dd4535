"""The Trainer: one prediction, then refinement steps, with the viewer and the loggers alongside."""

import math
import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Literal

import torch
import tyro
import yaml
from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, MachineConfig, ViewerConfig
from nerfstudio.engine.trainer import Trainer, TrainerConfig
from nerfstudio.utils import comms, writer
from nerfstudio.utils.misc import step_check

from mvp_nerfstudio.capture.layouts import capture_name
from mvp_nerfstudio.capture.solving import SOLVED_FOLDER, VIDEO_SUFFIXES, posed
from mvp_nerfstudio.files import remove_abandoned, replacing, write_json
from mvp_nerfstudio.geometry.transfer import default_device
from mvp_nerfstudio.pipeline import Job
from mvp_nerfstudio.plugin import run_folder, stored_frames
from mvp_nerfstudio.plugin.checkpoints import FOLDER, check_checkpoint, latest_step, sound_step, write_checkpoint
from mvp_nerfstudio.plugin.interruptions import NOTHING_SAVED, interruptions
from mvp_nerfstudio.plugin.parser import CaptureParserConfig, adapted
from mvp_nerfstudio.plugin.pipeline import MVPPipeline, MVPPipelineConfig
from mvp_nerfstudio.plugin.summary import CONTACT_SHEET, print_summary, review
from mvp_nerfstudio.plugin.viewer.status import finished
from mvp_nerfstudio.render import drawing_device
from mvp_nerfstudio.report import UNPRINTABLE, MVPError, console, exit_on_error, message_of, progress
from mvp_nerfstudio.settings import Quality, check_choices, default_resolution
from mvp_nerfstudio.splat.refinement import Refinement

Vis = Literal["viewer", "wandb", "tensorboard", "comet", "viewer+wandb", "viewer+tensorboard", "viewer+comet"]

LOOPBACK = "127.0.0.1"
SUMMARY = "summary.json"
UNDATED = "{timestamp}"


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

    timestamp: str = UNDATED
    """Experiment timestamp."""
    # Where the run was found, which need not be where it was made.
    found_in: tyro.conf.Suppress[Path | None] = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A run may have been moved or copied, so a loaded config goes by the path that the command was given."""
        self.__dict__.update(state)
        if loader := _loader():
            path, opens_result = loader
            self.found_in = self.pipeline.datamanager.run_dir = path.resolve().parent
            remove_abandoned(self.found_in)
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

    def set_timestamp(self) -> None:
        """A run is dated when it claims its folder."""

    def set_experiment_name(self) -> None:
        if self.experiment_name is None and (data := self.pipeline.datamanager.data) is not None:
            name = data.stem if data.suffix.lower() in VIDEO_SUFFIXES else capture_name(data)
            # nerfstudio prints the run's path as it is.
            self.experiment_name: str | None = UNPRINTABLE.sub("_", name)
        super().set_experiment_name()

    def _prepare(self) -> None:
        """What the method checks and settles before anything is written."""
        if self.machine.num_devices * self.machine.num_machines != 1 or self.machine.device_type == "mps":
            raise MVPError("ns-train mvp runs on one CUDA device or on the CPU. Leave out the --machine options.")
        if self.pipeline.model.output == "raw" and self.max_num_iterations:
            raise MVPError("A raw run is never refined. Leave out --max-num-iterations.")
        if self.found_in is not None:
            # A run's settings are being used again. Its result must stay.
            self.found_in, self.timestamp = None, UNDATED
        manager = self.pipeline.datamanager
        manager.data = Path(os.path.abspath(manager.data or manager.dataparser.data))

    def _claim_folder(self) -> None:
        if self.timestamp == UNDATED:
            super().set_timestamp()
            date, numbers = self.timestamp, count(2)
            while not run_folder.claim(self.get_base_dir(), only_if_new=True):
                self.timestamp = f"{date}-{next(numbers)}"
        # The machines of one run may share its folder.
        elif self.machine.machine_rank == 0 and not run_folder.claim(self.get_base_dir()):
            raise MVPError(f"Another run is at work in {self.get_base_dir()}. Give this one another --timestamp.")

    def _move_in(self) -> None:
        """What the method does with its folder, before the config is written there."""
        if latest_step(self.get_checkpoint_dir()) is not None:
            raise MVPError(
                f"{self.get_base_dir()} holds another run's result. Give this one another --timestamp or none, "
                "or delete that folder."
            )
        manager, folder = self.pipeline.datamanager, self.get_base_dir()
        if isinstance(manager.dataparser, CaptureParserConfig):
            # A splat that is refined further fits only the poses that it was made with.
            checkpoints = self.load_dir or (self.load_checkpoint and self.load_checkpoint.resolve().parent)
            runs = [*([checkpoints.parent] if checkpoints else []), *folder.parent.iterdir()]
            manager.data = posed(manager.data, folder / SOLVED_FOLDER, [run / SOLVED_FOLDER for run in runs])

    @interruptions.ending_the_command()
    @exit_on_error()
    def save_config(self) -> None:
        """Refuse what cannot run, and make the paths absolute so that later commands work from any folder."""
        check_choices(self.pipeline.choices() | {"steps": self.max_num_iterations})
        self.output_dir: Path = self.output_dir.resolve()
        self._prepare()
        self._check_checkpoint()
        self.pipeline.quality = self.quality
        manager = self.pipeline.datamanager
        manager.resolution = manager.resolution or default_resolution(
            drawing_device(torch.device(self.machine.device_type))
        )
        manager.dataparser = adapted(manager.dataparser)
        # The viewer saves camera paths under `data` if that is set, and otherwise in the run.
        self.data = None
        self._claim_folder()
        manager.run_dir = self.get_base_dir()
        with run_folder.discarded_on_failure(manager.run_dir, self.get_checkpoint_dir()):
            self._move_in()
            with replacing(manager.run_dir / "config.yml") as file:
                file.write(yaml.dump(self).encode())
            # Training reads the capture itself, and records it anew.
            (manager.run_dir / stored_frames.FILENAME).unlink(missing_ok=True)

    def _check_checkpoint(self) -> None:
        if (folder := self.load_dir) is not None:
            folder = (folder / FOLDER if (folder / FOLDER).is_dir() else folder).resolve()
            self.load_dir: Path | None = folder
            self.load_step = sound_step(folder, self.load_step)
            remove_abandoned(folder.parent)
        elif self.load_checkpoint is not None:
            check_checkpoint(self.load_checkpoint)


class MVPTrainer(Trainer):
    config: MVPTrainerConfig
    pipeline: MVPPipeline
    predicts_on_request = True

    @contextmanager
    def _as_a_command(self) -> Iterator[None]:
        """An interruption or an error ends it with a line and a status. A run without a result leaves no folder."""
        with (
            interruptions.ending_the_command(self._what_is_saved),
            exit_on_error(),
            run_folder.discarded_on_failure(self.base_dir, self.checkpoint_dir),
        ):
            yield

    def _what_is_saved(self) -> str:
        step = latest_step(self.checkpoint_dir)
        return NOTHING_SAVED if step is None else f"Saved at step {step} in {self.base_dir}."

    def setup(self, test_mode: Literal["test", "val", "inference"] = "val") -> None:
        self._started, self.stop_training = time.perf_counter(), False
        with self._as_a_command():
            super().setup(test_mode)

    def _check_viewer_warnings(self) -> None:
        if self.viewer_state is not None:
            console.print(self.viewer_state.viewer_info[0])

    def train(self) -> None:
        with self._as_a_command():
            if comms.is_main_process():
                self.pipeline.datamanager.store_frames(self.base_dir)
                self._init_viewer_state()
            self._train()

    def _train(self) -> None:
        pipeline, steps = self.pipeline, self.config.max_num_iterations
        self.step = max(self._start_step - 1, 0)
        with pipeline.panel.busy("Loading the splat" if pipeline.record else "Predicting"):
            job: Job | None = pipeline.resume(steps) if pipeline.record else pipeline.predict(steps)
        while job is not None:
            job = self._complete(job)
            while job is None and self._await_request():
                job = self._predict_again()

    def _predict_again(self) -> Job | None:
        """The viewer goes on showing the last splat until the new one is there. None if that one stays."""
        panel, manager, started = self.pipeline.panel, self.config.pipeline.datamanager, time.perf_counter()
        views_before, manager.num_views = manager.num_views, panel.request
        try:
            with panel.busy(f"Predicting from {panel.request} views"):
                job = self.pipeline.predict(self.config.max_num_iterations)
        except Exception as error:
            if (message := message_of(error)) is None:
                raise
            manager.num_views = views_before
            console.print(f"The last splat stays. {message}")
            panel.notify("The last splat stays", message)
            return None
        self._started, self.step, self.training_state = started, 0, "training"
        return job

    def _complete(self, job: Job) -> Job | None:
        """Save the feed-forward result, refine it, and report. If the viewer asks for a new job first, returns that."""
        pipeline = self.pipeline
        pipeline.record.pop("seconds", None)
        with interruptions.held():
            for stale in (SUMMARY, CONTACT_SHEET):
                (self.base_dir / stale).unlink(missing_ok=True)
            self.save_checkpoint(self.step)
        self._refresh_viewer()
        steps = 0 if self.config.pipeline.model.output == "raw" else job.settings.steps
        self._pace_local_writer(self.step + steps)
        if steps:
            pipeline.panel.say("Reading the photos")
            refinement = job.refinement(pipeline.model.splat, self.config.machine.seed)
            pipeline.model.follow(refinement)
            while not self._refine(refinement):
                if new_job := self._predict_again():
                    return new_job
            pipeline.model.splat = refinement.splat
        self._report(job)
        return None

    def _report(self, job: Job) -> None:
        pipeline, record, raw = self.pipeline, self.pipeline.record, self.config.pipeline.model.output == "raw"
        pipeline.panel.say("Scoring")
        with interruptions.held():
            if self.step:
                record["psnr"]["refinement"] = job.check.psnr(pipeline.model.splat)
            pixels = len(record["inputs"]) * math.prod(record["input_size"])
            record["gaussians"] = pixels if raw else len(pipeline.model.splat.drawable())
            record |= {"steps": self.step, "seconds": time.perf_counter() - self._started}
            self.save_checkpoint(self.step)
        # While the viewer draws a crop, nerfstudio overrides every thread's background.
        with self.train_lock:
            held_out = review(pipeline.model, pipeline.datamanager, self.base_dir)
        write_json(self.base_dir / SUMMARY, record | {"held_out": held_out})
        self._evaluate()
        writer.write_out_storage()
        self.training_state = "completed"
        pipeline.panel.say(finished(record))
        self._refresh_viewer()
        if record.get("poses", {}).get("misfit"):
            raise MVPError(f"{record['poses']['doubt']} What came of them is in {self.base_dir / CONTACT_SHEET}.")
        print_summary(record, held_out, self.base_dir, raw=raw)

    def _pace_local_writer(self, last_step: int) -> None:
        """nerfstudio's table of progress needs these, and at its set-up they are not yet known."""
        writer.GLOBAL_BUFFER.update(step=self.step, max_iter=max(last_step, 1))

    def _may_go_on(self) -> bool:
        """Waits while the viewer has training paused, with what it shows saved."""
        panel = self.pipeline.panel
        if self.training_state == "paused":
            self.save_checkpoint(self.step)
            panel.say(f"Paused at step {self.step:,}, and saved")
            self._refresh_viewer()
        while self.training_state == "paused" and not self.stop_training and panel.request is None:
            time.sleep(0.01)
        return not self.stop_training and panel.request is None

    def _refine(self, refinement: Refinement) -> bool:
        """Take the steps that are left. False if the viewer asks for a new prediction before the last."""
        panel, steps, left = self.pipeline.panel, refinement.steps, range(refinement.done + 1, refinement.steps + 1)
        try:
            with panel.pausable():
                for _ in progress(left, "Refining", steps, reached=int):
                    if not self._may_go_on():
                        self.save_checkpoint(self.step)
                        return self.stop_training
                    self._take_step(refinement)
                    panel.advance("Refining", refinement.done / steps, self.step)
        except KeyboardInterrupt:
            self.save_checkpoint(self.step)
            raise
        return True

    def _take_step(self, refinement: Refinement) -> None:
        with self.train_lock, writer.TimeWriter(None, None, write=False) as timer:
            refinement.step()
        self.step += 1
        # The viewer paces its refreshes by this rate.
        rays = self.pipeline.datamanager.get_train_rays_per_batch()
        writer.put_time(writer.EventName.TRAIN_RAYS_PER_SEC, rays / timer.duration, self.step)
        self._update_viewer_state(self.step)
        if step_check(self.step, self.config.steps_per_eval_all_images):
            self._evaluate()
        if step_check(self.step, self.config.steps_per_save):
            self.save_checkpoint(self.step)
        writer.write_out_storage()

    def _evaluate(self) -> None:
        if self.config.vis != "viewer":
            with self.train_lock:
                metrics = self.pipeline.get_average_eval_image_metrics(step=self.step)
                _, images = self.pipeline.get_eval_image_metrics_and_images(self.step)
            writer.put_dict("Eval Images Metrics Dict (all images)", metrics, self.step)
            writer.put_image("Eval Images/img", images["img"], self.step)

    def _refresh_viewer(self) -> None:
        if self.viewer_state is not None:
            # The viewer next refreshes so many steps after this one, and a new prediction starts again from 0.
            self.viewer_state.last_step = self.step
            self.viewer_state.update_step(self.step)
            self.viewer_state._trigger_rerender()

    def _await_request(self) -> bool:
        """Whether the viewer asks for a new prediction. On a terminal it stays open for that, until Ctrl-C."""
        panel, viewer = self.pipeline.panel, self.viewer_state
        at_terminal = all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stdout))
        if viewer is not None and at_terminal and not self.config.viewer.quit_on_train_completion:
            with suppress(KeyboardInterrupt):
                console.print(f"{viewer.viewer_info[0]}. Ctrl-C ends it.")
                while panel.request is None and not self.stop_training:
                    time.sleep(0.05)
        return panel.request is not None

    @interruptions.held()
    def save_checkpoint(self, step: int) -> None:
        self._write_checkpoint(step, self.pipeline.stored())

    def _write_checkpoint(self, step: int, stored: dict[str, Any]) -> None:
        write_checkpoint(self.checkpoint_dir, step, stored, only_latest=self.config.save_only_latest_checkpoint)
