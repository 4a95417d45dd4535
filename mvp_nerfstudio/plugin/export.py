"""Opening a run or a splat file, to publish it. A run of `mvp` is read without importing nerfstudio, which is slow."""

import json
from pathlib import Path
from typing import Any, Literal

import torch
import yaml

from mvp_nerfstudio.geometry.cameras import Cameras, flip_opengl
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.plugin.checkpoints import FOLDER, sound_step
from mvp_nerfstudio.report import MVPError, one_line
from mvp_nerfstudio.splat.formats.reading import READABLE, ply_header, read_splat
from mvp_nerfstudio.splat.formats.spz import Axes
from mvp_nerfstudio.splat.publishing import Exhibit

Up = Literal["x", "y", "z", "-x", "-y", "-z"]
# The fields of a `Verdict` on the poses. There are none for a file.
Poses = dict[str, Any]

# The newest formats of a checkpoint and of frames.json that are read here.
CHECKPOINT_FORMAT = FRAMES_FORMAT = 1


def _cameras(listed: dict[str, Any], long_side: int) -> list[Cameras]:
    """From nerfstudio's fields. The lenses' distortion matters too little here."""
    poses = torch.eye(4).repeat(len(listed["fx"]), 1, 1)
    poses[:, :3] = flip_opengl(torch.tensor(listed["camera_to_worlds"])[:, :3])
    intrinsics = torch.cat([torch.tensor(listed[name]) for name in ("fx", "fy", "cx", "cy")], dim=1)
    rows = zip(intrinsics, poses, listed["height"], listed["width"], strict=True)
    return [Cameras(k, pose, int(height), int(width)).within(long_side) for k, pose, (height,), (width,) in rows]


def _from_files(run: Path) -> tuple[Exhibit, Poses] | None:
    """None unless the run holds both a splat and its cameras, in formats that are known here."""
    checkpoint = run / FOLDER / f"step-{sound_step(run / FOLDER):09d}.ckpt"
    stored = torch.load(checkpoint, map_location="cpu", weights_only=True)["pipeline"]
    if "splat" not in stored or not (run / "frames.json").exists():
        return None
    frames = json.loads((run / "frames.json").read_bytes())
    if stored["format_version"] > CHECKPOINT_FORMAT or frames["format_version"] > FRAMES_FORMAT:
        return None
    splat, record, to_run = Splat(**stored["splat"]), stored["record"], stored.get("capture_to_run")
    if to_run is None or to_run != frames["metadata"].get("capture_to_run", to_run):
        return None
    if len({len(tensor) for tensor in splat.tensors().values()}) != 1:
        raise ValueError("the splat's tensors differ in length")
    cameras = _cameras(frames["splits"]["train"]["cameras"], record["settings"]["resolution"])
    behind = (frames["alpha_color"] or [1.0] * 3) if frames["metadata"].get("cut_out") else [0.0] * 3
    exhibit = Exhibit(splat, cameras, stored["near"], Similarity.restored(to_run).inverse(), torch.tensor(behind))
    return exhibit, record.get("poses", {})


def _through_nerfstudio(config: Path) -> tuple[Exhibit, Poses]:
    """A run of `mvp-network` predicts its splat when it is opened."""
    from nerfstudio.utils.eval_utils import eval_setup

    from mvp_nerfstudio.plugin.model import NOT_EXPORTABLE, RawModel
    from mvp_nerfstudio.plugin.pipeline import MVPPipeline

    pipeline = eval_setup(config, test_mode="inference")[1]
    if not isinstance(pipeline, MVPPipeline):
        raise MVPError(f"{config} is not a run of mvp or mvp-network. Export it with ns-export, and give that file.")
    model, manager = pipeline.model, pipeline.datamanager
    if isinstance(model, RawModel):
        raise MVPError(NOT_EXPORTABLE)
    cameras, to_capture = manager.train_dataset.capture.cameras, manager.capture_to_run().inverse()
    exhibit = Exhibit(model.splat.to("cpu"), cameras, model.near, to_capture, model.background_color.cpu())
    return exhibit, pipeline.record.get("poses", {})


def _is_file(path: Path) -> bool:
    return path.suffix.lower() in READABLE and not path.is_dir()


def _open_run(path: Path) -> tuple[Exhibit, Poses]:
    config = path / "config.yml" if path.is_dir() else path
    advice = f"Give a run's folder or its config.yml, or a file that ends in one of {', '.join(READABLE)}."
    if not config.is_file() or config.suffix not in (".yml", ".yaml"):
        raise MVPError(f"{path} could not be opened as a run. {advice}")
    try:
        return _from_files(config.resolve().parent) or _through_nerfstudio(config)
    except (OSError, ValueError, KeyError, TypeError, AssertionError, AttributeError, yaml.YAMLError) as error:
        raise MVPError(f"The run of {config} could not be opened ({one_line(error)}). {advice}") from error


def open_exhibit(path: Path, *, up: Up | None = None, spz_axes: Axes = "spec") -> tuple[Exhibit, Poses]:
    """`path` is a run's folder, its config.yml or a splat file. `up` is in the axes of a .ply file."""
    if not _is_file(path):
        if up is not None:
            raise MVPError("A run's cameras tell which way is up. --up is for a splat file.")
        return _open_run(path)
    splat = read_splat(path, spz_axes)
    up = up or ("z" if b"comment Vertical Axis: z" in ply_header(path) else "-y")
    return Exhibit.without_cameras(splat, torch.eye(3)["xyz".index(up[-1])] * (-1 if "-" in up else 1)), {}


def load_splat(path: str | Path, *, spz_axes: Axes = "spec") -> Splat:
    """Of a file, in the axes of a .ply, or of a run, in the frame of its capture's poses. It is on the CPU."""
    if _is_file(path := Path(path)):
        return read_splat(path, spz_axes)
    exhibit = _open_run(path)[0]
    return exhibit.splat.moved(exhibit.to_capture)
