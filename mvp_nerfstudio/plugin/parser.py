"""The data parser that reads any layout. It has the options, the split and the frame of nerfstudio's own."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from nerfstudio.cameras.camera_utils import auto_orient_and_center_poses, rotation_matrix_between
from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataParserConfig, DataparserOutputs
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParser, ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.data.scene_box import SceneBox
from nerfstudio.data.utils import dataparsers_utils as splitting
from torch import Tensor

from mvp_nerfstudio.capture.layouts import colmap, read_listing
from mvp_nerfstudio.capture.layouts.listing import Finder, ListedFrame, Listing, read_frames
from mvp_nerfstudio.capture.lenses import OtherLens
from mvp_nerfstudio.capture.masks import FOLDERS, find_masks
from mvp_nerfstudio.geometry.cameras import Cameras, flip_opengl
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.plugin.cameras import to_host
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.stereo.misfits import strays
from mvp_nerfstudio.stereo.orientation import follows_exif

# The cameras' mean up axis is shorter than this when they look straight down and turn about.
CANCELLED = 0.25


@dataclass
class CaptureParserConfig(NerfstudioDataParserConfig):
    _target: type = field(default_factory=lambda: CaptureParser)


class CaptureParser(DataParser):
    config: CaptureParserConfig
    _left_out = frozenset[Path]()

    def leave_out(self, photos: set[Path]) -> None:
        """The run's frame is no longer fitted to these training frames' poses."""
        self._left_out = frozenset(photos)
        self.__dict__.pop("_to_run", None)

    @cached_property
    def listing(self) -> Listing:
        return read_listing(self.config.data)

    @cached_property
    def frames(self) -> list[ListedFrame]:
        return read_frames(self.listing)

    @cached_property
    def _to_run(self) -> Similarity:
        """nerfstudio's change of frame. It works in float32, so a far origin is taken out first."""
        config = self.config
        poses = flip_opengl(torch.stack([frame.camera.camera_to_world for frame in self.frames]))
        # A held-out frame is judged by its pose alone, or the run would depend on its photo.
        stray = set(strays(poses)).difference(self._indices("train"))
        poses = poses[[frame.path not in self._left_out and i not in stray for i, frame in enumerate(self.frames)]]
        middle = poses[:, :3, 3].mean(0) * (config.center_method != "none")
        poses[:, :3, 3] -= middle
        method = self.listing.meta.get("orientation_override", config.orientation_method)
        up, back = poses[:, :3, 1].mean(0).float(), poses[:, :3, 2].mean(0).float()
        cancelled = method == "up" and up.norm() < CANCELLED
        change = auto_orient_and_center_poses(poses.float(), "none" if cancelled else method, config.center_method)[1]
        if cancelled and max(up.norm(), back.norm()) > 1e-3:
            change = rotation_matrix_between(max(up, back, key=torch.norm), torch.tensor([0.0, 0, 1])) @ change
        # A rotation that is exact only to float32 would misplace a far origin when it is undone.
        left, _, right = torch.linalg.svd(change[:3, :3].double())
        rotation, shift = left @ right, change[:3, 3].double()
        scale = config.scale_factor
        if config.auto_scale_poses:
            scale /= float((poses[:, :3, 3] @ rotation.T + shift).abs().max())
        return Similarity(rotation, scale * (shift - rotation @ middle), scale)

    def _indices(self, split: str) -> list[int]:
        config, splits, paths = self.config, self.listing.splits, [frame.path for frame in self.frames]
        # Any mode but the default is the user's choice.
        if splits and config.eval_mode == "fraction":
            find = Finder(self.listing.folder)
            listed = {name: set(map(find, names)) for name, names in splits.items()}
            if split == "train":
                wanted = listed.get("train", set(paths).difference(*listed.values()))
            else:
                wanted = listed.get(split) or listed.get("test") or listed.get("val", set())
            return [index for index, path in enumerate(paths) if path in wanted]
        train, held_out = {
            "fraction": lambda: splitting.get_train_eval_split_fraction(paths, config.train_split_fraction),
            "interval": lambda: splitting.get_train_eval_split_interval(paths, config.eval_interval),
            "filename": lambda: splitting.get_train_eval_split_filename(paths),
            "all": lambda: splitting.get_train_eval_split_all(paths),
        }[config.eval_mode]()
        return (train if split == "train" else held_out).tolist()

    @cached_property
    def _turned(self) -> bool:
        return follows_exif([self.frames[index] for index in self._indices("train")])

    def _original_to_run(self) -> tuple[Float[Tensor, "3 4"], float]:
        """From before any change that ns-process-data made, as nerfstudio records it."""
        meta, change = self.listing.meta, self._to_run
        applied = torch.eye(4, dtype=torch.float64)
        if "applied_transform" in meta:
            applied[:3] = torch.from_numpy(np.array(meta["applied_transform"], np.float64))[:3]
        elif (
            meta
            and (self.listing.folder / "colmap/sparse/0").exists()
            and self.listing.source.name == "transforms.json"
        ):
            applied[:3] = torch.tensor([[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0]])
        matrix = torch.cat([change.rotation, change.translation[:, None] / change.scale], dim=1)
        return matrix @ applied, change.scale * float(meta.get("applied_scale", 1))

    def _outputs(self, frames: list[ListedFrame]) -> DataparserOutputs:
        config, (transform, scale) = self.config, self._original_to_run()

        def placed(camera: Cameras) -> Cameras:
            side = max(camera.height, camera.width) // (config.downscale_factor or 1)
            return camera.within(side).moved(self._to_run).to(torch.float32)

        # nerfstudio's cameras cannot be empty, but a split can.
        described = frames or self.frames[:1]
        metadata: dict[str, Any] = {
            "depth_filenames": [frame.depth for frame in frames],
            "depth_unit_scale_factor": config.depth_unit_scale_factor,
            "lenses": [asdict(frame.lens) if isinstance(frame.lens, OtherLens) else None for frame in frames],
            "turned": self._turned,
            "capture_to_run": self._to_run.stored(),
        }
        return DataparserOutputs(
            image_filenames=[frame.path for frame in frames],
            cameras=to_host([placed(frame.camera) for frame in described], [frame.lens for frame in described]),
            scene_box=SceneBox(aabb=config.scene_scale * torch.tensor([[-1.0] * 3, [1.0] * 3])),
            mask_filenames=[frame.mask for frame in frames],
            metadata=metadata,
            dataparser_transform=transform,
            dataparser_scale=scale,
        )

    def _generate_dataparser_outputs(self, split: str = "train", **_: Any) -> DataparserOutputs:
        frames = [self.frames[index] for index in self._indices(split)]
        if split == "train" and not frames:
            raise MVPError(f"None of the training frames of {self.listing.source} has a photo. Check its split.")
        return self._outputs(frames)


