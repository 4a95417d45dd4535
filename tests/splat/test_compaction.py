import weakref
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.geometry.gaussians import Gaussians, Splat
from mvp_nerfstudio.network.head import to_gaussians
from mvp_nerfstudio.pipeline import Job
from mvp_nerfstudio.render import render
from mvp_nerfstudio.settings import Settings
from mvp_nerfstudio.splat import compaction
from mvp_nerfstudio.splat.backdrop import add_backdrop
from mvp_nerfstudio.splat.clusters import Clusters
from mvp_nerfstudio.training.procedural import orbit
from tests.helpers import random_gaussians
from tests.released_like import ReleasedLike

# The same share of the pixels as the CPU's default budget is of 16 views at 960x544.
SETTINGS = Settings(num_views=16, input_resolution=240, resolution=240, max_gaussians=31_000, sh_degree=1, steps=100)


@pytest.fixture(scope="module")
def example():
    return ReleasedLike(16, 136, 240)


@given(st.integers(1, 600), st.booleans())
def test_merging_meets_its_count_and_keeps_the_moments(count, identical):
    gaussians = random_gaussians(600)
    gaussians = gaussians[torch.zeros(600).long()] if identical else gaussians
    clusters = Clusters.of(gaussians, torch.rand(600) + 0.01, torch.full([600], 0.01))
    merged = clusters.merged(count, torch.zeros(3))
    assert len(merged) == count and merged.to_splat().finite().all()

    def moments(c):
        second = c.scatter[:, 0] + c.means[:, 0] ** 2
        return c.weights @ torch.cat([c.means, c.color_sh.flatten(1), second[:, None]], dim=1)

    torch.testing.assert_close(moments(merged), moments(clusters), atol=1e-2, rtol=1e-3)


def test_haze_stays_haze():
    opacities = torch.linspace(0.02, 0.5, 50)
    splat = Clusters.of(random_gaussians(50), opacities, torch.full([50], 1e-4)).to_splat()
    torch.testing.assert_close(splat.opacity_logits.sigmoid(), opacities)


def outward_rig(count):
    """Cameras at one point, facing all around."""
    cameras = orbit(count, 48, 64)
    cameras.camera_to_world[:, :3, 3] = 0
    return cameras


def test_cameras_that_share_a_centre_keep_their_gaussians():
    cameras = outward_rig(7)
    stream = (to_gaussians(torch.full((1, 48, 64, 31), 10.0) * torch.eye(31)[22], cameras[v : v + 1]) for v in range(7))
    assert len(compaction.cull(stream, cameras, 10**6).clusters) == 7 * 48 * 64


@pytest.mark.parametrize(
    ("point", "seen_by", "stays"),
    [
        ((0, 0, 3.98), [], True),
        ((0, 0, 3.85), [0], True),
        ((0, 0, 3.6), [0], False),
        ((1.2, 0, 2), [0], False),
        ((1.2, 0, 2), [0, 1], True),
    ],
    ids=[
        "on the wall",
        "within half a pixel of disparity",
        "just before it",
        "a floater beside the frames",
        "a confirmed thing there",
    ],
)
def test_what_more_views_see_through_than_confirm_goes(point, seen_by, stays):
    poses, point = torch.eye(4).repeat(6, 1, 1), torch.tensor([point])
    poses[:2, 0, 3] = torch.tensor([1.0, 0.8])
    cameras, depths = (
        Cameras(torch.tensor([40.0, 40, 20, 20]).repeat(6, 1), poses, 40, 40),
        torch.full((6, 40, 40), 4.0),
    )
    wall = cameras[2].unproject(depths[2]).flatten(0, 1)
    for view in seen_by:
        column, row, depth = cameras[view].project(point)[:, 0]
        depths[view, int(row), int(column)] = depth
    gaussians = replace(random_gaussians(1601), means=torch.cat([point, wall]))
    footprints = gaussians.means[:, 2] / 40
    survivors = compaction.Survivors(Clusters.of(gaussians, torch.ones(1601), footprints), cameras, depths)
    assert compaction._overruled(survivors, list(range(6))).tolist() == [not stays] + [False] * 1600


