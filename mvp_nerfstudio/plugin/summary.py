"""What a run says when it ends."""

import shlex
from pathlib import Path
from typing import Any

from mvp_nerfstudio.report import console


def print_summary(record: dict[str, Any], run_dir: Path, *, raw: bool) -> None:
    source, (width, height) = record["weights"]["source"], record["input_size"]
    note = " (not the paper's model)" if source == "packaged" else ""
    scores = ", ".join(f"{value:.1f} dB after {phase}" for phase, value in record["psnr"].items())
    config = f"--load-config {shlex.quote(str(run_dir / 'config.yml'))}"
    export = f"ns-export gaussian-splat {config} --output-dir {shlex.quote(str(run_dir))}"
    lines = [
        "",
        f"Weights   {source}{note}, sha256 {record['weights']['sha256'][:12]}",
        f"Views     {len(record['inputs'])} at {width}x{height}",
        f"Splat     {record['gaussians']:,} Gaussians, {'raw' if raw else str(record['steps']) + ' refinement steps'}",
        f"Seconds   {record['seconds']:.1f} after start-up",
        f"PSNR      {scores} (on samples of the training frames)",
        "",
        "Next:",
        f"  ns-viewer {config}",
        f"  {'ns-eval ' + config if raw else export}",
    ]
    console.print("\n".join(lines))
