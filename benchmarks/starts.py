"""What each way of starting a splat is worth, before and after refinement: python -m benchmarks.starts --help"""

import time
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch
import tyro
from scipy.spatial import KDTree

from benchmarks.scoring import LONG_SIDE, Split, ssim_and_lpips
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.harmonics import color_to_dc
from mvp_nerfstudio.network.config import PRESETS
from mvp_nerfstudio.network.model import MVPNetwork
from mvp_nerfstudio.report import quiet
from mvp_nerfstudio.scene import reconstruction
from mvp_nerfstudio.scene.backdrop import add_backdrop
from mvp_nerfstudio.scene.refinement import Refinement
from mvp_nerfstudio.scene.selection import choose_views, cover
from mvp_nerfstudio.scene.settings import Settings, default_settings

Start = Literal["sparse", "zero", "trained", "frame"]


def defaults(split: Split) -> Settings:
    return default_settings(torch.device("cpu"), PRESETS["packaged"], len(split.capture), LONG_SIDE)


def _from_points(split: Split, settings: Settings) -> Splat:
    """A round Gaussian at each sparse point, as wide as its three neighbours are far, before our backdrop."""
    capture, ones = split.capture, torch.ones(len(split.points), 4)
    gaps = torch.from_numpy(KDTree(split.points).query(split.points, 4)[0][:, 1:]).float().mean(1, keepdim=True)
    sizes, rest = gaps.clamp_min(1e-6).log().repeat(1, 3), torch.zeros(len(ones), 0, 3)
    splat = Splat(split.points, ones, sizes, 0 * ones[:, 0], color_to_dc(split.colors), rest)
    chosen = cover(capture.poses, reconstruction.BACKDROP_FRAMES)
    frames = [capture.frame(index, reconstruction.BACKDROP_RESOLUTION) for index in chosen]
    splat = add_backdrop(splat, frames, len(splat) + settings.max_gaussians, reconstruction.near_plane(capture.poses))
    return splat.with_sh_degree(settings.sh_degree)


@quiet()
@torch.no_grad()
def feed_forward(split: Split, start: Start, settings: Settings) -> Splat:
    if start == "sparse":
        return _from_points(split, settings)
    network = (
        MVPNetwork(PRESETS["packaged"]) if start == "zero" else MVPNetwork.from_pretrained("packaged", device="cpu")
    )
    if start == "frame":
        network = MVPNetwork.of(replace(network.config, scopes=("frame",) * 3), network.state_dict())
    inputs = choose_views(split.capture.poses, settings.num_views, network.config.group_size)
    views = split.capture.view_set(inputs, settings.input_resolution)
    compactor = reconstruction.Compactor(split.capture, inputs, settings)
    return compactor.compact(network.encode(views), views.cameras, network.background(views))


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
        settings, near = defaults(split), reconstruction.near_plane(split.capture.poses)
        for start in starts:
            began = time.perf_counter()
            first = feed_forward(split, start, settings)
            first_seconds = time.perf_counter() - began
            for multiple in multiples:
                began, splat = time.perf_counter(), first
                if multiple:
                    refinement = Refinement(first, split.capture, multiple * settings.steps, near)
                    for _ in range(refinement.steps):
                        refinement.step()
                    splat = refinement.splat
                seconds = first_seconds + time.perf_counter() - began
                psnr, pictures = split.score(splat, f"{start}-{multiple}")
                scores = "{:.2f} dB, SSIM {:.3f}, LPIPS {:.3f}".format(psnr, *ssim_and_lpips(pictures))
                print(f"{capture.name} {start} {multiple}x: {scores}, {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
