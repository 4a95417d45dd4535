"""Which file "auto", "released", "packaged" or a path stands for."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mvp_nerfstudio.hub import from_hub
from mvp_nerfstudio.report import MVPError, console

REPOSITORY, FILENAME = "Gynjn/MVP", "mvp.pt"
PACKAGED = Path(__file__).parent / "stereo" / "packaged.safetensors"


@dataclass(frozen=True)
class Origin:
    """Where a network's weights came from: "released", "packaged" or a path."""

    source: str
    path: Path

    @cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        with self.path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        return digest.hexdigest()


def locate(source: str | Path) -> Origin:
    """Only "auto" ever falls back."""
    if source in ("auto", "released"):
        try:
            origin = Origin("released", from_hub(REPOSITORY, FILENAME))
        except MVPError as error:
            if source == "released":
                raise MVPError(f"{error}. Give the path of a copy, or use the packaged weights.") from error
            console.print(f"Using the packaged weights, which are not the paper's model, because {error}.")
            return Origin("packaged", PACKAGED)
        console.print(f"Using the authors' released weights: {origin.path}")
        return origin
    if source == "packaged":
        return Origin("packaged", PACKAGED)
    path = Path(source).expanduser().absolute()
    if not path.is_file():
        raise MVPError(f"There is no weights file at {path}. Weights are auto, released, packaged or a file's path.")
    return Origin(str(path), path)
