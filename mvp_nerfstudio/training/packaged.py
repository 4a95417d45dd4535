"""Making the packaged weights: python -m mvp_nerfstudio.training.packaged --help

The completer is taught depth first. The pyramid and the corrector then learn through the renderer, and the checkpoint
that gives the best finished splats is kept. Last, the reviser learns to mend what they make. It needs no nerfstudio,
and no photograph.
"""

from dataclasses import replace
from itertools import product
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

import torch
import tyro

from mvp_nerfstudio.evaluation.metrics import picture_scores
from mvp_nerfstudio.files import replacing
from mvp_nerfstudio.geometry.transfer import default_device
from mvp_nerfstudio.network.config import PRESETS
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.reconstruction import reconstruct
from mvp_nerfstudio.render import render
from mvp_nerfstudio.report import console, exit_on_error, progress, quiet
from mvp_nerfstudio.splat.reviser import Reviser
from mvp_nerfstudio.stereo.predictor import StereoPredictor
from mvp_nerfstudio.training.lessons import Lessons, lesson
from mvp_nerfstudio.training.loop import Training
from mvp_nerfstudio.training.procedural import Kind
from mvp_nerfstudio.training.procedural.shoots import shoot
from mvp_nerfstudio.training.recipes import RECIPES, Recipe
from mvp_nerfstudio.training.revising import Revising, draft
from mvp_nerfstudio.training.sampling import Procedural
from mvp_nerfstudio.training.start import fresh_network
from mvp_nerfstudio.training.teaching import Teaching

TEACHING = replace(RECIPES["packaged"], learning_rate=4e-3, weight_decay=0.02)
TUNING = replace(RECIPES["packaged"], warmup_steps=30, image_size=(320, 192), depth_weight=0.05)
# Each stage is scored and saved so many times.
CHECKPOINTS = 4
HELD_OUT_LESSONS, HELD_OUT_DRAFTS = 16, 8
JUDGED_KINDS: tuple[Kind, ...] = ("yard", "avenue", "hall", "table")


@quiet()
def finished_psnr(network: MVPNetwork, size: tuple[int, int], steps: int) -> float:
    """The mean of the scores after compaction and after refinement, on held-out scenes, with exposure matched."""
    scores = []
    for kind in JUDGED_KINDS:
        views = shoot(Random(f"judged {kind}"), 28, size[1], size[0], network.device, kind)[0]
        given = views[[frame for frame in range(len(views)) if frame % 4 != 2]]
        posed = given.images, given.cameras.intrinsics, given.cameras.camera_to_world
        splats = [reconstruct(*posed, weights=network, steps=count).splat for count in (0, steps)]
        for splat, frame in product(splats, range(2, len(views), 4)):
            image = render(splat, views.cameras[frame]).over(0.0).to(network.device)
            scores.append(picture_scores(image, views.images[frame])["psnr_matched"])
    return fmean(scores)


def _is_checkpoint(done: int, steps: int) -> bool:
    return done * CHECKPOINTS // steps > (done - 1) * CHECKPOINTS // steps


