"""A procedural scene as a capture on disk, in the layout of ns-process-data."""

import json
from pathlib import Path
from random import Random

from PIL import Image

from mvp_nerfstudio.capture.frames import Photo
from mvp_nerfstudio.geometry.cameras import flip_opengl
from mvp_nerfstudio.report import progress
from mvp_nerfstudio.training.procedural.layouts import Kind
from mvp_nerfstudio.training.procedural.scene import Scene
from mvp_nerfstudio.training.procedural.shoots import OWN_WALKS
from mvp_nerfstudio.training.procedural.walks import orbit, random_walk, street_walk

# The bends of a street hide what is farther than this.
STREET_SIGHT = 45


def write_capture(directory: Path, kind: Kind, frames: int, height: int, width: int, seed: int) -> None:
    """Clean photos from exact poses: along the walk that suits the kind of scene, or else around it."""
    (directory / "images").mkdir(parents=True, exist_ok=True)
    if kind in OWN_WALKS:
        cameras = random_walk(OWN_WALKS[kind], Random(seed), frames, height, width)
    else:
        cameras = (street_walk if kind == "street" else orbit)(frames, height, width)
    scene, listed = Scene(seed, kind, None if kind == "showroom" else cameras), []
    for index in progress(range(frames), "Photographing", frames):
        name = f"images/frame_{index + 1:05d}.png"
        shown = scene.around(cameras.centres[index], STREET_SIGHT) if kind == "street" else scene
        pixels = Photo.of(shown.photograph(cameras[index])).pixels
        Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(directory / name)
        listed.append({"file_path": name, "transform_matrix": flip_opengl(cameras.camera_to_world[index]).tolist()})
    intrinsics = dict(zip(("fl_x", "fl_y", "cx", "cy"), cameras.intrinsics[0].tolist(), strict=True))
    meta = {"camera_model": "OPENCV", "w": width, "h": height, **intrinsics, "frames": listed}
    (directory / "transforms.json").write_text(json.dumps(meta, indent=1), "utf8")
