"""Ordinary 3DGS optimisation on a GPU, to set beside `benchmarks.levels`: python -m benchmarks.optimisation --help

It is gsplat's default strategy, with the rates, the loss and the schedules that nerfstudio 1.1.5 gives splatfacto. It
starts from points of our own feed-forward splat, whose time is not counted. gsplat needs nvcc to build its kernels.
"""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import gsplat
import torch
import torch.nn.functional as F
import tyro

from benchmarks.measuring import clock
from benchmarks.scoring import Scores, Split
from mvp_nerfstudio import reconstruct
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.report import quiet
from mvp_nerfstudio.splat.backdrop import without_backdrop
from mvp_nerfstudio.splat.loss import loss_gradient

RATES = {"means": 1.6e-4, "quats": 1e-3, "scales": 5e-3, "opacities": 0.05, "dc": 2.5e-3, "rest": 2.5e-3 / 20}
STEPS, SCORE_EVERY = 30_000, 1000
POINTS = 100_000


def optimise(split: Split, points: Splat) -> Iterator[tuple[int, float, Scores]]:
    """The steps and the seconds so far, without the scoring, and the scores then."""
    capture, start, centres = split.capture, clock(), split.capture.poses[:, :3, 3].double()
    scale = 1 / float((centres - centres.mean(0)).abs().max())
    to_box = Similarity(torch.eye(3).double(), -scale * centres.mean(0), scale)
    cameras = [camera.moved(to_box).to(capture.device) for camera in capture.cameras]
    views = [(camera.world_to_camera[None], camera) for camera in cameras]
    means = to_box.points(points.means)
    gaps = torch.cat(
        [torch.cdist(part, means).topk(4, largest=False).values[:, 1:].mean(1) for part in means.split(4096)]
    )
    first = {
        "means": means,
        "quats": means.new_empty(len(means), 4).normal_(),
        "scales": gaps.clamp_min(1e-7).log()[:, None].repeat(1, 3),
        "opacities": torch.full_like(gaps, 0.1).logit(),
        "dc": points.color_dc,
        "rest": means.new_zeros(len(means), 15, 3),
    }
    free, weights = torch.nn.ParameterDict(first), means.new_tensor([0.8, 0, 0.2])
    optimisers = {name: torch.optim.Adam([free[name]], lr=rate, eps=1e-15) for name, rate in RATES.items()}
    strategy = gsplat.DefaultStrategy(
        prune_opa=0.1,
        grow_grad2d=8e-4,
        grow_scale2d=0.05,
        prune_scale3d=0.5,
        refine_scale2d_stop_iter=4000,
        pause_refine_after_reset=len(capture) + 100,
        absgrad=True,
    )
    state, order = (
        strategy.initialize_state(),
        (index for _ in count() for index in torch.randperm(len(views)).tolist()),
    )
    for step, index in zip(range(STEPS), order, strict=False):
        shrink, (to_camera, camera) = 2 ** max(2 - step // 3000, 0), views[index]
        photo = F.avg_pool2d(capture.frame(index, capture.long_side)[1].image, shrink)
        camera = camera.window(0, 0, *(side * shrink for side in photo.shape[1:])).resized(*photo.shape[1:])
        image, alpha, info = gsplat.rasterization(
            free["means"],
            free["quats"],
            free["scales"].exp(),
            free["opacities"].sigmoid(),
            torch.cat([free["dc"][:, None], free["rest"]], dim=1),
            to_camera,
            camera.matrices[None],
            camera.width,
            camera.height,
            sh_degree=min(step // 1000, 3),
            packed=False,
            absgrad=True,
        )
        strategy.step_pre_backward(free, optimisers, state, step, info)
        image = (image + (1 - alpha) * torch.rand(3, device=image.device)).clamp(0, 1)[0].permute(2, 0, 1)
        # Our fused loss only makes the baseline faster.
        image.backward(loss_gradient(image.detach(), photo, weights))
        optimisers["means"].param_groups[0]["lr"] = RATES["means"] * 0.01 ** (step / STEPS)
        for optimiser in optimisers.values():
            optimiser.step()
            optimiser.zero_grad()
        strategy.step_post_backward(free, optimisers, state, step, info, packed=False)
        if step % SCORE_EVERY == SCORE_EVERY - 1:
            paused = clock()
            splat = Splat(*(free[name].detach() for name in RATES)).moved(to_box.inverse())
            yield step + 1, paused - start, split.score(splat)
            start += clock() - paused


@quiet()
def main(capture: Path, /, *, long_side: int = 1000, seconds: float = 120) -> None:
    """Print the held-out scores every 1,000 steps.

    Args:
        capture: Its folder.
        long_side: The photos' size, at most.
        seconds: When to stop.
    """
    split = Split(capture, torch.device("cuda"), long_side)
    points = without_backdrop(reconstruct(*split.tensors(), weights="packaged", steps=0).splat)[0]
    points = points[torch.randperm(len(points), device="cuda")[:POINTS]]
    # The first steps build and load the kernels.
    next(optimise(split, points))
    for steps, spent, scores in optimise(split, points):
        print(f"{capture.name}, gsplat, {steps} steps: {scores}, {spent:.1f} s", flush=True)
        if spent > seconds:
            break


if __name__ == "__main__":
    tyro.cli(main)
