"""How time, memory and quality follow the length of a procedural walk: python -m benchmarks.walk --help"""

from pathlib import Path
from statistics import fmean

import torch
import tyro
from nerfstudio.utils.eval_utils import eval_setup

from benchmarks.measuring import row, timed
from mvp_nerfstudio.evaluation.metrics import psnr
from mvp_nerfstudio.render import render
from mvp_nerfstudio.settings import Quality
from mvp_nerfstudio.training.procedural.capture import write_capture

PARTS = 10


@torch.no_grad()
def _along_the_walk(config: Path) -> list[float]:
    pipeline = eval_setup(config, test_mode="inference")[1]
    model, held_out = pipeline.model, pipeline.datamanager.eval_dataset.capture
    frames = (held_out.frame(index, held_out.long_side) for index in range(len(held_out)))
    scores = [psnr(render(model.splat, camera, model.near).over(0.0), photo.image) for camera, photo in frames]
    return [float(part.mean()) for part in torch.tensor(scores).tensor_split(PARTS)]


def main(
    *,
    work: Path,
    lengths: tuple[int, ...] = (300, 3000),
    size: tuple[int, int] = (256, 144),
    quality: Quality = "default",
) -> None:
    """Run ns-train mvp on each length of street, and score the held-out frames of each tenth of it."""
    for frames in lengths:
        data = work / f"street-{frames}"
        if not (data / "transforms.json").exists():
            write_capture(data, "street", frames, size[1], size[0], seed=0)
        train = ["ns-train", "mvp", "--data", data, "--output-dir", work / "runs", "--quality", quality]
        seconds, memory = timed([*train, "--pipeline.model.weights", "packaged"], work / f"{frames}.log")
        parts = _along_the_walk(max(work.glob(f"runs/{data.name}/mvp/*/config.yml")))
        row(f"{frames} frames", seconds, memory, f"{fmean(parts):.2f} dB: {' '.join(f'{each:.1f}' for each in parts)}")


if __name__ == "__main__":
    tyro.cli(main)
