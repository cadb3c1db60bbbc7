"""What a Realtime client sends, and the speech settings that it stands for."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from talkwire.dialects.common.vendors import VendorFields, fitted
from talkwire.service.models import Models
from talkwire.settings import Settings, parse
from talkwire_engine.errors import TurnError

NO_AUDIO_INPUT = "this server only reads text aloud, and takes no audio; send input_text"
# `instructions` is a prompt that tells an LLM to read aloud. Only what follows this is a style, as Pipecat writes it.
STYLE_MARK = "Delivery instructions: "
MAX_ITEMS = 256  # that one response reads
MAX_PARTS = 16  # of an item
_FORMATS = {"audio/pcm": "pcm", "audio/pcmu": "mulaw", "audio/pcma": "alaw"}

Id = Annotated[str, Field(max_length=512)]
Metadata = Annotated[dict[Annotated[str, Field(max_length=64)], Id], Field(max_length=16)]  # OpenAI's limits


class _Format(VendorFields):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int = 24_000


class _Output(VendorFields):
    format: _Format | None = None
    voice: Id | None = None
    speed: float | None = None

    @field_validator("voice", mode="before")
    @classmethod
    def _by_id(cls, voice: object) -> object:
        return voice.get("id") if isinstance(voice, dict) else voice


class _Audio(VendorFields):
    output: _Output = _Output()


class Options(VendorFields):
    """The fields that a session and a response share."""

    type: Literal["realtime"] = "realtime"
    model: object = None  # one of ours chooses that model, and the vendor's own choose nothing
    audio: _Audio = _Audio()
    instructions: str | None = None
    output_modalities: list[str] = Field(default=["audio"], max_length=MAX_PARTS)

    def over(self, earlier: Settings, models: Models) -> Settings:
        """Return `earlier`, with the changes that these options ask for. Raises `TurnError` if one is not allowed."""
        if "audio" not in self.output_modalities:
            raise TurnError("this server only speaks, so output_modalities must hold audio", param="output_modalities")
        output = self.audio.output
        fields = earlier.model_dump(exclude_unset=True) | output.model_dump(
            include={"voice", "speed"}, exclude_none=True
        )
        if output.format:
            fields["response_format"] = _FORMATS[output.format.type]
            fields["sample_rate"] = output.format.rate if output.format.type == "audio/pcm" else 8000
        style = fields.pop("instructions", None)  # a new voice may belong to a model that does not follow it
        if self.instructions is not None:
            style = self.instructions.partition(STYLE_MARK)[2].strip()
        return fitted(parse(Settings, fields).ignoring(self.model_extra or earlier.ignored), models, self.model, style)


class _Content(VendorFields):
    type: str
    text: str = ""


class Item(VendorFields):
    """One entry of the conversation."""

    id: Id | None = None
    type: Id = "message"
    role: Id = "user"
    content: list[_Content] = Field([], max_length=MAX_PARTS)

    def text(self) -> str:
        """Return what is to be read aloud. A system message is a prompt, and is not."""
        if any(part.type == "input_audio" for part in self.content):
            raise TurnError(NO_AUDIO_INPUT, param="content")
        return "" if self.role in ("system", "developer") else joined([part.text for part in self.content])


class ResponseOptions(Options):
    """What `response.create` asks for."""

    input: list[Item] | None = Field(default=None, max_length=MAX_ITEMS)  # with none, those since the last response
    metadata: Metadata | None = None


class ClientEvent(VendorFields):
    """What any event may carry. Each kind then has a model of its own."""

    type: str
    event_id: Id | None = None
    response_id: Id | None = None
    item_id: Id | None = None


class SessionUpdate(VendorFields):
    """The event `session.update`."""

    session: Options


class ItemCreate(VendorFields):
    """The event `conversation.item.create`."""

    item: Item


class ItemTruncate(VendorFields):
    """The event `conversation.item.truncate`."""

    item_id: Id
    content_index: int = 0
    audio_end_ms: int = 0


class ResponseCreate(VendorFields):
    """The event `response.create`."""

    response: ResponseOptions = ResponseOptions()


def joined(texts: list[str]) -> str:
    return "\n\n".join(filter(None, texts))


def described_output(settings: Settings) -> dict[str, object]:
    """Return settings as a session's `audio.output`."""
    kind = next(kind for kind, name in _FORMATS.items() if name == settings.response_format)
    audio_format = {"type": kind, "rate": settings.sample_rate} if kind == "audio/pcm" else {"type": kind}
    return {"format": audio_format, "voice": settings.voice or "default", "speed": settings.speed}
