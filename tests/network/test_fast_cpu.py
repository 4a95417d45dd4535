import pytest
import torch
import torch.nn.functional as F

from mvp_nerfstudio.network import fast_cpu
from tests.helpers import relative_error

pytestmark = pytest.mark.skipif(not fast_cpu.supported(), reason="needs AVX-512 BF16 without AMX")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def fast(function, *inputs):
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        return function(*inputs)


def heavy_tailed(*shape):
    return torch.distributions.StudentT(2.0).sample(shape).bfloat16()


@pytest.mark.parametrize(("tokens", "sharpness", "offset"), [(384, 1, 0), (577, 30, 0), (1000, 1, 8)])
def test_attention_is_accurate_when_sharp_or_far_from_zero(tokens, sharpness, offset):
    q, k = torch.randn(2, 2, 3, tokens, 64)
    q, k, v = (q * sharpness + offset).bfloat16(), (k - offset).bfloat16(), heavy_tailed(2, 3, tokens, 64)
    exact = F.scaled_dot_product_attention(q.double(), k.double(), v.double())
    assert relative_error(fast(fast_cpu.attention, q, k, v), exact) < 0.004


@pytest.mark.parametrize("size", [(1, 1, 1), (3, 2, 3), (2, 17, 30), (1, 61, 58)])
def test_winograd_is_accurate_on_heavy_tails(size):
    conv, x = fast_cpu.Conv3x3(80, 256), heavy_tailed(size[0], 80, *size[1:]).relu()
    for _ in range(2):
        assert relative_error(fast(conv, x), conv(x.float())) < 0.015 and conv.use_winograd
        with torch.no_grad():
            conv.weight.normal_()


def test_a_layer_that_winograd_spoils_gives_way():
    # Filters that cancel a large smooth signal leave only its rounding errors.
    conv, x = fast_cpu.Conv3x3(64, 256, bias=False), torch.randn(1, 32, 16, 16).bfloat16()
    with torch.no_grad():
        conv.weight.copy_(torch.cat([conv.weight[:, :32], -conv.weight[:, :32]], dim=1).bfloat16())
    x = torch.cat([x, x + 0.03 * torch.randn_like(x)], dim=1)
    assert relative_error(fast(conv, x), conv(x.float())) < 0.005 and not conv.use_winograd
