"""Scoring a splat with an outside script, which has `split CAPTURE OUT` and `score CAPTURE PLY` actions."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torchmetrics.functional.image.lpips import _LPIPS

from mvp_nerfstudio.geometry.cameras import Cameras, flip_opengl
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.scene.capture import Capture
from mvp_nerfstudio.scene.lenses import Lens
from mvp_nerfstudio.scene.metrics import ssim
from mvp_nerfstudio.scene.photos import read_photo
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

    def __init__(
        self, capture: Path, scorer: Path, work: Path, device: torch.device, long_side: int = LONG_SIDE
    ) -> None:
        self._size = "--long-side", str(long_side)
        self._source, self._scorer, self._folder = capture, scorer, work / capture.name
        subprocess.run([sys.executable, scorer, "split", capture, self._folder / "data", *self._size], check=True)
        meta = json.loads((self._folder / "data" / "transforms.json").read_text())
        intrinsics = torch.tensor([meta[key] for key in ("fl_x", "fl_y", "cx", "cy")])
        poses = flip_opengl(torch.tensor([frame["transform_matrix"] for frame in meta["frames"]]))
        k1, k2, p1, p2 = (meta.get(key, 0.0) for key in ("k1", "k2", "p1", "p2"))
        lens, taken = Lens((k1, k2, 0.0, 0.0), (p1, p2)), Cameras(intrinsics, poses[0], meta["h"], meta["w"])
        pinhole, paths = lens.pinhole(taken), (self._folder / "data" / frame["file_path"] for frame in meta["frames"])
        photos = [read_photo(path, None, taken.height, taken.width, (255,) * 3) for path in paths]
        photos = [lens.undistort(photo, taken, pinhole) for photo in photos]
        self.capture = Capture([replace(pinhole, camera_to_world=pose) for pose in poses], photos.__getitem__, device)
        # The sparse points are a .ply in text.
        points = np.loadtxt((capture / meta["ply_file_path"]).read_text().split("end_header\n")[1].splitlines())
        self.points, self.colors = (
            torch.from_numpy(x).to(device, torch.float32) for x in (points[:, :3], points[:, 3:] / 255)
        )

    def score(self, splat: Splat, name: str) -> tuple[float, Path]:
        """The PSNR, and the folder of pictures."""
        file, pictures = self._folder / f"{name}.ply", self._folder / name
        write_ply(splat.drawable(), file)
        command = [sys.executable, self._scorer, "score", self._source, file, "--pictures", pictures, *self._size]
        psnr = float(subprocess.check_output(command).split()[0])
        file.unlink()
        return psnr, pictures
