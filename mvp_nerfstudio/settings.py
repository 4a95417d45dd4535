"""The sizes of a reconstruction, and their defaults for a device, a quality level and a capture."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch

from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.capture.selection import Viewpoints
from mvp_nerfstudio.geometry.harmonics import MAX_DEGREE
from mvp_nerfstudio.network.feeding import default_views
from mvp_nerfstudio.network.prediction import Predictor
from mvp_nerfstudio.report import MVPError

LIMITS = {
    "num_views": (2, 20_000),
    "input_resolution": (32, 4096),
    "resolution": (32, 8192),
    "max_gaussians": (1000, 50_000_000),
    "sh_degree": (0, MAX_DEGREE),
    "steps": (0, 10_000_000),
}
Quality = Literal["preview", "default", "best"]

# Fewer frames than this get fewer steps and Gaussians: more would only fit the training frames better.
MANY_FRAMES, MIN_STEPS = 27, 300
# Gaussians for each unit of extent are counted for photos of this many pixels. They follow a larger photo's side.
# A smaller one has as many things to show, and its steps cost less, so it gets up to this many times the passes.
NOMINAL_PIXELS, MOST_PASSES_FACTOR = 960 * 540, 1.5
MAX_DEFAULT_GAUSSIANS = 4_000_000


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
    match_exposure: bool = True

    def overridden(self, **choices: int | None) -> "Settings":
        """With the user's choices in place of the defaults. None is no choice."""
        check_choices(choices)
        chosen: dict[str, Any] = {name: value for name, value in choices.items() if value is not None}
        return replace(self, **chosen, budget_may_grow=self.budget_may_grow and "max_gaussians" not in chosen)


def default_resolution(device: torch.device) -> int:
    return 1600 if device.type == "cuda" else 1000


@dataclass(frozen=True)
class Level:
    """What a quality level spends. Each amount follows the capture's size, above a least value."""

    view_gap: float
    """Every frame is within this many radians of an input view."""
    least_views: int
    input_pixels: int
    """The inputs share this many pixels, within the range of `input_sides`."""
    input_sides: tuple[int, int]
    gaussians_per_extent: int
    least_gaussians: int
    passes: int
    """Refinement steps for each frame's worth of the capture."""
    least_steps: int
    sh_degree: int


LEVELS = {
    ("cpu", "preview"): Level(
        view_gap=0.35,
        least_views=24,
        input_pixels=1_800_000,
        input_sides=(224, 320),
        gaussians_per_extent=1000,
        least_gaussians=50_000,
        passes=5,
        least_steps=800,
        sh_degree=2,
    ),
    ("cpu", "default"): Level(
        view_gap=0.25,
        least_views=48,
        input_pixels=6_000_000,
        input_sides=(320, 480),
        gaussians_per_extent=3000,
        least_gaussians=130_000,
        passes=16,
        least_steps=2800,
        sh_degree=2,
    ),
    ("cpu", "best"): Level(
        view_gap=0.15,
        least_views=64,
        input_pixels=16_000_000,
        input_sides=(400, 640),
        gaussians_per_extent=5000,
        least_gaussians=250_000,
        passes=42,
        least_steps=6000,
        sh_degree=3,
    ),
}
LEVELS |= {
    ("cuda", "preview"): LEVELS["cpu", "preview"],
    ("cuda", "default"): replace(LEVELS["cpu", "best"], passes=18, least_steps=2400, sh_degree=2),
    ("cuda", "best"): replace(LEVELS["cpu", "best"], gaussians_per_extent=8000, least_gaussians=400_000),
}


def default_settings(capture: Capture, viewpoints: Viewpoints, predictor: Predictor, quality: Quality) -> Settings:
    if (capture.device.type, quality) not in LEVELS:
        raise MVPError(f"quality must be preview, default or best, not {quality!r}.")
    level, first = LEVELS[capture.device.type, quality], capture.cameras[0]
    aspect = max(first.height, first.width) / min(first.height, first.width)
    worth = float(viewpoints.worth.sum())
    few, sharpness = min(1.0, worth / MANY_FRAMES), math.sqrt(first.height * first.width / NOMINAL_PIXELS)
    gaussians = max(
        level.least_gaussians * min(1.0, math.sqrt(few) * 3 * sharpness),
        level.gaussians_per_extent * viewpoints.extent * max(1.0, sharpness),
        LIMITS["max_gaussians"][0],
    )
    passes = level.passes * min(max(1.0, 1 / sharpness), MOST_PASSES_FACTOR)
    views, side = default_views(capture.device, predictor, quality, level, viewpoints, aspect)
    return Settings(
        num_views=views,
        input_resolution=side,
        resolution=default_resolution(capture.device),
        max_gaussians=min(int(round(gaussians, -3)), MAX_DEFAULT_GAUSSIANS),
        sh_degree=level.sh_degree,
        steps=int(round(max(MIN_STEPS, few * level.least_steps, passes * worth), -2)),
    )
