"""What each way of starting a splat is worth, before and after refinement: python -m benchmarks.starts --help"""

import time
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch
import tyro
from scipy.spatial import KDTree

from benchmarks.scoring import Split, ssim_and_lpips
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.harmonics import color_to_dc
from mvp_nerfstudio.network.config import PRESETS
from mvp_nerfstudio.pipeline import Job
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.report import quiet

Start = Literal["sparse", "zero", "trained", "frame"]


def _from_points(split: Split, job: Job) -> Splat:
    """A round Gaussian at each sparse point, as wide as its three neighbours are far, before our backdrop."""
    ones = torch.ones(len(split.points), 4)
    gaps = torch.from_numpy(KDTree(split.points).query(split.points, 4)[0][:, 1:]).float().mean(1, keepdim=True)
    sizes, rest = gaps.clamp_min(1e-6).log().repeat(1, 3), torch.zeros(len(ones), 0, 3)
    splat = Splat(split.points, ones, sizes, 0 * ones[:, 0], color_to_dc(split.colors), rest)
    return job.backed(splat, len(splat) + job.settings.max_gaussians)


@quiet()
@torch.no_grad()
def feed_forward(split: Split, start: Start, **choices: int) -> tuple[Job, Splat]:
    network = (
        MVPNetwork(PRESETS["packaged"]) if start == "zero" else MVPNetwork.from_pretrained("packaged", device="cpu")
    )
    if start == "frame":
        network = MVPNetwork.of(replace(network.config, scopes=("frame",) * 3), network.state_dict())
    job = Job.plan(split.capture, network, **choices)
    return job, _from_points(split, job) if start == "sparse" else job.feed_forward()


def main(
    captures: list[Path],
    /,
    *,
    scorer: Path,
    work: Path,
    starts: tuple[Start, ...] = ("sparse", "zero", "trained", "frame"),
    multiples: tuple[int, ...] = (0, 1),
) -> None:
    """Print a line for each capture, start and length of refinement.

    Args:
        captures: Folders in the layout of ns-process-data, with sparse points.
        scorer: The script that splits and scores.
        work: A folder for the splits and the pictures.
        starts: The sparse points, or the packaged network: untrained, trained, or with each view attending to itself.
        multiples: How many times the default refinement to take.
    """
    for capture in captures:
        split = Split(capture, scorer, work)
        for start in starts:
            began = time.perf_counter()
            job, first = feed_forward(split, start)
            first_seconds, settings = time.perf_counter() - began, job.settings
            for multiple in multiples:
                began, job.settings = time.perf_counter(), settings.overridden(steps=multiple * settings.steps)
                with quiet():
                    splat = job.refined(first)
                seconds = first_seconds + time.perf_counter() - began
                psnr, pictures = split.score(splat, f"{start}-{multiple}")
                scores = "{:.2f} dB, SSIM {:.3f}, LPIPS {:.3f}".format(psnr, *ssim_and_lpips(pictures))
                print(f"{capture.name} {start} {multiple}x: {scores}, {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
