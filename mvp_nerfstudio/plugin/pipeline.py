"""The Pipeline: joins the DataManager's view set to the Model, and owns the checkpoint's format."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
import tyro
from nerfstudio.pipelines.base_pipeline import VanillaPipeline, VanillaPipelineConfig

from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.pipeline import Job
from mvp_nerfstudio.plugin.checkpoints import FOLDER, sound_step
from mvp_nerfstudio.plugin.datamanager import MVPDataManager, MVPDataManagerConfig
from mvp_nerfstudio.plugin.model import MVPModel, MVPModelConfig
from mvp_nerfstudio.plugin.viewer_panel import InputsPanel
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.report import MVPError, exit_on_error
from mvp_nerfstudio.settings import Quality, Settings
from mvp_nerfstudio.weight_choice import choose

FORMAT_VERSION = 1
# A splat that scores this much under its unrefined self is not where its photos are.
MISPLACED_DB = 5


@dataclass
class MVPPipelineConfig(VanillaPipelineConfig):
    _target: type = field(default_factory=lambda: MVPPipeline)
    datamanager: MVPDataManagerConfig = field(default_factory=MVPDataManagerConfig)
    """Which photos are used, and how large."""
    model: MVPModelConfig = field(default_factory=MVPModelConfig)
    """The weights, and the splat that is made with them."""

    # The trainer's --quality.
    quality: tyro.conf.Suppress[Quality] = "default"

    def choices(self) -> dict[str, Any]:
        """The user's choices among the `Settings`."""
        data, model = self.datamanager, self.model
        sizes = {"num_views": data.num_views, "input_resolution": data.input_resolution, "resolution": data.resolution}
        return sizes | {"max_gaussians": model.max_gaussians, "sh_degree": model.sh_degree}


class MVPPipeline(VanillaPipeline):
    config: MVPPipelineConfig
    datamanager: MVPDataManager
    model: MVPModel

    @exit_on_error()
    def __init__(self, config: MVPPipelineConfig, **kwargs: Any) -> None:
        if kwargs.get("test_mode", "val") != "val" and config.datamanager.run_dir is not None:
            # A finished run is being opened, and nerfstudio is about to read its checkpoint unchecked.
            sound_step(config.datamanager.run_dir / FOLDER)
        super().__init__(config, **kwargs)
        # How the splat was made: weights, settings, inputs and scores, as plain values.
        self.record: dict[str, Any] = {}
        self.panel = InputsPanel()
        self.datamanager.train_dataset.serve_previews()
        self.model.describe(self.datamanager.train_dataset.capture, with_lpips=self.test_mode == "test")
        if self.test_mode != "inference":
            self.model.warm_up()

    def predict(self, steps: int | None = None) -> Job:
        """Make the feed-forward result with the configured weights."""
        return self.show(lambda: self.config.model.weights, steps)

    def show(self, load: Callable[[], MVPNetwork | str], steps: int | None = 0) -> Job:
        """Give the model a network's splat, ready for so many `steps`. The network is let go of once it is used."""
        dataset = self.datamanager.train_dataset
        if len(capture := dataset.capture) < 2:
            data = self.datamanager.config.data
            raise MVPError(f"{data} has one training photo, which shows no depth. MVP needs at least two.")
        config, choices = self.config, self.config.choices() | {"steps": steps}
        raw, match_exposure = config.model.output == "raw", config.model.match_exposure
        survey, verdict = self.datamanager.surveyed
        choice = choose(
            capture,
            load(),
            self.device,
            config.quality,
            raw=raw,
            match_exposure=match_exposure,
            survey=survey,
            **choices,
        )
        job = choice.job
        self.model.predict(job)
        record: dict[str, Any] = {
            "weights": job.origin and {"source": job.origin.source, "sha256": job.origin.sha256},
            "weights_reason": choice.reason,
            "quality": config.quality,
            "settings": asdict(job.settings),
            "inputs": [str(dataset.image_filenames[index]) for index in job.inputs],
            "input_frames": job.inputs,
            "group_size": job.group_size,
            "input_size": job.input_size[::-1],
            "poses": asdict(verdict),
            "photos": self.datamanager.account(),
            "psnr": job.psnr,
        }
        self._keep(record)
        return job

    def _input_frames(self) -> list[int]:
        """By name where that is possible, since a capture may have gained frames since."""
        numbers = {str(path): index for index, path in enumerate(self.datamanager.train_dataset.image_filenames)}
        by_name = [numbers[name] for name in self.record["inputs"] if name in numbers]
        return by_name or [index for index in self.record.get("input_frames", []) if index < len(numbers)]

    def _keep(self, record: dict[str, Any]) -> None:
        self.record, dataset, size = record, self.datamanager.train_dataset, record.get("group_size", 4)
        frames = [
            (dataset.image_filenames[index].name, dataset.capture.cameras[index]) for index in self._input_frames()
        ]
        self.panel.show([frames[start : start + size] for start in range(0, len(frames), size)])

    def resume(self, steps: int | None) -> Job:
        """The job of refining a loaded splat, once that has been found to fit the capture."""
        settings = Settings(**self.record["settings"]).overridden(
            steps=steps, max_gaussians=self.config.model.max_gaussians
        )
        settings = replace(settings, match_exposure=self.config.model.match_exposure)
        survey, verdict = self.datamanager.surveyed
        job = Job(
            self.datamanager.train_dataset.capture, self._input_frames() or [0], settings, self.model.near, survey
        )
        self.record |= {"poses": asdict(verdict), "photos": self.datamanager.account()}
        job.psnr, self.record["settings"] = self.record["psnr"], asdict(settings)
        before, now = job.psnr.get("compaction", 0), job.check.psnr(self.model.splat)
        if now < before - MISPLACED_DB:
            raise MVPError(
                f"The loaded splat scores {now:.1f} dB on this capture, against {before:.1f} dB when it was made. "
                "Were the poses solved again? Then start a new run, without --load-dir."
            )
        return job

    def stored(self) -> dict[str, Any]:
        frame = self.datamanager.capture_to_run().stored()
        return {"format_version": FORMAT_VERSION, "record": self.record, "capture_to_run": frame, **self.model.stored()}

    def restore(self, stored: dict[str, Any]) -> None:
        self.model.restore(stored, stored["record"]["weights"])
        # nerfstudio's frame depends on all the poses, so it shifts when a capture gains or loses a photo.
        now = self.datamanager.capture_to_run()
        if stored.get("capture_to_run", now.stored()) != now.stored():
            self.model.move(now.after(Similarity.restored(stored["capture_to_run"]).inverse()))
        self._keep(stored["record"])

    @exit_on_error()
    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        try:
            if (version := loaded_state["format_version"]) > FORMAT_VERSION:
                raise MVPError(
                    f"The checkpoint step-{step:09d}.ckpt is in format {version}. Upgrade mvp-nerfstudio to open it."
                )
            self.restore(loaded_state)
        except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
            raise MVPError(
                f"The checkpoint step-{step:09d}.ckpt is damaged, or not of this method with "
                f"output={self.config.model.output} ({type(error).__name__}: {error}). Run ns-train again."
            ) from error

    @exit_on_error()
    @torch.no_grad()
    def get_average_eval_image_metrics(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        self.datamanager.warn_of_shared_frames()
        metrics = super().get_average_eval_image_metrics(*args, **kwargs)
        # One frame has no deviation, and NaN is not JSON.
        return {name: value for name, value in metrics.items() if not (name.endswith("_std") and math.isnan(value))}
