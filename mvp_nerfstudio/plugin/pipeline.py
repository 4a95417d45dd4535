"""The Pipeline: joins the DataManager's view set to the Model, and owns the checkpoint's format."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from nerfstudio.pipelines.base_pipeline import VanillaPipeline, VanillaPipelineConfig

from mvp_nerfstudio.network.model import MVPNetwork
from mvp_nerfstudio.plugin.datamanager import MVPDataManager, MVPDataManagerConfig
from mvp_nerfstudio.plugin.model import MVPModel, MVPModelConfig
from mvp_nerfstudio.report import MVPError, exit_on_error
from mvp_nerfstudio.scene.reconstruction import Compactor
from mvp_nerfstudio.scene.settings import Settings, default_settings
from mvp_nerfstudio.scene.spot_check import SpotCheck

FORMAT_VERSION = 1


@dataclass
class MVPPipelineConfig(VanillaPipelineConfig):
    _target: type = field(default_factory=lambda: MVPPipeline)
    datamanager: MVPDataManagerConfig = field(default_factory=MVPDataManagerConfig)
    """Which photos are used, and how large."""
    model: MVPModelConfig = field(default_factory=MVPModelConfig)
    """The weights, and the splat that is made with them."""

    def choices(self) -> dict[str, int | None]:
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
        super().__init__(config, **kwargs)
        # How the splat was made: weights, settings, inputs and scores, as plain values.
        self.record: dict[str, Any] = {}
        if self.test_mode != "inference":
            self.model.warm_up()

    def predict(self) -> SpotCheck:
        """Make the feed-forward result with the configured weights."""
        network = MVPNetwork.from_pretrained(self.config.model.weights, device=self.device)
        assert network.origin is not None
        weights = {"source": network.origin.source, "sha256": network.origin.sha256}
        record, check = self.show(network)
        self.record = {"weights": weights, **record}
        return check

    def show(self, network: MVPNetwork) -> tuple[dict[str, Any], SpotCheck]:
        """Give the model the network's splat of the capture, and say how it was made."""
        dataset = self.datamanager.train_dataset
        defaults = default_settings(dataset.capture.device, network.config, len(dataset), dataset.capture.long_side)
        settings = defaults.overridden(**self.config.choices())
        inputs, views = self.datamanager.sample_view_set(settings, network.config.group_size)
        compactor = Compactor(dataset.capture, inputs, settings)
        self.model.predict(network, views, compactor)
        record = {
            "settings": asdict(settings),
            "inputs": [str(dataset.image_filenames[index]) for index in inputs],
            "input_size": [views.cameras.width, views.cameras.height],
            "psnr": compactor.psnr,
        }
        return record, compactor.check

    def resume(self) -> SpotCheck:
        """The windows to score a loaded splat on."""
        dataset = self.datamanager.train_dataset
        inputs = [index for index, path in enumerate(dataset.image_filenames) if str(path) in self.record["inputs"]]
        return SpotCheck(
            dataset.capture, inputs or [0], Settings(**self.record["settings"]).input_resolution, self.model.near
        )

    def stored(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "record": self.record, **self.model.stored()}

    def restore(self, stored: dict[str, Any]) -> None:
        self.record = stored["record"]
        self.model.restore(stored, self.record["weights"])

    @exit_on_error()
    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        try:
            if (version := loaded_state["format_version"]) > FORMAT_VERSION:
                raise MVPError(f"This checkpoint is in format {version}. Upgrade mvp-nerfstudio to open it.")
            self.restore(loaded_state)
        except (KeyError, TypeError, ValueError) as error:
            raise MVPError(
                f"This checkpoint is damaged, or not of this method with output={self.config.model.output} "
                f"({type(error).__name__}: {error}). Run ns-train again."
            ) from error

    @exit_on_error()
    @torch.no_grad()
    def get_average_eval_image_metrics(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        self.datamanager.warn_of_shared_frames()
        metrics = super().get_average_eval_image_metrics(*args, **kwargs)
        # One frame has no deviation, and NaN is not JSON.
        return {name: value for name, value in metrics.items() if not (name.endswith("_std") and math.isnan(value))}
