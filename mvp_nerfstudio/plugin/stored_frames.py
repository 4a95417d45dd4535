"""A run's own record of its frames. Later commands read it in place of the capture, which may have changed or gone."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from nerfstudio.cameras.cameras import Cameras as HostCameras
from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataParserConfig, DataparserOutputs
from nerfstudio.data.scene_box import SceneBox

from mvp_nerfstudio.capture.layouts import folder_of
from mvp_nerfstudio.files import write_json
from mvp_nerfstudio.report import MVPError, one_line

FILENAME = "frames.json"
FORMAT_VERSION = 1
CAMERA_FIELDS = ("camera_to_worlds", "fx", "fy", "cx", "cy", "width", "height", "distortion_params", "camera_type")
METADATA = ("turned", "cut_out", "white", "capture_to_run")


def store_frames(run_dir: Path, config: DataParserConfig, splits: dict[str, DataparserOutputs]) -> None:
    folder, train = folder_of(config.data), splits["train"]

    def relative(paths: list[Path | None]) -> list[str | None]:
        return [None if path is None else Path(os.path.relpath(path, folder)).as_posix() for path in paths]

    def described(outputs: DataparserOutputs) -> dict[str, Any]:
        cameras = {name: getattr(outputs.cameras, name) for name in CAMERA_FIELDS}
        return {
            "images": relative(outputs.image_filenames),
            "masks": relative(outputs.mask_filenames or [None] * len(outputs.image_filenames)),
            "cameras": {name: values.tolist() for name, values in cameras.items() if values is not None},
            "lenses": outputs.metadata.get("lenses"),
        }

    record = {
        "format_version": FORMAT_VERSION,
        "parsed": _request(config),
        "from_run": Path(os.path.relpath(folder, run_dir)).as_posix(),
        "splits": {name: described(outputs) for name, outputs in splits.items()},
        "transform": train.dataparser_transform.tolist(),
        "scale": float(train.dataparser_scale),
        "box": train.scene_box.aabb.tolist(),
        "alpha_color": None if train.alpha_color is None else train.alpha_color.tolist(),
        "metadata": {key: train.metadata[key] for key in METADATA if key in train.metadata},
    }
    write_json(run_dir / FILENAME, record, indent=None)


def _request(config: DataParserConfig) -> list[Any]:
    """What ns-render can change."""
    return [str(config.data), getattr(config, "downscale_factor", None)]


@dataclass
class StoredParserConfig(DataParserConfig):
    _target: type = field(default_factory=lambda: StoredParser)
    splits: dict[str, DataparserOutputs] = field(default_factory=dict)


class StoredParser(DataParser):
    config: StoredParserConfig

    def _generate_dataparser_outputs(self, split: str = "train", **_: Any) -> DataparserOutputs:
        return self.config.splits[split]


def _outputs(record: dict[str, Any], split: dict[str, Any], folder: Path) -> DataparserOutputs:
    def found(name: str) -> Path:
        return Path(os.path.normpath(folder / name))

    return DataparserOutputs(
        image_filenames=[found(name) for name in split["images"]],
        mask_filenames=[name and found(name) for name in split["masks"]],
        cameras=HostCameras(**{name: torch.tensor(values) for name, values in split["cameras"].items()}),
        alpha_color=record["alpha_color"] and torch.tensor(record["alpha_color"]),
        scene_box=SceneBox(aabb=torch.tensor(record["box"])),
        metadata=record["metadata"] | {"lenses": split.get("lenses")},
        dataparser_transform=torch.tensor(record["transform"], dtype=torch.float64),
        dataparser_scale=record["scale"],
    )


def stored_parser(run_dir: Path, config: DataParserConfig) -> StoredParserConfig | None:
    """None if the run has no record, or if other data is asked for."""
    if not (path := run_dir / FILENAME).exists():
        return None
    try:
        record = json.loads(path.read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise MVPError(f"{path} is in format {record['format_version']}. Upgrade mvp-nerfstudio to open it.")
        if record["parsed"] != _request(config):
            return None
        # The capture is where it was, or has moved along with the run.
        folder = folder_of(config.data)
        folder = folder if folder.exists() or not (beside := run_dir / record["from_run"]).exists() else beside
        splits = {name: _outputs(record, split, folder) for name, split in record["splits"].items()}
    except (ValueError, KeyError, TypeError) as error:
        raise MVPError(f"{path} is damaged ({one_line(error)}). Delete it, and the capture is read again.") from error
    return StoredParserConfig(data=config.data, splits=splits)
