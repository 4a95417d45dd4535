"""Each fast back end against the plain formulas in float32."""

import os
import subprocess
import sys

import pytest
import torch
from torch import nn

from mvp_nerfstudio.geometry.cameras import canonical_frame
from mvp_nerfstudio.network import head, ops, positions
from mvp_nerfstudio.network.ops.winograd import WinogradOps, derived
from mvp_nerfstudio.training.procedural import orbit
from tests.helpers import needs_gpu, relative_error

CPU = torch.device("cpu")


@pytest.fixture(params=["torch", "numba", pytest.param("triton", marks=needs_gpu)])
def fast(request):
    torch.manual_seed(0)
    if request.param == "torch":
        chosen = WinogradOps(CPU, torch.float32)
    else:
        chosen = ops.choose(torch.device("cuda" if request.param == "triton" else "cpu"), "auto", fast=True)
        if request.param == "numba" and type(chosen).__name__ != "NumbaOps":
            pytest.skip("needs AVX2 without AMX")
        assert type(chosen).__name__.lower() == f"{request.param}ops"
    with torch.no_grad():
        yield chosen


def error(fast, name, *arguments, **options):
    """Both get copies, since an operation may overwrite what it is given."""

    def result(chosen):
        def given(value):
            narrow = isinstance(value, torch.Tensor) and value.dtype == torch.bfloat16
            return (
                value.to(chosen.dtype, copy=True) if narrow else value.clone() if type(value) is torch.Tensor else value
            )

        with chosen.rounding():
            return getattr(chosen, name)(*map(given, arguments), **{key: given(each) for key, each in options.items()})

    ours, exact = result(fast), result(ops.choose(fast.device, "float32"))
    assert ours.shape == exact.shape
    return relative_error(ours, exact)


def heavy_tailed(fast, *shape):
    return torch.distributions.StudentT(2.0).sample(shape).to(fast.device, torch.bfloat16)


def randomised(layer, fast):
    for parameter in layer.parameters():
        if parameter.ndim == 1:
            parameter.uniform_(0.5, 1.5)
    return layer.to(fast.device)


@pytest.mark.parametrize(("width", "extras"), [(64, True), (320, False), (1024, True), (36, True)])
def test_norm(fast, width, extras):
    layer, x = randomised(nn.LayerNorm(width, bias=extras), fast), heavy_tailed(fast, 3, 5, 7, width) + 3
    plus = torch.randn(1, 5, 7, width, device=fast.device) if extras else None
    assert error(fast, "norm", x if extras else x.float(), layer, plus) < 0.003


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(401, 256, 1984), (7, 64, 64), (2, 128, 64), (30, 36, 20)])
def test_linear(fast, rows, inputs, outputs):
    layer, x = nn.Linear(inputs, outputs).to(fast.device), heavy_tailed(fast, 2, rows, inputs)
    onto = torch.randn(2, rows, outputs, device=fast.device)
    assert error(fast, "linear", x, layer.weight, layer.bias) < 0.004
    assert error(fast, "linear", x, layer.weight, gelu=True) < 0.004
    assert error(fast, "linear", x, layer.weight, onto=onto) < 0.004
    layer.weight.copy_(layer.weight.bfloat16())
    assert error(fast, "linear", x, layer.weight, precise=True) < (1e-5 if fast.layer_dtype == fast.dtype else 4e-4)


def test_a_huge_channel_that_the_weights_ignore_spoils_nothing(fast):
    layer, x = nn.Linear(256, 128, bias=False).to(fast.device), torch.randn(1, 40, 256, device=fast.device).bfloat16()
    x[..., 7], layer.weight[:, 7] = 1e5, 0
    assert error(fast, "linear", x, layer.weight) < 0.004


@pytest.mark.parametrize("size", [1e-12, 1.0, 1e12])
def test_the_largest_sums_do_not_overflow(fast, size):
    signs = torch.randn(4096, device=fast.device).sign()
    weight = torch.cat([signs.expand(32, -1), torch.eye(32, 4096, device=fast.device)])
    assert error(fast, "linear", (size * weight[None]).bfloat16(), weight) < 0.004
    assert derived(weight).get(type(fast), True)


