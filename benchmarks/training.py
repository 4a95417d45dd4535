"""A training step beside the making of its procedural scene: python -m benchmarks.training --help"""

import time
from dataclasses import replace

import tyro

from benchmarks.measuring import row
from mvp_nerfstudio.geometry.transfer import default_device
from mvp_nerfstudio.network.config import PRESETS
from mvp_nerfstudio.training.loop import Training
from mvp_nerfstudio.training.recipes import RECIPES, RecipeName
from mvp_nerfstudio.training.sampling import Procedural
from mvp_nerfstudio.training.start import fresh_network


def main(preset: RecipeName = "packaged", steps: int = 20) -> None:
    """On the GPU if there is one, with one view set a step and no perceptual loss."""
    recipe, device = replace(RECIPES[preset], batch_size=1, perceptual="none"), default_device()
    source = Procedural(device)
    run = Training(fresh_network(PRESETS[recipe.network], 0).to(device), recipe).run(source)
    next(run)
    start = time.perf_counter()
    for number in range(1, 1 + steps):
        source.sample(recipe, 0, number).targets.images.sum().item()
    making = time.perf_counter() - start
    for _ in range(steps):
        next(run)
    whole = time.perf_counter() - start - making
    row(f"a training step of the recipe {preset}", whole / steps, note=f"{making / whole:.0%} of it makes the scene")


if __name__ == "__main__":
    tyro.cli(main)
