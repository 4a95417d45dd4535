"""From videos or bare photos to their poses, and on to a page: python -m benchmarks.footage --help"""

import json
from pathlib import Path

import tyro

from benchmarks.measuring import row, timed
from mvp_nerfstudio.capture.solving import LISTING


def main(sources: list[Path], /, *, work: Path, page: bool = False) -> None:
    """Time the stock commands, as whole processes.

    Args:
        sources: Videos, or folders of photos.
        work: A new folder for the results.
        page: After the poses, train with the packaged weights and export a page.
    """
    for number, source in enumerate(sources):
        (folder := work / str(number)).mkdir(parents=True)
        cost = timed(["ns-mvp", "poses", source, folder / "scene"], folder / "poses.log")
        listing = json.loads((folder / "scene" / LISTING).read_text())
        row(f"poses of {source}", *cost, f"{len(listing['frames'])} of {listing['photos_found']}")
        if page:
            train = ["ns-train", "mvp", "--data", folder / "scene", "--output-dir", folder]
            cost = timed([*train, "--pipeline.model.weights", "packaged"], folder / "train.log")
            (run,) = folder.glob("scene/mvp/*")
            row("  ns-train", *cost, str(json.loads((run / "summary.json").read_text())["held_out"]))
            export = ["ns-mvp", "export", "--load-config", run, "--output", folder / "scene.html"]
            row("  ns-mvp export", *timed(export, folder / "export.log"))


if __name__ == "__main__":
    tyro.cli(main)
