"""Reading a splat file, through GaussForge."""

import re
from pathlib import Path

import numpy as np
import torch

from mvp_nerfstudio.geometry.gaussians import Splat
from mvp_nerfstudio.report import MVPError, one_line
from mvp_nerfstudio.splat.formats.spz import HALF_TURN, Axes

READABLE = (".ply", ".spz", ".sog", ".splat", ".ksplat")
MAX_BYTES = 4 * 10**9
# A compressed format stores a full opacity as 1, whose logit is infinite.
MAX_LOGIT = 20.0


def ply_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2**14).partition(b"end_header")[0] if path.suffix.lower() == ".ply" else b""


def _parsed(ply: bytes) -> Splat:
    """As GaussForge writes it: a table of little-endian floats."""
    header, _, body = ply.partition(b"end_header\n")
    names = re.findall(r"property float (\w+)", header.decode())
    table = torch.from_numpy(np.frombuffer(body, "<f4").reshape(-1, len(names)).copy())
    means, quats, log_scales, logits, dc, rest = (
        table[:, [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]]
        for pattern in ("[xyz]", "rot_.", "scale_.", "opacity", "f_dc_.", "f_rest_.+")
    )
    rest = rest.unflatten(1, (3, rest.shape[1] // 3)).mT
    return Splat(means, quats, log_scales, logits[:, 0].clamp(-MAX_LOGIT, MAX_LOGIT), dc, rest)


def read_splat(path: Path, spz_axes: Axes = "spec") -> Splat:
    """The Gaussians that can be drawn, in the axes of a .ply file."""
    from gaussforge import GaussForge

    if (suffix := path.suffix.lower()) not in READABLE:
        raise MVPError(f"{path} is not a splat file, which ends in one of {', '.join(READABLE)}.")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise MVPError(f"{path} is larger than {MAX_BYTES // 10**9} GB, which is the most that can be read.")
        kind = "compressed.ply" if b"\nelement chunk " in ply_header(path) else suffix[1:]
        # Its `read` fails on a file without harmonics.
        found = GaussForge().convert(path.read_bytes(), kind, "ply")
    except OSError as error:
        raise MVPError(f"{path} could not be read ({one_line(error)}).") from error
    if "error" in found or not found["data"].partition(b"end_header\n")[2]:
        cause = found.get("error", "none were found")
        raise MVPError(f"{path} is damaged, or holds something other than Gaussians ({cause}).")
    splat = _parsed(found["data"])
    splat = splat.with_sh_degree(min(splat.sh_degree, 3)).drawable()
    if not len(splat):
        raise MVPError(f"{path} holds no Gaussians that can be drawn.")
    return splat.moved(HALF_TURN.inverse()) if suffix == ".spz" and spz_axes == "spec" else splat
