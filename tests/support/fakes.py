"""A model with no network: each character is a token and a frame, and each sample holds its frame's character."""

import os
import time
from dataclasses import dataclass, replace

import numpy as np

import harness
from talkwire_engine import interface
from talkwire_engine.interface import NAN_OUTPUT, NOT_A_NUMBER, ModelInfo, Stages, StepOutput, TurnPlan
from talkwire_engine.models.common.choices import choose
from talkwire_engine.models.qwen3_tts.config import QwenDeploy

INFO = ModelInfo(
    24_000, 1920, ["plain"], ["chinese", "english", "french"], "CustomVoice", instructions=True, growing_text=True
)
# In the text, these make the talker raise, exit, run on, run on under seed 1 only, end in silence, or skip a frame.
FAIL, DIE, BABBLE, UNLUCKY, HUSH, GAP = "ƒ", "†", "ß", "þ", "ħ", "ø"
# These make NaN in the talker or in code2wav, ruin the device, or keep the engine waiting or working for a while.
NAN, NAN_AUDIO, RUIN, STALL, TOIL = "ñ", "ŋ", "ř", "ş", "ţ"
DELAY_SECONDS = 1.0
LEVEL = 1000


def heard(pcm):
    """The text that a fake's audio stands for."""
    return "".join(chr(sample - LEVEL) for sample in np.frombuffer(pcm, "<i2")[::1920].tolist() if sample)


@dataclass
class Frontend:
    info: ModelInfo = INFO
    is_slow = False

    def prepare(self, settings, text_is_complete, clone=None):
        choose("voice", None if clone else settings.voice, self.info.voices, unset="default")
        language = choose("language", settings.language, self.info.languages, unset="auto")
        return TurnPlan(None, None, 40, 120, 4000, language=language, grows=not text_is_complete)

    def encoder(self, plan):
        return self

    def push(self, text, closed):
        return [ord(character) % 30_000 for character in text]


@dataclass
class Talker(interface.Talker):
    max_batch: int = 64
    max_prompt_positions: int = 64
    pages: int = 10_000
    all_at_once: bool = False
    is_ruined: bool = False

    def context(self, segment):
        made = len(segment.frames)
        return made + 1 if segment.closed or made < len(segment.tokens) else None

    def frame_budget(self, segment):
        return len(segment.tokens) + 100

    def step(self, steps):
        return lambda: [self._next(step.segment) for step in steps]

    def probe(self):
        if self.is_ruined:
            raise RuntimeError("the fake device is ruined")

    def _next(self, segment):
        made = len(segment.frames)
        if self.all_at_once:
            return StepOutput([token + LEVEL for token in segment.tokens], ended=True)
        if made < len(segment.tokens):
            token = segment.tokens[made]
            self.is_ruined |= token == ord(RUIN)
            if token == ord(NAN):
                return NAN_OUTPUT
            if token == ord(NAN_AUDIO):
                return StepOutput([NOT_A_NUMBER])
            if token == ord(STALL):
                time.sleep(DELAY_SECONDS)
            if token == ord(TOIL):
                until = time.monotonic() + DELAY_SECONDS
                while time.monotonic() < until:
                    np.sort(np.arange(100_000))
            if token == ord(FAIL) or self.is_ruined:
                raise RuntimeError("the fake talker was told to fail")
            if token == ord(DIE):
                os._exit(1)
            return StepOutput([0 if token == ord(GAP) else token + LEVEL])
        unlucky = ord(UNLUCKY) in segment.tokens and segment.request.seed == 1
        if unlucky or ord(BABBLE) in segment.tokens or segment.request.ignore_eos:
            return StepOutput([ord("~") + LEVEL], text_fed=True)
        return StepOutput([0], text_fed=True) if ord(HUSH) in segment.tokens else StepOutput([], ended=True)


@dataclass
class Code2Wav(interface.Code2Wav):
    sample_rate: int = 24_000
    frame_seconds: float = 0.08
    max_batch: int = 64
    max_frames: int = 128
    lookahead_frames: int = 0
    chunk_multiple: int = 1

    def shortest_chunk(self, segment):
        return self.chunk_multiple

    def decode(self, chunks):
        return lambda: [np.int16(each.frames[start : start + count]).repeat(1920) for each, start, count in chunks]


class Cloner:
    def encode_clip(self, key, clip):
        return 1

    def evict_clip(self, key):
        pass


@dataclass
class Fake:
    talker: Talker
    code2wav: Code2Wav
    overlap: bool = True
    clones: bool = False
    info: dict | None = None  # fields in which its `ModelInfo` differs
    load_seconds: float = 0
    deploy_file = "qwen3_tts.yaml"
    deploy_schema = QwenDeploy

    def download_weights(self, layers):
        pass

    def frontend(self, deploy):
        info = replace(INFO, clones=True, embedding_size=8192) if self.clones else INFO
        return Frontend(replace(info, **self.info) if self.info else info)

    def platform(self, deploy):
        return "cpu"

    def load(self, deploy, report):
        report("Loading weights", 0, 1)
        time.sleep(self.load_seconds)
        return Stages(
            self.talker,
            self.code2wav,
            deploy.talker.max_num_seqs,
            self.overlap,
            "as a fake",
            cloner=Cloner(),
            probe=self.talker.probe,
        )


def fake(talker=(), code2wav=(), overlap=True, clones=False, **info):
    return Fake(Talker(**dict(talker)), Code2Wav(**dict(code2wav)), overlap, clones, info)


def fake_rig(model=None, round_seconds=0.005, **flags):
    return harness.Rig(*harness.load(model or fake(), **flags), round_seconds)
