"""What compaction costs on Gaussians that behave like the released model's: python -m benchmarks.compaction"""

import tyro

from mvp_nerfstudio.capture.selection import Viewpoints
from mvp_nerfstudio.geometry.gaussians import Gaussians
from mvp_nerfstudio.pipeline import Job
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.settings import default_settings
from tests.released_like import ReleasedLike


def main(views: int = 16, height: int = 544, width: int = 960) -> None:
    """Score held-out frames from the raw Gaussians, and after default compaction and refinement on the CPU."""
    example = ReleasedLike(views, height, width)
    settings = default_settings(example.capture, Viewpoints(example.capture.poses), MVPNetwork().predictor, "default")
    raw = Gaussians.cat(list(example))
    hidden = (raw.seen_from(example.held_out[1][0].centres).opacity_logits.sigmoid() < 0.01).float().mean()
    print(
        f"raw        {example.score(raw, 1.0):.2f} dB, {len(raw):,} Gaussians, {hidden:.0%} transparent to one camera"
    )
    del raw
    job = Job(example.capture, range(views), settings)
    splat = job.compact(example, example.cameras)
    print(f"compacted  {example.score(splat, 0.0):.2f} dB, {len(splat):,} Gaussians")
    print(f"refined    {example.score(job.refined(splat), 0.0):.2f} dB, {settings.steps} steps")


if __name__ == "__main__":
    tyro.cli(main)
