"""Default runs of the stock commands on real captures: python -m benchmarks.captures --help"""

import json
import random
import subprocess
import sys
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import tyro

from benchmarks.measuring import timed
from mvp_nerfstudio.geometry.rotations import quat_to_matrix
from mvp_nerfstudio.settings import Quality

Variant = Literal["plain", "moved", "renamed", "both"]


def disguise(folder: Path, variant: Variant) -> np.ndarray:
    """Rotate, shift and scale the capture, or shuffle its names. Returns the change of frame."""
    meta, change = json.loads((folder / "transforms.json").read_text()), np.eye(4)
    if variant in ("moved", "both"):
        change[:3] = np.c_[37 * quat_to_matrix(torch.tensor([0.3, -0.8, 0.4, 0.6]).double()).numpy(), [500, -200, 90]]
        for frame in meta["frames"]:
            pose = change @ frame["transform_matrix"]
            pose[:3, :3] /= 37
            frame["transform_matrix"] = pose.tolist()
        meta.pop("ply_file_path", None)
    if variant in ("renamed", "both"):
        for frame, number in zip(
            meta["frames"], random.Random(0).sample(range(10**6), len(meta["frames"])), strict=True
        ):
            (folder / frame["file_path"]).rename(folder / f"images/{number}.png")
            frame["file_path"] = f"images/{number}.png"
        names = [frame["file_path"] for frame in meta["frames"]]
        meta |= {"train_filenames": names, "val_filenames": names[:1], "test_filenames": names[:1]}
    (folder / "transforms.json").write_text(json.dumps(meta))
    return change


def main(
    captures: list[Path],
    /,
    *,
    scorer: Path,
    work: Path,
    long_side: int = 480,
    variant: Variant = "plain",
    quality: Quality = "default",
    match_exposure: bool = False,
) -> None:
    """Split each capture, train, export, and score the exported file on the frames left out.

    Args:
        captures: Folders in the layout of ns-process-data.
        scorer: A script with `split CAPTURE OUT` and `score CAPTURE PLY --transform JSON --pictures DIR` actions.
        work: A folder for the runs.
        long_side: The photos' size, for training and scoring.
        variant: How to disguise the capture first.
        quality: The level to run at.
        match_exposure: Off is the protocol of published scores.
    """
    for capture in captures:
        folder, size = (
            work / f"{capture.name}-{long_side}-{variant}-{quality}{'-matched' * match_exposure}",
            ["--long-side", str(long_side)],
        )
        data = folder / "data"
        subprocess.run([sys.executable, scorer, "split", capture, data, *size], check=True)
        change = disguise(data, variant)
        train = ["ns-train", "mvp", "--data", data, "--output-dir", folder / "outputs"]
        train += ["--quality", quality, "--pipeline.model.match-exposure", match_exposure]
        seconds, memory = timed([*train, "--pipeline.model.weights", "packaged"], folder / "train.log")
        run = max(folder.glob("outputs/data/mvp/*"))
        export = ["ns-export", "gaussian-splat", "--load-config", run / "config.yml", "--output-dir", folder]
        export_seconds, _ = timed(export, folder / "export.log")

        # The scorer knows the capture as it was, so the disguise joins the run's own change of frame.
        moved, scale = json.loads((run / "dataparser_transforms.json").read_text()), np.linalg.det(change) ** (1 / 3)
        joined = {"transform": (moved["transform"] @ change / scale).tolist(), "scale": moved["scale"] * scale}
        (folder / "transform.json").write_text(json.dumps(joined))
        options = ["--transform", folder / "transform.json", "--pictures", folder / "pictures", *size]
        score = subprocess.check_output(
            [sys.executable, scorer, "score", capture, folder / "splat.ply", *options], text=True
        )
        print(f"{folder.name}: {score.strip()}")
        print(f"  ns-train {seconds:.0f} s, {memory / 2**30:.1f} GiB; ns-export {export_seconds:.0f} s", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
