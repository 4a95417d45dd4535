"""What a run says and shows when it ends."""

import shlex
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from nerfstudio.utils.colormaps import apply_float_colormap
from PIL import Image

from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.capture.selection import cover
from mvp_nerfstudio.files import replacing
from mvp_nerfstudio.plugin.cameras import to_host
from mvp_nerfstudio.plugin.model import MVPModel
from mvp_nerfstudio.report import console

CONTACT_SHEET = "contact_sheet.jpg"
SHEET_FRAMES, SHEET_SIDE = 6, 480


def write_contact_sheet(model: MVPModel, capture: Capture, run_dir: Path) -> None:
    """A row for each of a few training frames: the photo, the render, and its depth from near (red) to far (blue)."""
    rows = []
    for index in sorted(cover(capture.poses, SHEET_FRAMES)):
        camera, photo = capture.frame(index, SHEET_SIDE)
        outputs = {name: image.cpu() for name, image in model.get_outputs_for_camera(to_host([camera])[0]).items()}
        closeness = 1 / outputs["depth"]
        depth = apply_float_colormap((closeness / closeness.quantile(0.98)).clamp(0, 1).nan_to_num(), "turbo")
        rows.append(torch.cat([photo.image.permute(1, 2, 0).cpu(), outputs["rgb"], depth], dim=1))
    width = max(row.shape[1] for row in rows)
    sheet = Photo.of(torch.cat([F.pad(row, (0, 0, 0, width - row.shape[1])) for row in rows]).permute(2, 0, 1))
    with replacing(run_dir / CONTACT_SHEET) as file:
        Image.fromarray(sheet.pixels.permute(1, 2, 0).numpy()).save(file, "JPEG", quality=90)


def print_summary(record: dict[str, Any], run_dir: Path, *, raw: bool) -> None:
    source, (width, height) = record["weights"]["source"], record["input_size"]
    note = " (not the paper's model)" if source == "packaged" else ""
    scores = ", ".join(f"{value:.1f} dB after {phase}" for phase, value in record["psnr"].items())
    config = f"--load-config {shlex.quote(str(run_dir / 'config.yml'))}"
    export = f"ns-export gaussian-splat {config} --output-dir {shlex.quote(str(run_dir))}"
    publish = f"ns-mvp export {config} --output {shlex.quote(str(run_dir / 'splat.spz'))}"
    lines = [
        "",
        f"Weights   {source}{note}, sha256 {record['weights']['sha256'][:12]}",
        f"Views     {len(record['inputs'])} at {width}x{height}",
        f"Splat     {record['gaussians']:,} Gaussians, {'raw' if raw else str(record['steps']) + ' refinement steps'}",
        f"Seconds   {record['seconds']:.1f} after start-up",
        f"PSNR      {scores} (on samples of the training frames)",
        f"Pictures  {run_dir / CONTACT_SHEET}",
        *([f"Warning   {doubt}"] if (doubt := record.get("poses", {}).get("doubt")) else []),
        "",
        "Next:",
        f"  ns-viewer {config}",
        *([f"  ns-eval {config}"] if raw else [f"  {export}", f"  {publish}"]),
    ]
    console.print("\n".join(lines))
