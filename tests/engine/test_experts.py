"""The sparse experts' kernels, and the convolution's first row, against their plain twins."""

import pytest
import torch

from talkwire_engine import kernels
from talkwire_engine.kernels import PLAIN
from talkwire_engine.kernels.operands import Conv, Experts
from talkwire_engine.layers.convolution import from_the_start

pytest.importorskip("triton")
FUSED = kernels.load_fused()
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Rows, routed experts, chosen, width and inner width. The interpreter is slow, and cannot multiply bfloat16.
SIZES = [(1, 8, 3, 32, 16, torch.float32), (21, 5, 2, 72, 40, torch.float32)]
if DEVICE == "cuda":
    SIZES += [(rows, 128, 6, 1024, 384, torch.bfloat16) for rows in (1, 8, 9, 384, 1500)]


@pytest.fixture(autouse=True)
def on_device():
    torch.manual_seed(0)
    with torch.device(DEVICE):
        yield


def random_experts(routed, chosen, width, inner, dtype=torch.float32):
    shapes = [(routed + 8, width), (routed + 2, 2 * inner, width), (routed + 2, width, inner)]
    return Experts(*((torch.randn(shape) / shape[-1] ** 0.5).to(dtype) for shape in shapes), chosen, 2)


def added(each, normed, experts):
    x = normed.flip(1).contiguous()
    each.add_experts(x, normed, experts)
    return x


@pytest.mark.parametrize(("rows", "routed", "chosen", "width", "inner", "dtype"), SIZES)
def test_add_experts(rows, routed, chosen, width, inner, dtype):
    experts, normed = random_experts(routed, chosen, width, inner, dtype), torch.randn(rows, width, dtype=dtype)
    tolerance = 2e-5 if dtype == torch.float32 else 5e-2
    result = added(FUSED, normed, experts)
    torch.testing.assert_close(result, added(PLAIN, normed, experts), atol=tolerance, rtol=tolerance)
    if DEVICE == "cuda":  # where rows join their groups in any order
        assert torch.equal(result, added(FUSED, normed, experts))


@pytest.mark.parametrize("each", [PLAIN, FUSED], ids=["plain", "fused"])
def test_experts_that_are_not_chosen_are_not_read(each):
    experts, normed = random_experts(8, 3, 32, 16), torch.randn(1, 32)
    expected = added(PLAIN, normed, experts)
    passed_over = (experts.router[:8] @ normed[0]).argsort()[:5]
    experts.gate_and_up[passed_over] = experts.down[passed_over] = torch.nan
    torch.testing.assert_close(added(each, normed, experts), expected, atol=2e-5, rtol=2e-5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("each", [PLAIN, FUSED], ids=["plain", "fused"])
def test_a_row_that_is_not_finite_spoils_no_other(each):
    experts, normed = random_experts(8, 3, 32, 16), torch.randn(3, 32)
    normed[0], normed[2] = torch.nan, -torch.inf
    result = added(each, normed, experts)
    assert result[::2].isnan().all()
    torch.testing.assert_close(result[1:2], added(PLAIN, normed[1:2], experts), atol=2e-5, rtol=2e-5)


@pytest.mark.parametrize("each", [PLAIN, FUSED], ids=["plain", "fused"])
def test_a_convolution_reads_zeros_before_its_first_row(each):
    x, conv = torch.randn(60, 16), Conv(torch.randn(8, 5 * 16) / 9, torch.randn(8), 3, None, first_row=11)
    padded = torch.nn.functional.pad(x[11:].T, (12, 0)).double()
    expected = torch.conv1d(padded, conv.weight.view(8, 5, 16).mT.double(), conv.bias.double(), dilation=3)
    result = each.convolve(x, from_the_start(1, 3, x.device), conv, None, None, False)[1]
    torch.testing.assert_close(result[11:], expected.T.float(), atol=2e-5, rtol=2e-5)
