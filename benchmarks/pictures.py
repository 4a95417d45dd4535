"""SSIM, LPIPS and opacity of the runs that benchmarks.captures left: python -m benchmarks.pictures WORK/*"""

from pathlib import Path

import numpy as np
import torch
import tyro
from huggingface_hub import hf_hub_download
from nerfstudio.utils.eval_utils import eval_setup
from PIL import Image
from safetensors.torch import load_file
from torchmetrics.functional.image.lpips import _LPIPS

from mvp_nerfstudio.render import render
from mvp_nerfstudio.scene.metrics import ssim


def vgg_lpips() -> torch.nn.Module:
    """torchmetrics' LPIPS, with torchvision's VGG-16 weights as timm publishes them."""
    lpips, weights = (
        _LPIPS(net="vgg", pnet_rand=True),
        load_file(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors")),
    )
    lpips.net.load_state_dict({name: weights["features." + name.split(".", 1)[1]] for name in lpips.net.state_dict()})
    return lpips


@torch.no_grad()
def main(folders: list[Path], /) -> None:
    lpips = vgg_lpips()
    for folder in folders:
        images = (torch.from_numpy(np.array(Image.open(path))) for path in (folder / "pictures").iterdir())
        pairs = [(image.permute(2, 0, 1) / 255).chunk(2, dim=2) for image in images]
        structure = np.mean([ssim(*pair) for pair in pairs])
        perceptual = np.mean([lpips(photo[None], drawn[None], normalize=True).item() for photo, drawn in pairs])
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
