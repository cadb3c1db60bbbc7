"""The speech for text with nothing to say, such as an emoji, where clients take no audio for a failure."""

from collections.abc import AsyncIterator

from talkwire.audio.output import Output
from talkwire.service.live_turn import LiveTurn
from talkwire.settings import Settings

SILENCE_SAMPLES = 480


def silence(settings: Settings) -> bytes:
    output = Output(settings.sample_rate, settings.sample_rate, settings.response_format, 1, whole=True)
    return output.convert(bytes(2 * SILENCE_SAMPLES), last=True)


async def audio_or_silence(turn: LiveTurn, settings: Settings) -> AsyncIterator[bytes]:
    header = b""  # which alone is no audio
    async for data in turn.audio():
        if turn.output.seconds:
            yield header + data
            header = b""
        else:
            header += data
    if not turn.output.seconds:
        yield silence(settings)
