from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from gsplat.cuda import _torch_impl as gsplat_reference

from mvp_nerfstudio.geometry.gaussians import Gaussians, Splat
from mvp_nerfstudio.render import render
from mvp_nerfstudio.report import MVPError
from tests.helpers import DEVICES, random_gaussians, random_splat, relative_error, tilted_camera


def slow_render(splat, camera):
    """gsplat's reference projection, then one Gaussian at a time over every pixel, in float64."""
    camera = camera.to(torch.float64)
    if isinstance(splat, Gaussians):
        towards = F.normalize(splat.means - camera.centres, dim=-1)
        logits = gsplat_reference._spherical_harmonics(2, towards, splat.opacity_sh[..., None])[:, 0]
        splat = Splat(splat.means, splat.quats, splat.log_scales, logits, splat.color_sh[:, 0], splat.color_sh[:, 1:])
    covariances, _ = gsplat_reference._quat_scale_to_covar_preci(
        splat.quats, splat.log_scales.exp(), compute_preci=False
    )
    _, centres, depths, conics, _ = gsplat_reference._fully_fused_projection(
        splat.means, covariances, camera.world_to_camera[None], camera.matrices[None], camera.width, camera.height
    )
    directions = F.normalize(splat.means - camera.centres, dim=-1)
    coefficients = torch.cat([splat.color_dc[:, None], splat.color_rest], dim=1)
    colors = (gsplat_reference._spherical_harmonics(splat.sh_degree, directions, coefficients) + 0.5).clamp_min(0)
    values = torch.cat([colors, 1 / depths.T, torch.ones_like(depths.T)], dim=1)
    rows, columns = torch.meshgrid(torch.arange(camera.height) + 0.5, torch.arange(camera.width) + 0.5, indexing="ij")
    image, clear, done = 0, torch.ones_like(rows).double(), torch.zeros_like(rows).bool()
    for n in depths[0].argsort():
        if depths[0, n] > 0.01:
            dx, dy, (a, b, c) = columns - centres[0, n, 0], rows - centres[0, n, 1], conics[0, n]
            alpha = splat.opacity_logits[n].sigmoid() * torch.exp(-(a * dx * dx + c * dy * dy) / 2 - b * dx * dy)
            alpha = alpha.clamp_max(0.999) * (alpha >= 1 / 255)
            done = done | (clear * (1 - alpha) <= 1e-4)
            image = image + values[n, :, None, None] * alpha * clear * ~done
            clear = clear * (1 - alpha * ~done)
    return image


CASES = {
    **{f"degree {degree}": lambda degree=degree: random_splat(203, degree, seed=degree) for degree in range(4)},
    "opaque layers": lambda: replace(
        s := random_splat(300), log_scales=s.log_scales + 1.5, opacity_logits=s.opacity_logits + 5
    ),
    "needles": lambda: replace(s := random_splat(60), log_scales=s.log_scales + torch.tensor([3, -1, -1])),
    "sub-pixel": lambda: replace(s := random_splat(200), log_scales=s.log_scales - 2.5),
    "view-dependent opacity": lambda: random_gaussians(150),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_equal_the_slow_twin(case, device):
    camera, given = tilted_camera(), CASES[case]()
    ours = given.map(lambda tensor: tensor.to(device, copy=True).requires_grad_())
    twin = given.map(lambda tensor: tensor.double().requires_grad_())
    image, expected = render(ours, camera).planes.cpu(), slow_render(twin, camera)
    assert relative_error(image, expected) < 1e-4
    weights = torch.randn_like(image)
    (image * weights).sum().backward()
    (expected * weights).sum().backward()
    for name, tensor in twin.tensors().items():
        if tensor.numel():
            assert relative_error(getattr(ours, name).grad.cpu(), tensor.grad) < 5e-4, name


@pytest.mark.parametrize("device", DEVICES)
def test_an_empty_scene_shows_the_background(device):
    rendering = render(random_splat(0).to(device), tilted_camera())
    assert (rendering.over(0.25) == 0.25).all() and (rendering.depth == 0).all()


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf")])
@pytest.mark.parametrize("device", DEVICES)
def test_gaussians_at_no_finite_place_are_not_drawn(value, device):
    splat, camera = random_splat(100).to(device), tilted_camera()
    for row in range(3):
        splat.means[row, row] = value
    assert torch.equal(render(splat, camera).planes, render(splat[3:], camera).planes)


@pytest.mark.parametrize("size", [(1, 1), (3, 67), (64, 32)])
def test_any_image_size(size):
    splat, camera = random_splat(80), tilted_camera(*size)
    assert relative_error(render(splat, camera).planes, slow_render(splat.map(torch.Tensor.double), camera)) < 1e-4


def test_leaving_out_what_is_hidden_changes_no_pixel_by_more_than_that():
    splat, camera = CASES["opaque layers"](), tilted_camera()
    splat = replace(splat, opacity_logits=splat.opacity_logits - 4, color_dc=splat.color_dc.clamp(-1, 1))
    whole, short = (render(splat.with_sh_degree(0), camera, hidden=hidden).over(0.0) for hidden in (0, 0.01))
    assert 1e-3 < (whole - short).abs().max() < 0.01


def test_the_thread_count_changes_nothing():
    results, before = [], torch.get_num_threads()
    for threads in (1, 2):
        torch.set_num_threads(threads)
        splat = random_splat(5000).map(torch.Tensor.requires_grad_)
        image = render(splat, tilted_camera()).planes
        image.backward(torch.ones_like(image))
        results.append((image, splat.means.grad))
    torch.set_num_threads(before)
    assert all(torch.equal(*pair) for pair in zip(*results, strict=True))


def test_harmonics_past_degree_three_are_refused():
    with pytest.raises(MVPError, match="shapes"):
        render(random_splat(5, sh_degree=4), tilted_camera())
