"""A run's splat as a file to publish."""

from pathlib import Path

import torch
import yaml
from nerfstudio.utils.eval_utils import eval_setup

from mvp_nerfstudio.geometry.rotations import Similarity
from mvp_nerfstudio.plugin.model import NOT_EXPORTABLE, RawModel
from mvp_nerfstudio.plugin.pipeline import MVPPipeline
from mvp_nerfstudio.report import MVPError, console, one_line
from mvp_nerfstudio.settings import check_choices
from mvp_nerfstudio.splat.formats import check_format, write_splat
from mvp_nerfstudio.splat.thinning import thinned

# In a run z is up. Viewers take a splat file's y as down.
UPRIGHT = Similarity(torch.tensor([[1, 0, 0], [0, 0, -1], [0, 1, 0]]).double(), torch.zeros(3).double(), 1.0)


def export(config: Path, output: Path, budget: int | None, *, upright: bool) -> None:
    check_format(output)
    check_choices({"max_gaussians": budget})
    try:
        pipeline = eval_setup(config, test_mode="inference")[1]
    except (OSError, UnicodeError, AssertionError, AttributeError, yaml.YAMLError) as error:
        raise MVPError(
            f"{config} could not be opened ({one_line(error)}). Give --load-config a run's config.yml."
        ) from error
    if not isinstance(pipeline, MVPPipeline):
        raise MVPError(f"{config} is not a run of mvp or mvp-network.")
    if isinstance(pipeline.model, RawModel):
        raise MVPError(NOT_EXPORTABLE)
    splat, cameras = pipeline.model.splat, pipeline.datamanager.train_dataset.capture.cameras
    if budget is not None:
        splat = thinned(splat, cameras, budget, pipeline.model.near)
    change = UPRIGHT if upright else pipeline.datamanager.capture_to_run().inverse()
    write_splat(splat, output, change, cameras, pipeline.model.near)
    console.print(f"Wrote {len(splat):,} Gaussians to {output} ({output.stat().st_size / 1e6:.1f} MB)")
