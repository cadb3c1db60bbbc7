"""What every model provides. Shared code knows a model through these types alone.

A model has two halves. Its `Frontend` runs in the server: it checks settings and turns text into tokens.
Its `Stages` run in the engine: the talker turns tokens into frames, and code2wav turns frames into samples.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from talkwire_engine.config.merge import DeployLayers
from talkwire_engine.config.schema import Deploy
from talkwire_engine.messages import Clip, Ending, Open
from talkwire_engine.validation import Strict

PAGE_POSITIONS = 16  # context positions in one page of a KV cache
MAX_CLIP_SECONDS = 30
NOT_A_NUMBER = -32768  # as a sample, which otherwise stops at -32767

Samples = NDArray[np.int16]
Report = Callable[[str, int, int], None]  # start-up progress: a task, how much is done, and of how much


class VoiceSettings(Strict):
    """The speech settings whose meaning depends on the model."""

    task_type: Literal["CustomVoice", "VoiceDesign", "Base"] | None = None
    voice: str | None = None
    language: str | None = None
    instructions: str | None = None
    non_streaming_mode: bool | None = None
    sampling: dict[str, Any] | None = None
    subtalker_sampling: dict[str, Any] | None = None
    verbatim: bool = False
    ignore_eos: bool = False


@dataclass(frozen=True)
class ModelInfo:
    """What a model is and can do. Settings are checked against it, and clients are told it in `ready`."""

    sample_rate: int
    frame_samples: int
    voices: list[str]
    languages: list[str]
    task_type: str
    instructions: bool
    growing_text: bool
    does_every_task: bool = False  # it takes any `task_type`, beside its own
    exact_word_times: bool = False
    clones: bool = False
    needs_clip: bool = False  # it has no voice of its own
    needs_transcript: bool = False  # of a clip, unless the client asks for the clip's sound alone
    clones_sound_alone: bool = True  # false if it can use no clip without its transcript
    clip_rate: int | None = None  # the sample rate that it wants clips in; None if it resamples them itself
    clip_silence_seconds: float = 0.0  # of silence that a clip is made to end in
    follows: Callable[[str], bool] = lambda instructions: True  # false for instructions that it would refuse
    embedding_size: int = 0  # of a speaker embedding, if it takes one
    # Its tags for laughter, sigh, breath and cough. Under `phonemes`, the template in which it takes IPA.
    # Under `cue`, the template in which it takes any direction that is written in square brackets.
    sounds: Mapping[str, str] = field(default_factory=dict)
    # From a word to what the voice can say of it, and the parts that were left out. None if it takes any text.
    pronounceable: Callable[[str], tuple[str, list[str]]] | None = None
    default_voice_names: tuple[str, ...] = ()  # further names of its default voice, the fullest first
    locale: str = ""  # such as en_GB, if it speaks with one region's accent
    relative_cost: float = 1.0  # of a frame, among the models that can share its engine

    @property
    def frame_seconds(self) -> float:
        return self.frame_samples / self.sample_rate

    @property
    def needs_instructions(self) -> bool:
        return self.task_type == "VoiceDesign"


class Clone(NamedTuple):
    """Says that a turn's voice comes from a clip. With no transcript, only the clip's sound is used."""

    transcript: str | None


def one_frame_per_token(tokens: int, clip_frames: int) -> int:
    return tokens


@dataclass(frozen=True)
class TurnPlan:
    """How a model will speak one turn. Sizes are UTF-8 bytes, which follow speaking time in any script."""

    prompt: Any  # picklable; every segment of the turn inherits it
    seed: int | None
    target_bytes: int  # a segment closes at the first sentence end past this
    max_bytes: int  # and at a clause or a word rather than pass this
    max_tokens: int  # the most text that fits in one generation
    max_frames: int = sys.maxsize
    # For a model that reads a segment's phonemes in one pass, which holds up other turns: one with more is cut in two.
    pass_tokens: int = sys.maxsize
    prompt_tokens: int = 0  # of the client's instructions
    min_bytes: int = 0  # the model speaks shorter text badly, so a segment waits for this much while text is coming
    language: str | None = None  # only if the request or the voice fixes it
    short_start: bool = False  # the first audio waits on the first segment's whole text, so that should be short
    sentence_gap: float = 0.0  # seconds of silence to put between segments that part at a sentence's end
    grows: bool = False  # a segment can begin before its text has ended
    # From a growing segment's tokens and its clip's frames to the frames that can be heard before more text comes.
    frames_for: Callable[[int, int], int] = one_frame_per_token
    # From its clip's frames to the text that a growing segment needs at its start, so as not to run out soon.
    lead_bytes: Callable[[int], int] = lambda clip_frames: 0
    keeps_voice: bool = True  # false if each generation invents a new voice
    inherited_frames: int = 0  # so many of the turn's first frames are handed to its later segments
    verbatim: bool = False  # unless it is, the white space around a segment's text is dropped
    preface: str = ""  # text that is tokenised with each segment's, in front of it
    prompt_for: Callable[[str], Any] | None = None  # gives the prompt in place of `prompt`, from the turn's first text


class TextEncoder(ABC):
    """Turns one segment's text into the model's tokens, as that text arrives."""

    is_slow = False  # if so, a segment's text comes all at once, and `push` is called on a worker thread

    @abstractmethod
    def push(self, text: str, final: bool) -> list[int]:
        """Add text, and return the new tokens that no further text can change. If `final`, return all the rest.

        Raises `TurnError` for text that the model cannot read.
        """

    def locate(self, words: list[str]) -> list[tuple[int, int]]:
        """Return the range of tokens that each of the text's words spans.

        It is called only for a model whose talker gives `StepOutput.token_frames`.
        """
        raise NotImplementedError


class Frontend(Protocol):
    """The half of a model that runs in the server. It imports no torch, and each call must be quick."""

    info: ModelInfo

    def prepare(self, settings: VoiceSettings, text_is_complete: bool, clone: Clone | None = None) -> TurnPlan:
        """Check a turn's settings, and return how the model will speak it.

        Args:
            settings: The request's settings, with any alias or language code already resolved.
            text_is_complete: Whether all of the turn's text is known before it begins.
            clone: Given if the voice comes from a clip.

        Raises:
            TurnError: A setting is wrong, or cannot take effect on this model.
        """

    def encoder(self, plan: TurnPlan) -> TextEncoder:
        """Return a new encoder for one segment of that turn."""


class Prefix(NamedTuple):
    """The start of a context that does not depend on the segment's text, such as a voice's clip."""

    key: Hashable  # equal only where the rows are
    positions: int  # fewer than its first frame needs


@dataclass(slots=True, eq=False)
class Segment:
    """One generation. The scheduler writes it; the stages only read it, and keep their own state by `slot`."""

    request: Open
    connection: int
    slot: int
    tokens: list[int]  # of its text so far
    closed: bool  # whether that is all of its text
    allowed_frames: int
    underrun_at: float  # when its listener runs out of audio; 0 before the turn's first
    frame_seconds: float = 0.0  # of audio in each of its frames
    prefix: Prefix | None = None
    pages: list[int] = field(default_factory=list)
    filled: int = 0  # context positions in the KV cache
    frames: list[Any] = field(default_factory=list)  # codes or latents, opaque to shared code
    decoded: int = 0  # of those frames
    text_fed_at: int | None = None  # the first frame made with all of the text seen
    ending: Ending | None = None  # set once the talker is done with it
    is_live: bool = True  # false once its slot has been released

    @classmethod
    def of(cls, request: Open, connection: int, slot: int) -> "Segment":
        tokens = list(request.tokens)
        return cls(request, connection, slot, tokens, request.closed, request.allowed_frames, request.underrun_at)

    @property
    def is_complete(self) -> bool:
        """Whether it has ended and all its frames have been decoded."""
        return self.ending is not None and self.decoded == len(self.frames)


class Step(NamedTuple):
    """One segment's part in a step of the talker."""

    segment: Segment
    positions: int  # to add to its context; short of what a frame needs while a long prompt goes in by parts


