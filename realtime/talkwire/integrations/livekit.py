"""A LiveKit Agents TTS that streams the LLM's tokens straight in."""

import asyncio
import weakref
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Any

from livekit.agents import APIConnectionError, APIConnectOptions, APIError, tts, utils
from livekit.agents.types import DEFAULT_API_CONNECT_OPTIONS, TimedString

from talkwire.client import DEFAULT_URL, Chunk, TalkwireError
from talkwire.integrations.link import Link


class TTS(tts.TTS[Any]):
    """talkwire as a text-to-speech plugin for LiveKit Agents."""

    def __init__(
        self, url: str = DEFAULT_URL, *, api_key: str | None = None, sample_rate: int = 24_000, **settings: Any
    ) -> None:
        """`settings` are talkwire's speech settings, such as `voice`, `language` and `speed`."""
        capabilities = tts.TTSCapabilities(streaming=True, aligned_transcript=settings.get("word_timestamps", True))
        super().__init__(capabilities=capabilities, sample_rate=sample_rate, num_channels=1)
        self._link, self._settings = Link(url, api_key), settings
        self._streams = weakref.WeakSet[_Stream]()
        self._warming: asyncio.Task[None] | None = None

    @property
    def model(self) -> str:
        return str(self._settings.get("model") or self._link.model)

    @property
    def provider(self) -> str:
        return "talkwire"

    def update_options(self, **settings: Any) -> None:
        """Change speech settings, from the next turn on."""
        self._settings = self._settings | settings

    def prewarm(self) -> None:
        async def warm() -> None:
            with suppress(TalkwireError):  # the first turn tries again, and reports it
                await self._link.open()

        if not self._warming or self._warming.done():
            self._warming = asyncio.create_task(warm())

    def stream(self, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS) -> tts.SynthesizeStream:
        stream = _Stream(self, self._link, self._settings, conn_options)
        self._streams.add(stream)
        return stream

    def synthesize(
        self, text: str, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.ChunkedStream:
        return self._synthesize_with_stream(text, conn_options=conn_options)

    async def aclose(self) -> None:
        if self._warming:
            await utils.aio.cancel_and_wait(self._warming)
        for stream in list(self._streams):
            await stream.aclose()
        await self._link.close()


class _Stream(tts.SynthesizeStream):
    """LiveKit interrupts by cancelling `_run`, which cancels the turn. To retry, it calls `_run` with the same text."""

    def __init__(self, owner: TTS, link: Link, settings: dict[str, Any], conn_options: APIConnectOptions) -> None:
        super().__init__(tts=owner, conn_options=conn_options)
        self._link, self._settings = link, settings

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        turn_id, rate = utils.shortuuid(), self._tts.sample_rate
        output_emitter.initialize(
            request_id=turn_id, sample_rate=rate, num_channels=1, mime_type="audio/pcm", stream=True
        )
        # A stream is made before the LLM answers, and one that stays empty should take no slot on the server.
        if not isinstance(first := await anext(self._input_ch, None), str):
            return
        self._mark_started()
        output_emitter.start_segment(segment_id=turn_id)
        timed = 0  # characters of the text
        try:
            async with aclosing(self._link.speak(self._tokens(first), rate, self._settings)) as events:
                async for event in events:
                    if isinstance(event, Chunk):
                        output_emitter.push(event.data)
                        continue
                    # These become the chat history, so each takes with it the spaces and markup before it.
                    text, timed = self._pushed_text[timed : event.text_end], event.text_end
                    output_emitter.push_timed_transcript(TimedString(text, event.start, event.end))
        except TalkwireError as error:
            failure = APIConnectionError if error.code == "connection" else APIError
            raise failure(str(error), retryable=error.retryable) from error
        if self._tts.capabilities.aligned_transcript and (rest := self._pushed_text[timed:]):
            output_emitter.push_timed_transcript(TimedString(rest))
        output_emitter.end_segment()

    async def _tokens(self, first: str) -> AsyncIterator[str]:
        yield first
        async for token in self._input_ch:
            if not isinstance(token, str):  # a flush, after which LiveKit takes no more text
                return
            yield token
