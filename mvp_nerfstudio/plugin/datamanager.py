"""The DataManager: a capture's splits, as pinhole frames."""

import copy
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import tyro
from nerfstudio.cameras.cameras import Cameras as HostCameras
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanager, FullImageDatamanagerConfig
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.utils.dataloaders import FixedIndicesEvalDataloader

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.capture.layouts import capture_folder
from mvp_nerfstudio.capture.layouts.listing import some_of, unposed
from mvp_nerfstudio.files import write_json
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.plugin.dataset import PinholeDataset, parsing, read_as, some_frames
from mvp_nerfstudio.plugin.parser import CaptureParser
from mvp_nerfstudio.plugin.stored_frames import StoredParser, store_frames, stored_parser
from mvp_nerfstudio.render import drawing_device
from mvp_nerfstudio.report import MVPError, console
from mvp_nerfstudio.settings import default_resolution
from mvp_nerfstudio.stereo.misfits import misfits_among
from mvp_nerfstudio.stereo.pose_check import Verdict, judge, screen
from mvp_nerfstudio.stereo.survey import SIDE, Survey


@dataclass
class MVPDataManagerConfig(FullImageDatamanagerConfig):
    _target: type = field(default_factory=lambda: MVPDataManager)
    num_views: int | None = None
    """How many training frames the network takes as inputs. None follows --quality, the capture and the weights."""
    input_resolution: int | None = None
    """The long side of the network's inputs. Photos are enlarged to it only for the released weights. None follows
    --quality, the capture and the weights."""
    resolution: int | None = None
    """The most pixels on a photo's long side, for refinement and evaluation. None suits the device."""
    leave_out_misfits: bool = True
    """Whether to leave out the frames whose poses do not fit their photos."""
    run_dir: tyro.conf.Suppress[Path | None] = None