class StepOutput(NamedTuple):
    """What a step made for one segment."""

    frames: Sequence[Any]
    ended: bool = False  # the model has ended the segment
    text_fed: bool = False  # the model has seen all of the text
    token_frames: Sequence[int] = ()  # how long each token lasts, if the model knows
    is_nan: bool = False
    cost: float = 1.0  # of each frame, as a share of that of the costliest model in the engine


NO_FRAME_YET = StepOutput(())
NAN_OUTPUT = StepOutput((), is_nan=True)


class Chunk(NamedTuple):
    """A run of one segment's frames, for code2wav to decode."""

    segment: Segment
    start: int
    frames: int


class Stage:
    """What the talker and code2wav have in common: they are told when a segment takes a slot and gives it back."""

    def begin(self, segment: Segment) -> None:
        """Set up the state for a new segment. It is called before any other method sees that segment."""

    def release(self, segment: Segment) -> None:
        """Drop the state of a segment that has ended, however it ended. It is called even if `begin` raised."""


class Talker(Stage, ABC):
    """The first stage: it turns text tokens into frames, for many segments in one batch."""

    max_batch: int  # segments in one step
    max_prompt_positions: int  # in one step, over all segments
    pages: int  # in its KV cache

    def prefix(self, segment: Segment) -> Prefix | None:
        """Return the part of a new segment's context whose KV may be shared. Its first step may then begin after it."""
        return None

    @abstractmethod
    def context(self, segment: Segment) -> int | None:
        """Return the context length that the segment's next frame needs, or None while it waits for text."""

    @abstractmethod
    def frame_budget(self, segment: Segment) -> int:
        """Return the number of frames at which the segment counts as a runaway, and is cut."""

    @abstractmethod
    def step(self, steps: Sequence[Step]) -> Callable[[], list[StepOutput]]:
        """Start a step, and return the function that waits for its outputs, one for each of `steps`.

        If either raises, the step is tried again by halves. So a repeated step must give the same outputs, and no
        segment's output may depend on the others in its batch.
        """