@pytest.mark.parametrize(("surface", "stays"), [(1.0, False), (0.5, True)], ids=["in its view", "hidden from it"])
def test_what_a_much_nearer_view_sees_too_goes(surface, stays):
    poses = torch.eye(4).repeat(3, 1, 1)
    poses[1, 0, 3], poses[2, 2, 3] = 0.1, 3
    cameras = Cameras(torch.tensor([40.0, 40, 20, 20]).repeat(3, 1), poses, 40, 40)
    depths = torch.tensor([4, 4, surface])[:, None, None].expand(3, 40, 40)
    # On a wall: a far view's point that the near view has in its frame, one that it has not, and the near view's own.
    gaussians = replace(random_gaussians(3), means=torch.tensor([[0.0, 0, 4], [1.5, 0, 4], [0, 0, 3 + surface]]))
    clusters = Clusters.of(gaussians, torch.ones(3), torch.tensor([4, 4, surface]) / 40)
    overruled = compaction._overruled(compaction.Survivors(clusters, cameras, depths), [0, 1, 2])
    assert overruled[:2].tolist() == [not stays, False] and (stays or not overruled[2])


@pytest.mark.parametrize("pixels", [0.2, 0.4, 1.0])
def test_a_faint_sheet_hides_as_much_once_it_is_merged(pixels):
    camera = Cameras(torch.tensor([60.0, 60, 32, 32]), torch.eye(4), 64, 64)
    sheet = replace(
        random_gaussians(64 * 64),
        means=camera.unproject(torch.ones(64, 64)).flatten(0, 1),
        log_scales=torch.full((64 * 64, 3), pixels / 60).log(),
    )
    clusters = Clusters.of(sheet, torch.full([64 * 64], 0.1), torch.full([64 * 64], 1 / 60))
    before, after = (
        render(clusters.merged(count, camera.centres).to_splat(), camera).accumulation[16:-16, 16:-16].mean()
        for count in (64 * 64, 200)
    )
    assert 0.85 < after / before < 1.15


def test_a_backdrop_is_far_away_and_is_made_coarser_to_fit():
    cameras, photo = outward_rig(10), Photo.of(torch.full((3, 48, 64), 0.8))
    splat = add_backdrop(Splat.empty(), [(cameras[view], photo) for view in range(10)], 800, 0.01)
    assert len(splat) <= 800 and splat.means.norm(dim=1).min() > 200 * 0.01
    assert all((render(splat, cameras[view]).over(0.0) - 0.8).abs().max() < 0.02 for view in range(10))


def test_masked_pixels_get_no_gaussians(example):
    left = (torch.arange(240) < 120).expand(136, -1)
    capture = Capture(
        example.capture.cameras, lambda i: replace(example.capture.frame(i, 240)[1], mask=left), example.capture.device
    )

    def painted():
        for gaussians in example:
            gaussians.color_sh[~left.flatten(), 0] = torch.tensor([9.0, -9, 9])
            yield gaussians

    assert Job(capture, range(16), SETTINGS).compact(painted(), example.cameras).color_dc.max() < 2


def test_released_like_gaussians_lose_little_and_leave_no_holes(example):
    raw = example.score(Gaussians.cat(list(example)), 1.0)
    job = Job(example.capture, range(16), SETTINGS)
    splat = job.compact(example, example.cameras)
    assert len(splat) <= SETTINGS.max_gaussians and example.score(splat, 0.0) > raw - 1.5
    refined = job.refined(splat)
    assert example.score(refined, 0.0) > raw
    for result in (splat, refined):
        for zoom in (1, 2):
            covered = [
                render(result, camera.resized(136 * zoom, 240 * zoom)).accumulation
                for camera in example.capture.cameras
            ]
            assert (torch.stack(covered) >= 0.98).float().mean() >= 0.99


@pytest.mark.parametrize("may_grow", [True, False])
def test_a_costly_budget_is_reported_and_grows_only_if_it_is_the_default(example, capsys, may_grow):
    settings = replace(SETTINGS, max_gaussians=1000, budget_may_grow=may_grow)
    splat = Job(example.capture, range(16), settings).compact(example, example.cameras)
    output = capsys.readouterr().out
    assert "dB against the raw prediction" in output
    assert (len(splat) > 1000) == ("raising the budget" in output) == may_grow


def test_the_stream_is_not_held_and_faulty_gaussians_are_dropped(example):
    seen = []

    def stream():
        for gaussians in example:
            assert sum(reference() is not None for reference in seen) <= 1
            seen.append(weakref.ref(gaussians.means))
            for row, tensor in enumerate(gaussians.tensors().values()):
                tensor[row::50] = torch.nan
            yield gaussians

    survivors = compaction.cull(stream(), example.cameras, 5000)
    assert len(seen) == 16 and len(survivors.clusters) <= compaction.SURVIVORS_PER_GAUSSIAN[1] * 5000
    assert compaction.merge(survivors, 5000).finite().all()
