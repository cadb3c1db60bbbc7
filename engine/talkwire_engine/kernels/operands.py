"""What the kernels work on. Indices are int64, and any row of a batch may belong to any stream."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class Rows(NamedTuple):
    """A transformer's batch."""

    slots: Tensor  # [rows]
    positions: Tensor  # [rows]
    one_per_slot: bool = False  # then no row needs another's key, and one launch can both append and attend


class Block(NamedTuple):
    """One transformer layer's weights."""

    attention_norm: Tensor
    qkv: tuple[Tensor, Tensor | None]
    head_norms: Tensor | None
    out: Tensor
    mlp_norm: Tensor
    gate_and_up: Tensor
    down: Tensor


class Experts(NamedTuple):
    """One layer's mixture of SwiGLUs. A row uses those that score highest for it, and the last `shared` of them."""

    router: Tensor  # [scores, width]: a row for each routed expert, one that gates the shared ones, and padding
    gate_and_up: Tensor  # [experts, 2 * inner, width], the rows of the two alternating
    down: Tensor  # [experts, width, inner]
    chosen: int
    shared: int


class ExpertBlock(NamedTuple):
    """The weights of a transformer layer that has experts in place of one MLP."""

    attention_norm: Tensor
    qkv: tuple[Tensor, Tensor | None]
    head_norms: Tensor | None
    out: Tensor
    mlp_norm: Tensor
    experts: Experts


class AttentionLayer(NamedTuple):
    """One layer's KV cache, and all else that its attention needs."""

    keys: Tensor  # [pages * PAGE_POSITIONS, kv heads, head size]
    values: Tensor
    page_table: Tensor  # [slots, width]; it wraps around, so a window needs only as many pages as it spans
    rotations: Tensor  # [positions, head size] float32: cosines, then sines
    head_norms: Tensor | None  # [2, head size]: for queries and for keys
    eps: float
    window: int  # positions that a row sees, its own included


class WholeStack(NamedTuple):
    """All of a transformer's layers in one launch, which rewrites its contiguous input and appends to the KV cache."""

    max_rows: int
    run: Callable[[Tensor, Rows], None]


class SamplingTensors(NamedTuple):
    """Sampling settings, [rows] each."""

    temperature: Tensor  # float32; 0 is greedy
    top_k: Tensor  # 0 or less: no limit
    top_p: Tensor  # float32
    seed: Tensor  # 32 bits
    frame: Tensor
    p_of_whole: bool = False  # whether `top_p` is a share of all ids' mass, rather than of what `top_k` leaves


class Blocks(NamedTuple):
    """Sequences that attend by blocks: a row sees its own block and all before. The batch has one block of each."""

    pages: Tensor  # [sequences, width]: where each block is kept
    indices: Tensor  # [sequences]: which block this is
    lengths: Tensor  # positions that it sees; a last block may be short


class Frames(NamedTuple):
    """A decoder's batch: chunks of any lengths, end to end. Activations are [frames * rows a frame, channels]."""

    slots: Tensor  # [frames]
    positions: Tensor  # of each frame in its stream
    starts: Tensor  # the position at which its chunk starts
    ends: Tensor  # and the one after its chunk's last; 0 for padding, whose results may be left unwritten


class Conv(NamedTuple):
    """A causal convolution. What came before a chunk is in `tail`; before a stream's start are zeros."""

    weight: Tensor  # [outputs, taps * channels], the oldest tap first. Depthwise: [taps, channels] float32
    bias: Tensor  # [outputs] float32
    dilation: int
    tail: (
        Tensor | None
    )  # [slots, a power of two, channels]: a ring of the latest input rows; or None, if chunks are whole
    float32_output: bool = False
    tf32: bool = False  # whether a product of float32 may round its operands
    first_row: int = 0  # of a stream that counts; zeros are read before it. Not for a depthwise convolution


class Snake(NamedTuple):
    """x + scale * sin²(frequency * x), for each channel, in float32."""

    frequency: Tensor
    scale: Tensor


class ResidualUnit(NamedTuple):
    """x + second(between(first(entry(x))))"""

    entry: Snake
    first: Conv
    between: Snake
    second: Conv


# A residual unit, and the Snake that follows it, in one launch. It keeps the tail of `first`, from before `entry`.
WholeUnit = Callable[[Tensor, Frames, Snake | None], Tensor]
