"""Scoring a splat with an outside script, which has `split CAPTURE OUT` and `score CAPTURE PLY` actions."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.capture.lenses import Lens
from mvp_nerfstudio.capture.photos import read_photo
from mvp_nerfstudio.evaluation.lpips import lpips
from mvp_nerfstudio.geometry.cameras import Cameras, flip_opengl
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.splat.formats.ply import write_ply
from mvp_nerfstudio.splat.ssim import ssim

LONG_SIDE, HOLD_OUT_EVERY = 480, 8
CPU = torch.device("cpu")


@torch.no_grad()
def ssim_and_lpips(pictures: Path) -> tuple[float, float]:
    """The means over a folder of pictures that each hold a photo and, beside it, its rendering."""
    images = (torch.from_numpy(np.array(Image.open(path))) for path in pictures.iterdir())
    pairs = [(image.permute(2, 0, 1) / 255).chunk(2, dim=2) for image in images]
    perceptual = [lpips(drawn, photo) for photo, drawn in pairs]
    return float(np.mean([ssim(*pair) for pair in pairs])), float(np.mean(perceptual))


def _read(folder: Path, which: slice, long_side: int) -> tuple[dict, list[tuple[Cameras, Photo]]]:
    """Frames that share one camera, in name order. It needs no nerfstudio."""
    meta, frames = json.loads((folder / "transforms.json").read_text()), []
    k1, k2, p1, p2 = (meta.get(key, 0.0) for key in ("k1", "k2", "p1", "p2"))
    lens, intrinsics = (
        Lens((k1, k2, 0.0, 0.0), (p1, p2)),
        torch.tensor([meta[key] for key in ("fl_x", "fl_y", "cx", "cy")]),
    )
    taken = Cameras(intrinsics, torch.eye(4), meta["h"], meta["w"]).within(long_side)
    pinhole = lens.pinhole(taken)
    for frame in sorted(meta["frames"], key=lambda frame: frame["file_path"])[which]:
        photo = read_photo(folder / frame["file_path"], None, taken.height, taken.width, (0, 0, 0))
        pose = flip_opengl(torch.tensor(frame["transform_matrix"]))
        frames.append((replace(pinhole, camera_to_world=pose), lens.undistort(photo, taken, pinhole)))
    return meta, frames


class Split:
    """A capture without the frames that the scorer holds out, in the capture's own coordinates."""

    def __init__(
        self, capture: Path, scorer: Path, work: Path, device: torch.device = CPU, long_side: int = LONG_SIDE
    ) -> None:
        self._size = "--long-side", str(long_side)
        self._source, self._scorer, self._folder = capture, scorer, work / capture.name
        subprocess.run([sys.executable, scorer, "split", capture, self._folder / "data", *self._size], check=True)
        meta, frames = _read(self._folder / "data", slice(None), long_side)
        self.capture = Capture([camera for camera, _ in frames], lambda index: frames[index][1], device)
        self.held_out = _read(capture, slice(None, None, HOLD_OUT_EVERY), long_side)[1]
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
