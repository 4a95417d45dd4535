"""The `ns-mvp` command."""

from pathlib import Path

import tyro

from mvp_nerfstudio.report import MVPError, console, exit_on_error
from mvp_nerfstudio.training.procedural import Kind
from mvp_nerfstudio.training.procedural.capture import write_capture


def scene(
    directory: Path, /, *, kind: Kind = "showroom", frames: int = 32, width: int = 480, height: int = 320, seed: int = 0
) -> None:
    """Write a procedural capture, in the layout of ns-process-data.

    Args:
        directory: A new or empty folder.
        kind: The tidy showroom, or one of the kinds of scene that the packaged network was trained on.
        frames: How many photos to take.
        width: The photos' width in pixels.
        height: The photos' height in pixels.
        seed: Picks the scene.
    """
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise MVPError(f"{directory} is not empty. Name a new folder.")
    if not (2 <= frames <= 10_000 and 16 <= min(width, height) <= max(width, height) <= 4096):
        raise MVPError("A scene takes 2 to 10,000 frames, of 16 to 4,096 pixels a side.")
    write_capture(directory, kind, frames, height, width, seed)
    console.print(f"Wrote {frames} photos to {directory}")


@exit_on_error()
def main() -> None:
    tyro.extras.subcommand_cli_from_dict({"scene": scene})
