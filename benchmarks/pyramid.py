"""The pyramid's cost beside attention over all views with no merging: python -m benchmarks.pyramid --help"""

import multiprocessing
import resource
import time
from dataclasses import replace
from pathlib import Path

import torch
import tyro
from matplotlib.figure import Figure

from mvp_nerfstudio.network.config import PRESETS
from mvp_nerfstudio.network.ops import choose
from mvp_nerfstudio.network.pyramid import Stage
from mvp_nerfstudio.training.procedural import orbit

PYRAMID, FLAT = "pyramid", "all views, no merging"


@torch.no_grad()
def measure(design: str, views: int, height: int, width: int) -> tuple[float, float]:
    """Seconds for the paper's 14 blocks on all views at once, and the GiB that they add to the peak memory."""
    paper, ops = PRESETS["paper"], choose(torch.device("cpu"), "auto", fast=True)
    flat = [replace(paper, scopes=("global",) * 3, patch_size=paper.patch_size // 2**level) for level in range(3)]
    stages = [Stage(paper if design == PYRAMID else flat[level], level) for level in range(3)]

    def run(count: int) -> tuple[float, float]:
        start, cameras = time.perf_counter(), orbit(count, height, width, degrees=150)
        for stage, channels in zip(stages, paper.widths, strict=True):
            rows, columns = stage.grid(cameras)
            with ops.rounding():
                stage(torch.randn(count, paper.registers + rows * columns, channels), cameras, ops)
        return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

    (_, before), (seconds, after) = run(1), run(views)
    return seconds, after - before


def main(plot: Path, /, *, counts: tuple[int, ...] = (8, 16, 32, 64), height: int = 160, width: int = 256) -> None:
    """Measure both designs, each in a process of its own, and draw them to the file `plot`."""
    figure = Figure(figsize=(8, 3), layout="constrained")
    panels = figure.subplots(1, 2)
    for design in (PYRAMID, FLAT):
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            costs = [pool.apply(measure, (design, views, height, width)) for views in counts]
        for views, (seconds, memory) in zip(counts, costs, strict=True):
            print(f"{design}, {views} views: {seconds:.2f} s, {memory:.2f} GiB", flush=True)
        for panel, values in zip(panels, zip(*costs, strict=True), strict=True):
            panel.plot(counts, values, marker="o", label=design)
    for panel, label in zip(panels, ("seconds", "added peak memory, GiB"), strict=True):
        panel.set(xlabel=f"views at {width}x{height}", ylabel=label, xticks=counts)
        panel.legend(frameon=False)
    figure.savefig(plot, dpi=110)


if __name__ == "__main__":
    tyro.cli(main)
