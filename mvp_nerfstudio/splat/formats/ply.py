"""The .ply layout of the original 3DGS, which splat viewers read."""

from pathlib import Path

import torch

from mvp_nerfstudio.files import replacing
from mvp_nerfstudio.geometry.gaussians import Splat


def write_ply(splat: Splat, path: Path) -> None:
    numbered = {
        "f_dc": splat.color_dc,
        "f_rest": splat.color_rest.mT.flatten(1),
        "scale": splat.log_scales,
        "rot": splat.quats,
    }
    dc, rest, scales, quats = ([f"{name}_{i}" for i in range(columns.shape[1])] for name, columns in numbered.items())
    names = ["x", "y", "z", "nx", "ny", "nz", *dc, *rest, "opacity", *scales, *quats]
    columns = [splat.means, torch.zeros_like(splat.means), splat.color_dc, numbered["f_rest"]]
    table = torch.cat([*columns, splat.opacity_logits[:, None], splat.log_scales, splat.quats], dim=1)
    properties = "".join(f"property float {name}\n" for name in names)
    with replacing(path) as file:
        file.write(
            f"ply\nformat binary_little_endian 1.0\nelement vertex {len(splat)}\n{properties}end_header\n".encode()
        )
        file.write(table.numpy(force=True).astype("<f4", copy=False).data)
