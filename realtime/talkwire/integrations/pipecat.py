"""A Pipecat TTS service that streams the LLM's tokens straight in."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

import regex
from pipecat.frames.frames import (
    EndFrame,
    Frame,
    LLMFullResponseStartFrame,
    LLMTextFrame,
    TTSAudioRawFrame,
    TTSStoppedFrame,
)
from pipecat.processors.frame_processor import FrameDirection, FrameProcessorSetup
from pipecat.services.settings import TTSSettings
from pipecat.services.tts_service import TextAggregationMode, TTSService
from pipecat.utils.types import NOT_GIVEN, NotGiven

from talkwire.client import DEFAULT_URL, FLUSH, Chunk, Piece, TalkwireError
from talkwire.integrations.link import Link
from talkwire.limits import IDLE_TURN_SECONDS
from talkwire.text.gapless_words import GaplessWords
from talkwire.text.timing import TimedWord

RETRY_SECONDS = (0.1, 0.5, 2.0)  # only while none of the turn has been heard
_ONLY_TAGS = regex.compile(r"(?:\s*+<[^>]+>)+\s*")
_HAS_NO_SPACES = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]")


@dataclass
class TalkwireTTSSettings(TTSSettings):
    """`extra` takes any other of talkwire's speech settings."""

    speed: float | NotGiven | None = field(default_factory=lambda: NOT_GIVEN)
    instructions: str | NotGiven | None = field(default_factory=lambda: NOT_GIVEN)


class _Reply:
    """A turn's text, which can be read from its start again for a retry."""

    def __init__(self) -> None:
        self._pieces: list[Piece] = []
        self._changed = asyncio.Event()
        self._ended = False
        self.was_heard = False
        self.gapless = GaplessWords()

    def add(self, *pieces: Piece, last: bool = False) -> None:
        self._pieces += pieces
        self.gapless.add("".join(piece for piece in pieces if isinstance(piece, str)))
        self._ended = self._ended or last
        self._changed.set()

    async def __aiter__(self) -> AsyncIterator[Piece]:
        read = 0
        while read < len(self._pieces) or not self._ended:
            if read < len(self._pieces):
                read += 1
                yield self._pieces[read - 1]
            else:
                self._changed.clear()
                await self._changed.wait()


