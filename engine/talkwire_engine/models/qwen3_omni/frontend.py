"""From a turn's settings to the rows that open each of its generations: a user's message, and the voice."""

from pathlib import Path

from talkwire_engine.errors import TurnError
from talkwire_engine.interface import Clone, ModelInfo, TurnPlan, VoiceSettings
from talkwire_engine.models.common.bpe import QWEN2_PATTERN, GrowingText, TextTokenizer
from talkwire_engine.models.common.choices import check_task, choose, refuse
from talkwire_engine.models.qwen3_omni.config import SAMPLE_RATE, ModelConfig, OmniDeploy
from talkwire_engine.models.qwen3_tts.config import NO_ID, Prompt
from talkwire_engine.models.qwen3_tts.frontend import MAX_BYTES, POSITIONS_PER_BYTE, TARGET_BYTES

DEFAULT_VOICE = "ethan"  # upstream's
LANGUAGES = "chinese english french german italian japanese korean portuguese russian spanish".split()


class OmniFrontend:
    """Checks a turn's settings for Qwen3-Omni's talker, and tokenises its text."""

    def __init__(self, folder: Path, config: ModelConfig, deploy: OmniDeploy) -> None:
        self._config, self._stage = config, deploy.talker
        self._tokenizer = TextTokenizer(folder, QWEN2_PATTERN)
        self.info = ModelInfo(
            sample_rate=SAMPLE_RATE,
            frame_samples=config.code2wav_config.frame_samples,
            voices=sorted(config.talker_config.spk_id, key=lambda name: (name != DEFAULT_VOICE, name)),
            languages=LANGUAGES,
            task_type="CustomVoice",
            instructions=True,
            growing_text=True,
        )

    def prepare(self, settings: VoiceSettings, text_is_complete: bool, clone: Clone | None = None) -> TurnPlan:
        """The model finds the language itself, so that guides only cleaning."""
        check_task(settings, self.info)
        refuse(settings, "non_streaming_mode", because="Qwen3-Omni always takes one text token with each frame")
        voice = choose("voice", settings.voice, self.info.voices, unset="default") or self.info.voices[0]
        sampling = self._stage.default_sampling_params.overridden(settings.sampling, "sampling")
        subtalker = self._stage.subtalker_sampling_params.overridden(settings.subtalker_sampling, "subtalker_sampling")
        head = self._head(voice, settings.instructions or self._stage.user_message)
        room = self._stage.max_model_len - len(head) - 2
        if room < 16:
            raise TurnError("the instructions leave no room in the model's context", "too_large")
        return TurnPlan(
            Prompt(head, [], True, sampling, subtalker),
            sampling.seed,
            target_bytes=TARGET_BYTES,
            max_bytes=min(min(room, sampling.max_tokens) // POSITIONS_PER_BYTE, MAX_BYTES),
            max_tokens=room,
            max_frames=sampling.max_tokens,
            language=choose("language", settings.language, LANGUAGES, unset="auto"),
            prompt_tokens=len(self._tokenizer.encode(settings.instructions)) if settings.instructions else 0,
            grows=True,
            verbatim=settings.verbatim,
        )

    def encoder(self, plan: TurnPlan) -> GrowingText:
        return GrowingText(self._tokenizer, plan.verbatim)

    def _head(self, voice: str, user_message: str) -> list[tuple[int, int]]:
        config, talker, encode = self._config, self._config.talker_config, self._tokenizer.encode
        text = [config.im_start_token_id, *encode(f"user\n{user_message}"), config.im_end_token_id, *encode("\n")]
        text += [config.im_start_token_id, *encode("assistant\n")]
        codec = [talker.codec_nothink_id, talker.codec_think_bos_id, talker.codec_think_eos_id, talker.spk_id[voice]]
        return [
            *((token, NO_ID) for token in text),
            *((config.tts_pad_token_id, code) for code in codec),
            (config.tts_bos_token_id, talker.codec_pad_id),
        ]
