"""The `ns-mvp` command."""

import shlex
from pathlib import Path
from typing import Annotated

import torch
import tyro

from mvp_nerfstudio.capture.layouts import has_poses
from mvp_nerfstudio.capture.solving import Footage, posed
from mvp_nerfstudio.geometry.transfer import default_device
from mvp_nerfstudio.plugin.export import Up, open_exhibit
from mvp_nerfstudio.plugin.interruptions import interruptions
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.reconstruction import reconstruct
from mvp_nerfstudio.render import drawing_device
from mvp_nerfstudio.report import MVPError, console, exit_on_error, quiet
from mvp_nerfstudio.settings import check_choices
from mvp_nerfstudio.splat.formats import check_format
from mvp_nerfstudio.splat.formats.spz import Axes
from mvp_nerfstudio.splat.publishing import Box, Coordinates, Triple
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


def poses(source: Path, output: Path, /) -> None:
    """Solve the poses of a video or of photos, and write a capture. ns-train mvp does this by itself.

    Args:
        source: A video, or a folder of photos or of videos.
        output: A new or empty folder.
    """
    if Footage.at(source) is None:
        if source.is_dir() and has_poses(source):
            raise MVPError(f"{source} has poses already. To solve them again, name the folder of its photos.")
        cause = "is neither a video nor a folder of photos" if source.exists() else "does not exist"
        raise MVPError(f"{source} {cause}.")
    if output.resolve().is_relative_to(source.resolve()):
        raise MVPError(f"{output} is inside {source}, which is never written to. Name a folder elsewhere.")
    posed(source, output, overwrite=False)
    console.print(f"Next: ns-train mvp --data {shlex.quote(str(output))}")


def export(
    *,
    load_config: Annotated[Path, tyro.conf.arg(aliases=["--input"])],
    output: Path,
    subject: bool = False,
    obb_center: Triple | None = None,
    obb_scale: Triple | None = None,
    obb_rotation: Triple | None = None,
    max_gaussians: int | None = None,
    coordinates: Coordinates = "upright",
    title: str | None = None,
    spz_axes: Axes = "spec",
    up: Up | None = None,
    force: bool = False,
) -> None:
    """Write a splat as a web page or as a file to publish.

    Args:
        load_config: A run's folder or its config.yml, or a .ply, .spz, .sog, .splat or .ksplat file.
        output: A file that ends in .html, .ply, .spz or .sog.
        subject: Keep only what the cameras look at.
        obb_center: Keep only a box with this centre, in the frame that ns-viewer shows or in the input file's.
        obb_scale: The lengths of the box's sides.
        obb_rotation: The box's roll, pitch and yaw, in radians.
        max_gaussians: The most Gaussians to write. More are merged, and fitted to look as they did.
        coordinates: upright is level and centred on the subject. capture is the frame and the unit of the capture's
            own poses, or of the input file.
        title: The page's title. None takes the output's name.
        spz_axes: spec has y up, as the format prescribes. ply is for a viewer that shows that upside down.
            It holds for an .spz input too.
        up: The axis of an input file that is about up. None is -y, or z for a file from ns-export.
        force: Export a run even though its poses do not fit its photos.
    """
    check_format(output)
    check_choices({"max_gaussians": max_gaussians})
    box = Box(obb_center, obb_scale, obb_rotation or (0, 0, 0)) if obb_center and obb_scale else None
    if box is None and (obb_center or obb_scale or obb_rotation):
        raise MVPError("A box needs both --obb-center and --obb-scale.")
    if output.exists() and load_config.exists() and output.samefile(load_config):
        raise MVPError(f"{output} is the input, which would be lost. Name another file.")
    exhibit, verdict = open_exhibit(load_config, up=up, spz_axes=spz_axes)
    if verdict.get("misfit") and not force:
        raise MVPError(f"{verdict['doubt']} This splat is not worth publishing. --force exports it all the same.")
    if verdict.get("doubt"):
        console.print(f"Warning: {verdict['doubt']}")
    count = exhibit.save(
        output,
        subject=subject,
        box=box,
        max_gaussians=max_gaussians,
        coordinates=coordinates,
        spz_axes=spz_axes,
        title=title,
    )
    console.print(f"Wrote {count:,} Gaussians to {output} ({output.stat().st_size / 1e6:.1f} MB)")


def evaluate(
    data: Path,
    /,
    *,
    views: tuple[int, ...] = (16, 32),
    weights: str = "auto",
    size: tuple[int, int] | None = None,
    inputs: Path | None = None,
    output: Path | None = None,
) -> None:
    """Score the network's raw output by the paper's protocol, and print the table.

    Args:
        data: A capture, a folder of them, or a text file that lists them.
        views: The numbers of input views, each of which makes a row.
        weights: auto, released, packaged or a file's path. Here auto is the released ones if they load.
        size: The long and the short side that every frame is stretched to. None is the size that the weights record,
            or else the paper's 960x544.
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
    commands = {each.__name__: each for each in (poses, export, scene, evaluate, prepare)}
    with interruptions.ending_the_command(lambda: "Earlier files are as they were."):
        tyro.extras.subcommand_cli_from_dict(commands)
