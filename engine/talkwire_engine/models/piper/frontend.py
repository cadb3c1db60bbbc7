"""Settings and phonemes for a Piper voice."""

from pathlib import Path

from piper import PhonemeType, PiperVoice

from talkwire_engine.errors import SetupError
from talkwire_engine.interface import Clone, ModelInfo, TurnPlan, VoiceSettings
from talkwire_engine.languages import english_names
from talkwire_engine.models.common.choices import check_task, choose, refuse
from talkwire_engine.models.piper.config import VOICE_NAME, PiperDeploy, Prompt
from talkwire_engine.models.piper.letters import Letters
from talkwire_engine.models.piper.phonemes import IPA_TEMPLATE, Phonemes
from talkwire_engine.models.piper.voice import read_voice_config

# The prior cannot be interrupted, and its cost grows with the square of the ids. The longest sentence that the server
# leaves whole has about 700, but what espeak spells out has many more.
PASS_IDS = 800
MAX_VERBATIM_IDS = 2000
PHONEMISER_FILES = Path.home() / ".cache" / "piper"
HIGH_QUALITY_COST = 7.0  # its larger vocoder takes so many times the work of a medium or low voice
SENTENCE_GAP_SECONDS = 0.25  # the voice itself leaves only about 0.1


class PiperFrontend:
    """Checks a turn's settings for a Piper voice, and phonemises its text."""

    def __init__(self, path: Path, deploy: PiperDeploy) -> None:
        config, fields = read_voice_config(path)
        self._config, self._path = config, str(path)
        self._voice = PiperVoice(session=None, config=config, download_dir=PHONEMISER_FILES)  # for its phonemiser alone
        try:
            Phonemes(self._voice).push("1", True)  # some load or download a model at their first use
        except (ImportError, OSError) as error:
            raise SetupError(f"cannot load the phonemiser of {path.stem}: {error}") from None
        self._sampling = deploy.talker.default_sampling_params
        speakers = config.speaker_id_map or {fields.get("dataset") or path.stem: 0}
        self._speakers = {name.lower(): number for name, number in speakers.items()}
        named = VOICE_NAME.fullmatch(path.stem)
        uses_espeak = config.phoneme_type == PhonemeType.ESPEAK
        self.info = ModelInfo(
            sample_rate=config.sample_rate,
            frame_samples=config.hop_length,
            voices=list(self._speakers),
            languages=[fields.get("language", {}).get("name_english", _language(config.espeak_voice)).lower()],
            task_type="CustomVoice",
            instructions=False,
            growing_text=False,
            exact_word_times=not Phonemes(self._voice).is_slow,
            sounds={"phonemes": IPA_TEMPLATE} if uses_espeak else {},
            pronounceable=Letters(config.espeak_voice).pronounceable if uses_espeak else None,
            default_voice_names=(path.stem, named["speaker"]) if named else (path.stem,),
            locale=named["locale"] if named else fields.get("language", {}).get("code", ""),
            relative_cost=HIGH_QUALITY_COST if fields["audio"].get("quality") == "high" else 1.0,
        )

    def prepare(self, settings: VoiceSettings, text_is_complete: bool, clone: Clone | None = None) -> TurnPlan:
        check_task(settings, self.info)
        refuse(settings, "instructions", "subtalker_sampling", "ignore_eos", because="a Piper voice has no use for it")
        choose("language", settings.language, self.info.languages, unset="auto")
        voice = choose("voice", settings.voice, self.info.voices, unset="default")
        sampling = self._sampling.overridden(settings.sampling, "sampling")
        config = self._config
        scales = (
            config.noise_scale if sampling.noise_scale is None else sampling.noise_scale,
            config.length_scale if sampling.length_scale is None else sampling.length_scale,
            config.noise_w_scale if sampling.noise_w_scale is None else sampling.noise_w_scale,
        )
        prompt = Prompt(self._path, self._speakers[voice] if voice else config.default_speaker_id, scales)
        return TurnPlan(
            prompt,
            sampling.seed,
            target_bytes=0,
            max_bytes=300,
            max_tokens=MAX_VERBATIM_IDS,
            pass_tokens=PASS_IDS,
            language=self.info.languages[0],
            short_start=True,
            sentence_gap=SENTENCE_GAP_SECONDS,
        )

    def encoder(self, plan: TurnPlan) -> Phonemes:
        return Phonemes(self._voice)


def _language(espeak_voice: str) -> str:
    """Name the language of a voice whose config does not."""
    return next(iter(english_names(espeak_voice.split("-")[0])), espeak_voice)
