"""The paper's evaluation: every 8th frame is a target, and the raw Gaussians of some of the rest are drawn on white."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from time import perf_counter

import torch
from rich.table import Table
from skimage.metrics import structural_similarity

from mvp_nerfstudio.capture.finding import find_scenes
from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.capture.layouts import capture_name, read_listing
from mvp_nerfstudio.capture.layouts.listing import Listing, read_frames
from mvp_nerfstudio.capture.reading import Reader
from mvp_nerfstudio.capture.selection import cover
from mvp_nerfstudio.evaluation.lpips import lpips
from mvp_nerfstudio.evaluation.metrics import psnr
from mvp_nerfstudio.files import write_json
from mvp_nerfstudio.geometry.cameras import canonical_frame
from mvp_nerfstudio.network.config import RELEASED_SIZE
from mvp_nerfstudio.network.feeding import stretched
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.render import drawing_device, near_plane, render
from mvp_nerfstudio.report import MVPError, console, one_line, quiet
from mvp_nerfstudio.settings import LIMITS, check_choices
from mvp_nerfstudio.stereo.orientation import follows_exif

TARGET_EVERY = 8
COLUMNS = {"psnr": ".2f", "ssim": ".3f", "lpips": ".3f", "seconds": ".3g"}


def _every_frame(listing: Listing) -> Capture:
    frames = read_frames(listing)
    to_canonical = canonical_frame(torch.stack([frame.camera.camera_to_world for frame in frames]))
    placed = [replace(frame, camera=frame.camera.moved(to_canonical)) for frame in frames]
    reader = Reader.of(frames, turned=follows_exif(frames))
    return reader.capture(placed, LIMITS["resolution"][1], torch.device("cpu"))


def _read_inputs(path: Path) -> dict[str, dict[str, list[int]]]:
    try:
        return {scene["scene_name"]: scene for scene in json.loads(path.read_bytes())}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise MVPError(f"{path} could not be read as the authors' list of input frames ({one_line(error)}).") from error


def choose_inputs(capture: Capture, views: int) -> list[int]:
    """Frames that are no targets and cover the capture, in its order."""
    others = [frame for frame in range(len(capture)) if frame % TARGET_EVERY]
    return sorted(others[index] for index in cover(capture.poses[others], views))


@torch.no_grad()
def _scores(network: MVPNetwork, capture: Capture, inputs: list[int], size: tuple[int, int]) -> dict[str, float]:
    height, width = sorted(size)
    views = stretched(capture, inputs, network.config, height, width).to(network.device)
    with quiet():
        # A GPU's first call at any size plans and compiles.
        if network.device.type == "cuda":
            network(views)
        start = perf_counter()
        gaussians = network(views)
    getattr(torch, network.device.type).synchronize()
    seconds, near, background = (
        perf_counter() - start,
        near_plane(capture.poses[inputs]),
        network.predictor.background(views),
    )
    gaussians, scores = gaussians.to(drawing_device(network.device)), []
    for frame in range(0, len(capture), TARGET_EVERY):
        target = stretched(capture, [frame], network.config, height, width)
        image = render(gaussians, target.cameras[0], near).over(background).clamp(0, 1)
        photo = target.images[0].to(image)
        pair = image.cpu().numpy(), photo.cpu().numpy()
        structure = structural_similarity(*pair, win_size=11, gaussian_weights=True, channel_axis=0, data_range=1.0)
        scores.append({"psnr": psnr(image, photo), "ssim": float(structure), "lpips": lpips(image, photo)})
    return _means(scores) | {"seconds": seconds}


def _means(rows: Sequence[dict]) -> dict[str, float]:
    return {name: fmean(row[name] for row in rows) for name in COLUMNS if rows[0].get(name) is not None}


def evaluate(
    data: Path,
    counts: Sequence[int],
    weights: str,
    size: tuple[int, int] | None,
    inputs: Path | None,
    output: Path | None,
) -> None:
    for views in counts:
        check_choices({"num_views": views})
    for side in size or ():
        check_choices({"input_resolution": side})
    scenes, listed = find_scenes(data), None if inputs is None else _read_inputs(inputs)
    network, results = MVPNetwork.from_pretrained(weights), {views: dict[str, dict[str, float]]() for views in counts}
    network.fast_kernels, size = True, size or network.config.stretched_to or RELEASED_SIZE
    for scene in scenes:
        listing = read_listing(scene)
        capture = _every_frame(listing)
        name = listing.meta.get("scene_name", capture_name(scene))
        if listed is not None and "w2c" not in listing.entries[0]:
            raise MVPError(f"{inputs} numbers the frames of an opencv_cameras.json, and {scene} has none.")
        for views in counts:
            key = f"fold_{TARGET_EVERY}_kmeans_{views}_input"
            chosen = choose_inputs(capture, views) if listed is None else sorted(listed.get(name, {}).get(key, []))
            if listed is not None and (
                not chosen or len(capture) != len(listing.entries) or chosen[-1] >= len(capture)
            ):
                raise MVPError(f"{inputs} has no {key} that fits {scene}. Are all of its photos there?")
            if len(chosen) < views:
                console.print(
                    f"{scene} has only {len(chosen)} frames to take as inputs, so it is left out at {views} views."
                )
                continue
            results[views][str(scene)] = scores = _scores(network, capture, chosen, size)
            console.print(f"{scene}, {views} views: {scores['psnr']:.2f} dB")
            if output is not None:
                write_json(output, results)
        capture.forget()
    if not any(results.values()):
        raise MVPError(f"No scene in {data} has frames enough. Ask for fewer --views.")
    table = Table("views", "scenes", "PSNR", "SSIM", "LPIPS", "seconds", box=None)
    for views, scored in results.items():
        means = _means(list(scored.values())) if scored else {}
        table.add_row(
            str(views),
            str(len(scored)),
            *(format(means[name], form) if name in means else "-" for name, form in COLUMNS.items()),
        )
    console.print(table)
