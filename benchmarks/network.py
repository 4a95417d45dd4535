"""The paper's network beside torch's plain bfloat16 path and the product rate: python -m benchmarks.network"""

import resource
import time
from unittest import mock

import torch
import tyro

from mvp_nerfstudio.network import fast_cpu
from mvp_nerfstudio.network.config import PRESETS
from mvp_nerfstudio.network.model import MVPNetwork
from mvp_nerfstudio.training.procedural import orbit


def product_rate() -> float:
    """GFLOP/s of a 4096³ bfloat16 product, at best."""
    matrix, times = torch.randn(4096, 4096).bfloat16(), []
    for _ in range(5):
        start = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - start)
    return 2 * 4096**3 / min(times) / 1e9


def main(views: int = 16, height: int = 544, width: int = 960, plain: bool = True) -> None:
    """Time `predict` on the CPU, weight preparation included. The weights are random, which does not affect speed."""
    network, cameras = MVPNetwork(PRESETS["paper"]), orbit(views, height, width, degrees=150)
    inputs = torch.rand(views, 3, height, width), cameras.intrinsics, cameras.camera_to_world

    def report(name: str) -> None:
        start = time.perf_counter()
        network.predict(*inputs)
        seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{name}: {seconds:.1f} s for {views} views at {width}x{height}, peak so far {peak:.1f} GiB")

    print(f"bfloat16 products: {product_rate():.0f} GFLOP/s")
    report("default")
    if plain:
        with mock.patch.object(fast_cpu, "supported", lambda: False):
            report("without the kernels")


if __name__ == "__main__":
    tyro.cli(main)
