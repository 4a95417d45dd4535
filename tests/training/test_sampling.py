from dataclasses import replace
from pathlib import Path
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.training.procedural import Scene, orbit
from mvp_nerfstudio.training.recipes import RECIPES
from mvp_nerfstudio.training.sampling import Captures, choose_frames, examples
from tests.training.small import RECIPE, SOURCE

CAMERAS = orbit(12, 96, 128, degrees=60)


def marked(path):
    """A capture whose photos are all as bright as its name says. Held-out ones are white."""
    if path.name == "broken":
        raise MVPError("It has no poses.")

    def capture(frames, level):
        photo = Photo(torch.full((3, 96, 128), level, dtype=torch.uint8))
        return Capture([CAMERAS[frame] for frame in frames], lambda _: photo, torch.device("cpu"))

    return capture(range(10), int(path.name)), capture((10, 11), 255)


def level(views):
    return round(255 * views.images.mean().item())


@given(st.integers(2, 400), st.integers(2, 128), st.integers(1, 12), st.booleans(), st.booleans(), st.integers())
def test_frames_are_distinct_ordered_and_in_one_window(frames, inputs, targets, even, whole, seed):
    recipe = replace(RECIPES["phase1"], even_inputs=even, window=(0, 0) if whole else (64, 128))
    given, wanted = choose_frames(recipe, Random(seed), frames, inputs, targets)
    assert len(set(given)) == len(given) == max(2, min(inputs, frames - 1))
    assert given in (sorted(given), sorted(given)[::-1])
    assert 1 <= len(set(wanted)) == len(wanted) <= targets and (frames == 2 or not set(wanted) & set(given))
    used = given + wanted
    assert min(used) >= 0 and max(used) < frames and (whole or max(used) - min(used) < max(128, inputs + 1))


def test_phase_1_spaces_its_inputs_evenly_and_reverses_half_of_them():
    sets = [torch.tensor(choose_frames(RECIPES["phase1"], Random(seed), 300, 32, 12)[0]) for seed in range(200)]
    assert all(
        frames.diff().max() - frames.diff().min() <= 1 and 63 <= abs(frames[-1] - frames[0]) < 128 for frames in sets
    )
    assert 80 < sum(frames[0] > frames[-1] for frames in sets) < 120


def test_each_capture_comes_once_an_epoch_and_held_out_frames_never():
    source = Captures([Path(str(number)) for number in range(5)], marked)
    drawn = list(examples(source, RECIPE, 0, range(10), workers=0))
    levels = [level(example.inputs) for example in drawn]
    assert sorted(levels[:5]) == sorted(levels[5:]) == [0, 1, 2, 3, 4] and levels[:5] != levels[5:]
    assert [level(example.targets) for example in drawn] == levels
    assert [(level(each.inputs), level(each.targets)) for each in source.held_out(RECIPE)] == [
        (n, 255) for n in range(5)
    ]


def test_thousands_of_captures_are_opened_as_they_come_up_and_then_let_go():
    opened = []
    source = Captures([Path(f"{n}/7") for n in range(10_000)], lambda path: opened.append(marked(path)) or opened[-1])
    list(examples(source, RECIPE, 0, range(3), workers=0))
    assert [bool(capture._photos) for capture, _ in opened] == [False, False, True]


@pytest.mark.parametrize("workers", [0, 1])
def test_an_unreadable_scene_is_named(workers):
    drawn = examples(Captures([Path("1"), Path("some/broken")], marked), RECIPE, 0, range(2), workers)
    assert [str(each) for each in drawn if isinstance(each, MVPError)] == [
        "The scene some/broken cannot be used. It has no poses."
    ]


def test_zoom_keeps_cameras_and_depth_true_to_the_pictures():
    scene = Scene()
    photos = [replace(Photo.of(scene.photograph(CAMERAS[i])), depth=scene.depth(CAMERAS[i])) for i in range(6)]
    capture = Capture([CAMERAS[i] for i in range(6)], photos.__getitem__, torch.device("cpu"))
    source, recipe = Captures([Path()], lambda _: (capture, None)), replace(RECIPE, min_zoom=0.6, image_size=(96, 48))
    drawn = [source.sample(recipe, 0, number) for number in range(4)]
    assert len({float(example.inputs.cameras.intrinsics[0, 0]) for example in drawn}) > 2
    for example in drawn:
        inputs = example.inputs
        points = inputs.cameras[0].unproject(example.depth[0]).flatten(0, 1)
        red, depth = inputs.cameras[2].look_up(inputs.images[2, 0], points)
        both = (inputs.cameras[2].look_up(example.depth[2], points)[0] / depth - 1).abs() < 0.02
        assert both.float().mean() > 0.5 and (red - inputs.images[0, 0].flatten())[both].abs().median() < 0.025
        assert inputs.cameras.centres.abs().max() == pytest.approx(1)
    assert source.held_out(recipe) == []


def test_view_counts_vary_by_step_and_not_within_one():
    recipe = replace(RECIPE, input_views=(2, 4), target_views=(3, 1), batch_size=2)
    counts = [(len(each.inputs), len(each.targets)) for each in examples(SOURCE, recipe, 0, range(12), workers=0)]
    assert set(counts) == {(2, 3), (4, 1)} and counts[::2] == counts[1::2]
