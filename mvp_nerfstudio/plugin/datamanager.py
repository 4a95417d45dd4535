"""The DataManager: a capture's splits, as pinhole frames."""

import copy
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import tyro
from nerfstudio.cameras.cameras import Cameras as HostCameras
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanager, FullImageDatamanagerConfig
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.utils.dataloaders import FixedIndicesEvalDataloader

from mvp_nerfstudio.files import write_json
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.plugin.dataset import PinholeDataset, parsing
from mvp_nerfstudio.plugin.stored_frames import StoredParser, store_frames, stored_parser
from mvp_nerfstudio.render import drawing_device
from mvp_nerfstudio.report import MVPError, console
from mvp_nerfstudio.settings import default_resolution


@dataclass
class MVPDataManagerConfig(FullImageDatamanagerConfig):
    _target: type = field(default_factory=lambda: MVPDataManager)
    num_views: int | None = None
    """How many training frames the network takes as inputs. None follows --quality, the capture and the weights."""
    input_resolution: int | None = None
    """The most pixels on the long side of the network's inputs. None follows --quality, the capture and the weights."""
    resolution: int | None = None
    """The most pixels on a photo's long side, for refinement and evaluation. None suits the device."""
    run_dir: tyro.conf.Suppress[Path | None] = None


class MVPDataManager(FullImageDatamanager):
    config: MVPDataManagerConfig
    train_dataset: PinholeDataset
    eval_dataset: PinholeDataset

    def __init__(self, config: MVPDataManagerConfig, **kwargs: Any) -> None:
        config.dataparser.data = config.data or config.dataparser.data
        if config.run_dir and (stored := stored_parser(config.run_dir, config.dataparser)):
            config = copy.copy(config)
            config.dataparser = stored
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

    def _held_out(self, split: str) -> DataparserOutputs:
        """The training frames stand in for a split that is empty."""
        train, outputs = self.train_dataparser_outputs, self.dataparser.get_dataparser_outputs(split=split)
        outputs.metadata = outputs.metadata | {"cut_out": train.metadata["cut_out"]}
        return outputs if outputs.image_filenames else train

    def create_eval_dataset(self) -> PinholeDataset:
        return self._dataset(self._held_out(self.test_split))

    def store_frames(self, run_dir: Path) -> None:
        """Record the frames in the run, and nerfstudio's change of frame."""
        train = self.train_dataparser_outputs
        change = {"transform": train.dataparser_transform.tolist(), "scale": float(train.dataparser_scale)}
        write_json(run_dir / "dataparser_transforms.json", change)
        if not isinstance(self.dataparser, StoredParser):
            splits = {"train": train, "val": self._held_out("val")}
            # A parser of nerfstudio's may have no test split, and then says so only when one is asked for.
            with suppress(MVPError), parsing(self.config.data):
                splits["test"] = self._held_out("test")
            store_frames(run_dir, self.config.dataparser, {"test": splits["val"]} | splits)

    def capture_to_run(self) -> Similarity:
        """From the poses as the capture lists them."""
        outputs = self.train_dataparser_outputs
        if stored := outputs.metadata.get("capture_to_run"):
            return Similarity.restored(stored)
        matrix, scale = outputs.dataparser_transform.double(), float(outputs.dataparser_scale)
        return Similarity(matrix[:3, :3], scale * matrix[:3, 3], scale)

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
