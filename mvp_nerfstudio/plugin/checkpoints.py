"""A run's checkpoint files: writing them, and finding a sound one."""

import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import torch

from mvp_nerfstudio.files import replacing
from mvp_nerfstudio.report import MVPError, one_line

FOLDER = "nerfstudio_models"


def _by_step(folder: Path) -> dict[int, Path]:
    names = ((re.fullmatch(r"step-(\d+)\.ckpt", path.name), path) for path in folder.glob("step-*.ckpt"))
    return {int(match[1]): path for match, path in names if match}


def write_checkpoint(folder: Path, step: int, stored: dict[str, Any], *, only_latest: bool) -> None:
    # Any other file among the checkpoints stops nerfstudio from listing them.
    with replacing(folder / f"step-{step:09d}.ckpt", scratch=folder.parent) as file:
        torch.save({"step": step, "pipeline": stored, "optimizers": {}, "scalers": {}}, file)
    for other, path in _by_step(folder).items():
        # A later step is from before the splat was predicted again, and would be taken for the latest.
        if other > step or (only_latest and other < step):
            path.unlink()


def check_checkpoint(path: Path) -> None:
    """nerfstudio's loader gives a traceback for a truncated file, and takes changed bytes as they come."""
    try:
        with zipfile.ZipFile(path) as archive:
            if spoilt := archive.testzip():
                raise ValueError(f"the checksum of {spoilt} is wrong")
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        if missing := {"step", "pipeline", "optimizers", "scalers"} - set(content):
            raise ValueError(f"it lacks {', '.join(sorted(missing))}")
    except (
        OSError,
        ValueError,
        TypeError,
        RuntimeError,
        EOFError,
        zipfile.BadZipFile,
        pickle.UnpicklingError,
    ) as error:
        raise MVPError(
            f"The checkpoint {path} is damaged or cannot be read ({one_line(error)}). "
            "Copy it again, or run ns-train again."
        ) from error


def latest_step(folder: Path) -> int | None:
    return max(_by_step(folder), default=None)


def sound_step(folder: Path, step: int | None = None) -> int:
    """`step`, or the latest, once its file has been checked."""
    paths = _by_step(folder)
    step = latest_step(folder) if step is None else step
    if step is None or step not in paths:
        wanted = "" if step is None else f" of step {step}"
        raise MVPError(f"There is no checkpoint{wanted} in {folder}. Was the run stopped before its first result?")
    check_checkpoint(paths[step])
    return step
