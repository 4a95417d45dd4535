"""Solving the poses of some footage: what is tried, what the user is told, and the capture that is written."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pycolmap
import torch

from mvp_nerfstudio.capture.solving import LISTING, Footage
from mvp_nerfstudio.capture.solving.mapping import QUICK, THOROUGH, Mapper, Solution, calibrated
from mvp_nerfstudio.capture.solving.shots import Shot, from_photos, from_videos
from mvp_nerfstudio.files import write_json
from mvp_nerfstudio.geometry.cameras import flip_opengl
from mvp_nerfstudio.report import MVPError, console

# With this share of the pictures posed, nothing more is tried.
COMPLETE = 0.97
# Starting again takes minutes for many pictures, so there this share will do.
GOOD, MANY = 0.9, 120
# Fewer than this share, or than three, are not worth a splat.
USABLE, MIN_PICTURES = 0.3, 3
MIN_FEATURES = 30
# In a picture's long side. A turning camera leaves less than this: the noise, and the lens's distortion.
MIN_PARALLAX = 0.002
POINTS = "sparse_pc.ply"

WALK = "Walk around the subject, or sideways past it, and keep it in view."
OVERLAP = "Move slowly, in good light, so that each view shares most of its picture with the last."
TEXTURE = "Film in good light and in focus, with things in view that have a pattern. Bare walls and sky give no hold."


def _solution(shots: Sequence[Shot], source: Path, folder: Path, scratch: Path) -> Solution:
    best = Solution.best_of([])
    for effort in (QUICK, THOROUGH):
        is_last = effort is THOROUGH
        mapper = Mapper(shots, folder, scratch / str(effort.side), effort)
        if sum(count >= MIN_FEATURES for count in mapper.feature_counts) < max(MIN_PICTURES, USABLE * len(shots)):
            if is_last:
                raise MVPError(f"The pictures of {source} are blank, dark or blurred: most show no detail. {TEXTURE}")
            continue
        mapper.match_likely_pairs()
        if (parallax := mapper.parallax()) is not None and parallax < MIN_PARALLAX:
            raise MVPError(f"{source} shows no depth: the camera stood still, or only turned on one spot. {WALK}")
        if parallax is not None:
            found = mapper.all_at_once()
            if found and len(found) < COMPLETE * len(shots):
                found = max(found, mapper.one_by_one(found), key=len)
            if is_last and len(found) < GOOD * len(shots):
                found = max(found, mapper.one_by_one(), key=len)
            best = max(found, best, key=len)
        if len(best) >= (GOOD if len(shots) > MANY else COMPLETE) * len(shots):
            break
        if not is_last:
            console.print(
                f"Only {len(best)} of the {len(shots)} pictures hold together. Trying again with more detail."
            )
    return best


def _named(shots: Sequence[Shot], posed: set[int]) -> str:
    """Those that are not posed, with the longer stretches by their ends."""
    stretches = (
        [shot.origin for _, shot in group]
        for found, group in groupby(enumerate(shots), lambda each: each[0] in posed)
        if not found
    )
    return ", ".join(f"{names[0]} to {names[-1]}" if len(names) > 3 else ", ".join(names) for names in stretches)


def _entry(shot: Shot, image: pycolmap.Image) -> dict[str, Any]:
    pose = torch.eye(4, dtype=torch.float64)
    pose[:3] = torch.tensor(image.cam_from_world().inverse().matrix())
    focal, cx, cy, k1 = image.camera.params.tolist()
    lens = {"w": shot.size[0], "h": shot.size[1], "fl_x": focal, "fl_y": focal, "cx": cx, "cy": cy, "k1": k1}
    mask = {"mask_path": f"masks/{shot.name}.png"} if shot.masked else {}
    return {"file_path": f"images/{shot.name}", **mask, **lens, "transform_matrix": flip_opengl(pose).tolist()}


def solve(footage: Footage, digest: str, folder: Path) -> None:
    """Write the capture into an empty folder, in the layout of ns-process-data."""
    source = footage.source
    shots = list(
        from_photos(footage.photos, footage.masks, folder) if footage.photos else from_videos(footage.videos, folder)
    )
    if len(shots) < MIN_PICTURES:
        if footage.videos:
            raise MVPError(
                f"Nothing moves in {source}: the camera stood still, or the frames are blank. {WALK} {TEXTURE}"
            )
        raise MVPError(f"Poses take at least {MIN_PICTURES} photos, and {source} has {len(shots)}. Take 20 or more.")
    pycolmap.logging.minloglevel = pycolmap.logging.FATAL
    with TemporaryDirectory(dir=folder) as scratch:
        solution = _solution(shots, source, folder, Path(scratch))
    kind, left_out = "frames" if footage.videos else "photos", _named(shots, solution.posed)
    if len(solution) < max(MIN_PICTURES, USABLE * len(shots)):
        raise MVPError(
            f"Only {len(solution)} of the {len(shots)} {kind} of {source} fit together. They overlap too little, "
            f"or the scene moves, shines or repeats itself. {OVERLAP} {TEXTURE}"
        )
    model = calibrated(solution)
    model.extract_colors_for_all_images(folder / "images")
    model.export_PLY(folder / POINTS)
    for shot in (shot for number, shot in enumerate(shots) if number not in solution.posed):
        (folder / "images" / shot.name).unlink()
    frames = [_entry(shots[number], model.images[number + 1]) for number in sorted(solution.posed)]
    listing = {"camera_model": "OPENCV", "ply_file_path": POINTS, "frames": frames}
    write_json(folder / LISTING, {"solved_from": digest, "photos_found": len(footage.photos or shots), **listing})
    console.print(f"Posed {len(solution)} of {len(shots)} {kind}." + f" Left out: {left_out}." * bool(left_out))
    if len(solution) < GOOD * len(shots):
        console.print(f"What only those show will be missing. {OVERLAP}")
