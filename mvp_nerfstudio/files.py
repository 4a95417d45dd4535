"""Writing a file so that a failure leaves the old one whole."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from mvp_nerfstudio.report import MVPError, one_line


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[BinaryIO]:
    """A file that becomes `path` once it is complete. Until then it lies beside it, or in the folder `scratch`."""
    partial = (scratch or path.parent) / f".{path.name}.{os.getpid()}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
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
