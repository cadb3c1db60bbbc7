"""From a turn's settings to the instruction and transcript that open each of its generations."""

from functools import partial
from pathlib import Path

from talkwire_engine.errors import TurnError
from talkwire_engine.interface import MAX_CLIP_SECONDS, Clone, ModelInfo, TurnPlan, VoiceSettings
from talkwire_engine.models.common.bpe import QWEN2_PATTERN, GrowingText, TextTokenizer
from talkwire_engine.models.common.choices import check_task, choose, refuse
from talkwire_engine.models.cosyvoice3.config import SAMPLE_RATE, TEXT_FOLDER, TOKEN_SAMPLES, CosyDeploy, Prompt
from talkwire_engine.models.cosyvoice3.instructions import END_OF_PROMPT, STYLES, SYSTEM_PROMPT, trained_instruction
from talkwire_engine.models.cosyvoice3.layout import frames_for, lead_bytes
from talkwire_engine.models.cosyvoice3.text import StoppedText

# Upstream cuts text into pieces of 60 to 80 tokens.
TARGET_BYTES = 200
MAX_BYTES = 360
POSITIONS_PER_BYTE = 4  # slow speech and its text, with room to spare
LANGUAGES = "chinese english french german italian japanese korean russian spanish".split()
# After the vocabulary come these many control ids, the last of which ends the prompt, and then the tags for sounds.
CONTROL_IDS = 4
TAGS = """
    [breath] <strong> </strong> [noise] [laughter] [cough] [clucking] [accent] [quick_breath] <laughter> </laughter>
    [hissing] [sigh] [vocalized-noise] [lipsmack] [mn]
""".split()


class CosyFrontend:
    """Checks a turn's settings for CosyVoice3, and tokenises its text."""

    info = ModelInfo(
        sample_rate=SAMPLE_RATE,
        frame_samples=TOKEN_SAMPLES,
        voices=[],
        languages=LANGUAGES,
        task_type="Base",
        instructions=True,
        growing_text=True,
        clones=True,
        needs_clip=True,
        needs_transcript=True,
        follows=lambda instructions: trained_instruction(instructions) is not None,
        sounds={name: f"[{name}]" for name in ("laughter", "sigh", "breath", "cough")},
    )

    def __init__(self, folder: Path, deploy: CosyDeploy) -> None:
        self._stage = deploy.talker
        self._tokenizer = TextTokenizer(folder / TEXT_FOLDER, QWEN2_PATTERN, TAGS, CONTROL_IDS)

    def prepare(self, settings: VoiceSettings, text_is_complete: bool, clone: Clone | None = None) -> TurnPlan:
        """The model finds the language itself, so that setting guides only the cleaning of text."""
        check_task(settings, self.info)
        refuse(settings, "subtalker_sampling", because="CosyVoice3 has no subtalker")
        defaults, encode = self._stage.default_sampling_params, self._tokenizer.encode
        sampling = defaults.overridden(settings.sampling, "sampling")
        if sampling.max_tokens > defaults.max_tokens:
            raise TurnError(f"sampling.max_tokens: this server allows at most {defaults.max_tokens}", param="sampling")
        # Programs written for upstream's code put the instruction and its end in these two themselves.
        instruction, _, transcript = ((clone and clone.transcript) or "").rpartition(END_OF_PROMPT)
        style = trained_instruction(settings.instructions or instruction)
        if style is None:
            problem = f"CosyVoice3 would read these instructions aloud; name one of its styles: {', '.join(STYLES)}"
            raise TurnError(problem, param="instructions" if settings.instructions else "ref_text")
        head = [*encode(f"{SYSTEM_PROMPT} {style}".strip()), self._tokenizer.size + CONTROL_IDS - 1]
        transcript_tokens = encode(transcript)
        room = self._stage.max_model_len - len(head) - 3
        if transcript:
            room -= len(transcript_tokens) + round(MAX_CLIP_SECONDS / self.info.frame_seconds)
        if room < 16:
            raise TurnError("the instructions or the clip leave no room within max_model_len", "too_large")
        whole = text_is_complete if settings.non_streaming_mode is None else settings.non_streaming_mode
        return TurnPlan(
            Prompt(head, transcript_tokens, not whole, sampling),
            sampling.seed,
            target_bytes=TARGET_BYTES,
            max_bytes=min(min(room, sampling.max_tokens) // POSITIONS_PER_BYTE, MAX_BYTES),
            max_tokens=room,
            max_frames=sampling.max_tokens,
            min_bytes=(len(transcript.encode()) + 1) // 2,  # upstream warns of bad speech under half the transcript
            prompt_tokens=len(encode(style)),
            language=choose("language", settings.language, LANGUAGES, unset="auto"),
            # Both, so speech begins with the first clause or once there is text to interleave, whichever is sooner.
            short_start=not text_is_complete,
            grows=not whole,
            frames_for=partial(frames_for, len(transcript_tokens)),
            lead_bytes=partial(lead_bytes, len(transcript_tokens)),
            verbatim=settings.verbatim,
        )

    def encoder(self, plan: TurnPlan) -> GrowingText:
        return GrowingText(self._tokenizer, verbatim=True) if plan.verbatim else StoppedText(self._tokenizer, plan)
