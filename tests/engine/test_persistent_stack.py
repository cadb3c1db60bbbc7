"""The one-kernel transformer is as close to float32 as plain bfloat16 torch is. It runs only on a whole Hopper GPU."""

import pytest
import torch

from talkwire_engine import kernels
from talkwire_engine.kernels.operands import Rows
from talkwire_engine.kernels.persistent.stack import SIZES
from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.shape import StackShape
from talkwire_engine.layers.transformer import Transformer

pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0), reason="needs a Hopper GPU"
)
SLOTS, POSITIONS = 16, 512


class SeededWeights:
    def __init__(self):
        self.generator = torch.Generator("cuda").manual_seed(0)

    def take(self, name, *shape):
        noise = torch.randn(shape, generator=self.generator, device="cuda")
        return (1 + noise / 4 if len(shape) == 1 else noise / shape[1] ** 0.5).bfloat16().float()


def transformer(width, inner, dtype, chosen):
    heads = {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128, "rope_theta": 1e6}
    shape = StackShape(hidden_size=width, intermediate_size=inner, num_hidden_layers=3, rms_norm_eps=1e-6, **heads)
    stack = Transformer(Builder(SeededWeights(), torch.device("cuda"), dtype, chosen), shape, head_norms=True)
    pages = SLOTS * POSITIONS // 16
    stack.allocate(torch.randperm(pages, device="cuda").view(SLOTS, -1), pages, POSITIONS)
    for layer in stack._attention:
        layer.keys.fill_(torch.nan), layer.values.fill_(torch.nan)  # nothing unwritten may be read
    return stack


def batches():
    """Lists of slots: prompts, lone rows, full batches, and contexts past one pass of 128 positions."""
    yield from ([0] * 10, [0], [1] * 16, [1] * 7 + [0] + [2] * 3, [3] * 110)
    yield from [[3]] * 24
    yield from ([4] * 400, [4, 3, 0], list(range(16)), list(range(9)), [5, 6, 5, 6])


def rows_of(slots, filled):
    positions = []
    for slot in slots:
        positions.append(filled[slot])
        filled[slot] += 1
    return Rows(torch.tensor(slots, device="cuda"), torch.tensor(positions, device="cuda"))


@pytest.mark.parametrize("width, inner", sorted(SIZES))
def test_it_is_as_close_to_float32_as_plain_torch(width, inner):
    exact = transformer(width, inner, torch.float32, kernels.PLAIN)
    plain = transformer(width, inner, torch.bfloat16, kernels.PLAIN)
    fast = transformer(width, inner, torch.bfloat16, kernels.load_fused())
    assert fast._whole
    filled = [0] * SLOTS
    torch.manual_seed(0)
    for slots in batches():
        rows, x = rows_of(slots, filled), torch.randn(len(slots), width, device="cuda").bfloat16()
        truth = exact(x.float(), rows)
        plain_error, error = ((stack(x.clone(), rows) - truth).norm(dim=1) for stack in (plain, fast))
        assert (error < 1.25 * plain_error).all(), slots


def test_a_row_depends_on_no_other_even_beside_nan_and_a_busy_stream():
    stack = transformer(1024, 3072, torch.bfloat16, kernels.load_fused())
    x = torch.randn(16, 1024, device="cuda").bfloat16()
    alone = stack(x[:1].clone(), rows_of([0], [0]))
    x[1:] = torch.nan
    busy, other = torch.randn(4096, 4096, device="cuda").bfloat16(), torch.cuda.Stream(priority=-1)
    for count in list(range(1, 17)) * 20:
        with other:
            busy @ busy
        assert torch.equal(stack(x[:count].clone(), rows_of(range(count), [0] * SLOTS))[:1], alone)
