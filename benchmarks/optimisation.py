"""Time to equal held-out PSNR, beside ordinary 3DGS optimisation on a GPU: python -m benchmarks.optimisation --help

The baseline is gsplat's default strategy from the sparse points, with the rates, the loss and the schedules that
nerfstudio 1.1.5 gives splatfacto.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import gsplat
import torch
import torch.nn.functional as F
import tyro

from benchmarks.measuring import clock
from benchmarks.scoring import Split
from mvp_nerfstudio import MVPNetwork, reconstruct
from mvp_nerfstudio.evaluation.metrics import psnr
from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.geometry.harmonics import color_to_dc
from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.render import render
from mvp_nerfstudio.report import quiet
from mvp_nerfstudio.splat.ssim import ssim

RATES = {"means": 1.6e-4, "quats": 1e-3, "scales": 5e-3, "opacities": 0.05, "dc": 2.5e-3, "rest": 2.5e-3 / 20}
STEPS, SCORE_EVERY = 30_000, 100


@torch.no_grad()
def held_out_psnr(splat: Splat, split: Split) -> float:
    scores = [psnr(render(splat, camera).over(0.0).cpu(), photo.image) for camera, photo in split.held_out]
    return sum(scores) / len(scores)


def optimise(split: Split) -> Iterator[tuple[float, float]]:
    """Seconds so far, without the scoring, and the PSNR then."""
    capture, start, centres = split.capture, clock(), split.capture.poses[:, :3, 3].double()
    scale = 1 / float((centres - centres.mean(0)).abs().max())
    to_box = Similarity(torch.eye(3).double(), -scale * centres.mean(0), scale)
    cameras = [camera.moved(to_box).to(capture.device) for camera in capture.cameras]
    views = [(camera.world_to_camera[None], camera) for camera in cameras]
    means = to_box.points(split.points)
    gaps = torch.cat(
        [torch.cdist(part, means).topk(4, largest=False).values[:, 1:].mean(1) for part in means.split(4096)]
    )
    first = {
        "means": means,
        "quats": means.new_empty(len(means), 4).normal_(),
        "scales": gaps.clamp_min(1e-7).log()[:, None].repeat(1, 3),
        "opacities": torch.full_like(gaps, 0.1).logit(),
        "dc": color_to_dc(split.colors),
        "rest": means.new_zeros(len(means), 15, 3),
    }
    free = torch.nn.ParameterDict(first)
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
        (0.8 * F.l1_loss(image, photo) + 0.2 * (1 - ssim(image, photo))).backward()
        optimisers["means"].param_groups[0]["lr"] = RATES["means"] * 0.01 ** (step / STEPS)
        for optimiser in optimisers.values():
            optimiser.step()
            optimiser.zero_grad()
        strategy.step_post_backward(free, optimisers, state, step, info, packed=False)
        if step % SCORE_EVERY == SCORE_EVERY - 1:
            paused = clock()
            splat = Splat(*(free[name].detach() for name in RATES)).moved(to_box.inverse())
            yield paused - start, held_out_psnr(splat, split)
            start += clock() - paused


@quiet()
def main(captures: list[Path], /, *, scorer: Path, work: Path, patience: float = 10, long_side: int = 480) -> None:
    """Reconstruct each capture with the defaults, then optimise until that scores as well.

    Args:
        captures: Folders in the layout of ns-process-data, with sparse points.
        scorer: The script that splits and scores.
        work: A folder for the splits and the pictures.
        patience: The baseline is stopped at this multiple of our time.
        long_side: The photos' size.
    """
    device = torch.device("cuda")
    network = MVPNetwork.from_pretrained("packaged", device=device)
    for number, capture in enumerate(captures):
        split = Split(capture, scorer, work, device, long_side)
        views = split.capture.view_set(range(len(split.capture)), long_side)
        given = views.images, views.cameras.intrinsics, views.cameras.camera_to_world
        if number == 0:
            reconstruct(*given, weights=network, steps=10)
            next(optimise(split))
        start = clock()
        splat = reconstruct(*given, weights=network).splat
        seconds, ours, best = clock() - start, held_out_psnr(splat, split), 0.0
        with ThreadPoolExecutor(1) as scoring:
            scored = scoring.submit(split.score, splat, "gpu")
            for spent, reached in optimise(split):
                best = max(best, reached)
                if best >= ours or spent > patience * seconds:
                    break
        print(
            f"{capture.name}: {ours:.2f} dB in {seconds:.1f} s ({scored.result()[0]:.2f} by the scorer); "
            f"3DGS at best {best:.2f} dB in {spent:.1f} s, {spent / seconds:.1f} times as long",
            flush=True,
        )


if __name__ == "__main__":
    tyro.cli(main)
