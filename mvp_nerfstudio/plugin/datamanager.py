"""The DataManager: nerfstudio's split, and view sets sampled from its training frames."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import tyro
from nerfstudio.cameras.cameras import Cameras as HostCameras
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanager, FullImageDatamanagerConfig
from nerfstudio.data.utils.dataloaders import FixedIndicesEvalDataloader

from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.plugin.dataset import PinholeDataset, parsing
from mvp_nerfstudio.render import drawing_device
from mvp_nerfstudio.report import MVPError, console
from mvp_nerfstudio.scene.selection import choose_views
from mvp_nerfstudio.scene.settings import Settings, default_resolution


@dataclass
class MVPDataManagerConfig(FullImageDatamanagerConfig):
    _target: type = field(default_factory=lambda: MVPDataManager)
    num_views: int | None = None
    """How many training frames the network takes as inputs. None suits the device and the weights."""
    input_resolution: int | None = None
    """The most pixels on the long side of the network's inputs. None suits the device and the weights."""
    resolution: int | None = None
    """The most pixels on a photo's long side, for refinement and evaluation. None suits the device."""
    run_dir: tyro.conf.Suppress[Path | None] = None


class MVPDataManager(FullImageDatamanager):
    config: MVPDataManagerConfig
    train_dataset: PinholeDataset
    eval_dataset: PinholeDataset

    def __init__(self, config: MVPDataManagerConfig, **kwargs: Any) -> None:
        with parsing(config.data):
            super().__init__(config, **kwargs)

    def _dataset(self, outputs: Any) -> PinholeDataset:
        device = drawing_device(torch.device(self.device))
        resolution = self.config.resolution or default_resolution(device)
        if self.config.camera_res_scale_factor < 1:
            long_side = int(max(outputs.cameras.height.max(), outputs.cameras.width.max()))
            resolution = min(resolution, round(long_side * self.config.camera_res_scale_factor))
        return PinholeDataset(outputs, resolution, device)

    def create_train_dataset(self) -> PinholeDataset:
        return self._dataset(self.train_dataparser_outputs)

    def create_eval_dataset(self) -> PinholeDataset:
        outputs = self.dataparser.get_dataparser_outputs(split=self.test_split)
        return self._dataset(outputs) if outputs.image_filenames else self.train_dataset

    def sample_view_set(self, settings: Settings, group_size: int) -> tuple[list[int], ViewSet]:
        """The training frames that cover the capture, and their images and cameras as the network takes them."""
        capture = self.train_dataset.capture
        if len(capture) < 2:
            raise MVPError(f"{self.config.data} has one training photo, which shows no depth. MVP needs at least two.")
        inputs = choose_views(capture.poses, settings.num_views, group_size)
        return inputs, capture.view_set(inputs, settings.input_resolution)

    def get_datapath(self) -> Path:
        """Where the viewer saves camera paths: in the run, never in the capture."""
        return self.config.run_dir or super().get_datapath()

    def get_train_rays_per_batch(self) -> int:
        camera = self.train_dataset.capture.cameras[0]
        return camera.height * camera.width

    @property
    def fixed_indices_eval_dataloader(self) -> FixedIndicesEvalDataloader:
        return FixedIndicesEvalDataloader(self.eval_dataset, device=self.device)

    def next_eval_image(self, step: int) -> tuple[HostCameras, dict[str, Any]]:
        self.eval_count += 1
        return self.fixed_indices_eval_dataloader.get_camera(self.eval_count % len(self.eval_dataset))

    def warn_of_shared_frames(self) -> None:
        shared = set(self.eval_dataset.image_filenames) & set(self.train_dataset.image_filenames)
        if shared:
            console.print(f"{len(shared)} of the {len(self.eval_dataset)} frames scored are training frames.")
