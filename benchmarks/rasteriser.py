"""The time of a frame and of a refinement step: python -m benchmarks.rasteriser"""

import statistics
import time
from collections.abc import Callable

import torch

from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.transfer import default_device
from mvp_nerfstudio.render import NEAR_PLANE, drawing_device, render
from mvp_nerfstudio.splat.refinement import Refinement


def cloud(count: int, camera: Cameras) -> Splat:
    """All in view, in random order and half transparent, with deviations around 0.6 pixels."""
    size, (focal, centre) = torch.tensor([camera.width, camera.height]), camera.intrinsics.split(2)
    depth = 2 + torch.rand(count, 1)
    means = torch.cat([(torch.rand(count, 2) * size - centre) / focal * depth, depth], dim=1)
    log_scales = (0.6 * depth / focal[0]).log() + 0.3 * torch.randn(count, 3)
    return Splat(
        means, torch.randn(count, 4), log_scales, torch.randn(count), torch.randn(count, 3), torch.zeros(count, 3, 3)
    )


def milliseconds(work: Callable[[], object], device: torch.device) -> float:
    times = []
    for _ in range(33):
        start = time.perf_counter()
        work()
        getattr(torch, device.type).synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[3:])


def measure(count: int, height: int, width: int, device: torch.device) -> None:
    cameras = [
        Cameras(torch.tensor([width, width, width / 2, height / 2]), torch.eye(4), height, width) for _ in range(2)
    ]
    cameras[1].camera_to_world[0, 3] = 0.01
    splat, photo = cloud(count, cameras[0]).to(device), Photo.of(torch.rand(3, height, width))
    forward = milliseconds(lambda: render(splat, cameras[0]), device)
    step = milliseconds(Refinement(splat, Capture(cameras, lambda _: photo, device), 33, NEAR_PLANE).step, device)
    print(f"{count:,} Gaussians at {width}x{height} on {device}: {forward:.1f} ms forward, {step:.1f} ms a step")


if __name__ == "__main__":
    torch.manual_seed(0)
    for sizes in ((200_000, 270, 480), (1_000_000, 540, 960)):
        measure(*sizes, drawing_device(default_device()))