class ColmapParser(ColmapDataParser):
    """nerfstudio's, which also finds the model and the masks where COLMAP leaves them."""

    def _generate_dataparser_outputs(self, split: str = "train", **kwargs: Any) -> DataparserOutputs:
        config, default = self.config, ColmapDataParserConfig.colmap_path
        absent = config.colmap_path == default and not (config.data / default).exists()
        if absent and colmap.find_models(config.data):
            config.colmap_path = colmap.read(config.data, colmap.find_models(config.data)).source.parent.absolute()
        outputs = super()._generate_dataparser_outputs(split, **kwargs)
        if photos := outputs.image_filenames:
            listed = [mask if mask.exists() else None for mask in outputs.mask_filenames or ()]
            names = [str(config.masks_path)] if config.masks_path else FOLDERS
            masks = find_masks(config.data, photos, listed, names)
            # A mask that was asked for and is absent stays listed, so that reading it fails.
            outputs.mask_filenames = masks if any(masks) else outputs.mask_filenames
        return outputs


def adapted(config: DataParserConfig) -> DataParserConfig:
    """Ours in place of nerfstudio's default parser. Any other may neither prompt nor write to the capture."""
    if type(config) is NerfstudioDataParserConfig:
        return CaptureParserConfig(**{name: value for name, value in vars(config).items() if name != "_target"})
    if type(config) is ColmapDataParserConfig:
        config._target = ColmapParser
    if not isinstance(config, CaptureParserConfig) and getattr(config, "downscale_factor", 1) is None:
        config.downscale_factor = 1
    if hasattr(config, "load_3D_points"):
        config.load_3D_points = False
    return config
