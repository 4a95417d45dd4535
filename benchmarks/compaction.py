"""What compaction costs on Gaussians that behave like the released model's: python -m benchmarks.compaction"""

import torch
import tyro

from mvp_nerfstudio.geometry.gaussians import Gaussians
from mvp_nerfstudio.network.config import PRESETS
from mvp_nerfstudio.scene.reconstruction import Compactor
from mvp_nerfstudio.scene.refinement import Refinement
from mvp_nerfstudio.scene.settings import default_settings
from tests.released_like import ReleasedLike


def main(views: int = 16, height: int = 544, width: int = 960) -> None:
    """Score held-out frames from the raw Gaussians, and after default compaction and refinement on the CPU."""
    example = ReleasedLike(views, height, width)
    settings = default_settings(torch.device("cpu"), PRESETS["paper"], views, max(height, width))
    raw = Gaussians.cat(list(example))
    hidden = (raw.seen_from(example.held_out[1][0].centres).opacity_logits.sigmoid() < 0.01).float().mean()
    print(
        f"raw        {example.score(raw, 1.0):.2f} dB, {len(raw):,} Gaussians, {hidden:.0%} transparent to one camera"
    )
    del raw
    compactor = Compactor(example.capture, range(views), settings)
    splat = compactor.compact(example, example.cameras)
    print(f"compacted  {example.score(splat, 0.0):.2f} dB, {len(splat):,} Gaussians")
    refinement = Refinement(splat, example.capture, settings.steps, compactor.near)
    for _ in range(settings.steps):
        refinement.step()
    print(f"refined    {example.score(refinement.splat, 0.0):.2f} dB, {settings.steps} steps")


if __name__ == "__main__":
    tyro.cli(main)
