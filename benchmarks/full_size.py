"""A whole reconstruction with a network of the paper's size, on a GPU: python -m benchmarks.full_size --help"""

import torch
import tyro

from benchmarks.measuring import once
from mvp_nerfstudio import MVPNetwork, reconstruct
from mvp_nerfstudio.geometry.transfer import default_device
from mvp_nerfstudio.network.config import PRESETS
from mvp_nerfstudio.report import quiet
from mvp_nerfstudio.training.procedural import Scene, orbit
from mvp_nerfstudio.training.start import fresh_network


def stand_in() -> MVPNetwork:
    """Untrained, but with Gaussians that are all in view and of a likely size, so that compaction has its full work."""
    network = fresh_network(PRESETS["paper"], seed=0)
    network.config = PRESETS["paper"]
    return network.eval()


@quiet()
def main(counts: tuple[int, ...] = (32, 64, 256)) -> None:
    """At 960x544, from photos on the host. The network runs in plain torch, as for a process's first scene."""
    device, network = default_device(), stand_in()
    network.to(device).fast_kernels = None if device.type == "cpu" else False
    for views in counts:
        cameras = orbit(views, 544, 960, degrees=200)
        scene = Scene(5, "room", cameras[:: max(1, views // 32)].to(device))
        images = torch.stack([scene.photograph(cameras[view].to(device)).cpu() for view in range(views)])
        del scene
        with once(f"reconstruct with the paper's sizes, {views} views", device):
            reconstruct(images, cameras.intrinsics, cameras.camera_to_world, weights=network, num_views=views)


if __name__ == "__main__":
    tyro.cli(main)
