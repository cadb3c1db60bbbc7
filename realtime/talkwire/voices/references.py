"""Works out from a turn's settings whether it clones a voice, and from what."""

from dataclasses import dataclass

from talkwire.settings import Settings
from talkwire.voices.library import Library
from talkwire.voices.voice_file import Voice
from talkwire_engine.errors import TurnError, quoted
from talkwire_engine.interface import Clone, ModelInfo
from talkwire_engine.models.common.choices import refuse

_CLONING_FIELDS = ("ref_audio", "speaker_embedding", "ref_text", "x_vector_only_mode")


@dataclass(frozen=True)
class Reference:
    """Where a cloned voice comes from, and how it is used."""

    source: str | bytes | Voice | list[float]  # a URI, a clip, a stored clip or an embedding
    clone: Clone
    verbatim: bool = False

    @property
    def in_context(self) -> bool:
        """Whether speech goes on from the clip, rather than only taking its sound."""
        return bool(self.clone.transcript)


def find_reference(settings: Settings, info: ModelInfo, library: Library) -> Reference | None:
    """Return the voice that the settings clone, or None for one of the model's own. Raises `TurnError`."""
    if settings.ref_audio and settings.speaker_embedding:
        raise TurnError("give ref_audio or speaker_embedding, not both", param="speaker_embedding")
    source: str | bytes | Voice | list[float] | None = settings.ref_audio or settings.speaker_embedding
    transcript = (settings.ref_text or "").strip()
    name = settings.voice or "default"
    # A clip beats a voice's name, which clients then fill with anything.
    if not source and name.lower() not in ("default", *info.voices) and (stored := _stored(name, info, library)):
        source, transcript = list(stored.speaker_embedding or ()) or stored, transcript or stored.ref_text or ""
    if not info.clones:
        given = [field for field in _CLONING_FIELDS if getattr(settings, field)]
        if given or source:
            field = given[0] if given else "voice"
            raise TurnError(f"{field} cannot take effect: this model does not clone voices", param=field)
        return None
    if not source:
        if name.lower() not in ("default", *info.voices):
            raise TurnError(f"unknown voice {quoted(name)}; GET /v1/audio/voices lists the stored ones", param="voice")
        if info.needs_clip:
            raise TurnError("this model only clones: give ref_audio and ref_text, or a stored voice", param="ref_audio")
        refuse(settings, "ref_text", "x_vector_only_mode", because="there is no ref_audio or stored voice")
        return None
    if not (info.clones_sound_alone or isinstance(source, list)):
        refuse(settings, "x_vector_only_mode", because="this model always reads a clip with its transcript")
        if not transcript:
            raise TurnError("this model needs the clip's transcript in ref_text", param="ref_text")
        return Reference(source, Clone(transcript), settings.verbatim)
    # Speech that goes on from a clip and its transcript copies its manner too, which would undo instructions.
    wants_sound_alone = settings.x_vector_only_mode or (info.instructions and (settings.instructions or "").strip())
    if isinstance(source, list):
        check_embedding(source, info)
    elif info.needs_transcript and settings.ref_audio and not (transcript or wants_sound_alone):
        raise TurnError("ref_audio needs its transcript in ref_text, or x_vector_only_mode", param="ref_text")
    uses_transcript = transcript and not wants_sound_alone and not isinstance(source, list)
    return Reference(source, Clone(transcript if uses_transcript else None), settings.verbatim)


def _stored(name: str, info: ModelInfo, library: Library) -> Voice | None:
    """A model that does not clone looks only to word its refusal, so the library's faults are not its own."""
    try:
        return library.get(name)
    except TurnError:
        if info.clones:
            raise
        return None


def check_embedding(values: list[float], info: ModelInfo) -> None:
    if not info.embedding_size:
        raise TurnError("speaker_embedding cannot take effect: this model clones from clips", param="speaker_embedding")
    if len(values) != info.embedding_size:
        problem = f"speaker_embedding has {len(values)} numbers, and this model takes {info.embedding_size}"
        raise TurnError(problem, param="speaker_embedding")
