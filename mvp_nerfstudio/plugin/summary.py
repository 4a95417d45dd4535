"""What a run says and shows when it ends."""

import shlex
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from nerfstudio.utils.colormaps import apply_float_colormap
from PIL import Image

from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.capture.selection import cover
from mvp_nerfstudio.evaluation.metrics import picture_scores
from mvp_nerfstudio.files import replacing
from mvp_nerfstudio.plugin.cameras import to_host
from mvp_nerfstudio.plugin.datamanager import MVPDataManager
from mvp_nerfstudio.plugin.model import MVPModel
from mvp_nerfstudio.report import MVPError, console

CONTACT_SHEET = "contact_sheet.jpg"
SHEET_FRAMES, SHEET_SIDE = 6, 480
# ns-eval scores them all.
SCORED_FRAMES = 24


def _write_contact_sheet(model: MVPModel, capture: Capture, frames: list[int], run_dir: Path) -> None:
    """A row for each of a few of the frames: the photo, the render, and its depth from near (red) to far (blue)."""
    rows = []
    for index in sorted(frames[place] for place in cover(capture.poses[frames], SHEET_FRAMES)):
        camera, photo = capture.frame(index, SHEET_SIDE)
        outputs = {name: image.cpu() for name, image in model.get_outputs_for_camera(to_host([camera])[0]).items()}
        closeness = 1 / outputs["depth"]
        depth = apply_float_colormap((closeness / closeness.quantile(0.98)).clamp(0, 1).nan_to_num(), "turbo")
        rows.append(torch.cat([photo.image.permute(1, 2, 0).cpu(), outputs["rgb"], depth], dim=1))
    width = max(row.shape[1] for row in rows)
    sheet = Photo.of(torch.cat([F.pad(row, (0, 0, 0, width - row.shape[1])) for row in rows]).permute(2, 0, 1))
    with replacing(run_dir / CONTACT_SHEET) as file:
        Image.fromarray(sheet.pixels.permute(1, 2, 0).numpy()).save(file, "JPEG", quality=90)


def _mean_scores(model: MVPModel, capture: Capture, frames: list[int]) -> dict[str, float]:
    scores = []
    for index in frames:
        camera, photo = capture.frame(index, capture.long_side)
        image = model.get_outputs_for_camera(to_host([camera])[0])["rgb"].permute(2, 0, 1).to(capture.device)
        scores.append(picture_scores(image, photo.image, None if photo.mask is None else photo.counted))
    return {name: fmean(each[name] for each in scores) for name in scores[0]} | {"frames": len(frames)}


def review(model: MVPModel, manager: MVPDataManager, run_dir: Path) -> dict[str, float] | None:
    """Draw the contact sheet, and score the held-out frames. Without any, the sheet shows training frames."""
    trained_on, capture = set(manager.train_dataset.image_filenames), manager.eval_dataset.capture
    frames = [index for index, path in enumerate(manager.eval_dataset.image_filenames) if path not in trained_on]
    if frames := frames[:: 1 + (len(frames) - 1) // SCORED_FRAMES or 1]:
        try:
            scores = _mean_scores(model, capture, frames)
        except MVPError as error:
            console.print(f"The held-out frames are not scored. {error}")
        else:
            _write_contact_sheet(model, capture, frames, run_dir)
            return scores
    capture = manager.train_dataset.capture
    _write_contact_sheet(model, capture, list(range(len(capture))), run_dir)
    return None


def _photos_line(photos: dict[str, Any]) -> str:
    line = "Photos    {found} found, {posed} posed, {used} used, {held_out} held out".format(**photos)
    others = {"left out for their poses": photos["left_out"], "in no split": photos["in_no_split"]}
    return line + "".join(f", {len(names)} {fate}" for fate, names in others.items() if names)


def print_summary(record: dict[str, Any], held_out: dict[str, float] | None, run_dir: Path, *, raw: bool) -> None:
    source, (width, height) = record["weights"]["source"], record["input_size"]
    note = " (not the paper's model)" if source == "packaged" else ""
    scores = ", ".join(f"{value:.1f} dB after {phase}" for phase, value in record["psnr"].items())
    form = "{psnr:.2f} dB, {psnr_matched:.2f} dB with exposure matched, SSIM {ssim:.3f} (on {frames} frames)"
    unseen = form.format(**held_out) if held_out else "no frames, so the pictures are of training frames"
    config = f"--load-config {shlex.quote(str(run_dir / 'config.yml'))}"
    export = f"ns-export gaussian-splat {config} --output-dir {shlex.quote(str(run_dir))}"
    publish = f"ns-mvp export {config} --output {shlex.quote(str(run_dir / 'scene.html'))}"
    lines = [
        "",
        *([_photos_line(record["photos"])] if "photos" in record else []),
        f"Weights   {source}{note}, sha256 {record['weights']['sha256'][:12]}",
        *([f"          because {why}"] if (why := record.get("weights_reason")) else []),
        f"Views     {len(record['inputs'])} at {width}x{height}",
        f"Splat     {record['gaussians']:,} Gaussians, {'raw' if raw else str(record['steps']) + ' refinement steps'}",
        f"Seconds   {record['seconds']:.1f} after start-up",
        f"Training  {scores} (on samples of the training frames)",
        f"Held out  {unseen}",
        f"Pictures  {run_dir / CONTACT_SHEET}",
        *([f"Warning   {doubt}"] if (doubt := record.get("poses", {}).get("doubt")) else []),
        "",
        "Next:",
        f"  ns-viewer {config}",
        *([f"  ns-eval {config}"] if raw else [f"  {export}", f"  {publish}"]),
    ]
    console.print("\n".join(lines))
