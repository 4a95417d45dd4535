"""What the packaged network is worth, before and after refinement: python -m benchmarks.starts --help"""

from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Literal

import torch
import tyro

from benchmarks.measuring import clock
from benchmarks.scoring import Split
from mvp_nerfstudio.geometry.transfer import default_device
from mvp_nerfstudio.network.config import PRESETS
from mvp_nerfstudio.pipeline import Job
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.report import quiet

Start = Literal["zero", "unrevised", "trained", "frame"]


def network_for(start: Start, weights: str) -> MVPNetwork:
    if start == "zero":
        return MVPNetwork(PRESETS["packaged"]).to(default_device())
    network = MVPNetwork.from_pretrained(weights)
    changes = {"unrevised": {"reviser": False}, "trained": {}, "frame": {"scopes": ("frame",) * 3}}[start]
    return MVPNetwork.of(replace(network.config, **changes), network.state_dict()).to(network.device)


@quiet()
@torch.no_grad()
def main(
    captures: list[Path],
    /,
    *,
    weights: str = "packaged",
    long_side: int = 1000,
    starts: tuple[Start, ...] = ("zero", "unrevised", "trained", "frame"),
    shares: tuple[float, ...] = (0, 1),
    views: tuple[int | None, ...] = (None,),
) -> None:
    """Print a line for each capture, start, number of views and length of refinement, with exposure matching off.

    Args:
        captures: Their folders.
        weights: Those of the trained network.
        long_side: The photos' size, at most.
        starts: The sweep alone; the network without its reviser, whole, or with each view attending only to itself.
        shares: Of the default refinement's steps.
        views: Numbers of input views. None is the default.
    """
    for capture in captures:
        split = Split(capture, default_device(), long_side)
        for start, count, share in product(starts, views, shares):
            network = network_for(start, weights)
            plan = partial(Job.plan, split.capture, network, match_exposure=False, num_views=count)
            # The steps decide how much of the budget the prediction gets, so each length is a job of its own.
            steps, began = round(share * plan().settings.steps) if share else 0, clock()
            job = plan(steps=steps)
            splat, seconds = job.refined(job.feed_forward()), clock() - began
            title = f"{capture.name}, {start}, {len(job.inputs)} views, {steps} steps"
            print(f"{title}: {split.score(splat)}, {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
