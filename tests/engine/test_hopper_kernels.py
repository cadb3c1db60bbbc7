"""The kernels in CUDA C are as close to float32 as plain bfloat16 torch is. They run only on a whole Hopper GPU."""

import pytest
import torch

from talkwire_engine import kernels
from talkwire_engine.kernels.operands import Frames, Rows
from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.convolution import snake
from talkwire_engine.layers.shape import StackShape
from talkwire_engine.layers.transformer import Transformer
from talkwire_engine.layers.upsampling import QWEN_NAMING, UpStage

pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0), reason="needs a Hopper GPU"
)
SLOTS, POSITIONS = 16, 512
WAYS = [(torch.float32, kernels.PLAIN), (torch.bfloat16, kernels.PLAIN), (torch.bfloat16, kernels.load_fused())]


class SeededWeights:
    def __init__(self):
        self.generator = torch.Generator("cuda").manual_seed(0)

    def take(self, name, *shape):
        noise = torch.randn(shape, generator=self.generator, device="cuda")
        return (1 + noise / 4 if len(shape) == 1 else noise / noise[0].numel() ** 0.5).bfloat16().float()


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
    yield from ([4] * 400, [4, 3, 0], list(range(16)), list(range(9)), [5, 6, 5, 6], [*range(16)] * 5)


def rows_of(slots, filled):
    positions = []
    for slot in slots:
        positions.append(filled[slot])
        filled[slot] += 1
    return Rows(torch.tensor(slots, device="cuda"), torch.tensor(positions, device="cuda"))


@pytest.mark.parametrize("width, inner", [(1024, 3072), (2048, 6144)])
def test_a_transformer_is_as_close_to_float32_as_plain_torch(width, inner):
    exact, plain, fast = (transformer(width, inner, *way) for way in WAYS)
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


def test_many_rows_in_rings_are_as_close_to_float32_as_plain_torch():
    stacks = [transformer(1024, 3072, *way) for way in WAYS]
    for stack in stacks:
        stack.allocate_rings(100, 16, 16)
    filled = [0] * 100
    for slots in [[*range(100)] * 2, *[range(100)] * 14]:
        rows = rows_of(slots, filled)._replace(one_per_slot=len(slots) == 100)
        x = torch.randn(len(slots), 1024, device="cuda").bfloat16()
        truth, plain, fast = (
            stack(x.to(dtype, copy=True), rows) for stack, (dtype, _) in zip(stacks, WAYS, strict=True)
        )
        assert ((fast - truth).norm(dim=1) < 1.25 * (plain - truth).norm(dim=1)).all()


@pytest.mark.parametrize(("channels", "per_frame"), [(96, 640), (192, 160), (96, 7)])
@pytest.mark.parametrize("first_row", [0, 184])
def test_residual_units_are_as_close_to_float32_as_plain_torch(channels, per_frame, first_row):
    builders = [Builder(SeededWeights(), torch.device("cuda"), *way) for way in WAYS]
    stages = [UpStage(build, QWEN_NAMING, 4, 2 * channels, 4, first_row) for build in builders]
    for stage in stages:
        stage.last_conv.then(snake(torch.linspace(0.5, 2, channels, device="cuda")))
    assert stages[2]._units._wholes
    filled = [0] * 3
    for counts in ([1, 0, 3], [1, 2, 1], [4, 1, 0], [1, 1, 1]):
        places = []
        for slot, count in enumerate(counts):
            start, end = filled[slot], filled[slot] + count
            places += [(slot, position, start, end) for position in range(start, end)]
            filled[slot] = end
        frames = Frames(*torch.tensor([*places, (3, 0, 0, 0)], device="cuda").T.contiguous())
        x = torch.randn(len(frames.slots) * per_frame, 2 * channels, device="cuda").bfloat16()
        outputs = [stage(x.to(dtype), frames) for stage, (dtype, _) in zip(stages, WAYS, strict=True)]
        truth, plain, fast = (each[: len(places) * per_frame * 4] for each in outputs)
        plain_error, error = (plain - truth).norm(dim=1), (fast - truth).norm(dim=1)
        assert error.mean() < 1.1 * plain_error.mean() and error.max() < 1.5 * plain_error.max()
