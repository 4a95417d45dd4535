"""Record3D's "EXR + JPG sequence", or its .r3d file once unpacked: numbered photos, and a pose for each number."""

import json
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from mvp_nerfstudio.capture.layouts.listing import Listing
from mvp_nerfstudio.report import MVPError, one_line

# Each form's file, and its folder of photos.
FORMS = {"metadata.json": "rgb", "metadata": "rgbd"}


def find_metadata(folder: Path) -> Path | None:
    found = (folder / name for name, photos in FORMS.items() if (folder / photos).is_dir())
    return next(filter(Path.is_file, found), None)


def read(path: Path) -> Listing:
    try:
        meta, entries = json.loads(path.read_bytes()), []
        # K is stored column by column. Later versions of the app also follow the lens as it focuses.
        shared = [meta["K"][index] for index in (0, 4, 6, 7)]
        intrinsics = meta.get("perFrameIntrinsicCoeffs") or [shared] * len(meta["poses"])
        for number, (pose, values) in enumerate(zip(meta["poses"], intrinsics, strict=True)):
            entry = dict(zip(("fl_x", "fl_y", "cx", "cy"), values, strict=True)) | {"w": meta["w"], "h": meta["h"]}
            matrix = np.c_[Rotation.from_quat(pose[:4]).as_matrix(), pose[4:]]
            entries.append(entry | {"file_path": f"{FORMS[path.name]}/{number}.jpg", "transform_matrix": matrix})
    except (OSError, ValueError, LookupError, TypeError, ArithmeticError, RuntimeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else one_line(error)
        raise MVPError(f"{path} could not be read as Record3D's poses ({cause}). Export them again.") from error
    return Listing(path, path.parent, entries)