class TalkwireTTSService(TTSService):
    """talkwire as a text-to-speech service for Pipecat."""

    Settings = TalkwireTTSSettings

    def __init__(
        self,
        *,
        url: str = DEFAULT_URL,
        api_key: str | None = None,
        settings: TalkwireTTSSettings | None = None,
        **options: Any,
    ) -> None:
        """`options` are those of Pipecat's `TTSService`."""
        all_settings = TalkwireTTSSettings(model=None, voice=None, language=None, speed=None, instructions=None)
        all_settings.apply_update(settings or TalkwireTTSSettings())
        defaults: dict[str, Any] = {
            "text_aggregation_mode": TextAggregationMode.TOKEN,
            "stop_frame_timeout_s": IDLE_TURN_SECONDS,  # every turn gets an ending, so none need be guessed
            "max_consecutive_zero_audio_contexts": 0,  # or three turns of an outage would silence the whole call
        }
        super().__init__(settings=all_settings, push_text_frames=False, push_start_frame=True, **defaults | options)
        self._link = Link(url, api_key)
        self._turns: dict[str, tuple[_Reply, asyncio.Task[None]]] = {}
        self._paragraph = ""  # the LLM's last, so far

    def can_generate_metrics(self) -> bool:
        return True

    @property
    def supports_processing_metrics(self) -> bool:
        return False  # `run_tts` returns before there is audio

    async def setup(self, setup: FrameProcessorSetup) -> None:  # type: ignore[override]  # as in Pipecat
        await super().setup(setup)
        try:
            await self._link.open()
        except TalkwireError as error:
            await self.push_error(f"talkwire: {error}", error)

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        if isinstance(frame, LLMFullResponseStartFrame):
            self._paragraph = ""
        elif isinstance(frame, LLMTextFrame):
            frame.text = "".join(map(self._joining_tags, regex.split("(\n)", frame.text)))
        await super().process_frame(frame, direction)

    def _joining_tags(self, piece: str) -> str:
        """Drop the blank line after a paragraph of tags alone, such as an empty <think>.

        Pipecat would take it for a sentence, and it can match no word past two sentences that have none.
        """
        if piece != "\n" or not self._paragraph.rstrip(" \t\r").endswith("\n"):
            self._paragraph += piece
        elif _ONLY_TAGS.fullmatch(self._paragraph):
            return ""
        else:
            self._paragraph = ""
        return piece

    async def stop(self, frame: EndFrame) -> None:
        for reply, _ in self._turns.values():
            reply.add(last=True)
        await super().stop(frame)

    async def cleanup(self) -> None:
        await super().cleanup()
        for context_id in list(self._turns):
            await self._end_turn(context_id)
        await self._link.close()

    async def run_tts(self, text: str, context_id: str) -> AsyncGenerator[Frame | None, None]:
        if context_id not in self._turns:
            reply = _Reply()
            self._turns[context_id] = reply, self.create_task(self._speak(reply, context_id))
        pieces = [text] if self._is_streaming_tokens else [text + " ", FLUSH]
        # Pipecat never ends text that comes outside an LLM's response.
        self._turns[context_id][0].add(*pieces, last=context_id != self._turn_context_id)
        await self.start_tts_usage_metrics(text)
        yield None

    async def flush_audio(self, context_id: str | None = None) -> None:
        if turn := self._turns.get(context_id or self._turn_context_id or ""):
            turn[0].add(last=True)

    async def on_audio_context_interrupted(self, context_id: str) -> None:
        await self.stop_all_metrics()
        await self._end_turn(context_id)

    async def on_audio_context_completed(self, context_id: str) -> None:
        await self._end_turn(context_id)

    async def _end_turn(self, context_id: str) -> None:
        if turn := self._turns.pop(context_id, None):
            await self.cancel_task(turn[1])

    async def _speak(self, reply: _Reply, context_id: str) -> None:
        for delay in (*RETRY_SECONDS, None):
            try:
                await self._relay(reply, context_id)
                break
            except Exception as error:  # whatever it is, the context must end, or the pipeline would wait for it
                if delay is None or reply.was_heard or not (isinstance(error, TalkwireError) and error.retryable):
                    await self.push_error(f"talkwire: {error}", error)
                    # The context stays open to take the rest of the text, which would else be spoken as a new turn.
                    async for _ in reply:
                        pass
                    break
                await asyncio.sleep(delay)
        await self.append_to_audio_context(context_id, TTSStoppedFrame(context_id=context_id))
        await self.remove_audio_context(context_id)

    async def _relay(self, reply: _Reply, context_id: str) -> None:
        began, seconds, stalled = 0.0, 0.0, 0.0
        async with aclosing(self._link.speak(reply, self.sample_rate, self._settings.given_fields())) as events:
            async for event in events:
                began, reply.was_heard = began or time.monotonic(), True
                # Pipecat releases words by the clock, so they must wait as long as the audio waited for the LLM.
                stalled = max(stalled, time.monotonic() - began - seconds)
                if isinstance(event, Chunk):
                    seconds += len(event.data) / 2 / event.sample_rate
                    frame = TTSAudioRawFrame(event.data, event.sample_rate, 1, context_id=context_id)
                    await self.append_to_audio_context(context_id, frame)
                elif words := reply.gapless.words([TimedWord(event.text, event.start, event.end, event.text_end)]):
                    is_unspaced = bool(_HAS_NO_SPACES.search(event.text))
                    timed = [(word.text, word.start + stalled) for word in words]
                    await self.add_word_timestamps(timed, context_id, is_unspaced)
