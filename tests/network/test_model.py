import json
import math
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from mvp_nerfstudio import predictors
from mvp_nerfstudio.geometry.views import ViewSet
from mvp_nerfstudio.network import head
from mvp_nerfstudio.network.attention import Attention
from mvp_nerfstudio.network.config import PRESETS, NetworkConfig
from mvp_nerfstudio.network.ops import Ops
from mvp_nerfstudio.network.ops.winograd import WinogradOps, derived
from mvp_nerfstudio.predictors import MVPNetwork
from mvp_nerfstudio.report import MVPError
from mvp_nerfstudio.training.procedural import orbit
from tests.helpers import (
    DEVICES,
    GOLDEN,
    golden_error,
    golden_inputs,
    golden_network,
    random_similarity,
    relative_error,
)


def random_inputs(views, height, width):
    cameras = orbit(views, height, width, degrees=90)
    return torch.rand(views, 3, height, width), cameras.intrinsics, cameras.camera_to_world


def assert_same(ours, reference, tolerance=1e-4):
    for name, tensor in reference.tensors().items():
        assert relative_error(getattr(ours, name), tensor) < tolerance, name


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["narrow", "paper"])
def test_the_goldens_match(request, name, device):
    network = request.getfixturevalue(f"{name}_network")
    network = MVPNetwork.of(network.config, network.state_dict()).to(device)
    for precision, fast, bound in (("float32", None, 2e-5), ("auto", False, 0.02), ("auto", True, 0.02)):
        network.fast_kernels = fast
        error = golden_error(network, name, precision)
        print(f"{name} golden on {device}, {precision}, fast_kernels={fast}: {error:.2g}")
        assert error < bound


def test_the_paper_preset_has_the_released_tensors(paper_network):
    shapes = {name: list(tensor.shape) for name, tensor in paper_network.state_dict().items()}
    assert shapes == json.loads((GOLDEN / "checkpoint_keys.json").read_text())


def test_moving_the_capture_moves_the_prediction(narrow_network):
    images, intrinsics, poses = golden_inputs()[1]
    similarity = random_similarity(3)
    moved = narrow_network.predict(images, intrinsics, similarity.poses(poses), precision="float32")
    expected = narrow_network.predict(images, intrinsics, poses, precision="float32").moved(similarity)
    signs = (moved.quats * expected.quats).sum(1, keepdim=True).sign()
    assert_same(replace(moved, quats=moved.quats * signs), expected)


@pytest.mark.parametrize("shape", [(2, 32, 32), (3, 45, 70), (7, 70, 33)])
def test_each_pixel_of_any_size_and_count_gets_a_gaussian_on_its_ray(narrow_network, shape):
    inputs = random_inputs(*shape)
    gaussians, cameras = narrow_network.predict(*inputs), ViewSet.checked(*inputs).cameras.to(torch.float32)
    assert len(gaussians) == math.prod(shape)
    column, row, _ = cameras[-1].project(gaussians.means[-shape[2] :])
    torch.testing.assert_close(column, torch.arange(shape[2]) + 0.5, atol=0.02, rtol=0)
    assert (row - shape[1] + 0.5).abs().max() < 0.02


def test_chunks_and_streaming_change_nothing(narrow_network, monkeypatch):
    inputs = random_inputs(10, 32, 64)
    whole = narrow_network.predict(*inputs, precision="float32")
    ops = Ops(narrow_network.device, torch.float32)
    ops.chunk_pixels = ops.piece_values = 1
    monkeypatch.setattr(predictors, "choose", lambda *_, **__: ops)
    with torch.no_grad():
        prediction = narrow_network.encode(ViewSet.checked(*inputs), precision="float32")
    for _ in range(2):
        assert_same(type(whole).cat(list(prediction)), whole)


