"""Each Triton kernel against its plain twin: on the GPU if there is one, else through Triton's interpreter."""

import pytest
import torch

from talkwire_engine import kernels
from talkwire_engine.kernels import PLAIN
from talkwire_engine.kernels.operands import AttentionLayer, Blocks, Conv, Frames, Rows, SamplingTensors, Snake
from talkwire_engine.layers.convolution import from_the_start

pytest.importorskip("triton")
FUSED = kernels.load_fused()
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# The interpreter cannot multiply bfloat16 matrices.
DTYPES = [torch.float32, torch.bfloat16] if DEVICE == "cuda" else [torch.float32]


@pytest.fixture(autouse=True)
def on_device():
    torch.manual_seed(0)
    with torch.device(DEVICE):
        yield


def assert_close(actual, expected):
    tolerance = 2e-5 if expected.dtype == torch.float32 else 5e-2
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance, equal_nan=True)


def poisoned(*shape, dtype):
    return torch.full(shape, torch.nan, dtype=dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("heads", "kv_heads", "size", "normed", "width", "window", "lengths"),
    [
        pytest.param(16, 8, 128, True, 1, 16, [2, 1, 1], id="predictor"),
        pytest.param(4, 2, 32, True, 5, 80, [66, 1, 1], id="paged"),
        pytest.param(14, 2, 64, False, 1, 16, [3, 1], id="seven to a group"),
        pytest.param(4, 4, 16, False, 2, 8, [20, 1, 14, 1], id="window on a ring"),
    ],
)
def test_attend(dtype, heads, kv_heads, size, normed, width, window, lengths):
    pages = 3 * width
    shared = (
        torch.randperm(pages).view(3, width),
        rotations(100, size),
        (1 + 0.2 * torch.randn(2, size)).to(dtype) if normed else None,
        1e-6,
        window,
    )
    caches = [[poisoned(pages * 16, kv_heads, size, dtype=dtype) for _ in "kv"] for _ in range(2)]
    filled = {2: 0, 0: 0}
    for length in lengths:
        rows = []
        for slot, count in ((2, length), (0, 1)):
            rows += [(slot, filled[slot] + step) for step in range(count)]
            filled[slot] += count
        batch = Rows(*torch.tensor(rows).T.contiguous(), one_per_slot=length == 1)
        qkv = torch.randn(len(rows), (heads + 2 * kv_heads) * size, dtype=dtype)
        expected = PLAIN.attend(qkv, batch, AttentionLayer(*caches[0], *shared))
        assert not expected.isnan().any()
        assert_close(FUSED.attend(qkv, batch, AttentionLayer(*caches[1], *shared)), expected)
    assert_close(torch.stack(caches[1]), torch.stack(caches[0]))


