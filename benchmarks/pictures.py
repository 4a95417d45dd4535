"""SSIM, LPIPS and opacity of the runs that benchmarks.captures left: python -m benchmarks.pictures WORK/*"""

from pathlib import Path

import numpy as np
import torch
import tyro
from nerfstudio.utils.eval_utils import eval_setup
from PIL import Image

from mvp_nerfstudio.evaluation.lpips import lpips
from mvp_nerfstudio.render import render
from mvp_nerfstudio.splat.ssim import ssim


def ssim_and_lpips(pictures: Path) -> tuple[float, float]:
    """The means over a folder of pictures that each hold a photo and, beside it, its rendering."""
    images = (torch.from_numpy(np.array(Image.open(path))) for path in pictures.iterdir())
    pairs = [(image.permute(2, 0, 1) / 255).chunk(2, dim=2) for image in images]
    perceptual = [lpips(drawn, photo) for photo, drawn in pairs]
    return float(np.mean([ssim(*pair) for pair in pairs])), float(np.mean(perceptual))


@torch.no_grad()
def main(folders: list[Path], /) -> None:
    for folder in folders:
        structure, perceptual = ssim_and_lpips(folder / "pictures")
        pipeline = eval_setup(folder / "outputs/data/mvp/run/config.yml", test_mode="inference")[1]
        model, cameras = pipeline.model, pipeline.datamanager.train_dataset.capture.cameras
        for zoom in (1, 2):
            views = (
                render(model.splat, each.resized(each.height * zoom, each.width * zoom), model.near) for each in cameras
            )
            solid = np.mean([(view.accumulation >= 0.98).float().mean().item() for view in views])
            print(f"{folder.name}: {solid:.2%} of the training pixels are 98 % opaque at {zoom}x")
        print(f"{folder.name}: SSIM {structure:.3f}, LPIPS {perceptual:.3f}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
