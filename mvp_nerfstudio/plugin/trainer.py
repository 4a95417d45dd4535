"""The Trainer: one prediction, then refinement steps, with the viewer and the loggers alongside."""

import json
import math
import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, MachineConfig, ViewerConfig
from nerfstudio.engine.trainer import Trainer, TrainerConfig
from nerfstudio.utils import writer
from nerfstudio.utils.misc import step_check

from mvp_nerfstudio.files import replacing
from mvp_nerfstudio.network.model import default_device
from mvp_nerfstudio.plugin.pipeline import MVPPipeline, MVPPipelineConfig
from mvp_nerfstudio.plugin.summary import print_summary
from mvp_nerfstudio.render import drawing_device
from mvp_nerfstudio.report import MVPError, console, exit_on_error, progress
from mvp_nerfstudio.scene.refinement import Refinement
from mvp_nerfstudio.scene.settings import check_choices, default_resolution

Vis = Literal["viewer", "wandb", "tensorboard", "comet", "viewer+wandb", "viewer+tensorboard", "viewer+comet"]

LOOPBACK = "127.0.0.1"
INTERRUPTED = 130


def _host_named_on_command_line() -> bool:
    return any(word.replace("_", "-").startswith("--viewer.websocket-host") for word in sys.argv)


@dataclass
class MVPTrainerConfig(TrainerConfig):
    _target: type = field(default_factory=lambda: MVPTrainer)
    method_name: str | None = "mvp"
    """Method name."""
    max_num_iterations: int | None = None
    """Refinement steps. None suits the device and the weights, and 0 keeps the feed-forward result."""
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

    def __setattr__(self, name: str, value: Any) -> None:
        # ns-viewer replaces the saved viewer config with one that listens on every interface.
        if name == "viewer" and name in vars(self) and not _host_named_on_command_line():
            value.websocket_host = LOOPBACK
        super().__setattr__(name, value)

    def print_to_terminal(self) -> None:
        """The run's summary says what matters, and config.yml holds the rest."""

    def _prepare(self) -> None:
        """The part of `save_config` that is particular to the method."""
        if self.machine.num_devices * self.machine.num_machines != 1 or self.machine.device_type == "mps":
            raise MVPError("ns-train mvp runs on one CUDA device or on the CPU. Leave out the --machine options.")
        if self.pipeline.model.output == "raw" and self.max_num_iterations:
            raise MVPError("A raw run is never refined. Leave out --max-num-iterations.")

    @exit_on_error()
    def save_config(self) -> None:
        """Refuse what cannot run, and make the paths absolute so that later commands work from any folder."""
        check_choices(self.pipeline.choices() | {"steps": self.max_num_iterations})
        self.output_dir: Path = self.output_dir.resolve()
        self._prepare()
        manager = self.pipeline.datamanager
        manager.data = Path(os.path.abspath(manager.data or manager.dataparser.data))
        manager.resolution = manager.resolution or default_resolution(
            drawing_device(torch.device(self.machine.device_type))
        )
        # Left to themselves, the parsers pick smaller copies of the photos, or offer to write some into the capture.
        if getattr(manager.dataparser, "downscale_factor", 1) is None:
            manager.dataparser.downscale_factor = 1
        if hasattr(manager.dataparser, "load_3D_points"):
            manager.dataparser.load_3D_points = False
        manager.run_dir = self.get_base_dir()
        # The viewer saves camera paths under `data` if that is set, and otherwise in the run.
        self.data = None
        super().save_config()


class MVPTrainer(Trainer):
    config: MVPTrainerConfig
    pipeline: MVPPipeline

    def setup(self, test_mode: Literal["test", "val", "inference"] = "val") -> None:
        self._started = time.perf_counter()
        super().setup(test_mode)

    def _check_viewer_warnings(self) -> None:
        if self.viewer_state is not None:
            console.print(self.viewer_state.viewer_info[0])

    @exit_on_error()
    def train(self) -> None:
        pipeline, raw = self.pipeline, self.config.pipeline.model.output == "raw"
        pipeline.datamanager.train_dataparser_outputs.save_dataparser_transform(
            self.base_dir / "dataparser_transforms.json"
        )
        self.stop_training, self.step = False, max(self._start_step - 1, 0)
        try:
            self._init_viewer_state()
            check = pipeline.resume() if pipeline.record else pipeline.predict()
            self.save_checkpoint(self.step)
            self._refresh_viewer()
            if not raw:
                chosen = self.config.max_num_iterations
                self._refine(pipeline.record["settings"]["steps"] if chosen is None else chosen)
        except KeyboardInterrupt:
            self.save_checkpoint(self.step)
            saved = f"Saved at step {self.step} in {self.base_dir}." if pipeline.record else "Nothing to save yet."
            console.print(f"Interrupted. {saved}")
            sys.exit(INTERRUPTED)

        record = pipeline.record
        if self.step:
            record["psnr"]["refinement"] = check.psnr(pipeline.model.splat)
        record["gaussians"] = (
            len(record["inputs"]) * math.prod(record["input_size"]) if raw else len(pipeline.model.splat.drawable())
        )
        record |= {"steps": self.step, "seconds": time.perf_counter() - self._started}
        self.save_checkpoint(self.step)
        (self.base_dir / "summary.json").write_text(json.dumps(record, indent=1), "utf8")
        self._evaluate()
        writer.write_out_storage()
        self.training_state = "completed"
        self._refresh_viewer()
        print_summary(record, self.base_dir, raw=raw)
        self._keep_viewer_open()

    def _may_go_on(self) -> bool:
        """Waits while the viewer has training paused."""
        while self.training_state == "paused" and not self.stop_training:
            time.sleep(0.01)
        return not self.stop_training

    def _refine(self, steps: int) -> None:
        if steps == 0:
            return
        model, manager = self.pipeline.model, self.pipeline.datamanager
        refinement = Refinement(model.splat, manager.train_dataset.capture, steps, model.near, self.config.machine.seed)
        for _ in progress(range(steps), "Refining", steps):
            if not self._may_go_on():
                return
            with self.train_lock, writer.TimeWriter(None, None, write=False) as timer:
                refinement.step()
                model.splat = refinement.splat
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

    def _keep_viewer_open(self) -> None:
        at_terminal = all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stdout))
        if self.viewer_state is not None and at_terminal and not self.config.viewer.quit_on_train_completion:
            console.print(self.viewer_state.viewer_info[0])
            with suppress(KeyboardInterrupt):
                self._train_complete_viewer()

    def save_checkpoint(self, step: int) -> None:
        if self.pipeline.record:
            self._write_checkpoint(step, self.pipeline.stored())

    def _write_checkpoint(self, step: int, stored: dict[str, Any]) -> None:
        path = self.checkpoint_dir / f"step-{step:09d}.ckpt"
        # Any other file among the checkpoints stops nerfstudio from loading them.
        with replacing(path, scratch=self.base_dir) as file:
            torch.save({"step": step, "pipeline": stored, "optimizers": {}, "scalers": {}}, file)
        if self.config.save_only_latest_checkpoint:
            for other in set(self.checkpoint_dir.glob("step-*.ckpt")) - {path}:
                other.unlink()