def rotations(positions, size):
    angles = torch.randn(positions, size // 2)
    return torch.cat([angles.cos(), angles.sin()], 1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("length", "heads", "size"), [(5, 4, 16), (11, 16, 128)])
def test_attend_within(dtype, length, heads, size):
    arguments = torch.randn(2 * length, (heads + 4) * size, dtype=dtype), length, 2, rotations(length, size)
    assert_close(FUSED.attend_within(*arguments), PLAIN.attend_within(*arguments))


@pytest.mark.parametrize("dtype", DTYPES)
def test_attend_blocks(dtype):
    pages, turns = torch.randperm(8).view(2, 4), rotations(200, 64)
    caches = [poisoned(8, 50, 2, 2, 64, dtype=dtype) for _ in range(2)]
    for batch in ([(0, 0, 50), (0, 1, 100), (1, 0, 50)], [(1, 1, 52), (0, 2, 150), (0, 3, 166)]):
        sequences, indices, lengths = torch.tensor(batch).T.contiguous()
        qkv, blocks = torch.randn(150, 3 * 128, dtype=dtype), Blocks(pages[sequences], indices, lengths)
        expected = PLAIN.attend_blocks(qkv, blocks, caches[0], turns)
        assert not expected.isnan().any()
        assert_close(FUSED.attend_blocks(qkv, blocks, caches[1], turns), expected)
    assert_close(caches[1], caches[0])


@pytest.mark.parametrize("dtype", DTYPES)
def test_gated_norm(dtype):
    sums, arguments = torch.randn(3, 200).repeat(2, 1, 1), (torch.randn(3, 200, dtype=dtype), torch.randn(3, 200), 1e-6)
    assert_close(FUSED.gated_norm(sums[1], *arguments), PLAIN.gated_norm(sums[0], *arguments))
    assert_close(sums[1], sums[0])


@pytest.mark.parametrize("dtype", DTYPES)
def test_norm_swiglu_and_logits(dtype):
    x, weight = 3 * torch.randn(3, 2 * 1200, dtype=dtype), (torch.randn(64, 2400) / 150).to(dtype)
    assert_close(FUSED.rms_norm(x, weight[0] * 100, 1e-6), PLAIN.rms_norm(x, weight[0] * 100, 1e-6))
    assert_close(FUSED.swiglu(x), PLAIN.swiglu(x))
    torch.testing.assert_close(FUSED.logits(x, weight), PLAIN.logits(x, weight), atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("channels", "outputs", "taps", "dilation", "per_frame"),
    [(48, 40, 7, 9, 20), (8, 1, 7, 1, 50), (64, 192, 2, 1, 1), (96, 96, 1, 1, 30)],
)
def test_convolve_and_remember(dtype, channels, outputs, taps, dilation, per_frame):
    if DEVICE == "cuda":
        per_frame *= 100 if per_frame >= 30 else 1  # enough rows for the large tiles
    weight = (torch.randn(outputs, taps * channels) / (taps * channels) ** 0.5).to(dtype)
    bias, snake = torch.randn(outputs), Snake(torch.randn(outputs).mul(0.3).exp(), torch.rand(outputs))
    ring = 1 << ((taps - 1) * dilation - 1).bit_length()
    tails = [poisoned(3, ring, channels, dtype=dtype) if taps > 1 else None for _ in range(2)]
    done = {2: 0, 1: 0}
    for sizes in ([1, 4], [2, 1], [3, 1]):
        columns = []
        for slot, size in zip(done, sizes, strict=True):
            columns += [(slot, done[slot] + step, done[slot], done[slot] + size) for step in range(size)]
            done[slot] += size
        frames = Frames(*torch.tensor(columns).T.contiguous())
        x = torch.randn(len(columns) * per_frame, channels, dtype=dtype)
        skip = torch.randn(len(x), outputs, dtype=dtype)
        results, depthwise = [], []
        for each, tail in zip((PLAIN, FUSED), tails, strict=True):
            conv = Conv(weight, bias, dilation, tail)
            bare = each.convolve(x, frames, conv, None, None, False)[1]
            apart = conv._replace(weight=weight[0].view(taps, channels).float(), bias=weight[0, :channels].float())
            depthwise.append(each.depthwise(x, frames, apart, Snake(apart.bias, apart.bias) if sizes[0] > 1 else None))
            results.append(torch.stack([bare, *each.convolve(x, frames, conv, skip, snake, True)]))
            if tail is not None:
                each.update_conv_state(x, frames, tail)
        assert not results[0].isnan().any()
        assert_close(results[1], results[0])
        assert_close(depthwise[1], depthwise[0])
    if taps > 1:
        assert_close(tails[1], tails[0])


def test_whole_streams_need_no_tail():
    x, conv = torch.randn(2 * 3 * 20, 16), Conv(torch.randn(8, 5 * 16) / 9, torch.randn(8), 3, None)
    padded = torch.nn.functional.pad(x.view(2, 60, 16).mT, (12, 0)).double()
    expected = torch.conv1d(padded, conv.weight.view(8, 5, 16).mT.double(), conv.bias.double(), dilation=3)
    for each in (PLAIN, FUSED):
        result = each.convolve(x, from_the_start(2, 3, x.device), conv, None, None, False)[1]
        assert_close(result, expected.mT.flatten(0, 1).float())


def draws(rows, temperature=1.0, top_k=0, top_p=1.0, p_of_whole=False):
    def column(value, dtype):
        return torch.as_tensor(value, dtype=dtype).expand(rows).contiguous()

    seeds = torch.randint(2**32, (rows,))
    floats = column(temperature, torch.float32), column(top_p, torch.float32)
    return SamplingTensors(
        floats[0], column(top_k, torch.int64), floats[1], seeds, torch.randint(4096, (rows,)), p_of_whole
    )


@pytest.mark.parametrize(("vocabulary", "p_of_whole"), [(64, False), (3072, False), (6761, True)])
def test_sample(vocabulary, p_of_whole):
    settings = [(t, k, p) for t in (0, 1e-30, 0.9, 5) for k in (-1, 1, 7, 50, 9999) for p in (1, 0.6)]
    batch = draws(len(settings), *zip(*settings, strict=True), p_of_whole)
    scores = 2 * torch.randn(len(settings), vocabulary)
    scores[:, 40:60] = -torch.inf
    assert FUSED.sample(scores, batch, 3).tolist() == PLAIN.sample(scores, batch, 3).tolist()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("each", [PLAIN, FUSED], ids=["plain", "fused"])
def test_nan_scores_still_give_an_id_in_range(each):
    ids = each.sample(torch.full((2, 70), torch.nan), draws(2, [0, 1], 5, 0.5), 0)
    assert ((ids >= 0) & (ids < 70)).all()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.1, 0.4, 0.2, 0.2, 0.1]),
        ({"temperature": 0}, [0, 1, 0, 0, 0]),
        ({"temperature": 0.5}, [1 / 26, 16 / 26, 4 / 26, 4 / 26, 1 / 26]),
        ({"top_k": 2}, [0, 0.5, 0.25, 0.25, 0]),  # ties stay
        ({"top_p": 0.7}, [0, 0.5, 0.25, 0.25, 0]),
        ({"top_p": 0.3}, [0, 1, 0, 0, 0]),
        ({"top_k": 3, "top_p": 0.45}, [0, 1, 0, 0, 0]),  # p is a share of what top-k left
        ({"top_k": 3, "top_p": 0.45, "p_of_whole": True}, [0, 0.5, 0.25, 0.25, 0]),
        ({"top_k": 1, "top_p": 0.9, "p_of_whole": True}, [0, 1, 0, 0, 0]),
    ],
)
def test_draws_follow_the_distribution(settings, expected):
    count = 20_000
    scores = torch.tensor([0.1, 0.4, 0.2, 0.2, 0.1]).log().repeat(count, 1)
    one_seed = draws(count, **settings)._replace(seed=torch.full([count], 7), frame=torch.arange(count))
    shares = PLAIN.sample(scores, one_seed, 0).bincount(minlength=5) / count
    assert shares.tolist() == pytest.approx(expected, abs=0.012)
    assert (shares == 0).tolist() == [share == 0 for share in expected]
