"""A video's frames, as a player shows them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image

from mvp_nerfstudio.capture.solving import hdr, motion
from mvp_nerfstudio.report import MVPError, progress

MAX_MINUTES = 20
# Motion and sharpness are measured at this size, on at most so many frames a second.
SMALL_SIDE, MAX_RATE = 480, 40
# A file whose frames end before this share of its stated length has been cut short.
WHOLE = 0.9
COPY_AGAIN = "Copy it from the camera again, and let the copy finish."


@contextmanager
def _opened(path: Path) -> Iterator[av.VideoStream]:
    try:
        # FFmpeg would take the start of a relative name with a colon for a protocol.
        with av.open(str(path.absolute())) as container:
            if (stream := container.streams.best("video")) is None:
                raise MVPError(f"{path} holds no video. Give a video, a folder of photos or a capture.")
            stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", torch.get_num_threads()
            yield stream
    except av.FFmpegError as error:
        raise MVPError(
            f"{path} could not be read as a video ({error.strerror}): it is cut short or damaged. {COPY_AGAIN}"
        ) from error


def _stated_seconds(stream: av.VideoStream) -> float:
    """0 if the file does not say."""
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (stream.container.duration or 0) / av.time_base


def _frames(path: Path, description: str) -> Iterator[tuple[av.VideoFrame, float]]:
    """With the shape of their pixels. The rate may vary, so frames go by their own times."""
    with _opened(path) as stream:
        stated, start, taken, seconds = _stated_seconds(stream), None, -math.inf, 0.0
        rate, pixel_shape = float(stream.guessed_rate or 30), float(stream.sample_aspect_ratio or 1)
        frames = enumerate(stream.container.decode(stream))
        for number, frame in progress(frames, description, stream.frames or round(stated * rate)):
            time = number / rate if frame.time is None else frame.time
            start = time if start is None else start
            if max(stated, seconds := time - start) > 60 * MAX_MINUTES:
                raise MVPError(f"{path} is longer than {MAX_MINUTES} minutes. Cut out the part that you want.")
            if abs(time - taken) >= 1 / MAX_RATE:
                taken = time
                yield frame, pixel_shape
        # The last frame of a varying rate may stay for long, so a file that gave all its frames is whole.
        if start is None or (seconds + 2 / rate < WHOLE * stated and number + 1 != stream.frames):
            raise MVPError(f"{path} is cut short: it ends after {seconds:.1f} of its {stated:.1f} s. {COPY_AGAIN}")


def _size(frame: av.VideoFrame, pixel_shape: float, long_side: int) -> tuple[int, int]:
    width = frame.width * pixel_shape
    factor = min(1, long_side / max(width, frame.height))
    return max(1, round(width * factor)), max(1, round(frame.height * factor))


def _picture(frame: av.VideoFrame, width: int, height: int) -> Image.Image:
    is_hdr = frame.color_trc in hdr.TO_NITS
    pixels = frame.to_ndarray(width=width, height=height, format="rgb48le" if is_hdr else "rgb24", interpolation="AREA")
    if is_hdr:
        colors = hdr.tone_mapped(torch.from_numpy(pixels.astype(np.float32)) / 65535, frame.color_trc)
        pixels = (255 * colors).round().byte().numpy()
    return Image.fromarray(pixels).rotate(90 * round(frame.rotation / 90), expand=True)


def _small_frames(path: Path) -> Iterator[motion.Grey]:
    size, scaler = None, av.video.reformatter.VideoReformatter()
    for frame, pixel_shape in _frames(path, "Looking through the video"):
        size = size or _size(frame, pixel_shape, SMALL_SIDE)
        yield np.ascontiguousarray(scaler.reformat(frame, *size, "gray", interpolation="AREA").to_ndarray())


def chosen_frames(path: Path, long_side: int, at_most: int) -> Iterator[tuple[float, Image.Image]]:
    """Sharp frames that are evenly spread over the camera's motion, each with its time in seconds."""
    chosen = set(motion.choose(*motion.measure(_small_frames(path)), at_most))
    for number, (frame, pixel_shape) in enumerate(_frames(path, "Taking frames")):
        if number in chosen:
            yield frame.time or 0.0, _picture(frame, *_size(frame, pixel_shape, long_side))
