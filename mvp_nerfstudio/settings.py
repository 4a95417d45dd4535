"""The sizes of a reconstruction, and their defaults for a device and a network."""

from dataclasses import dataclass, replace

import torch

from mvp_nerfstudio.geometry.harmonics import MAX_DEGREE
from mvp_nerfstudio.network.prediction import Predictor
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.splat.refinement import LARGE_ABOVE

LIMITS = {
    "num_views": (2, 1024),
    "input_resolution": (32, 4096),
    "resolution": (32, 8192),
    "max_gaussians": (1000, 50_000_000),
    "sh_degree": (0, MAX_DEGREE),
    "steps": (0, 10_000_000),
}
# Fewer frames than this get fewer steps and Gaussians: more would only fit the training frames better.
MANY_FRAMES, MIN_STEPS = 27, 300


def check_choices(choices: dict[str, int | None]) -> None:
    for name, value in choices.items():
        low, high = LIMITS[name]
        if value is not None and not low <= value <= high:
            raise MVPError(f"{name} must be from {low:,} to {high:,}, not {value:,}.")


@dataclass(frozen=True)
class Settings:
    """Resolutions are the most pixels on a photo's long side: photos are never enlarged."""

    num_views: int
    input_resolution: int
    resolution: int
    max_gaussians: int
    sh_degree: int
    steps: int
    budget_may_grow: bool = True

    def overridden(self, **choices: int | None) -> "Settings":
        """With the user's choices in place of the defaults. None is no choice."""
        check_choices(choices)
        chosen = {name: value for name, value in choices.items() if value is not None}
        return replace(self, **chosen, budget_may_grow=self.budget_may_grow and "max_gaussians" not in chosen)


def default_resolution(device: torch.device) -> int:
    return 1600 if device.type == "cuda" else 960


@dataclass(frozen=True)
class Effort:
    gaussians: int
    steps: int


@dataclass(frozen=True)
class Defaults:
    num_views: int
    input_resolution: int
    sh_degree: int
    small_photos: Effort
    large_photos: Effort
    few_frames_gaussians: int
    """The budget at most, for fewer than MANY_FRAMES frames."""


DEFAULTS = {
    ("cpu", "stereo"): Defaults(
        num_views=48,
        input_resolution=480,
        sh_degree=2,
        small_photos=Effort(gaussians=150_000, steps=1600),
        large_photos=Effort(gaussians=200_000, steps=2200),
        few_frames_gaussians=150_000,
    ),
    ("cpu", "paper"): Defaults(
        num_views=16,
        input_resolution=960,
        sh_degree=1,
        small_photos=Effort(gaussians=500_000, steps=400),
        large_photos=Effort(gaussians=500_000, steps=400),
        few_frames_gaussians=500_000,
    ),
    ("cuda", "stereo"): Defaults(
        num_views=64,
        input_resolution=640,
        sh_degree=2,
        small_photos=Effort(gaussians=300_000, steps=2000),
        large_photos=Effort(gaussians=400_000, steps=2000),
        few_frames_gaussians=200_000,
    ),
    ("cuda", "paper"): Defaults(
        num_views=64,
        input_resolution=960,
        sh_degree=2,
        small_photos=Effort(gaussians=600_000, steps=1400),
        large_photos=Effort(gaussians=600_000, steps=1400),
        few_frames_gaussians=600_000,
    ),
}


def default_settings(device: torch.device, predictor: Predictor, frames: int, long_side: int) -> Settings:
    """For `frames` training photos of `long_side` pixels, drawn on `device`."""
    row, trained = DEFAULTS[device.type, predictor.kind], predictor.pyramid.config
    views, inputs = row.num_views, row.input_resolution
    if predictor.kind == "paper":
        # Without a hint to lean on, a network knows only the sizes that it was trained at.
        views, inputs = min(views, trained.trained_views), min(inputs, trained.trained_side)
    effort = row.large_photos if long_side > LARGE_ABOVE else row.small_photos
    budget = effort.gaussians if frames >= MANY_FRAMES else min(effort.gaussians, row.few_frames_gaussians)
    steps = min(effort.steps, max(MIN_STEPS, effort.steps * frames // MANY_FRAMES))
    return Settings(views, inputs, default_resolution(device), budget, row.sh_degree, steps)
