"""The speech settings: one set, the same on every route."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator

from talkwire.audio.output import FORMATS
from talkwire.text.dictionary import RequestEntries
from talkwire_engine.errors import TurnError, first_problem, quoted, suggestion
from talkwire_engine.interface import VoiceSettings
from talkwire_engine.validation import Seed

AudioFormat = Literal["pcm", "f32", "wav", "flac", "mp3", "opus", "aac", "mulaw", "alaw"]

DEFAULT_SAMPLE_RATE = 24_000
G711_SAMPLE_RATE = 8000  # these formats have no header, and phones take them to have this rate
MAX_NAMED_FIELDS = 5
MAX_CHECKED_FIELDS = 200  # of a message, beside those that its schema has
MAX_LISTED_FAULTS = 10_000  # pydantic gives the first only in a list of them all, which is slow to make
MAX_NAME_CHARACTERS = 1000  # of a voice, a model or a language
Transcript = Annotated[str, Field(max_length=2000)]
Embedding = Annotated[list[Annotated[float, Field(ge=-1e4, le=1e4)]], Field(min_length=1, max_length=8192)]


def default_sample_rate(audio_format: object) -> int:
    return G711_SAMPLE_RATE if audio_format in ("mulaw", "alaw") else DEFAULT_SAMPLE_RATE


class _Reference(BaseModel):
    audio_path: str
    text: str | None = None


class _References(BaseModel):
    references: list[_Reference] = Field(max_length=1)


class Settings(VoiceSettings):
    """A turn's settings, checked. docs/protocol.md describes each field."""

    model: str | None = None
    response_format: AudioFormat = "pcm"
    sample_rate: int = Field(DEFAULT_SAMPLE_RATE, ge=8000, le=48_000)
    speed: float = Field(1.0, ge=0.25, le=4)
    volume: float = Field(1.0, ge=0.1, le=4)
    seed: Seed | None = None
    max_new_tokens: int | None = Field(None, ge=1, le=4096)
    initial_codec_chunk_frames: int | None = Field(None, ge=0, le=4096)
    clean_text: bool = True
    pronunciations: RequestEntries | None = None
    word_timestamps: bool = True
    ref_audio: str | bytes | None = None
    ref_text: Transcript | None = None
    x_vector_only_mode: bool = False
    speaker_embedding: Embedding | None = None
    _ignored: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, given: dict[str, Any]) -> dict[str, Any]:
        fields = {name: value for name, value in given.items() if value is not None}  # null means "not set"
        fields.setdefault("sample_rate", default_sample_rate(fields.get("response_format")))
        aliases = {"voice": fields.pop("speaker", None)}
        if references := fields.pop("references", None):
            only = parse(_References, {"references": references}).references[0]
            aliases |= {"ref_audio": only.audio_path, "ref_text": only.text}
        for name, value in aliases.items():
            if value is not None and fields.setdefault(name, value) != value:
                raise TurnError(f"{name} is also given under another name, and the two differ", param=name)
        extra, sampling = fields.pop("extra_params", {}), fields.get("sampling", {})
        if not isinstance(extra, dict):
            raise TurnError("extra_params must be a map", param="extra_params")
        if extra and isinstance(sampling, dict):
            fields["sampling"] = extra | sampling
        return fields

    @field_validator("voice", mode="before")
    @classmethod
    def _voice_by_id(cls, voice: object) -> object:
        return voice.get("id", voice) if isinstance(voice, dict) else voice

    @field_validator("voice", "model", "language")
    @classmethod
    def _could_be_a_name(cls, name: str | None) -> str | None:
        if name and len(name) > MAX_NAME_CHARACTERS:
            raise ValueError(f"at most {MAX_NAME_CHARACTERS:,} characters")
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (rates := FORMATS[self.response_format].sample_rates) and self.sample_rate not in rates:
            offered = ", ".join(map(str, rates))
            raise TurnError(f"sample_rate: {self.response_format} takes only {offered}", param="sample_rate")
        if self.verbatim and self.pronunciations:
            raise TurnError("pronunciations cannot take effect with verbatim", param="pronunciations")
        if self.ignore_eos and not self.max_new_tokens:
            raise TurnError("ignore_eos needs max_new_tokens", param="ignore_eos")
        return self

    @classmethod
    def names(cls) -> set[str]:
        return {*cls.model_fields, "references", "speaker", "extra_params"}

    @property
    def ignored(self) -> tuple[str, ...]:
        """The first few of the request's fields that had no effect."""
        return self._ignored

    def ignoring(self, names: Iterable[str]) -> Self:
        self._ignored = tuple(islice(names, MAX_NAMED_FIELDS))
        return self

    @property
    def as_is(self) -> bool:
        """Whether the text goes to the model as one segment, with no guard on its ending."""
        return self.verbatim or self.ignore_eos


Parsed = TypeVar("Parsed", bound=BaseModel)
ParsedSettings = TypeVar("ParsedSettings", bound=Settings)


def parse_known(schema: type[ParsedSettings], fields: dict[str, Any]) -> ParsedSettings:
    """As other projects' routes do it: unknown fields are dropped, and "1.5" passes for a number."""
    known = schema.names()
    unknown = (name for name in fields if name not in known and name != "type")  # which is a socket message's kind
    ignored = list(islice(unknown, MAX_NAMED_FIELDS))
    try:
        return parse(schema, {name: fields[name] for name in known if name in fields}, strict=False).ignoring(ignored)
    except TurnError as error:
        raise naming_ignored(error, ignored) from None


def naming_ignored(error: TurnError, ignored: Sequence[str]) -> TurnError:
    """Add the ignored fields to a refusal, since a misspelt one is often its cause: `voice_id` for `voice`."""
    if not ignored or error.code != "invalid_request":
        return error.detached()
    return TurnError(f"{error} (unknown and ignored: {', '.join(map(quoted, ignored))})", error.code, error.param)


def without_excess(fields: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Each unknown field would cost an error of its own, and only the first is reported."""
    if len(fields) <= MAX_CHECKED_FIELDS:
        return fields
    known = {name: fields[name] for name in names if name in fields}
    return dict(islice(fields.items(), MAX_CHECKED_FIELDS)) | known


def parse(schema: type[Parsed], fields: dict[str, Any], strict: bool | None = None) -> Parsed:
    try:
        return schema.model_validate(without_excess(fields, schema.model_fields), strict=strict)
    except ValidationError as error:
        if (count := error.error_count()) > MAX_LISTED_FAULTS:
            raise TurnError(f"{count:,} of the message's fields are wrong or unknown") from None
        field, problem = first_problem(error)
        if problem.endswith("Extra inputs are not permitted"):
            problem = f"unknown field {quoted(field)}{suggestion(field, schema.model_fields)}"
        raise TurnError(problem, param=field or None) from None
