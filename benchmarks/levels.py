"""The quality levels through a warm `reconstruct`, and the CPU beside a GPU: python -m benchmarks.levels --help"""

from pathlib import Path
from typing import Any

import torch
import tyro

from benchmarks.measuring import clock, peak_memory
from benchmarks.scoring import Split
from mvp_nerfstudio import reconstruct
from mvp_nerfstudio.geometry.transfer import default_device
from mvp_nerfstudio.report import quiet
from mvp_nerfstudio.settings import Quality

# Given these, the devices differ only in their kernels and in the lattices that refinement draws.
EQUAL = {"num_views": 32, "input_resolution": 384, "max_gaussians": 100_000, "sh_degree": 2, "steps": 1500}


def run(title: str, split: Split, device: torch.device, **options: Any) -> None:
    given = split.tensors()
    with peak_memory(device) as peak, quiet():
        start = clock()
        splat = reconstruct(*given, weights="packaged", device=device, **options).splat
        cost = f"{clock() - start:.1f} s, {peak() / 2**30:.1f} GiB"
    print(f"{title}: {split.score(splat)}, {len(splat):,} Gaussians, {cost}", flush=True)


def main(
    captures: list[Path],
    /,
    *,
    levels: tuple[Quality, ...] = ("preview", "default", "best"),
    long_side: int = 1000,
    match_exposure: bool = False,
    beside_the_cpu: bool = False,
) -> None:
    """On the GPU if there is one. The process's first run is a `preview`, which is reported as cold.

    Args:
        captures: Their folders.
        levels: Those to run.
        long_side: The photos' size, at most.
        match_exposure: Off is the protocol of published scores.
        beside_the_cpu: In place of the levels, run both devices at equal settings.
    """
    device = default_device()
    for number, capture in enumerate(captures):
        split = Split(capture, device, long_side)
        if beside_the_cpu:
            for each in (device, torch.device("cpu")):
                run(f"{capture.name} on {each.type}", split, each, match_exposure=match_exposure, **EQUAL)
            continue
        if number == 0:
            run(f"{capture.name}, cold", split, device, match_exposure=match_exposure, quality="preview")
        for level in levels:
            run(f"{capture.name}, {level}", split, device, match_exposure=match_exposure, quality=level)


if __name__ == "__main__":
    tyro.cli(main)