def _lasting(steps: int) -> Recipe:
    return replace(TEACHING, steps=steps, warmup_steps=min(100, steps // 2))


def _save(path: Path, state: dict[str, Any]) -> None:
    with replacing(path) as file:
        torch.save(state, file)


def teach(network: MVPNetwork, path: Path, scenes: int, steps: int, pixels: int, workers: int, seed: int) -> None:
    assert isinstance(network.predictor, StereoPredictor) and network.predictor.completer is not None
    teaching = Teaching(network.predictor.completer, _lasting(steps), pixels, seed)
    if path.exists():
        teaching.restore(torch.load(path, network.device))
    if teaching.done < steps:
        lessons = Lessons.made(seed, scenes, network.device, workers)
        held_out = [lesson(f"held out {number}", network.device) for number in range(min(scenes, HELD_OUT_LESSONS))]
    for _ in progress(range(teaching.done, steps), "Teaching depth", steps - teaching.done):
        teaching.step(lessons)
        if _is_checkpoint(teaching.done, steps):
            _save(path, teaching.stored())
            by_rule, completed = teaching.shares_right(held_out)
            console.print(
                f"Step {teaching.done}: {completed:.1%} of held-out depths are right, and {by_rule:.1%} by rule"
            )


def tune(network: MVPNetwork, path: Path, output: Path, steps: int, size: tuple[int, int], seed: int) -> None:
    recipe, device = replace(TUNING, steps=steps, warmup_steps=min(30, steps // 2), image_size=size), network.device
    training, best = Training(network, recipe, seed), -torch.inf
    if path.exists():
        state = torch.load(path, "cpu")
        training, best = Training.resumed(state["training"], device), state["best"]
    for _ in progress(training.run(Procedural(device)), "Tuning through the renderer", steps - training.done):
        if _is_checkpoint(training.done, steps):
            psnr = finished_psnr(training.average, size, min(steps, 300))
            console.print(f"Step {training.done}: {psnr:.2f} dB as a splat, with {training.skipped} steps skipped")
            if psnr > best:
                best = psnr
                training.average.save(output)
            _save(path, {"training": training.stored(), "best": best})


def add_reviser(network: MVPNetwork, path: Path, scenes: int, steps: int, seed: int) -> None:
    torch.manual_seed(seed)
    revising = Revising(Reviser().to(network.device), _lasting(steps), seed)
    if path.exists():
        revising.restore(torch.load(path, network.device))
    if revising.done < steps:
        drafts = [draft(f"draft {seed} {each}", network) for each in progress(range(scenes), "Drafting splats", scenes)]
        held_out = [draft(f"held out {number}", network) for number in range(min(scenes, HELD_OUT_DRAFTS))]
    for _ in progress(range(revising.done, steps), "Learning to revise", steps - revising.done):
        revising.step(drafts)
        if _is_checkpoint(revising.done, steps):
            _save(path, revising.stored())
            merged, revised = revising.psnr(held_out)
            console.print(
                f"Step {revising.done}: held-out splats score {revised:.2f} dB revised, and {merged:.2f} before"
            )
    network.reviser, network.config = revising.part, replace(network.config, reviser=True)


@exit_on_error()
def main(
    folder: Path,
    /,
    *,
    scenes: int = 1600,
    depth_steps: int = 6000,
    batch_pixels: int = 800_000,
    render_steps: int = 500,
    size: tuple[int, int] = TUNING.image_size,
    drafts: int = 160,
    revision_steps: int = 2000,
    workers: int = 8,
    seed: int = 0,
) -> None:
    """Write FOLDER/packaged.safetensors. Given again, the same command goes on from its last checkpoint.

    Args:
        folder: For the weights and the checkpoints.
        scenes: To teach depth on. Their sweeps take about 22 MB each on the device.
        depth_steps: Of teaching depth.
        batch_pixels: The depths in one such step.
        render_steps: Of tuning through the renderer, each on a new scene.
        size: The long and the short side of those scenes' photos.
        drafts: Merged splats to train the reviser on, of about 30 MB each.
        revision_steps: Of training it.
        workers: Processes that sweep the scenes for depth. 0 is this one.
        seed: Picks the first weights and the scenes.
    """
    network = fresh_network(replace(PRESETS["packaged"], completer=True), seed).to(default_device())
    teach(network, folder / "depth.ckpt", scenes, depth_steps, batch_pixels, workers, seed)
    tune(network, folder / "render.ckpt", folder / "tuned.safetensors", render_steps, size, seed)
    network = MVPNetwork.from_pretrained(folder / "tuned.safetensors")
    add_reviser(network, folder / "revision.ckpt", drafts, revision_steps, seed)
    network.save(folder / "packaged.safetensors")


if __name__ == "__main__":
    tyro.cli(main)
