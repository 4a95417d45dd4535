"""Whether a capture's poses are those of its photos as EXIF turns them. Pose solvers differ."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from mvp_nerfstudio.capture.layouts.listing import ListedFrame
from mvp_nerfstudio.capture.reading import Reader
from mvp_nerfstudio.geometry.cameras import canonical_frame
from mvp_nerfstudio.report import console
from mvp_nerfstudio.stereo.pose_check import agreement_near
from mvp_nerfstudio.stereo.survey import SIDE


def follows_exif(frames: Sequence[ListedFrame]) -> bool:
    verdicts = [frame.header.turned_for(frame.camera.height, frame.camera.width) for frame in frames]
    doubtful = [index for index, frame in enumerate(frames) if frame.header.turns and verdicts[index] is None]
    if not doubtful or len(frames) < 2:
        return True in verdicts
    # A half turn leaves the shape as it was, so only the pictures can tell.
    to_canonical = canonical_frame(torch.stack([frame.camera.camera_to_world for frame in frames]))
    placed = [replace(frame, camera=frame.camera.moved(to_canonical)) for frame in frames]
    captures = (Reader(turned=turned).capture(placed, SIDE, torch.device("cpu")) for turned in (False, True))
    as_stored, turned = (agreement_near(capture, doubtful) for capture in captures)
    if turned > as_stored:
        console.print(f"The poses fit {frames[doubtful[0]].path} and its like as EXIF turns them, so they are turned.")
    return turned > as_stored
