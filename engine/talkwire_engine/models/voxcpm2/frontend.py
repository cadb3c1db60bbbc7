"""From a turn's settings to one of four modes: plain, designed, reference or continuation."""

import math
import re
import unicodedata
from pathlib import Path

from talkwire_engine.errors import TurnError
from talkwire_engine.interface import MAX_CLIP_SECONDS, Clone, ModelInfo, TurnPlan, VoiceSettings
from talkwire_engine.models.common.choices import choose, refuse
from talkwire_engine.models.common.tokenizer import WholeText
from talkwire_engine.models.voxcpm2.config import MIN_REFERENCE_SECONDS, ModelConfig, Prompt, VoxDeploy
from talkwire_engine.models.voxcpm2.tokenizer import TextTokenizer, without_opening_brackets

# With a reference, a whistle grows in generations of more than about 50 Chinese characters.
TARGET_BYTES = 100
MAX_BYTES = 250
MIN_BYTES = 16 * MIN_REFERENCE_SECONDS  # with no clip, since the first segment becomes the reference
POSITIONS_PER_BYTE = 2  # slow speech and its text, with room to spare
HELD_VOICE_SECONDS = 10  # with no clip, so much of the turn's own speech is the reference for the rest
LANGUAGES = """
    arabic burmese chinese danish dutch english finnish french german greek hebrew hindi indonesian italian japanese
    khmer korean lao malay norwegian polish portuguese russian spanish swahili swedish tagalog thai turkish vietnamese
""".split()


class VoxFrontend:
    """Checks a turn's settings for VoxCPM2, and tokenises its text."""

    def __init__(self, folder: Path, config: ModelConfig, deploy: VoxDeploy) -> None:
        self._stage, self._tokenizer = deploy.talker, TextTokenizer(folder)
        self.info = ModelInfo(
            sample_rate=config.audio_vae_config.out_sample_rate,
            frame_samples=config.frame_samples,
            voices=[],
            languages=LANGUAGES,
            task_type="Base",
            does_every_task=True,
            instructions=True,
            growing_text=False,
            clones=True,
            clip_rate=config.audio_vae_config.sample_rate,
            sounds={"laughter": "[laughing]", "sigh": "[sigh]"},
        )

    def prepare(self, settings: VoiceSettings, text_is_complete: bool, clone: Clone | None = None) -> TurnPlan:
        """The model finds the language itself, so that guides only cleaning."""
        refuse(settings, "subtalker_sampling", because="VoxCPM2 has no subtalker")
        sampling = self._stage.default_sampling_params.overridden(settings.sampling, "sampling")
        description = re.sub(r"[()（）]", "", settings.instructions or "").strip()
        transcript = clone and clone.transcript
        preface = f"({description})" if description else transcript or ""
        if transcript and unicodedata.east_asian_width(transcript[-1]) not in ("W", "F") and not settings.verbatim:
            preface += " "  # or its last word would run into the text's first
        preface_tokens = len(self._tokenizer.encode(preface)) if preface else 0
        voice_seconds = MAX_CLIP_SECONDS + 1 if clone else HELD_VOICE_SECONDS
        voice_frames = math.ceil(voice_seconds / self.info.frame_seconds)
        # A clip that is continued is in the context twice: as the reference, and as the speech so far.
        room = self._stage.max_model_len - (2 if transcript else 1) * voice_frames - 4
        min_reference = 0 if settings.verbatim else math.ceil(MIN_REFERENCE_SECONDS / self.info.frame_seconds)
        if room - preface_tokens < 16:
            raise TurnError("the instructions or the clip leave no room in the model's context", "too_large")
        return TurnPlan(
            Prompt(bool(transcript), min_reference, preface_tokens, sampling),
            sampling.seed,
            target_bytes=TARGET_BYTES,
            max_bytes=min(min(room - preface_tokens, sampling.max_tokens) // POSITIONS_PER_BYTE, MAX_BYTES),
            max_tokens=room,
            max_frames=sampling.max_tokens,
            min_bytes=0 if clone else MIN_BYTES,
            language=choose("language", settings.language, LANGUAGES, unset="auto"),
            inherited_frames=0 if clone else voice_frames,
            verbatim=settings.verbatim,
            preface=preface,
        )

    def encoder(self, plan: TurnPlan) -> WholeText:
        return WholeText(self._tokenizer.encode, plan, without_opening_brackets)
