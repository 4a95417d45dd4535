"""Each stage of a default reconstruction of a procedural scene: python -m benchmarks.stages --help"""

import tempfile
from pathlib import Path
from typing import Literal

import torch
import tyro
from PIL import Image

from benchmarks.measuring import once, repeated
from mvp_nerfstudio import MVPNetwork, reconstruct
from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.capture.photos import read_photo
from mvp_nerfstudio.geometry.cameras import canonical_frame
from mvp_nerfstudio.geometry.transfer import default_device
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.pipeline import Job
from mvp_nerfstudio.render import drawing_device, render
from mvp_nerfstudio.report import quiet
from mvp_nerfstudio.splat.formats.ply import write_ply
from mvp_nerfstudio.training.procedural import Scene, orbit

Size = Literal["small", "large"]
# Frames, height and width.
SIZES = {"small": (12, 240, 320), "large": (64, 544, 960)}


def photograph(size: Size, device: torch.device) -> ViewSet:
    cameras = orbit(*SIZES[size], degrees=200)
    scene = Scene(5, "room", cameras.to(device))
    images = torch.stack([scene.photograph(cameras[view].to(device)) for view in range(len(cameras))])
    return ViewSet(images, cameras)


@torch.no_grad()
def _stages(views: ViewSet, network: MVPNetwork, folder: Path) -> None:
    device, cameras = views.pixels.device, views.cameras.moved(canonical_frame(views.cameras.camera_to_world))
    for index, image in enumerate(views.images):
        Image.fromarray(Photo.of(image).pixels.permute(1, 2, 0).cpu().numpy()).save(folder / f"{index}.jpg", quality=95)
    capture = Capture(
        [cameras[index] for index in range(len(views))],
        lambda index: read_photo(folder / f"{index}.jpg", None, cameras.height, cameras.width, (0, 0, 0)),
        device,
    )
    with once("  loading JPEG photos", device):
        capture.read_ahead(range(len(capture)))
    job = Job.plan(capture, network)
    with once(f"  the stereo hint and the network, {len(job.inputs)} views", device):
        prediction = job.predict()[0]
        stream = list(prediction)
    with once("  compaction", device):
        splat = job.compact(stream, prediction.cameras, prediction.background)
    del stream, prediction
    with once(f"  {job.settings.steps:,} refinement steps", device):
        splat = job.refined(splat)
    repeated("  a viewer frame of 512x288", lambda: render(splat, cameras[0].resized(288, 512)).over(0.0).cpu(), device)
    with once("  writing a checkpoint", device):
        torch.save(splat.drawable().to("cpu").tensors(), folder / "splat.ckpt")
    with once("  writing a .ply", device):
        write_ply(splat, folder / "splat.ply")


@quiet()
def main(sizes: tuple[Size, ...] = ("small", "large")) -> None:
    """With the packaged weights, on the GPU if there is one."""
    device = drawing_device(default_device())
    network = MVPNetwork.from_pretrained("packaged", device=device)
    views = photograph("small", device)[:4]
    with once("the first reconstruct: 4 small views, 10 steps", device):
        reconstruct(views.images, views.cameras.intrinsics, views.cameras.camera_to_world, weights=network, steps=10)
    for size in sizes:
        views = photograph(size, device)
        with once("reconstruct, {} views of {}x{}".format(*(SIZES[size][axis] for axis in (0, 2, 1))), device):
            reconstruct(views.images, views.cameras.intrinsics, views.cameras.camera_to_world, weights=network)
        with tempfile.TemporaryDirectory() as folder:
            _stages(views, network, Path(folder))


if __name__ == "__main__":
    tyro.cli(main)
