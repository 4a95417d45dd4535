"""The stock commands on a procedural capture, each a process of its own: python -m benchmarks.commands --help"""

import subprocess
import sys
import tempfile
from pathlib import Path

import tyro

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


@quiet()
def main(sizes: tuple[Size, ...] = ("small", "large"), paper_views: tuple[int, ...] = (16,)) -> None:
    """Start-up is included.

    Args:
        sizes: The captures.
        paper_views: The last capture is also made with a network of the paper's size, from each of these view counts.
    """
    row("importing the plugin", float(subprocess.check_output([sys.executable, "-c", IMPORT])))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def run(title: str, *command: object) -> None:
            row(title, *timed(list(command), folder / "log"))

        def train(title: str, size: str, *options: object) -> None:
            run(title, "ns-train", "mvp", "--data", folder / size, "--output-dir", folder / "runs", *options)

        run("ns-export --help", "ns-export", "--help")
        for size in sizes:
            frames, height, width = SIZES[size]
            write_capture(folder / size, "room", frames, height, width, seed=5)
            config = "--load-config", folder / "runs" / size / "mvp" / "run" / "config.yml"
            title = f"ns-train mvp, {frames} photos of {width}x{height}"
            train(title, size, "--timestamp", "run", "--pipeline.model.weights", "packaged")
            run("  ns-export gaussian-splat", "ns-export", "gaussian-splat", *config, "--output-dir", folder)
            for kind in ("ply", "spz", "sog"):
                run(f"  ns-mvp export, .{kind}", "ns-mvp", "export", *config, "--output", folder / f"splat.{kind}")
            run("  ns-eval", "ns-eval", *config, "--output-path", folder / "eval.json")
            run("  ns-render dataset", "ns-render", "dataset", *config, "--output-path", folder / "pictures")
        stand_in().save(folder / "paper.safetensors")
        for views in paper_views:
            options = (
                "--pipeline.model.weights",
                folder / "paper.safetensors",
                "--pipeline.datamanager.num-views",
                views,
            )
            train(f"ns-train mvp with the paper's sizes, {views} views", sizes[-1], *options)


if __name__ == "__main__":
    tyro.cli(main)
