"""Choosing a video's frames: evenly by how far the picture has moved, and the sharpest at each place."""

from collections.abc import Iterable

import cv2
import numpy as np
from jaxtyping import Float, UInt8

Grey = UInt8[np.ndarray, "height width"]

# Motion is counted in the picture's mean side. Less than this, back and forth, is a shaking hand.
SHAKE = 0.02
# From one chosen frame to the next.
STEP = 0.09
# A short move is sampled more finely, down to SHAKE, to give this many frames.
ENOUGH_FRAMES = 60
# The sharpest frame is sought in this share of each step, so that no two chosen frames are next to each other.
WINDOW = 0.6
CORNERS, MIN_CORNERS = 120, 8
# Around a subject, the subject stands still and only the rest moves.
MOVING_QUANTILE = 0.75


class Odometer:
    """Follows corners from frame to frame, and adds up how far they go."""

    def __init__(self) -> None:
        self._travelled = 0.0
        self._last: Grey | None = None
        self._start = self._now = np.empty((0, 2), np.float32)

    def _follow(self, grey: Grey) -> float:
        """How far the corners are from where they were found. If they are lost, the picture has jumped."""
        there, found, _ = cv2.calcOpticalFlowPyrLK(self._last, grey, self._now, None, winSize=(15, 15))
        kept = found[:, 0] == 1
        self._start, self._now = self._start[kept], there[kept]
        if len(self._now) < MIN_CORNERS:
            return STEP
        pixels = np.quantile(np.linalg.norm(self._now - self._start, axis=1), MOVING_QUANTILE)
        return min(STEP, float(pixels) / grey.size**0.5)

    def read(self, grey: Grey) -> float:
        """The distance up to this frame."""
        follows = len(self._now) >= MIN_CORNERS
        moved = self._follow(grey) if follows else 0.0
        reading, self._last = self._travelled + moved, grey
        if moved > SHAKE or not follows:
            corners = cv2.goodFeaturesToTrack(grey, CORNERS, 0.005, max(grey.shape) / 30)
            self._start = self._now = self._now[:0] if corners is None else corners[:, 0]
            self._travelled = reading
        return reading


def measure(frames: Iterable[Grey]) -> tuple[Float[np.ndarray, " frame"], Float[np.ndarray, " frame"]]:
    """Each frame's distance from the first, and its sharpness."""
    odometer = Odometer()
    rows = [(odometer.read(grey), cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_16S))[1].item()) for grey in frames]
    distances, sharpness = np.array(rows).reshape(-1, 2).T
    return np.maximum.accumulate(distances), sharpness


def choose(distances: Float[np.ndarray, " frame"], sharpness: Float[np.ndarray, " frame"], at_most: int) -> list[int]:
    total = distances[-1]
    step = max(np.clip(total / ENOUGH_FRAMES, SHAKE, STEP), total / max(1, at_most - 1))
    places = (distances / step).round()
    central = np.abs(distances / step - places) <= WINDOW / 2
    stretches = np.split(np.arange(len(distances)), np.flatnonzero(np.diff(places)) + 1)
    return [int(max(stretch, key=lambda frame: (central[frame], sharpness[frame]))) for stretch in stretches]
