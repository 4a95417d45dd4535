"""Which file "released", "packaged" or a path stands for."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mvp_nerfstudio.hub import from_hub
from mvp_nerfstudio.report import MVPError

REPOSITORY, FILENAME = "Gynjn/MVP", "mvp.pt"
PACKAGED = Path(__file__).parent / "stereo" / "packaged.safetensors"
# A raw run predicts each time it is opened, so the files of earlier releases stay. These are their SHA-256.
ONCE_PACKAGED = {
    "e029f9b4a807a6e359556d76d5fb8ff0235b423db0635053d5333926dd548177": PACKAGED.with_stem("packaged-0.1.0")
}


@dataclass(frozen=True)
class Origin:
    """Where a network's weights came from: "released", "packaged" or a path."""

    source: str
    path: Path

    @cached_property
    def sha256(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def locate(source: str | Path) -> Origin:
    if source == "released":
        try:
            return Origin("released", from_hub(REPOSITORY, FILENAME))
        except MVPError as error:
            raise MVPError(f"{error}. If you have a copy, give its path as the weights.") from error
    if source == "packaged":
        return Origin("packaged", PACKAGED)
    path = Path(source).expanduser().absolute()
    if not path.is_file():
        raise MVPError(f"There is no weights file at {path}. Weights are auto, released, packaged or a file's path.")
    return Origin(str(path), path)