@pytest.mark.parametrize("kind", ["none", "rotary", "prope"])
@pytest.mark.parametrize(("views", "span", "grid"), [(3, 1, (9, 14)), (7, 3, (5, 7)), (2, 2, (1, 1))])
def test_attention(fast, kind, views, span, grid):
    cameras = orbit(views, 32, 48, degrees=30)
    encoding = {
        "none": None,
        "rotary": positions.rotary(grid, 4, 64, fast.device),
        "prope": positions.prope(cameras.moved(canonical_frame(cameras.camera_to_world)).to(fast.device), grid, 4),
    }[kind]
    norms = [randomised(nn.RMSNorm(64, eps=1e-5), fast) for _ in range(2)]
    assert error(fast, "attend", heavy_tailed(fast, views, 4 + grid[0] * grid[1], 384), *norms, encoding, span) < 0.012


@pytest.mark.parametrize(("gain", "offset"), [(6, 0), (6, 3)])
def test_sharp_attention_loses_no_more_than_rounding_its_inputs_does(fast, gain, offset):
    qkv, norm = heavy_tailed(fast, 2, 577, 384), nn.RMSNorm(64, eps=1e-5).to(fast.device)
    qkv[..., :128] += offset
    qkv[..., 128:256] -= offset
    norm.weight.fill_(gain)
    rounded = error(ops.Ops(fast.device, torch.bfloat16), "attend", qkv, norm, norm, None, 1)
    assert error(fast, "attend", qkv, norm, norm, None, 1) < 1.3 * rounded


@pytest.mark.parametrize("size", [(1, 1, 1), (3, 2, 6), (2, 18, 30), (1, 61, 58)])
def test_convolution_on_heavy_tails(fast, size):
    layer, x = nn.Conv2d(128, 320, 3, padding=1).to(fast.device), heavy_tailed(fast, *size, 128).relu()
    after = {"plus": heavy_tailed(fast, 1, *size[1:], 320).clamp(-1, 1)}
    if size[1] % 2 == 0:
        coarser = heavy_tailed(fast, size[0], size[1] // 2, size[2] // 2, 320)
        after = {"plus": heavy_tailed(fast, *size, 320), "coarser": coarser, "relu": True}
    for options in ({}, after):
        assert error(fast, "convolve", x, layer, **options) < 0.015
        assert not fast.overflowed() and derived(layer.weight)[type(fast)]
        layer.weight.normal_(std=0.02)


@pytest.mark.skipif(not ops.has_bfloat16(CPU), reason="the other tests take that path here")
def test_the_kernels_without_bfloat16():
    avx2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "numba"]
    done = subprocess.run(command, env=os.environ | avx2, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout.splitlines()[-1], done.stdout


def test_merging(fast):
    layer = nn.Conv2d(64, 128, 2, stride=2, groups=64).to(fast.device)
    assert error(fast, "merge", heavy_tailed(fast, 2, 4, 6, 64), layer) < 0.004


def test_a_layer_that_winograd_spoils_gives_way(fast):
    # Filters that cancel a large signal leave only its rounding errors.
    layer, x = nn.Conv2d(64, 256, 3, padding=1, bias=False).to(fast.device), torch.randn(1, 16, 16, 32).bfloat16()
    layer.weight.copy_(torch.cat([layer.weight[:, :32], -layer.weight[:, :32]], dim=1).bfloat16())
    x = torch.cat([x, x + 0.002 * torch.randn_like(x)], dim=3).to(fast.device)
    assert error(fast, "convolve", x, layer) < 0.005
    assert derived(layer.weight)[type(fast)] == (fast.dtype == torch.float32)


def test_an_outlier_past_the_range_of_float16_is_noticed(fast):
    layer, x = nn.Conv2d(64, 256, 3, padding=1).to(fast.device), heavy_tailed(fast, 2, 20, 20, 64)
    x[1, 0, 0] = 1e6
    found = error(fast, "convolve", x, layer, relu=True)
    if fast.overflowed():
        fast.avoid_overflow()
        found = error(fast, "convolve", x, layer, relu=True)
    assert found < 0.015 and not fast.overflowed()


@pytest.mark.parametrize("side", [4, 8])
def test_the_two_ends(fast, side):
    cameras = orbit(3, 21, 150, degrees=90).to(fast.device)
    images = torch.rand(3, 3, 21, 150, device=fast.device)
    assert error(fast, "patches", images, cameras.window(0, 0, 32, 160), side) < 0.003
    outputs = 4 * torch.randn(3, 32 // side, 160 // side, 31 * side**2, device=fast.device)
    ours = fast.gaussians(outputs, cameras, 2.5, fast.empty_gaussians(3 * 21 * 150))
    for name, tensor in head.to_gaussians(outputs, cameras, 2.5).tensors().items():
        assert relative_error(getattr(ours, name), tensor) < 1e-5, name
