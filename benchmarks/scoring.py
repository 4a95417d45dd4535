"""A capture with every 8th frame held out, and scores on those frames. It needs no nerfstudio."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch

from mvp_nerfstudio.capture.layouts import read_listing
from mvp_nerfstudio.capture.layouts.listing import read_frames
from mvp_nerfstudio.capture.reading import Reader
from mvp_nerfstudio.evaluation.metrics import picture_scores
from mvp_nerfstudio.geometry.cameras import canonical_frame
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.render import render

HOLD_OUT_EVERY = 8


class Scores(NamedTuple):
    psnr: float
    matched: float
    ssim: float

    def __str__(self) -> str:
        return f"{self.psnr:.2f} dB ({self.matched:.2f} matched), SSIM {self.ssim:.3f}"


class Split:
    """In the canonical frame of all the cameras, with the photos read."""

    def __init__(self, folder: Path, device: torch.device, long_side: int = 1000) -> None:
        frames = read_frames(read_listing(folder))
        change = canonical_frame(torch.stack([frame.camera.camera_to_world for frame in frames]))
        frames = [replace(frame, camera=frame.camera.moved(change)) for frame in frames]
        parts = [frame for index, frame in enumerate(frames) if index % HOLD_OUT_EVERY], frames[::HOLD_OUT_EVERY]
        self.capture, self.held_out = (Reader().capture(part, long_side, device) for part in parts)
        self.capture.read_ahead(range(len(self.capture)))

    def tensors(self) -> tuple[torch.Tensor, ...]:
        """The training frames, as `reconstruct` takes them."""
        views = self.capture.view_set(range(len(self.capture)), self.capture.long_side)
        return views.images, views.cameras.intrinsics, views.cameras.camera_to_world

    @torch.no_grad()
    def score(self, splat: Splat) -> Scores:
        """On black."""
        splat, found = splat.to(self.held_out.device), []
        for index in range(len(self.held_out)):
            camera, photo = self.held_out.frame(index, self.held_out.long_side)
            found.append(picture_scores(render(splat, camera).over(0.0), photo.image))
        return Scores(*(fmean(each[name] for each in found) for name in ("psnr", "psnr_matched", "ssim")))
