"""The Triton kernels without a GPU: run by Triton's interpreter, and compiled for cards that they are meant for.

Triton reads its mode when a kernel is defined, so each check is a process of its own.
"""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from mvp_nerfstudio import predictors
from mvp_nerfstudio.network.config import NetworkConfig
from mvp_nerfstudio.network.ops import Ops
from mvp_nerfstudio.render.view import View
from mvp_nerfstudio.splat import loss, ssim
from mvp_nerfstudio.splat.descent import fresh_rows, to_blocks
from mvp_nerfstudio.stereo import matching
from mvp_nerfstudio.training.procedural import orbit
from tests.helpers import golden_network, random_splat, relative_error, tilted_camera
from tests.splat.plain_descent import check_against_plain_notes, check_against_plain_steps

pytest.importorskip("triton")
# What every card with bfloat16 gives a program.
SHARED_BYTES = 99 * 1024


def errors():
    """Against plain torch, as shares of what is allowed. The network is the smallest that takes them all."""
    from mvp_nerfstudio.network.ops.cuda import TritonOps
    from mvp_nerfstudio.splat import loss_cuda
    from mvp_nerfstudio.stereo import matching_cuda

    torch.manual_seed(0)
    network = golden_network(NetworkConfig(widths=(64, 64, 128), depths=(1, 2, 2), patch_size=4, fusion_width=256))
    cameras = orbit(2, 13, 16, degrees=40)
    inputs = torch.rand(2, 3, 13, 16), cameras.intrinsics, cameras.camera_to_world
    exact = network.predict(*inputs, precision="float32")
    # cuBLAS alone has products of mixed types.
    TritonOps.linear = Ops.linear
    predictors.choose = lambda *_, **__: TritonOps(torch.device("cpu"))
    found = {
        name: relative_error(tensor, getattr(exact, name)) / 0.04
        for name, tensor in network.predict(*inputs).tensors().items()
    }

    greys, neighbours = torch.rand(9, 11) + 0.3 * torch.rand(3, 9, 11), torch.tensor([[1, 2], [0, 2], [0, 1]])
    warps, planes, costs = torch.eye(3, 4) + 0.02 * torch.randn(3, 2, 3, 4), torch.rand(3, 2), torch.rand(1, 3, 4, 24)
    expected = matching.costs(greys, neighbours, warps, planes, range(1, 2))
    found["costs"] = relative_error(matching_cuda.costs(greys, neighbours, warps, planes, range(1, 2)), expected) / 1e-4
    found["smoothing"] = relative_error(matching_cuda.smoothed(costs), matching.smoothed(costs)) / 1e-4
    (image, photo), weights = torch.rand(2, 3, 13, 15), torch.tensor([0.4, 1.0, 2.0])
    expected = torch.func.grad(loss.loss)(image, photo, weights)
    return found | {"loss": relative_error(loss_cuda.gradient(image, photo, weights), expected) / 1e-4}


def rasteriser_errors():
    """Against the CPU's kernels."""
    from mvp_nerfstudio.render import cpu, cuda

    view, splat = View.of(tilted_camera(13, 18), 0.01, 0.3, with_depth=True), random_splat(90, 3)
    splat, weights, found = replace(splat, opacity_logits=splat.opacity_logits + 2), torch.randn(5, 13, 18), []
    for back_end in (cuda, cpu):
        own = splat.map(lambda tensor: tensor.clone().requires_grad_())
        (planes := back_end.rasterize(own, view)).backward(weights)
        found.append({"planes": planes} | {f"by {name}": tensor.grad for name, tensor in own.tensors().items()})
    return {name: relative_error(found[0][name], expected) / 1e-3 for name, expected in found[1].items()}


def interpret():
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    from mvp_nerfstudio.network.ops import winograd_arithmetic
    from mvp_nerfstudio.splat.descent_cuda import CudaDescent

    # The interpreter wants the language in each kernel's module.
    winograd_arithmetic.tl = ssim.tl = tl
    # In Triton 3.9 it broadcasts a comparison of scalars in its operands' type, and then refuses that as a mask.
    splat = InterpreterBuilder.create_splat
    InterpreterBuilder.create_splat = lambda self, to, value: splat(self, to, TensorHandle(value.data, to.scalar))
    found = errors() | rasteriser_errors()
    assert all(share < 1 for share in found.values()), found
    check_against_plain_steps(CudaDescent, 2, "cpu", 16, 24)
    check_against_plain_notes(CudaDescent, "cpu", 16, 24)


def compile_for(capability):
    import triton
    from triton.backends.compiler import GPUTarget

    from mvp_nerfstudio.network.ops.cuda import TritonOps
    from mvp_nerfstudio.splat.descent_cuda import CudaDescent

    class Driver:
        get_current_device = get_current_stream = staticmethod(lambda *_: 0)
        get_current_target = staticmethod(lambda: GPUTarget("cuda", capability, 32))

    run, shared = triton.JITFunction.run, {}

    def only_compile(kernel, *arguments, warmup, **options):
        shared[kernel] = max(shared.get(kernel, 0), run(kernel, *arguments, warmup=True, **options).metadata.shared)

    triton.runtime.driver.set_active(Driver)
    triton.JITFunction.run, TritonOps._error = only_compile, lambda *_: 0
    # No kernel writes its results, and some of those are sizes.
    torch.Tensor.new_empty = torch.Tensor.new_zeros
    errors(), rasteriser_errors()
    descent = CudaDescent(to_blocks(fresh_rows(random_splat(90, 2))))
    planes = descent.draw(View.of(tilted_camera(13, 18), 0.01, 0.3, with_depth=False))
    descent.descend(planes, torch.ones(15), tally=True)
    descent.note(descent.draw(View.of(tilted_camera(13, 18), 0.01, 0.3, with_depth=False)))
    assert len(shared) == 18 and max(shared.values()) <= SHARED_BYTES, shared


@pytest.mark.parametrize(("call", "interpreted"), [("interpret()", "1"), ("compile_for(86)", "0")])
def test_the_kernels_are_right_and_compile(call, interpreted):
    statement = f"from tests.kernels.test_triton_on_the_host import *; {call}"
    subprocess.run([sys.executable, "-c", statement], env=os.environ | {"TRITON_INTERPRET": interpreted}, check=True)
