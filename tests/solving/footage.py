"""Procedural videos, encoded by the ffmpeg program."""

import subprocess
from functools import cache

import numpy as np
import torch

from mvp_nerfstudio.capture.frames import Photo
from mvp_nerfstudio.training.procedural import Scene, orbit

H264 = "-c:v libx264 -preset ultrafast -crf 14 -pix_fmt yuv420p"
WALK = orbit(18, 240, 320, degrees=60)


def photograph(camera):
    return Photo.of(Scene().photograph(camera)).pixels.permute(1, 2, 0).numpy()


@cache
def walk():
    return np.stack([photograph(WALK[index]) for index in range(len(WALK))])


def ffmpeg(*words, given=None):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, words)], input=given, check=True)


def write_video(path, frames, options=H264):
    frames = np.stack(frames)
    kind, size = "rgb48le" if frames.dtype == np.uint16 else "rgb24", f"{frames.shape[2]}x{frames.shape[1]}"
    ffmpeg(
        "-f",
        "rawvideo",
        "-pix_fmt",
        kind,
        "-s",
        size,
        "-r",
        30,
        "-i",
        "-",
        *options.split(),
        path,
        given=frames.tobytes(),
    )
    return path


def degrees_off(found, true):
    """The errors of poses' rotations from the first, which do not depend on the frame."""
    found, true = (poses[0, :3, :3].double().T @ poses[:, :3, :3].double() for poses in (found, true))
    return torch.rad2deg((((found * true).sum((1, 2)) - 1) / 2).clamp(-1, 1).acos())
