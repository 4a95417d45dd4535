import os
from dataclasses import replace
from functools import partial

import pytest
import safetensors.torch
import torch

from mvp_nerfstudio import MVPNetwork, memory
from mvp_nerfstudio.capture.frames import Capture
from mvp_nerfstudio.capture.selection import Viewpoints
from mvp_nerfstudio.evaluation.judges import Judges
from mvp_nerfstudio.network.paper import PaperPredictor
from mvp_nerfstudio.pipeline import Job
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.splat import compaction
from mvp_nerfstudio.stereo.survey import Survey
from mvp_nerfstudio.weight_choice import choose, judging_frames
from tests import wall
from tests.helpers import golden_network
from tests.hub import serving


@pytest.fixture(scope="module")
def capture():
    return wall.capture()


@pytest.fixture(scope="module")
def survey(capture):
    return Survey.of(capture)


@pytest.fixture(scope="module")
def chosen(capture, survey):
    return partial(choose, capture, device="cpu", survey=survey, max_gaussians=60_000)


@pytest.fixture(scope="module")
def packaged(chosen):
    job = chosen("packaged").job
    return job, job.feed_forward()


@pytest.fixture
def file(tmp_path):
    wall.network().save(tmp_path / "served.safetensors")
    return tmp_path / "served.safetensors"


@pytest.fixture
def hub(file, tmp_path):
    with serving(file, tmp_path / "cache") as server:
        yield server


def misplacing(file):
    wall.network(1.5 * wall.DEPTH).save(file)


def random_weights(file):
    golden_network(wall.CONFIG).save(file)


def lacking_a_tensor(file):
    with safetensors.safe_open(file, "pt") as content:
        metadata = content.metadata()
    tensors = wall.network().state_dict()
    del tensors["merge_block1.bias"]
    safetensors.torch.save_file(tensors, file, metadata)


def truncated(file):
    os.truncate(file, file.stat().st_size // 2)


BROKEN = [
    (random_weights, "no better than a flat colour"),
    (lacking_a_tensor, "lacks the tensor merge_block1.bias"),
    (truncated, "is truncated"),
]


def test_auto_goes_on_with_released_weights_that_do_better_on_frames_that_neither_saw(
    hub, chosen, packaged, capture, survey, monkeypatch
):
    encode, seen = MVPNetwork.encode, []

    def noting(network, views):
        seen.append(set(views.cameras.centres[:, 0].tolist()))
        return encode(network, views)

    monkeypatch.setattr(MVPNetwork, "encode", noting)
    choice, frames = chosen("auto"), judging_frames(survey)
    job = choice.job
    score = Judges(capture, frames).psnr(job.feed_forward(), job.near)
    assert job.origin.source == "released" and f"they scored {score:.1f} dB" in choice.reason and score > 35
    assert [len(views) for views in seen] == [12, 12] and len(frames) == 3
    assert not set.union(*seen) & set(capture.poses[frames, 0, 3].tolist())
    assert job.settings == replace(packaged[0].settings, num_views=12, input_resolution=128)


def test_the_judging_frames_reach_no_part_of_the_prediction(capture, survey):
    frames = judging_frames(survey)

    def load(frame):
        photo = capture.frame(frame, 1000)[1]
        return replace(photo, pixels=255 - photo.pixels) if frame in frames else photo

    splats = [
        Job.plan(each, wall.network(), survey=survey, withheld=frames, max_gaussians=4000).feed_forward()
        for each in (capture, Capture(capture.cameras, load, capture.device))
    ]
    assert torch.equal(splats[0].color_dc, splats[1].color_dc)


@pytest.mark.parametrize(("spoil", "reason"), [(misplacing, "scored only"), *BROKEN])
def test_auto_otherwise_gives_exactly_what_packaged_gives(hub, file, chosen, packaged, spoil, reason):
    spoil(file)
    choice = chosen("auto")
    assert hub.asked and choice.job.origin.source == "packaged" and reason in choice.reason
    assert choice.job.settings == packaged[0].settings
    assert torch.equal(choice.job.feed_forward().color_dc, packaged[1].color_dc)


@pytest.mark.parametrize(("spoil", "message"), BROKEN)
@pytest.mark.parametrize("by_path", [False, True])
def test_named_weights_that_are_broken_end_the_run(hub, file, chosen, spoil, message, by_path):
    spoil(file)
    with pytest.raises(MVPError, match=message):
        chosen(file if by_path else "released").job.feed_forward()


def test_named_weights_that_are_merely_worse_are_used(hub, file, chosen):
    misplacing(file)
    choice = chosen("released")
    assert len(choice.job.feed_forward()) and choice.job.origin.source == "released" and choice.reason is None


@pytest.mark.parametrize(
    ("frames", "quality", "reason"),
    [
        (5, "best", "takes 6 frames"),
        (15, "preview", "time for 12"),
        (33, "default", "time for 32"),
        (33, "best", "403"),
    ],
)
def test_the_hub_is_asked_only_where_a_trial_fits_the_level(hub, frames, quality, reason):
    hub.status, capture = 403, wall.capture(frames)
    choice = choose(capture, "auto", "cpu", quality, survey=Survey(Viewpoints(capture.poses), {}))
    assert choice.job.origin.source == "packaged" and reason in choice.reason and bool(hub.asked) == (reason == "403")


def test_weights_that_would_not_fit_in_memory_are_not_fetched(hub, chosen, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda device: 2**30)
    choice = chosen("auto")
    assert choice.job.origin.source == "packaged" and "1.0 GiB is free" in choice.reason and not hub.asked


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, MemoryError])
def test_auto_falls_back_when_the_released_network_runs_out_of_memory(hub, chosen, monkeypatch, error):
    def exhausted(*_):
        raise error

    monkeypatch.setattr(PaperPredictor, "forward", exhausted)
    choice = chosen("auto")
    assert choice.job.origin.source == "packaged" and "ran out of memory" in choice.reason


def test_auto_gives_up_no_gaussians_to_make_room_for_the_released_network(hub, chosen, monkeypatch):
    cull, failures = compaction.cull, [torch.OutOfMemoryError] * 2

    def short_of_memory(*arguments):
        if failures:
            raise failures.pop()
        return cull(*arguments)

    monkeypatch.setattr(compaction, "cull", short_of_memory)
    choice = chosen("auto")
    assert choice.job.settings.max_gaussians == 60_000 and "only with fewer Gaussians" in choice.reason


def test_a_raw_run_predicts_afresh_with_the_winner(hub, chosen):
    job = chosen("auto", raw=True, num_views=15).job
    assert job.origin.source == "released" and job.predict()[1].pixels.shape == (15, 3, 72, 128)
