"""Writing a file so that a failure leaves the old one whole."""

import json
import os
import platform
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import psutil

from mvp_nerfstudio.report import MVPError, one_line

# A partial file's name tells who is writing it: this number for the machine, and the process.
MACHINE = f"{zlib.crc32(platform.node().encode()):08x}"
PARTIAL = re.compile(r"\..+\.(?:(?P<machine>[0-9a-f]{8})-)?(?P<process>\d{1,9})\.partial")
# Whether a process lives on another machine cannot be asked, but no write stalls for this long.
ABANDONED_AFTER_SECONDS = 24 * 3600


def remove_abandoned(folder: Path) -> None:
    """The partial files and folders that killed processes have left in `folder`."""
    for path in folder.glob(".*.partial"):
        if writer := PARTIAL.fullmatch(path.name):
            dead = writer["machine"] in (MACHINE, None) and not psutil.pid_exists(int(writer["process"]))
            with suppress(OSError):
                if dead or time.time() - path.stat().st_mtime > ABANDONED_AFTER_SECONDS:
                    (shutil.rmtree if path.is_dir() else os.unlink)(path)


def partial_name(name: str) -> str:
    """For what this process is still writing."""
    return f".{name}.{MACHINE}-{os.getpid()}.partial"


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[BinaryIO]:
    """A file that becomes `path` once it is complete. Until then it lies beside it, or in the folder `scratch`."""
    partial = (scratch or path.parent) / partial_name(path.name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned(partial.parent)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        # torch.save reports a failed write as a RuntimeError, with the reason as its context.
        cause = one_line(error.__context__ if isinstance(error.__context__, OSError) else error)
        raise MVPError(f"{path} could not be written ({cause}). Earlier files are as they were.") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value, indent=indent).encode())
