"""From a turn's settings to the messages around its text."""

import math
import re
from pathlib import Path

from talkwire_engine.errors import TurnError
from talkwire_engine.interface import MAX_CLIP_SECONDS, Clone, ModelInfo, TurnPlan, VoiceSettings
from talkwire_engine.languages import english_names
from talkwire_engine.models.common.choices import choose
from talkwire_engine.models.common.tokenizer import WholeText
from talkwire_engine.models.fish_speech.config import FishDeploy, ModelConfig, Prompt
from talkwire_engine.models.fish_speech.tokenizer import TextTokenizer

TARGET_BYTES = 150
MAX_BYTES = 300  # the size of upstream's own pieces
FRAMES_PER_BYTE = 3  # slow speech, with room to spare
HISTORY_SHARE = 3  # with no clip, one part in so many of the context is kept for the turn's earlier messages
TASK = "convert the provided text to speech"
# The model takes no language, and its makers count over 80. These are the ones that a request may name.
LANGUAGE_CODES = """
    af am ar as az be bg bn bo br bs ca cs cy da de el en es et eu fa fi fo fr gl gu he hi hr ht hu hy id is it ja jv ka
    kk km kn ko la lt lv mi ml mn mr ms my ne nl no pa pl ps pt ro ru sa sd si sk sl sn sq sr sv sw ta te th tl tr uk ur
    vi yi yo zh
""".split()


class FishFrontend:
    """Checks a turn's settings for Fish Speech, and tokenises its text."""

    def __init__(self, folder: Path, config: ModelConfig, deploy: FishDeploy) -> None:
        self._stage = deploy.talker
        self._tokenizer = tokenizer = TextTokenizer(folder)
        end_message = [tokenizer.end, *tokenizer.encode("\n")]
        self._before_text = [*end_message, *self._open_message("user")]
        self._after_text = [*end_message, *self._open_message("assistant"), tokenizer.voice]
        self.info = ModelInfo(
            sample_rate=config.codec_config.sample_rate,
            frame_samples=config.codec_config.frame_samples,
            voices=[],
            languages=sorted(english_names(code)[0] for code in LANGUAGE_CODES),
            task_type="Base",
            does_every_task=True,
            instructions=True,
            growing_text=False,
            clones=True,
            needs_transcript=True,
            clones_sound_alone=False,
            clip_rate=config.codec_config.sample_rate,
            sounds={"cue": "[{}]"},
        )

    def prepare(self, settings: VoiceSettings, text_is_complete: bool, clone: Clone | None = None) -> TurnPlan:
        """The model finds the language itself, so that guides only cleaning."""
        stage = self._stage
        sampling = stage.default_sampling_params.overridden(settings.sampling, "sampling")
        subtalker = stage.subtalker_sampling_params.overridden(settings.subtalker_sampling, "subtalker_sampling")
        style = " ".join(re.sub(r"[\[\]]", " ", settings.instructions or "").split())
        preface = f"[{style}] " if style else ""
        system = self._system_message(clone.transcript if clone else None)
        history = 0 if clone else stage.max_model_len // HISTORY_SHARE
        voice_positions = math.ceil((MAX_CLIP_SECONDS + 1) / self.info.frame_seconds) if clone else history
        room = stage.max_model_len - voice_positions - len(system) - len(self._before_text) - len(self._after_text)
        spare = room - (len(self._tokenizer.encode(preface)) if preface else 0)
        if spare < 16:
            raise TurnError("the instructions or the clip leave no room in the model's context", "too_large")
        return TurnPlan(
            Prompt(system, self._before_text, self._after_text, history, sampling, subtalker),
            sampling.seed,
            target_bytes=TARGET_BYTES,
            max_bytes=min(spare // (FRAMES_PER_BYTE + 1), sampling.max_tokens // FRAMES_PER_BYTE, MAX_BYTES),
            max_tokens=room,
            max_frames=sampling.max_tokens,
            language=choose("language", settings.language, self.info.languages, unset="auto"),
            inherited_frames=history,
            verbatim=settings.verbatim,
            preface=preface,
        )

    def encoder(self, plan: TurnPlan) -> WholeText:
        return WholeText(self._tokenizer.encode, plan)

    def _open_message(self, role: str) -> list[int]:
        return [self._tokenizer.start, *self._tokenizer.encode(f"{role}\n")]

    def _system_message(self, transcript: str | None) -> list[int]:
        """Each piece is tokenised alone, as in training: joined, a full stop would fuse with the newlines after it."""
        pieces = [TASK]
        if transcript:
            tag = "" if re.search(r"<\|speaker:\d+\|>", transcript) else "<|speaker:0|>"
            pieces = [f"{TASK} reference to the following:\n\nText:\n", tag + transcript, "\n\nSpeech:\n"]
        return [*self._open_message("system"), *(token for piece in pieces for token in self._tokenizer.encode(piece))]
