import cv2
import numpy as np
import pytest

from mvp_nerfstudio.capture.solving import motion
from mvp_nerfstudio.capture.solving.video import chosen_frames
from mvp_nerfstudio.report import MVPError
from tests.solving.footage import H264, write_video

PATCHES = np.array([[[170, 60, 50], [60, 150, 70]], [[50, 70, 160], [120, 120, 120]]], np.uint8)
CHART = PATCHES.repeat(32, 0).repeat(48, 1)
HEVC = "-c:v libx265 -preset ultrafast -x265-params log-level=error -pix_fmt "
HDR = HEVC + "yuv420p10le -vf scale=out_color_matrix=bt2020 -colorspace bt2020nc -color_primaries bt2020 -color_trc "
TEXTURE = cv2.resize(np.random.default_rng(0).integers(0, 255, (30, 160), np.uint8), (1280, 240))


def first_frame(path):
    return np.array(next(chosen_frames(path, 1920, 10))[1]).astype(int)


def patches(picture):
    height, width = picture.shape[:2]
    return picture[height // 4 :: height // 2, width // 4 :: width // 2]


@pytest.mark.parametrize(
    "options",
    [
        H264,
        H264 + " -vf scale=out_color_matrix=bt709 -colorspace bt709",
        H264 + " -vf scale=out_color_matrix=bt709:out_range=pc -colorspace bt709 -color_range pc",
        H264 + " -vf scale=48:64,setsar=2",
        HEVC + "yuv420p",
        HEVC + "yuv420p10le",
    ],
)
def test_a_frame_has_its_shape_and_colours_however_it_is_coded(tmp_path, options):
    picture = first_frame(write_video(tmp_path / "a: b.mp4", [CHART] * 3, options))
    assert picture.shape == CHART.shape and np.abs(patches(picture) - PATCHES).max() <= 4


@pytest.mark.parametrize("curve", ["smpte2084", "arib-std-b67"])
def test_hdr_gives_back_the_colours_that_lie_under_white(tmp_path, curve):
    bt709_to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    nits = 203 * ((CHART / 255 + 0.055) / 1.055) ** 2.4 @ bt709_to_bt2020.T
    if curve == "smpte2084":
        power = (nits / 10_000) ** (2610 / 16384)
        signal = ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    else:
        scene = nits / 1000 * (nits @ [0.2627, 0.678, 0.0593] / 1000)[..., None] ** (-0.2 / 1.2)
        signal = np.where(scene < 1 / 12, (3 * scene) ** 0.5, 0.178833 * np.log(abs(12 * scene - 0.284669)) + 0.559911)
    picture = first_frame(write_video(tmp_path / "a.mov", [(65535 * signal).astype(np.uint16)] * 3, HDR + curve))
    assert np.abs(patches(picture) - PATCHES).max() <= 5


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_rotation_flag_is_followed(tmp_path, quarters):
    content = write_video(tmp_path / "a.mp4", [CHART] * 3).read_bytes()
    # The track's matrix, which maps (x, y, 1) as a row. A phone held upright writes that of one turn clockwise.
    cos, sin = [(0, 1), (-1, 0), (0, -1)][quarters - 1]
    start, matrix = content.index(b"tkhd") + 44, (65536 * np.array([cos, sin, 0, -sin, cos])).astype(">i4").tobytes()
    (tmp_path / "a.mp4").write_bytes(content[:start] + matrix + content[start + len(matrix) :])
    assert np.abs(patches(first_frame(tmp_path / "a.mp4")) - np.rot90(PATCHES, -quarters)).max() <= 4


def test_frames_are_sharp_and_spread_by_motion_not_by_time():
    shifts = [*range(0, 100, 2), *(100 + n % 3 for n in range(60)), *range(100, 300, 2)]
    frames = [TEXTURE[:, shift : shift + 320].copy() for shift in shifts]
    frames = [frame if number % 3 == 0 else cv2.blur(frame, (7, 1)) for number, frame in enumerate(frames)]
    chosen = motion.choose(*motion.measure(frames), at_most=15)
    steps = np.diff([shifts[number] for number in chosen])
    assert len(chosen) == 15 and all(number % 3 == 0 for number in chosen) and 6 < steps.min() <= steps.max() < 36


def test_a_varying_frame_rate_changes_only_the_times(tmp_path):
    frames = [TEXTURE[:, shift : shift + 320, None].repeat(3, 2) for shift in range(0, 240, 12)]
    even = write_video(tmp_path / "a.mp4", frames)
    uneven = write_video(tmp_path / "b.mp4", frames, H264 + " -vf setpts=N*N/4+N -vsync vfr")
    first, second = (list(chosen_frames(path, 1920, 600)) for path in (even, uneven))
    assert len(first) == len(second) == 20 and second[-1][0] > 5 * first[-1][0]


@pytest.mark.parametrize(("name", "options"), [("a.mp4", ""), ("a.mp4", " -movflags faststart"), ("a.mkv", "")])
def test_a_truncated_video_is_called_that(tmp_path, name, options):
    frames = np.random.default_rng(0).integers(0, 255, (30, 64, 64, 3), np.uint8)
    content = write_video(tmp_path / name, frames, H264 + options).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(MVPError, match="cut short"):
        first_frame(tmp_path / name)


def test_too_long_a_video_is_refused(tmp_path):
    with pytest.raises(MVPError, match="longer than 20 minutes"):
        first_frame(write_video(tmp_path / "a.mp4", [CHART] * 3, H264 + " -vf setpts=N*700/TB -vsync vfr"))
