import math

import torch

from mvp_nerfstudio.evaluation.metrics import psnr
from mvp_nerfstudio.geometry.cameras import Cameras
from mvp_nerfstudio.render import render
from mvp_nerfstudio.render.panorama import render_rays
from tests.helpers import random_splat


def equirectangular(height):
    """Round the z axis."""
    latitude, longitude = torch.meshgrid(
        (torch.arange(height) + 0.5) * math.pi / height,
        (torch.arange(2 * height) + 0.5) * math.pi / height,
        indexing="ij",
    )
    return torch.stack([latitude.sin() * longitude.cos(), latitude.sin() * longitude.sin(), latitude.cos()], dim=-1)


def test_a_panorama_shows_no_seams_between_the_faces_of_its_cube():
    splat, rays = random_splat(1500), equirectangular(128)
    splat = splat[splat.means.norm(dim=1) > 1]
    picture, face = render_rays(splat, torch.zeros(3), rays, 0.01).over(0.0).clamp(0, 1), rays.abs().argmax(-1)
    for axis in (0, 1):
        steps, seams = picture.diff(dim=axis + 1).abs().mean(0), face.diff(dim=axis) != 0
        assert steps[seams].mean() < 1.5 * steps[~seams].mean()


def test_a_pinholes_rays_show_what_the_pinhole_does():
    splat, camera = random_splat(1500), Cameras(torch.tensor([60.0, 60, 32, 32]), torch.eye(4), 64, 64)
    splat = splat[splat.means[:, 2] > 1]
    plain, by_rays = render(splat, camera, 0.01), render_rays(splat, torch.zeros(3), camera.rays(), 0.01)
    assert psnr(by_rays.over(0.0).clamp(0, 1), plain.over(0.0).clamp(0, 1)) > 30
    assert (by_rays.depth / camera.rays().norm(dim=-1) / plain.depth - 1).abs().median() < 0.01