class Code2Wav(Stage, ABC):
    """The second stage: it turns frames into samples. The samples must not depend on how frames are cut into chunks."""

    sample_rate: int
    frame_seconds: float
    max_batch: int  # chunks in one pass
    max_frames: int  # in one pass, over all chunks
    lookahead_frames: int = 0  # must exist after a chunk, unless the segment has ended
    chunk_multiple: int = 1

    def timing(self, segment: Segment) -> tuple[int, float]:
        """Return the segment's sample rate and the seconds in its frames, for models that share an engine."""
        return self.sample_rate, self.frame_seconds

    def shortest_chunk(self, segment: Segment) -> int:
        """Return the fewest frames that the next chunk may have, unless it is the segment's last.

        A longer chunk adds a multiple of `chunk_multiple` to that.
        """
        return 1

    @abstractmethod
    def decode(self, chunks: Sequence[Chunk]) -> Callable[[], list[Samples]]:
        """Start a pass, and return the function that waits for each chunk's samples.

        A segment's chunks come in order. A sample of `NOT_A_NUMBER` fails its segment. If either raises, the pass's
        segments are released, begun again and decoded from their start, by halves.
        """

    def decode_bulk(self, chunks: Sequence[Chunk]) -> Callable[[], list[Samples]]:
        """Start a pass behind the talker's step, where the stages overlap. A `decode` of other segments may pass it."""
        return self.decode(chunks)


class Cloner(Protocol):
    """Works out all that depends on a voice's clip alone. It is called on a thread of its own."""

    def encode_clip(self, key: str, clip: Clip) -> int:
        """Keep what segments with this key as their `Open.clip` will need, and return the clip's length in frames."""

    def evict_clip(self, key: str) -> None:
        """Free what `encode_clip` kept. No segment is using it."""


class Stages(NamedTuple):
    """The half of a model that runs in the engine, loaded and warm."""

    talker: Talker
    code2wav: Code2Wav
    max_turns: int  # the slots that they have state for
    overlap: bool  # whether the two can work at the same time
    summary: str  # for the start-up line: where and how it runs
    uses_graphs: bool = False
    cloner: Cloner | None = None
    probe: Callable[[], None] = lambda: None  # raises if the device can no longer be used
    # Whether a pass is still running. Given if passes outlast many steps: the talker then goes on beside them.
    is_decoding: Callable[[], bool] | None = None
    # As `Code2Wav.decode`, for the first frames that the running step is making. They may be decoded again afterwards.
    decode_unread: Callable[[Sequence[Chunk]], Callable[[], list[Samples]]] | None = None
    on_gpu: bool = False  # if so, admission trusts that a larger batch costs little more
    max_cached_clips: int = sys.maxsize  # that its memory has room for, beside those in use


class Checkpoint(Protocol):
    """A model's files on disk. It must be picklable, since the engine may be another process."""

    deploy_file: str  # the name of its defaults in deploy/
    deploy_schema: type[Deploy]

    def download_weights(self, layers: DeployLayers) -> None:
        """Fetch the weights that are not on disk yet. Raises `SetupError` first if the model could not run here."""

    def frontend(self, deploy: Any) -> Frontend:
        """Build the model's frontend. It is called in the server."""

    def platform(self, deploy: Any) -> str:
        """Name the block under `platforms` that applies, such as `cuda`. It is called in the engine."""

    def load(self, deploy: Any, report: Report) -> Stages:
        """Load the weights and warm up. It is called in the engine, and raises `SetupError` for a bad file."""


@runtime_checkable
class SharesEngine(Protocol):
    """A checkpoint that is small enough to run in one engine with others of its family."""

    def together_with(self, other: Checkpoint) -> Checkpoint | None:
        """Return a checkpoint whose stages speak for the frontends of both, or None if `other` is of another family."""