@pytest.mark.parametrize(
    ("changes", "reached"),
    [
        ({"scopes": ("frame", "frame", "frame")}, 1),
        ({"scopes": ("frame", "group", "group")}, 4),
        ({"scopes": ("group", "frame", "frame"), "group_size": 2, "depths": (2, 1, 1)}, 2),
        ({"scopes": ("global", "frame", "frame"), "depths": (2, 1, 1)}, 6),
        ({"patch_size": 4}, 6),
        ({"registers": 0}, 6),
        ({"aggregation": False}, 6),
    ],
)
def test_an_image_reaches_exactly_the_views_that_its_ablation_allows(changes, reached):
    network = golden_network(replace(PRESETS["narrow"], **changes))
    images, *cameras = random_inputs(6, 32, 64)
    before = network.predict(images, *cameras, precision="float32").color_sh
    images[0] = 1 - images[0]
    changed = (network.predict(images, *cameras, precision="float32").color_sh - before).view(6, -1).abs().amax(
        1
    ) > 1e-5
    assert changed.tolist() == [view < reached for view in range(6)]


def test_what_the_goldens_do_not_reach():
    gaussians = head.to_gaussians(torch.full((1, 2, 2, 31), 30.0), orbit(1, 2, 2), 1.0)
    assert (gaussians.log_scales == -1.2).all()
    attention = Attention(64)
    for norm in (attention.query_norm, attention.key_norm):
        assert norm(torch.full((64,), 1e-3))[0].item() == pytest.approx(1e-3 / math.sqrt(1e-6 + 1e-5))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda i, k, p: (i * 255, k, p), "0..1"),
        (lambda i, k, p: (i.permute(0, 2, 3, 1), k, p), "Expected images"),
        (lambda i, k, p: (i, k, p[:, :3]), "Expected images"),
        (lambda i, k, p: (i, k, p * torch.nan), "not finite"),
        (lambda i, k, p: (i, k, p * torch.tensor([1, -1, 1, 1])), "not a rotation"),
        (lambda i, k, p: (i, k, p.mT), "last row"),
        (lambda i, k, p: (i, -k, p), "focal"),
    ],
)
def test_bad_input_is_named(narrow_network, spoil, message):
    with pytest.raises(MVPError, match=message):
        narrow_network.predict(*spoil(*random_inputs(4, 32, 32)))


def test_impossible_widths_are_refused():
    with pytest.raises(ValueError, match="multiples of 64"):
        NetworkConfig(widths=(96, 192, 384))


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("from mvp_nerfstudio import MVPNetwork, reconstruct", "nerfstudio"),
        ("import mvp_nerfstudio.plugin.methods", "numba"),
    ],
)
def test_imports_stay_light(statement, absent):
    subprocess.run([sys.executable, "-c", f"import sys; {statement}; assert {absent!r} not in sys.modules"], check=True)


def test_chunks_shrink_until_they_fit(narrow_network, monkeypatch):
    inputs, convolve = random_inputs(7, 32, 64), Ops.convolve
    expected = narrow_network.predict(*inputs, precision="float32")

    def limited(most):
        def run(ops, x, *arguments, **options):
            if len(x) > most:
                raise torch.OutOfMemoryError
            return convolve(ops, x, *arguments, **options)

        return run

    monkeypatch.setattr(Ops, "convolve", limited(2))
    assert_same(narrow_network.predict(*inputs, precision="float32"), expected)
    monkeypatch.setattr(Ops, "convolve", limited(0))
    with pytest.raises(torch.OutOfMemoryError):
        narrow_network.predict(*inputs, precision="float32")


def test_a_cpu_without_kernels_or_bfloat16_gets_winograd_in_float32(narrow_network, monkeypatch):
    monkeypatch.setattr("mvp_nerfstudio.network.ops.has_bfloat16", lambda device: False)
    monkeypatch.setattr("mvp_nerfstudio.network.ops._kernels_suit_this_cpu", lambda: False)
    assert golden_error(narrow_network, "narrow", "auto") < 2e-5
    assert derived(narrow_network.predictor.pyramid.aggregation.out.weight)[WinogradOps]
