"""The paper's network at 960x544, beside plain torch and the product rate: python -m benchmarks.network --help"""

from collections import defaultdict

import torch
import tyro

from benchmarks.measuring import clock, once, product_rate, repeated, row
from mvp_nerfstudio.geometry.transfer import default_device
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.network.ops import has_bfloat16
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.report import quiet
from mvp_nerfstudio.training.procedural import orbit

# The direct formulas' work at 16 views. Winograd's method saves nearly half of it.
FLOP_AT_16_VIEWS = 25.0e12


def inputs(views: int, device: torch.device, height: int = 544, width: int = 960) -> tuple[torch.Tensor, ...]:
    cameras = orbit(views, height, width, degrees=150)
    return torch.rand(views, 3, height, width, device=device), cameras.intrinsics, cameras.camera_to_world


@torch.no_grad()
def by_stage(network: MVPNetwork, given: tuple[torch.Tensor, ...]) -> None:
    parts = {
        "stage 1": network.predictor.pyramid.stage1,
        "stage 2": network.predictor.pyramid.stage2,
        "stage 3": network.predictor.pyramid.stage3,
        "aggregation": network.predictor.pyramid.aggregation,
    }
    seconds, hooks = defaultdict(float), []
    for name, part in parts.items():

        def add(sign: int, name: str = name) -> None:
            seconds[name] += sign * clock()

        hooks += [
            part.register_forward_pre_hook(lambda *_, add=add: add(-1)),
            part.register_forward_hook(lambda *_, add=add: add(1)),
        ]
    start = clock()
    for _ in network.encode(ViewSet.checked(*given)):
        pass
    seconds["embedding, merging and head"] = clock() - start - sum(seconds.values())
    for hook in hooks:
        hook.remove()
    for name, value in seconds.items():
        row(f"  {name}", value)


@quiet()
def main(counts: tuple[int, ...] = (), plain: bool = True) -> None:
    """Time `predict`, on the GPU if there is one. The weights are random, which does not affect speed.

    Args:
        counts: Numbers of views. The first is also timed by stage. By default 16 and 4, or 16, 64 and 256 on a GPU.
        plain: Also time torch's eager path, without our kernels.
    """
    device = default_device()
    counts = counts or ((16, 64, 256) if device.type == "cuda" else (16, 4))
    with device:
        network = MVPNetwork()
    if device.type == "cuda":
        given = inputs(counts[0], device)
        for name in ("the first, in plain torch", "the second, with the kernels"):
            with once(f"predict, {counts[0]} views: {name}", device):
                network.predict(*given)
    else:
        with once("loading the kernels and preparing the weights", device):
            network.predict(*inputs(2, device, 64, 96))
    rate = product_rate(device, torch.bfloat16 if has_bfloat16(device) else torch.float32)
    for views in counts:
        given = inputs(views, device)
        for name, fast in {"predict": True, "predict in plain torch": False}.items() if plain else [("predict", True)]:
            network.fast_kernels = fast
            if device.type == "cuda":
                network.predict(*given)
            seconds = repeated(f"{name}, {views} views", lambda given=given: network.predict(*given), device)
            if fast and views == 16:
                print(f"  which is {seconds * rate / FLOP_AT_16_VIEWS:.2f} x (25.0 TFLOP / the product rate)")
            if fast and views == counts[0]:
                by_stage(network, given)


if __name__ == "__main__":
    tyro.cli(main)
