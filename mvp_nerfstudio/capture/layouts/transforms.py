"""The JSON layouts: those of ns-process-data, instant-ngp, Blender and Long-LRM."""

import json
from dataclasses import replace
from pathlib import Path

import torch

from mvp_nerfstudio.capture.layouts.entries import FOCAL_KEYS, Entry
from mvp_nerfstudio.capture.layouts.listing import Listing, by_name
from mvp_nerfstudio.geometry.cameras import flip_opengl
from mvp_nerfstudio.report import MVPError, one_line

SPLITS = ("train", "val", "test")


def _from_long_lrm(entry: Entry) -> Entry:
    pose, singular = torch.linalg.inv_ex(torch.tensor(entry["w2c"], dtype=torch.float64))
    matrix = flip_opengl(pose * (torch.nan if singular else 1)).tolist()
    return entry | {"fl_x": entry["fx"], "fl_y": entry["fy"], "transform_matrix": matrix}


def _entry(shared: Entry, frame: Entry) -> Entry:
    """As in instant-ngp, a frame's own focal length on either axis replaces the shared ones on both."""
    own = any(frame.get(key) for key in FOCAL_KEYS)
    return {key: value for key, value in shared.items() if not (own and key in FOCAL_KEYS)} | frame


def _read_file(path: Path) -> Listing:
    try:
        meta = json.loads(path.read_bytes())
        entries = [_entry(meta, frame) for frame in meta.pop("frames")]
        ordered = by_name(entries)
        # Long-LRM lists its frames in capture order, which their names need not follow.
        entries = list(map(_from_long_lrm, entries)) if entries and "w2c" in entries[0] else ordered
        splits = {
            split: list(map(str, meta[key])) for split in SPLITS if meta.get(key := f"{split}_filenames") is not None
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError, ArithmeticError, RuntimeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else one_line(error)
        raise MVPError(
            f"{path} could not be read as a list of frames ({cause}). Mend it, or write it again."
        ) from error
    return Listing(path, path.parent, entries, splits, meta)


def read(path: Path) -> Listing:
    listing = _read_file(path)
    if path.name != "transforms_train.json":
        return listing
    # Blender's layout has a file for each split.
    files = {split: path.with_name(f"transforms_{split}.json") for split in SPLITS[1:]}
    parts = {"train": listing.entries} | {
        split: _read_file(file).entries for split, file in files.items() if file.exists()
    }
    if len(parts) == 1:
        return listing
    entries = {entry["file_path"]: entry for part in parts.values() for entry in part}
    splits = {split: [entry["file_path"] for entry in part] for split, part in parts.items()}
    return replace(listing, entries=list(entries.values()), splits=splits)
