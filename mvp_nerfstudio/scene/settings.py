"""The sizes of a reconstruction, and their defaults for a device and a network."""

from dataclasses import dataclass, replace

import torch

from mvp_nerfstudio.geometry.harmonics import MAX_DEGREE
from mvp_nerfstudio.network.config import NetworkConfig
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.scene.refinement import LARGE_ABOVE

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


def default_settings(device: torch.device, network: NetworkConfig, frames: int, long_side: int) -> Settings:
    """For `frames` training photos of `long_side` pixels, drawn on `device`."""
    if device.type == "cuda" and not network.stereo_hint:
        views, inputs, budget, sh_degree, steps = 64, 960, 600_000, 2, 1400
    elif device.type == "cuda":
        views, inputs, budget, sh_degree, steps = 64, 640, 400_000 if long_side > LARGE_ABOVE else 300_000, 2, 2000
        budget = budget if frames >= MANY_FRAMES else budget // 2
    elif not network.stereo_hint:
        views, inputs, budget, sh_degree, steps = 16, 960, 500_000, 1, 400
    elif long_side <= LARGE_ABOVE:
        views, inputs, budget, sh_degree, steps = 48, 480, 150_000, 2, 1600
    else:
        views, inputs, budget, sh_degree, steps = 48, 480, 200_000 if frames >= MANY_FRAMES else 150_000, 2, 2200
    if not network.stereo_hint:
        # Without a hint to lean on, a network knows only the sizes that it was trained at.
        views, inputs = min(views, network.trained_views), min(inputs, network.trained_side)
    steps = min(steps, max(MIN_STEPS, steps * frames // MANY_FRAMES))
    return Settings(views, inputs, default_resolution(device), budget, sh_degree, steps)