class MVPDataManager(FullImageDatamanager):
    config: MVPDataManagerConfig
    train_dataset: PinholeDataset
    eval_dataset: PinholeDataset
    train_dataparser_outputs: DataparserOutputs

    def __init__(self, config: MVPDataManagerConfig, **kwargs: Any) -> None:
        config.dataparser.data = config.data or config.dataparser.data
        if config.run_dir and (stored := stored_parser(config.run_dir, config.dataparser)):
            config = copy.copy(config)
            config.dataparser = stored
        self._left_out = set[Path]()
        with parsing(config.data):
            super().__init__(config, **kwargs)
        self._posed = self.train_dataset.image_filenames + self.eval_dataset.image_filenames
        if isinstance(self.dataparser, CaptureParser):
            self._posed = [frame.path for frame in self.dataparser.frames]
        if self.test_mode == "val" and not isinstance(self.dataparser, StoredParser):
            if without := self._unposed:
                named = some_of(self._names(without))
                console.print(f"{len(without)} of {len(without) + len(set(self._posed))} photos have no pose: {named}")
            if config.leave_out_misfits and len(self.train_dataset) > 2:
                self._leave_out_misfits()

    @cached_property
    def _folder(self) -> Path:
        parser = self.dataparser
        return parser.listing.folder if isinstance(parser, CaptureParser) else capture_folder(parser.config.data)

    @cached_property
    def _unposed(self) -> list[Path]:
        return unposed(self._folder, self._posed)

    def _names(self, photos: Iterable[Path]) -> list[str]:
        return [Path(os.path.relpath(photo, self._folder)).as_posix() for photo in photos]

    def _leave_out_misfits(self) -> None:
        """Before anything else sees the frames, so that the viewer, the scores and later commands all do without."""
        photos, parsed, datasets = self.train_dataset.image_filenames, self.train_dataparser_outputs, {}

        def part(kept: list[int]) -> Capture:
            if isinstance(self.dataparser, CaptureParser):
                self.dataparser.leave_out(set(photos).difference(photos[frame] for frame in kept))
            outputs = read_as(some_frames(self.dataparser.get_dataparser_outputs(split="train"), kept), parsed)
            datasets[tuple(kept)] = self._dataset(outputs), outputs
            return datasets[tuple(kept)][0].capture

        screened = screen(self.train_dataset.capture, self._names(photos), part)
        self.surveyed = screened.survey, screened.verdict
        self._left_out = {photos[frame] for frame in screened.verdict.left_out}
        if isinstance(self.dataparser, CaptureParser):
            self.dataparser.leave_out(self._left_out)
        if self._left_out:
            self.train_dataset, self.train_dataparser_outputs = datasets[tuple(screened.kept)]
        if not screened.verdict.misfit:
            self._leave_out_held_out_misfits(screened.survey)
        self.eval_dataset = self.create_eval_dataset()

    def _leave_out_held_out_misfits(self, survey: Survey) -> None:
        """Their scores would tell of their poses, and not of the splat. The splat is made no differently."""
        train, asked, wrong = self.train_dataset, set(self.train_dataset.image_filenames), set[Path]()
        for outputs in self._held_out_splits().values():
            if frames := [frame for frame, photo in enumerate(outputs.image_filenames) if photo not in asked]:
                others = PinholeDataset(some_frames(outputs, frames), SIDE, torch.device("cpu"))
                found = misfits_among(others.capture, train.capture, survey, strict=bool(self._left_out))
                asked.update(others.image_filenames)
                wrong.update(others.image_filenames[frame] for frame in found)
        if wrong:
            named = some_of(self._names(sorted(wrong)))
            console.print(f"Not scoring {len(wrong)} held-out frames, whose poses do not fit their photos: {named}.")
            self._left_out |= wrong

    @cached_property
    def surveyed(self) -> tuple[Survey, Verdict]:
        """Of the training frames."""
        survey = Survey.of(self.train_dataset.capture)
        return survey, judge(self.train_dataset.capture, survey)

    def account(self) -> dict[str, Any]:
        """What became of the capture's photos: how many were found, posed, used and held out, and the others' names."""
        posed, used = set(self._posed), set(self.train_dataset.image_filenames)
        held_out = {photo for outputs in self._held_out_splits().values() for photo in outputs.image_filenames} - used
        found = len(posed) + len(self._unposed)
        if isinstance(self.dataparser, CaptureParser):
            # Poses that were solved here come with copies of the posed photos alone.
            tried = self.dataparser.listing.meta.get("photos_found")
            found = max(found, tried) if isinstance(tried, int) else found
        return {
            "found": found,
            "posed": len(posed),
            "used": len(used),
            "held_out": len(held_out),
            "unposed": self._names(self._unposed),
            "left_out": self._names(sorted(self._left_out)),
            "in_no_split": self._names(sorted(posed - used - held_out - self._left_out)),
        }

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
        kept = [frame for frame, photo in enumerate(outputs.image_filenames) if photo not in self._left_out]
        return read_as(some_frames(outputs, kept), train) if kept else train

    def _held_out_splits(self) -> dict[str, DataparserOutputs]:
        splits = dict.fromkeys(("val", "test"), self._held_out("val"))
        # A parser of nerfstudio's may have no test split, and then says so only when one is asked for.
        with suppress(MVPError), parsing(self.config.data):
            splits["test"] = self._held_out("test")
        return splits

    def create_eval_dataset(self) -> PinholeDataset:
        return self._dataset(self._held_out(self.test_split))

    def store_frames(self, run_dir: Path) -> None:
        """Record the frames in the run, and nerfstudio's change of frame."""
        train = self.train_dataparser_outputs
        change = {"transform": train.dataparser_transform.tolist(), "scale": float(train.dataparser_scale)}
        write_json(run_dir / "dataparser_transforms.json", change)
        if not isinstance(self.dataparser, StoredParser):
            store_frames(run_dir, self.config.dataparser, {"train": train} | self._held_out_splits())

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
