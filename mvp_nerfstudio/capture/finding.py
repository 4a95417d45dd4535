"""Finding the captures of a data set."""

import os
from pathlib import Path

from mvp_nerfstudio.capture.layouts import JSON_NAMES, TWINS, llff, record3d
from mvp_nerfstudio.report import MVPError, console

# A folder that holds one of these is a capture, whether or not it can be read.
MARKS = {*JSON_NAMES, "images", "sparse", "colmap", llff.FILENAME}


def _listed(path: Path) -> list[Path]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise MVPError(f"{path} could not be read as a list of captures in UTF-8 ({error}).") from error
    scenes = [path.parent / line.strip() for line in lines if line.strip()]
    for scene in scenes:
        if not scene.exists():
            raise MVPError(f"{path} lists {scene}, which does not exist. Paths are relative to the list.")
    return scenes


def _under(folder: Path) -> list[Path]:
    try:
        entries = {entry.name: entry.is_dir() for entry in os.scandir(folder) if not entry.name.startswith(".")}
    except OSError as error:
        raise MVPError(f"{folder} could not be searched for captures ({error}).") from error
    if set(TWINS) <= set(entries):
        return [folder / TWINS[0]]
    if MARKS & set(entries) or record3d.find_metadata(folder):
        return [folder]
    if not any(entries.values()):
        console.print(f"There is no capture in {folder}.")
    return [scene for name in sorted(entries) if entries[name] for scene in _under(folder / name)]


def find_scenes(path: Path) -> list[Path]:
    """One capture, those anywhere under a folder, or those that a text file lists, one a line."""
    scenes = [path] if path.suffix.lower() == ".json" else _listed(path) if path.is_file() else _under(path)
    if not scenes:
        raise MVPError(f"{path} holds no captures. Give a capture, a folder or a list of them, or the word procedural.")
    return scenes
