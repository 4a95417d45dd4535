"""The paper's network on a process's first scene, as a command runs it: python -m benchmarks.first_scene --help"""

import torch
import tyro

from benchmarks.measuring import once
from benchmarks.network import inputs
from mvp_nerfstudio.geometry.transfer import default_device
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.render import drawing_device
from mvp_nerfstudio.report import quiet


@quiet()
@torch.no_grad()
def main(views: int = 16, kernels: bool | None = None) -> None:
    """At 960x544.

    Args:
        views: How many.
        kernels: Ours, or plain torch. None leaves the choice to the network.
    """
    device = drawing_device(default_device())
    with device:
        network = MVPNetwork()
    network.fast_kernels, given = kernels, ViewSet.checked(*inputs(views, device))
    way = {None: "as it chooses", True: "with the kernels", False: "in plain torch"}[kernels]
    with once(f"a first scene of {views} views, {way}", device):
        for _ in network.encode(given):
            pass


if __name__ == "__main__":
    tyro.cli(main)
