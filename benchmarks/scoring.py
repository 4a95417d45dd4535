"""Scoring a splat with an outside script, which has `split CAPTURE OUT` and `score CAPTURE PLY` actions."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from PIL import Image
from safetensors.torch import load_file
from torchmetrics.functional.image.lpips import _LPIPS

from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.plugin.dataset import PinholeDataset
from mvp_nerfstudio.scene.metrics import ssim
from mvp_nerfstudio.scene.ply import write_ply
from mvp_nerfstudio.training.perceptual import VGG16_REPOSITORY

LONG_SIDE = 480


@cache
def _vgg_lpips() -> torch.nn.Module:
    """torchmetrics' LPIPS, with torchvision's VGG-16 weights as timm publishes them."""
    lpips, weights = (
        _LPIPS(net="vgg", pnet_rand=True),
        load_file(hf_hub_download(VGG16_REPOSITORY, "model.safetensors")),
    )
    lpips.net.load_state_dict({name: weights["features." + name.split(".", 1)[1]] for name in lpips.net.state_dict()})
    return lpips


@torch.no_grad()
def ssim_and_lpips(pictures: Path) -> tuple[float, float]:
    """The means over a folder of pictures that each hold a photo and, beside it, its rendering."""
    images = (torch.from_numpy(np.array(Image.open(path))) for path in pictures.iterdir())
    pairs = [(image.permute(2, 0, 1) / 255).chunk(2, dim=2) for image in images]
    perceptual = [_vgg_lpips()(photo[None], drawn[None], normalize=True).item() for photo, drawn in pairs]
    return float(np.mean([ssim(*pair) for pair in pairs])), float(np.mean(perceptual))


class Split:
    """A capture without the frames that the scorer holds out, in the capture's own coordinates."""

    def __init__(self, capture: Path, scorer: Path, work: Path) -> None:
        self._source, self._scorer, self._folder = capture, scorer, work / capture.name
        subprocess.run([sys.executable, scorer, "split", capture, self._folder / "data"], check=True)
        parser = NerfstudioDataParserConfig(
            data=self._folder / "data",
            orientation_method="none",
            center_method="none",
            auto_scale_poses=False,
            load_3D_points=True,
        )
        outputs = parser.setup().get_dataparser_outputs("train")
        self.capture = PinholeDataset(outputs, LONG_SIDE, torch.device("cpu")).capture
        self.points, self.colors = outputs.metadata["points3D_xyz"], outputs.metadata["points3D_rgb"] / 255

    def score(self, splat: Splat, name: str) -> tuple[float, Path]:
        """The PSNR, and the folder of pictures."""
        file, pictures = self._folder / "splat.ply", self._folder / name
        write_ply(splat.drawable(), file)
        command = [sys.executable, self._scorer, "score", self._source, file, "--pictures", pictures]
        return float(subprocess.check_output(command).split()[0]), pictures
