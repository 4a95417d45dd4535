"""The stock commands on a procedural capture, each a process of its own: python -m benchmarks.commands --help"""

import compileall
import json
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import tyro
from PIL import Image

import mvp_nerfstudio
from benchmarks.full_size import stand_in
from benchmarks.measuring import row, timed
from benchmarks.stages import SIZES, Size
from mvp_nerfstudio.report import quiet
from mvp_nerfstudio.training.procedural.capture import write_capture

# What nerfstudio has loaded by the time it looks for plugins, and then ours.
IMPORT = """
import time, nerfstudio.plugins.registry as registry
registry.discover_methods = lambda: ({}, {})
import nerfstudio.configs.method_configs
start = time.perf_counter()
import mvp_nerfstudio.plugin.methods
print(time.perf_counter() - start)
"""


def lengthened(source: Path, folder: Path, frames: int, long_side: int) -> Path:
    """A capture that lists the source's photos, as JPEG files of that size, over and over."""
    meta = json.loads((source / "transforms.json").read_text())
    factor, own = long_side / meta["w"], meta["frames"]
    meta |= {key: meta[key] * factor for key in ("fl_x", "fl_y", "cx", "cy", "w", "h")}
    folder.mkdir()
    for number, frame in enumerate(own):
        Image.open(source / frame["file_path"]).resize((round(meta["w"]), round(meta["h"]))).save(
            folder / f"{number}.jpg", quality=92
        )
    meta["frames"] = [
        own[n * len(own) // frames] | {"file_path": f"{n * len(own) // frames}.jpg"} for n in range(frames)
    ]
    (folder / "transforms.json").write_text(json.dumps(meta))
    return folder


@quiet()
def main(sizes: tuple[Size, ...] = ("small", "large"), paper_views: tuple[int, ...] = (16,), many: int = 0) -> None:
    """Start-up is included.

    Args:
        sizes: The captures to take through every command.
        paper_views: View counts for runs with a network of the paper's size, at 960x544.
        many: Also a short run on a capture of this many 4K photos.
    """
    compileall.compile_dir(Path(mvp_nerfstudio.__file__).parent, quiet=1)
    row(
        "importing the plugin",
        float(subprocess.check_output([sys.executable, "-c", IMPORT], stderr=subprocess.DEVNULL)),
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        @cache
        def capture(size: Size) -> Path:
            write_capture(folder / size, "room", *SIZES[size], seed=5)
            return folder / size

        def run(title: str, *command: object) -> None:
            row(title, *timed(list(command), folder / "log"))

        def train(title: str, data: Path, weights: object, *options: object) -> None:
            place = "--output-dir", folder / "runs"
            run(title, "ns-train", "mvp", "--data", data, *place, "--pipeline.model.weights", weights, *options)

        run("ns-export --help", "ns-export", "--help")
        for size in sizes:
            train("ns-train mvp, {0} photos of {2}x{1}".format(*SIZES[size]), capture(size), "packaged")
            config = "--load-config", max(folder.glob(f"runs/{size}/mvp/*/config.yml"))
            run("  ns-export gaussian-splat", "ns-export", "gaussian-splat", *config, "--output-dir", folder)
            for kind in ("ply", "spz", "sog", "html"):
                run(f"  ns-mvp export, .{kind}", "ns-mvp", "export", *config, "--output", folder / f"splat.{kind}")
            run("  ns-eval", "ns-eval", *config, "--output-path", folder / "eval.json")
            run("  ns-render dataset", "ns-render", "dataset", *config, "--output-path", folder / "pictures")
        if many:
            data = lengthened(capture("large"), folder / "many", many, 3840)
            train(f"ns-train mvp, {many:,} photos in 4K, 100 steps", data, "packaged", "--max-num-iterations", 100)
        for views in paper_views:
            stand_in().save(weights := folder / "paper.safetensors")
            data = lengthened(capture("large"), folder / f"paper-{views}", max(64, views * 9 // 8), 960)
            train(
                f"ns-train mvp with the paper's sizes, {views} views",
                data,
                weights,
                "--pipeline.datamanager.num-views",
                views,
            )


if __name__ == "__main__":
    tyro.cli(main)
