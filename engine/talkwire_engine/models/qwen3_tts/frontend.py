"""From a turn's settings to the rows that open each of its generations."""

import math
from functools import lru_cache
from pathlib import Path

from talkwire_engine.errors import TurnError
from talkwire_engine.interface import MAX_CLIP_SECONDS, Clone, ModelInfo, TurnPlan, VoiceSettings
from talkwire_engine.models.common.bpe import GrowingText, TextTokenizer
from talkwire_engine.models.common.choices import check_task, choose, refuse
from talkwire_engine.models.qwen3_tts.config import NO_ID, X_VECTOR, ModelConfig, Prompt, QwenDeploy
from talkwire_engine.models.qwen3_tts.voices import WESTERN_VOICE, default_voice

# Long generations speed up, so one is closed after a few sentences.
TARGET_BYTES = 200
MAX_BYTES = 600
POSITIONS_PER_BYTE = 2  # slow speech and its text, with room to spare
CLIP_SILENCE_SECONDS = 0.3  # speech goes on from a clip's last sound, so that should be silence
KEPT_TRANSCRIPTS = 256  # a stored voice brings the same one to every turn
TASKS = {"base": "Base", "custom_voice": "CustomVoice", "voice_design": "VoiceDesign"}
# Upstream's package splits by Mistral's pattern, not Qwen2's: it also cuts where lower case turns to upper.
_UPPER, _LOWER, _LEAD = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]", r"[^\r\n\p{L}\p{N}]?"
PATTERN = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class QwenFrontend:
    """Checks a turn's settings for Qwen3-TTS, and tokenises its text."""

    def __init__(self, folder: Path, config: ModelConfig, deploy: QwenDeploy) -> None:
        self._config, self._stage = config, deploy.talker
        self._tokenizer = TextTokenizer(folder, PATTERN)
        self._encode_transcript = lru_cache(KEPT_TRANSCRIPTS)(self._tokenizer.encode)
        self._role = self._tokenizer.encode("assistant\n")
        talker = config.talker_config
        self._designs = config.tts_model_type == "voice_design"
        self.info = ModelInfo(
            sample_rate=config.sample_rate,
            frame_samples=config.codec.frame_samples,
            voices=sorted(talker.spk_id, key=lambda name: (name != WESTERN_VOICE, name)),
            languages=sorted(name for name in talker.codec_language_id if "dialect" not in name),
            task_type=TASKS[config.tts_model_type],
            instructions=config.tts_model_size != "0b6" and not config.encoder,
            growing_text=True,
            clones=bool(config.encoder),
            needs_clip=bool(config.encoder),
            needs_transcript=True,
            clip_rate=config.sample_rate,
            clip_silence_seconds=CLIP_SILENCE_SECONDS,
            embedding_size=talker.hidden_size,
        )

    def prepare(self, settings: VoiceSettings, text_is_complete: bool, clone: Clone | None = None) -> TurnPlan:
        info = self.info
        check_task(settings, info)
        if not info.instructions:
            refuse(settings, "instructions", because="Base and 0.6B models take none")
        if self._designs and not (settings.instructions or settings.verbatim):
            raise TurnError("a VoiceDesign model needs instructions that describe the voice", param="instructions")
        voice = choose("voice", None if clone else settings.voice, info.voices, unset="default")
        language = choose("language", settings.language, info.languages, unset="auto")
        sampling = self._stage.default_sampling_params.overridden(settings.sampling, "sampling")
        subtalker = self._stage.subtalker_sampling_params.overridden(settings.subtalker_sampling, "subtalker_sampling")
        whole = settings.non_streaming_mode
        if whole is None:
            whole = text_is_complete and not clone  # upstream's default for the task
        transcript = self._encode_transcript(clone.transcript) if clone and clone.transcript else []

        def prompt_for(first_text: str) -> Prompt:
            speaker = voice or (default_voice(language, first_text, info.voices) if info.voices else None)
            head = self._head(speaker, language, settings.instructions)
            return Prompt(head, transcript, not whole, sampling, subtalker)

        prompt = prompt_for("")
        room = self._stage.max_model_len - len(prompt.head) - 2
        if transcript:
            room -= len(transcript) + math.ceil((MAX_CLIP_SECONDS + 1) / info.frame_seconds)
        if room < 16:
            raise TurnError("the instructions or the clip leave no room in the model's context", "too_large")
        fitting = min(room, sampling.max_tokens) // POSITIONS_PER_BYTE
        max_bytes = fitting if self._designs else min(fitting, MAX_BYTES)
        return TurnPlan(
            prompt,
            sampling.seed,
            target_bytes=max_bytes * 3 // 4 if self._designs else TARGET_BYTES,
            max_bytes=max_bytes,
            max_tokens=room,
            max_frames=sampling.max_tokens,
            language=language,
            prompt_tokens=len(self._tokenizer.encode(settings.instructions)) if settings.instructions else 0,
            # A clip's every frame takes a text token first, and a clause is there long before so many are.
            short_start=bool(transcript) and not text_is_complete,
            grows=not whole and not transcript,
            keeps_voice=not self._designs,
            verbatim=settings.verbatim,
            prompt_for=prompt_for if info.voices and not (voice or language) else None,
        )

    def encoder(self, plan: TurnPlan) -> GrowingText:
        return GrowingText(self._tokenizer, plan.verbatim)

    def _head(self, voice: str | None, language: str | None, instructions: str | None) -> list[tuple[int, int]]:
        config, talker, encode = self._config, self._config.talker_config, self._tokenizer.encode
        text = [config.im_start_token_id, *self._role]
        if instructions:
            message = encode(f"user\n{instructions}")
            text = [config.im_start_token_id, *message, config.im_end_token_id, *encode("\n"), *text]
        if language in (None, "chinese"):
            language = talker.spk_is_dialect.get(voice or "") or language
        if language:
            codec = [talker.codec_think_id, talker.codec_think_bos_id, talker.codec_language_id[language]]
        else:
            codec = [talker.codec_nothink_id, talker.codec_think_bos_id]
        codec.append(talker.codec_think_eos_id)
        if self.info.clones or voice:
            codec.append(talker.spk_id[voice] if voice else X_VECTOR)
        return [
            *((token, NO_ID) for token in text),
            *((config.tts_pad_token_id, code) for code in codec),
            (config.tts_bos_token_id, talker.codec_pad_id),
        ]
