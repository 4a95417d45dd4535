"""A run's folder is its own: no other run writes there meanwhile, and it goes if nothing comes of the run."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from mvp_nerfstudio.files import remove_abandoned
from mvp_nerfstudio.plugin.checkpoints import latest_step
from mvp_nerfstudio.report import MVPError, one_line

LOCK = ".lock"
PROCEDURAL_SCENE = "scene"
# What a run writes before its first result, apart from poses that it has solved, which are worth keeping.
PREPARATIONS = "config.yml", "frames.json", "dataparser_transforms.json", "events.out.tfevents.*", LOCK


@dataclass
class _Claim:
    lock: BaseFileLock
    made: list[Path]
    """The folders that were made for the run, from its own outwards."""


# The system lets go of a lock when its process ends, however that happens.
_claims: dict[Path, _Claim] = {}


def claim(folder: Path, *, only_if_new: bool = False) -> bool:
    """Make `folder` and hold it until this process ends. False if another process holds it."""
    lock = FileLock(folder / LOCK, timeout=0, thread_local=False)
    try:
        made = [each for each in (folder, *folder.parents) if not each.exists()]
        folder.parent.mkdir(parents=True, exist_ok=True)
        if only_if_new and not made:
            return False
        folder.mkdir(exist_ok=True)
        lock.acquire()
    except Timeout:
        return False
    except OSError as error:
        raise MVPError(f"The run's folder cannot be made ({one_line(error)}). Give another --output-dir.") from error
    _claims[folder] = _Claim(lock, made)
    for run in folder.parent.glob("*/"):
        remove_abandoned(run)
    return True


@contextmanager
def discarded_on_failure(folder: Path, checkpoints: Path) -> Iterator[None]:
    """Unless the folder was there before the run, or a result has been saved."""
    try:
        yield
    except BaseException:
        if (held := _claims.get(folder)) and held.made and latest_step(checkpoints) is None:
            del _claims[folder]
            held.lock.release()
            shutil.rmtree(folder / PROCEDURAL_SCENE, ignore_errors=True)
            with suppress(OSError):
                for pattern in PREPARATIONS:
                    for path in folder.glob(pattern):
                        path.unlink()
            for each in (checkpoints, *held.made):
                # Only an empty folder goes.
                with suppress(OSError):
                    each.rmdir()
        raise
