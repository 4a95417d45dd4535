from dataclasses import replace

import numpy as np
import pytest
import torch

from mvp_nerfstudio import MVPNetwork
from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.capture.selection import Viewpoints
from mvp_nerfstudio.geometry.cameras import Cameras, canonical_frame
from mvp_nerfstudio.network.config import PRESETS, RELEASED
from mvp_nerfstudio.network.feeding import fed_size, fed_views, in_whole_groups
from mvp_nerfstudio.settings import default_settings
from mvp_nerfstudio.training.procedural.walks import street_walk
from tests import wall
from tests.helpers import GOLDEN

CPU = torch.device("cpu")


def predictor(config):
    with torch.device("meta"):
        return MVPNetwork(config).predictor


def test_photos_intrinsics_and_the_canonical_frame_are_what_the_authors_loader_gives():
    """The `fed_` arrays are from their evaluation's data set (commit a2030d4), for 8 inputs and then 2 targets."""
    golden = {name: torch.from_numpy(array) for name, array in np.load(GOLDEN / "loaded_10x75x100.npz").items()}
    photos = torch.from_numpy(np.random.RandomState(0).randint(0, 256, (10, 75, 100, 3), dtype=np.uint8))
    cameras = Cameras(golden["intrinsics"], golden["camera_to_world"], 75, 100).to(torch.float32)
    capture = Capture([cameras[i] for i in range(10)], lambda i: Photo(photos[i].permute(2, 0, 1)), CPU)
    views = fed_views(capture, golden["order"].tolist(), predictor(RELEASED), RELEASED.trained_side)
    # OpenCV rounds differently from one processor to another.
    torch.testing.assert_close(views.pixels[..., ::67, ::87], golden["fed_pixels"], atol=1, rtol=0)
    torch.testing.assert_close(views.cameras.intrinsics, golden["fed_intrinsics"])
    canonical = views.cameras.moved(canonical_frame(views.cameras.camera_to_world[:8]))
    torch.testing.assert_close(canonical.camera_to_world, golden["fed_camera_to_world"], atol=1e-5, rtol=0)


def test_portrait_photos_are_fed_as_the_landscape_ones_that_they_are_on_their_side():
    level = wall.capture(4)
    cameras, photos = list(level.cameras), [level.frame(frame, 1000)[1] for frame in range(4)]
    for frame in (0, 1, 3):
        cameras[frame] = cameras[frame].quarter_turned().quarter_turned().quarter_turned()
        photos[frame] = Photo(photos[frame].pixels.rot90(3, (1, 2)))
    mixed = Capture(cameras, photos.__getitem__, CPU)
    found, expected = (fed_views(each, range(4), predictor(RELEASED), 960) for each in (mixed, level))
    assert found.pixels.shape == (4, 3, 544, 960) and torch.equal(found.pixels, expected.pixels)
    torch.testing.assert_close(found.cameras.rays(), expected.cameras.rays())


@pytest.mark.parametrize(
    ("config", "long_side", "size"),
    [
        (RELEASED, 480, (256, 480)),
        (RELEASED, 500, (288, 480)),
        (RELEASED, 32, (32, 32)),
        (PRESETS["paper"], 960, (80, 120)),
    ],
)
def test_a_chosen_side_keeps_the_trained_shape_and_other_weights_keep_the_photos(config, long_side, size):
    capture = wall.capture(2)
    assert fed_views(capture, [0], predictor(config), long_side).pixels.shape[2:] == size
    assert fed_size(capture, [0], config, long_side) == size


def test_both_kinds_get_one_refinement_and_the_papers_gets_the_views_that_there_is_time_for():
    cameras = street_walk(300, 540, 960)
    capture = Capture([cameras[frame] for frame in range(300)], pytest.fail, CPU)

    def settings(config, quality):
        return default_settings(capture, Viewpoints(capture.poses), predictor(config), quality)

    for quality, views in (("preview", 12), ("default", 32), ("best", 96)):
        expected = replace(settings(PRESETS["packaged"], quality), num_views=views, input_resolution=960)
        assert settings(RELEASED, quality) == expected
    assert settings(replace(PRESETS["narrow"], trained_side=160, trained_views=50), "preview").num_views == 50
    assert [in_whole_groups(RELEASED, views) for views in (7, 11, 15, 32)] == [7, 11, 12, 32]
