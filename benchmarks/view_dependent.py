"""What compaction costs a trained network of the paper's kind: python -m benchmarks.view_dependent --help"""

from pathlib import Path
from statistics import fmean

import torch
import tyro
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig

from mvp_nerfstudio.evaluation.metrics import psnr
from mvp_nerfstudio.geometry.gaussians import Gaussians, Splat
from mvp_nerfstudio.network.head import BACKGROUND
from mvp_nerfstudio.pipeline import Job
from mvp_nerfstudio.plugin.scenes import Opener
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.render import render
from mvp_nerfstudio.report import quiet


@quiet()
@torch.no_grad()
def main(capture: Path, weights: Path, /, *, long_side: int = 480) -> None:
    """Score every 8th frame, which `weights` must not have been trained on, at the inputs' size and at `long_side`."""
    parser = NerfstudioDataParserConfig(eval_mode="interval", eval_interval=8, downscale_factor=1)
    frames, held_out = Opener(parser, long_side)(capture)
    network = MVPNetwork.from_pretrained(weights, device="cpu")
    job = Job.plan(frames, network)

    def report(name: str, gaussians: Splat | Gaussians, background: float) -> None:
        for side in (job.settings.input_resolution, long_side):
            pairs = (held_out.frame(index, side) for index in range(len(held_out)))
            scores = (
                psnr(render(gaussians, camera, job.near).over(background), photo.image) for camera, photo in pairs
            )
            print(f"{name}, {len(gaussians):,} Gaussians, at {side} px: {fmean(scores):.2f} dB", flush=True)

    prediction = job.predict()[0]
    report("raw", prediction.whole(), BACKGROUND)
    splat = job.compact(prediction, prediction.cameras)
    report("compacted", splat, 0.0)
    report(f"after {job.settings.steps} steps", job.refined(splat), 0.0)


if __name__ == "__main__":
    tyro.cli(main)
