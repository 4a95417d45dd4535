"""The camera and the lens that an entry describes, in the vocabulary of transforms.json."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mvp_nerfstudio.capture.lenses import Lens, OtherLens
from mvp_nerfstudio.capture.photos import Header, fits
from mvp_nerfstudio.capture.reading import not_a_pinhole
from mvp_nerfstudio.geometry.cameras import Cameras, flip_opengl

Entry = dict[str, Any]

FOCAL_KEYS = ("x_fov", "y_fov", "fl_x", "fl_y", "camera_angle_x", "camera_angle_y")
DISTORTION = ("k1", "k2", "k3", "k4", "p1", "p2")
# The models that `Lens` holds, with COLMAP's parameters of each.
PERSPECTIVE = {"SIMPLE_PINHOLE": "", "PINHOLE": "", "SIMPLE_RADIAL": "k1", "RADIAL": "k1 k2", "OPENCV": "k1 k2 p1 p2"}
FISHEYE = {"SIMPLE_RADIAL_FISHEYE": "k1", "RADIAL_FISHEYE": "k1 k2", "OPENCV_FISHEYE": "k1 k2 k3 k4"}
# COLMAP's name for the lens of Project Aria's glasses.
ALIASES = {"FISHEYE624": "RAD_TAN_THIN_PRISM_FISHEYE"}
MAX_SIDE, MAX_COORDINATE = 10**6, 1e18
# A focal length lies between these multiples of the photo's long side, and the principal point within the second.
SHORTEST, LONGEST = 1e-2, 1e3


def colmap_camera(model: str) -> Any:
    """A pycolmap camera of that model, which knows its parameters."""
    import pycolmap

    if model == "INVALID" or model not in pycolmap.CameraModelId.__members__:
        raise ValueError(f"the camera model {model} is unknown, so the photos must be undistorted first")
    return pycolmap.Camera.create_from_model_name(0, model, 1.0, 1, 1)


def _focal_length(entry: Entry, axis: str, side: int) -> float | None:
    """By instant-ngp's order of preference."""
    if "ftheta_p0" in entry:
        return 1 / float(entry["ftheta_p1"])
    angle = math.radians(float(entry.get(f"{axis}_fov") or 0))
    if not angle and entry.get(f"fl_{axis}") is not None:
        return float(entry[f"fl_{axis}"])
    angle = angle or float(entry.get(f"camera_angle_{axis}") or 0)
    return side / 2 / math.tan(angle / 2) if angle else None


def _pose(entry: Entry) -> np.ndarray:
    # instant-ngp gives a rolling shutter two poses.
    listed = entry["transform_matrix_start" if "transform_matrix_start" in entry else "transform_matrix"]
    pose = np.array(listed, np.float64).reshape(-1, 4)
    pose = np.vstack([pose, [0, 0, 0, 1]]) if len(pose) == 3 else pose.reshape(4, 4)
    if np.isfinite(pose).all() and np.abs(pose).max() > MAX_COORDINATE:
        raise ValueError(f"its pose holds the number {np.abs(pose).max():.3g}")
    with np.errstate(all="ignore"):
        pose[3] = pose[3].round(3)
        # Some tools leave the scene's scale in the rotations.
        if np.isfinite(pose).all() and (volume := np.linalg.det(pose[:3, :3])) > 0:
            pose[:3, :3] /= np.cbrt(volume)
    return pose


def camera_of(entry: Entry, header: Header) -> Cameras:
    """In float64, and no larger than the photo."""
    width, height = (round(float(entry.get(key, side))) for key, side in zip("wh", header.size, strict=True))
    if not 0 < min(width, height) <= max(width, height) <= MAX_SIDE:
        raise ValueError(f"its size is {width}x{height}")
    fx, fy = _focal_length(entry, "x", width), _focal_length(entry, "y", height)
    if fx is None and fy is None:
        raise KeyError("fl_x")
    centre = float(entry.get("cx", width / 2)), float(entry.get("cy", height / 2))
    intrinsics = torch.tensor([fy if fx is None else fx, fx if fy is None else fy, *centre], dtype=torch.float64)
    if not (intrinsics[:2].min() > SHORTEST * (side := max(width, height)) and intrinsics.abs().max() < LONGEST * side):
        values = ", ".join(f"{value:.4g}" for value in intrinsics.tolist())
        raise ValueError(
            f"its focal lengths and principal point ({values}) are not in pixels of a {width}x{height} photo"
        )
    camera = Cameras(intrinsics, flip_opengl(torch.from_numpy(_pose(entry))), height, width)
    # The photo may have been made smaller since its pose was solved.
    for columns, rows in (header.size, header.size[::-1]):
        if columns < width and fits((columns, rows), height, width):
            return camera.resized(rows, columns)
    return camera


def _other_lens(entry: Entry, model: str) -> Lens:
    camera = colmap_camera(model)
    names = [camera.params_info.split(", ")[index] for index in camera.extra_params_idxs()]
    given = entry.get("colmap_params") or entry.get("distortion_params") or [entry[name] for name in names]
    if len(given) != len(names):
        raise ValueError(f"a {model} lens has {len(names)} parameters, not {len(given)}")
    return OtherLens(model=model, parameters=tuple(map(float, given)))


def lens_of(entry: Entry, path: Path) -> Lens:
    if "ftheta_p0" in entry:
        # Its polynomial takes pixels, and a focal length is 1 / ftheta_p1 of them.
        terms = [float(entry.get(f"ftheta_p{power}", 0)) for power in range(5)]
        return OtherLens(parameters=tuple(term / terms[1] ** power for power, term in enumerate(terms)))
    model = str(entry.get("camera_model") or ("OPENCV_FISHEYE" if entry.get("is_fisheye") else "OPENCV")).upper()
    if model == "EQUIRECTANGULAR" or entry.get("latlong") or entry.get("equirectangular"):
        raise not_a_pinhole(path, "EQUIRECTANGULAR")
    if (names := (PERSPECTIVE | FISHEYE).get(model)) is None:
        return _other_lens(entry, ALIASES.get(model, model))
    named = entry | dict(zip(names.split(), entry.get("colmap_params", ()), strict=False))
    given = entry.get("distortion_params") or [named.get(key) or 0 for key in DISTORTION]
    distortion = [float(value) for value in (*given, *[0] * 6)[:6]]
    return Lens(tuple(distortion[:4]), tuple(distortion[4:]), model in FISHEYE)
