"""The `ns-mvp` command."""

from pathlib import Path
from typing import Literal

import torch
import tyro

from mvp_nerfstudio.predictors import MVPNetwork, default_device
from mvp_nerfstudio.reconstruction import reconstruct
from mvp_nerfstudio.render import drawing_device
from mvp_nerfstudio.report import MVPError, console, exit_on_error, quiet
from mvp_nerfstudio.training.procedural import Kind, Scene, orbit
from mvp_nerfstudio.training.procedural.capture import write_capture


def scene(
    directory: Path, /, *, kind: Kind = "showroom", frames: int = 32, width: int = 480, height: int = 320, seed: int = 0
) -> None:
    """Write a procedural capture, in the layout of ns-process-data.

    Args:
        directory: A new or empty folder.
        kind: The tidy showroom, a street that is as long as the frames are many, or one of the kinds of scene
            that the packaged network was trained on.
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


def export(
    *,
    load_config: Path,
    output: Path,
    max_gaussians: int | None = None,
    coordinates: Literal["upright", "capture"] = "upright",
) -> None:
    """Write a run's splat as a file to publish.

    Args:
        load_config: The run's config.yml.
        output: A file that ends in .ply, .spz or .sog.
        max_gaussians: The most Gaussians to write. Those that stay are fitted to make up for the rest.
        coordinates: upright suits web viewers. capture is the frame and the unit of the capture's own poses.
    """
    from mvp_nerfstudio.plugin.export import export

    export(load_config, output, max_gaussians, upright=coordinates == "upright")


def evaluate(
    data: Path,
    /,
    *,
    views: tuple[int, ...] = (16, 32),
    weights: str = "auto",
    size: tuple[int, int] = (960, 544),
    inputs: Path | None = None,
    output: Path | None = None,
) -> None:
    """Score the network's raw output by the paper's protocol, and print the table.

    Args:
        data: A capture, a folder of them, or a text file that lists them.
        views: The numbers of input views, each of which makes a row.
        weights: auto, released, packaged or a file's path.
        size: The long and the short side that every frame is stretched to.
        inputs: The authors' list of input frames, from their repository. None clusters the cameras.
        output: A JSON file for each scene's scores.
    """
    from mvp_nerfstudio.evaluation.protocol import evaluate

    evaluate(data, views, weights, size, inputs, output)


def prepare() -> None:
    """Compile the kernels for this machine now, so that the first run does not have to."""
    cameras, scene = orbit(4, 64, 96, degrees=40), Scene()
    images = torch.stack([scene.photograph(cameras[view]) for view in range(len(cameras))])
    device, network = drawing_device(default_device()), MVPNetwork().to(default_device())
    network.fast_kernels = True
    console.print("Compiling kernels")
    with quiet():
        reconstruct(images, cameras.intrinsics, cameras.camera_to_world, weights="packaged", steps=2)
        network.predict(images, cameras.intrinsics, cameras.camera_to_world)
    console.print(f"Ready. The network runs on {default_device()}, and splats are drawn and refined on {device}.")


@exit_on_error()
def main() -> None:
    tyro.extras.subcommand_cli_from_dict({"scene": scene, "export": export, "evaluate": evaluate, "prepare": prepare})
