from dataclasses import replace
from itertools import islice
from random import Random

import pytest
import torch

from mvp_nerfstudio import MVPNetwork
from mvp_nerfstudio.capture.frames import Capture, Photo
from mvp_nerfstudio.evaluation.metrics import picture_scores
from mvp_nerfstudio.geometry.harmonics import color_to_dc, dc_to_color
from mvp_nerfstudio.pipeline import Job
from mvp_nerfstudio.render import BLUR, render
from mvp_nerfstudio.splat import refinement
from mvp_nerfstudio.splat.backdrop import without_backdrop
from mvp_nerfstudio.splat.objective import Objective
from mvp_nerfstudio.splat.schedule import frames_in_turn
from mvp_nerfstudio.splat.stepper import descent_of
from mvp_nerfstudio.training.procedural import Scene, orbit
from tests import wall
from tests.helpers import DEVICES, random_splat, relative_error, tilted_camera
from tests.splat.plain_descent import check_against_plain_steps

CAMERAS = orbit(17, 80, 120, degrees=100)
TRAINING = [frame for frame in range(17) if frame != 8]


@pytest.mark.parametrize(("stride", "top", "left"), [(2, 0, 1), (3, 2, 0), (4, 3, 3)])
def test_a_lattice_draws_those_pixels_of_the_whole_picture(stride, top, left):
    splat, camera = random_splat(200), tilted_camera(96, 144)
    splat = splat[(camera.project(splat.means)[:2].T / torch.tensor([144, 96]) - 0.5).abs().amax(1) < 0.5]
    lattice = render(splat, camera.every(stride, top, left), blur=BLUR / stride**2).planes
    assert relative_error(lattice, render(splat, camera).planes[:, top::stride, left::stride]) < 1e-4


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("degree", [0, 2, 3])
def test_the_kernels_step_as_plain_torch_does(degree, device):
    check_against_plain_steps(descent_of, degree, device)


def test_frames_come_as_often_as_they_are_worth():
    worth = torch.cat([torch.full([200], 1 / 200), torch.ones(9)]).double()
    taken = torch.tensor(list(islice(frames_in_turn(worth, Random(0)), 2000)))
    assert (taken < 200).float().mean() == pytest.approx(0.1, abs=0.01)


@pytest.fixture(scope="module")
def images():
    scene = Scene()
    return torch.stack([scene.photograph(CAMERAS[frame]) for frame in range(17)])


def planned(images, **options):
    capture = Capture([CAMERAS[i] for i in TRAINING], lambda i: Photo.of(images[TRAINING[i]]), torch.device("cpu"))
    return Job.plan(capture, MVPNetwork.from_pretrained("packaged", device="cpu"), steps=400, **options)


def scores(splat, images):
    return picture_scores(render(splat, CAMERAS[8]).over(0.0), images[8])


def test_a_splat_grows_within_its_budget_and_gains_by_it(images):
    job = planned(images, max_gaussians=1500)
    start = job.feed_forward()
    kept_small = job.refined(start)
    job.settings = replace(job.settings, max_gaussians=6000)
    grown = job.refined(start)
    assert len(kept_small) <= 1500 < 2500 < len(grown) <= 6000
    assert scores(grown, images)["psnr"] > scores(kept_small, images)["psnr"] + 0.5


def test_what_no_frame_shows_is_dropped(images):
    job = planned(images, max_gaussians=4000)
    start = without_backdrop(job.feed_forward())[0]
    start.means[::10] = torch.tensor([0, 0, -60.0])
    assert (job.refined(start).means - torch.tensor([0, 0, -60.0])).norm(dim=1).min() > 1


def test_a_thing_that_the_prediction_missed_is_put_where_it_stands(images, monkeypatch):
    def on_the_ball(splat):
        return (splat.means - torch.tensor([0, 0, 0.55])).norm(dim=1) < 0.6

    job = planned(images, max_gaussians=6000)
    start = job.feed_forward()
    start = start[(start.means - torch.tensor([0, 0, 0.55])).norm(dim=1) > 1.1]
    seeded = job.refined(start)
    monkeypatch.setattr(refinement, "seeds", lambda splat, *_: splat[:0])
    unseeded = job.refined(start)
    assert on_the_ball(seeded).sum() > 2 * on_the_ball(unseeded).sum()
    assert scores(seeded, images)["psnr"] > scores(unseeded, images)["psnr"] + 0.5


def test_exposure_changes_stay_out_of_the_splat_which_keeps_the_usual_exposure(images):
    logs = 0.15 * torch.randn(17, 3, 1, 1, generator=torch.Generator().manual_seed(0))
    logs[TRAINING] -= logs[TRAINING].mean(0)
    jobs = (planned(0.7 * images * logs.exp(), max_gaussians=6000, match_exposure=each) for each in (True, False))
    matched, baked = (scores(job.refined(job.feed_forward()), 0.7 * images) for job in jobs)
    assert matched["psnr_matched"] > baked["psnr_matched"] + 0.5 and matched["psnr"] > matched["psnr_matched"] - 0.5


def test_brightness_that_drifts_along_a_walk_goes_back_to_the_photos():
    capture = wall.capture()
    job = Job.plan(capture, wall.network(), steps=800, max_gaussians=4000, sh_degree=0)
    start = job.feed_forward()
    drift = (0.25 * start.means[:, :1].clamp(-1.3, 1.3)).exp()
    drifted = replace(start, color_dc=color_to_dc(drift * dc_to_color(start.color_dc)))

    def between_the_ends(splat):
        ends = (capture.frame(frame, 1000) for frame in (0, 14))
        first, last = (render(splat, camera).over(0.0).mean() / photo.image.mean() for camera, photo in ends)
        return float((last / first).log().abs())

    assert between_the_ends(job.refined(drifted)) < 0.38 * between_the_ends(drifted)


@pytest.mark.parametrize("match_exposure", [False, True])
def test_masked_pixels_pull_on_nothing_however_bright_they_are_drawn(images, match_exposure):
    mask = (torch.arange(120) >= 40).repeat(80, 1)
    photo, found = replace(Photo.of(images[0]), mask=mask), []
    for brightness in (0.2, 1.5, 4.0):
        objective = Objective(
            Capture([CAMERAS[0]], lambda _: photo, torch.device("cpu")), match_exposure=match_exposure
        )
        planes = torch.cat([torch.where(mask, images[1], brightness), torch.ones(2, 80, 120)])
        found.append(objective.gradient(planes, torch.tensor([0]), photo, torch.tensor(0.01), with_errors=True))
    for gradient in found:
        assert not gradient[:3, ~mask].any() and gradient[:3, mask].any()
        torch.testing.assert_close(gradient[..., 52:], found[0][..., 52:], atol=1e-7, rtol=1e-3)
