"""The `ns-mvp` command."""

import json
from pathlib import Path

import tyro
from PIL import Image

from mvp_nerfstudio.geometry.cameras import flip_opengl
from mvp_nerfstudio.report import MVPError, console, exit_on_error, progress
from mvp_nerfstudio.scene.capture import Photo
from mvp_nerfstudio.training.procedural import Scene, orbit


def scene(directory: Path, /, *, frames: int = 32, width: int = 480, height: int = 320, seed: int = 0) -> None:
    """Write a procedural capture, in the layout of ns-process-data.

    Args:
        directory: A new or empty folder.
        frames: How many photos to take, on a walk around the scene.
        width: The photos' width in pixels.
        height: The photos' height in pixels.
        seed: Picks the scene.
    """
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise MVPError(f"{directory} is not empty. Name a new folder.")
    if not (2 <= frames <= 10_000 and 16 <= min(width, height) <= max(width, height) <= 4096):
        raise MVPError("A scene takes 2 to 10,000 frames, of 16 to 4,096 pixels a side.")
    (directory / "images").mkdir(parents=True)
    world, cameras, listed = Scene(seed), orbit(frames, height, width), []
    for index in progress(range(frames), "Photographing", frames):
        name = f"images/frame_{index + 1:05d}.png"
        pixels = Photo.of(world.photograph(cameras[index])).pixels
        Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(directory / name)
        listed.append({"file_path": name, "transform_matrix": flip_opengl(cameras.camera_to_world[index]).tolist()})
    intrinsics = dict(zip(("fl_x", "fl_y", "cx", "cy"), cameras.intrinsics[0].tolist(), strict=True))
    meta = {"camera_model": "OPENCV", "w": width, "h": height, **intrinsics, "frames": listed}
    (directory / "transforms.json").write_text(json.dumps(meta, indent=1), "utf8")
    console.print(f"Wrote {frames} photos to {directory}")


@exit_on_error()
def main() -> None:
    tyro.extras.subcommand_cli_from_dict({"scene": scene})
