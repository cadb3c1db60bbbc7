"""Unmodified LiveKit Agents: a session with no room, from an LLM's tokens to a speaker."""

import asyncio
import time
from contextlib import asynccontextmanager
from functools import partial

import pytest
from interop.calls import ANSWER, CUT_BYTES, STORY, check_interrupted_call, check_record, line_to, tokens
from livekit.agents import Agent, AgentSession, APIConnectOptions, APIError
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT
from livekit.agents.utils import http_context
from livekit.agents.voice.io import AudioOutput, AudioOutputCapabilities
from livekit.agents.voice.transcription import TranscriptSynchronizer
from livekit.plugins import cartesia, elevenlabs, openai

from fakes import heard
from servers import PATIENCE_SECONDS, until
from talkwire.integrations import livekit as plugin


def elevenlabs_tts(url, voice="hpp4J3VqNfWAUOO0d1Us", **options):
    return elevenlabs.TTS(api_key="none", base_url=f"{url}/v1", voice_id=voice, **options)


STREAMING = {"cartesia": lambda url, **more: cartesia.TTS(api_key="none", base_url=url, **more), "talkwire": plugin.TTS}
STREAMING["elevenlabs pcm"] = partial(elevenlabs_tts, encoding="pcm_24000")  # mp3 would blur what the fake says
SERVICES = STREAMING | {"openai": lambda url: openai.TTS(api_key="none", base_url=f"{url}/v1")}
SERVICES["elevenlabs"] = lambda url: elevenlabs.TTS(api_key="none", base_url=f"{url}/v1")


class Speaker(AudioOutput):
    """Plays at once, but stands still at `limit` until it is cleared."""

    def __init__(self, limit):
        super().__init__(label="test", capabilities=AudioOutputCapabilities(pause=False), sample_rate=24_000)
        self.turns, self._limit, self._is_playing = [], limit, False

    @property
    def is_stuck(self):
        return len(self.turns) == 1 and len(self.turns[0]) >= self._limit

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if not self._is_playing:
            self._is_playing = True
            self.turns.append(bytearray())
            self.began = time.time()
            self.on_playback_started(created_at=self.began)
        self.turns[-1] += frame.data.tobytes()
        await until(lambda: not self.is_stuck)

    def flush(self):
        super().flush()
        if not self.is_stuck:
            self._finish(interrupted=False)

    def clear_buffer(self):
        self._finish(interrupted=True)

    def _finish(self, interrupted):
        if self._is_playing:
            self._is_playing = False
            self.on_playback_finished(playback_position=len(self.turns[-1]) / 48_000, interrupted=interrupted)


async def llm(text, ends=True):
    for token in tokens(text):
        yield token
    if not ends:
        await asyncio.Future()


@asynccontextmanager
async def using(service, url, **options):
    async with asyncio.timeout(PATIENCE_SECONDS), http_context.open(), SERVICES[service](url, **options) as tts:
        yield tts


async def speak(tts, *pieces, **options):
    """A number among the pieces is a pause. Returns the audio and the timed text."""
    async with tts.stream(conn_options=APIConnectOptions(**options)) as stream:
        for piece in pieces:
            stream.push_text(piece) if isinstance(piece, str) else await asyncio.sleep(piece)
        stream.end_input()
        frames = [event.frame async for event in stream]
    words = [word for frame in frames for word in frame.userdata.get(USERDATA_TIMED_TRANSCRIPT, [])]
    return b"".join(frame.data.tobytes() for frame in frames), words


@pytest.mark.parametrize("service", [service for service in SERVICES if service != "elevenlabs pcm"])
async def test_it_speaks_is_interrupted_and_records_what_was_played(piper_url, service):
    async with using(service, piper_url) as tts:
        # The default turn detection is a hosted service.
        offline = {"vad": None, "turn_handling": {"turn_detection": "manual"}}
        session = AgentSession(tts=tts, use_tts_aligned_transcript=True, **offline)
        speaker, errors = Speaker(CUT_BYTES), []
        timer = TranscriptSynchronizer(next_in_chain_audio=speaker, next_in_chain_text=None)  # as in a room
        session.output.audio, session.output.transcription = timer.audio_output, timer.text_output
        session.on("error", errors.append)
        await session.start(Agent(instructions=""), record=False)
        session.say(llm(STORY, ends=False))
        await until(lambda: speaker.is_stuck and time.time() > speaker.began + CUT_BYTES / 48_000)
        await session.interrupt()
        await session.say(llm(ANSWER))
        await session.aclose()
        await timer.aclose()
    before, after = speaker.turns
    played = await check_interrupted_call(before[:CUT_BYTES], after)
    cut_record, record = (message.text_content.strip() for message in session.history.messages())
    assert (record, errors) == (ANSWER, [])
    if service != "openai":
        check_record(cut_record, played)


@pytest.mark.parametrize("service", STREAMING)
async def test_word_times_whole_texts_and_nothing_to_say(server, service):
    async with using(service, server.url) as tts:
        pcm, words = await speak(tts, *tokens("This is **fine**, really. And so is that."))
        assert "".join(words).strip() == "This is **fine**, really. And so is that."
        assert len(words) == 8 and 0 <= words[0].start_time < words[-1].start_time < len(pcm) / 48_000
        assert heard((await tts.synthesize("All at once.").collect()).data.tobytes()) == "All at once."
        assert not any((await speak(tts, "🎉", max_retry=0))[0])


@pytest.mark.parametrize("service", STREAMING)
async def test_an_error_keeps_its_cause(server, service):
    async with using(service, server.url, voice="nobody") as tts:
        with pytest.raises(APIError) as raised:
            await speak(tts, "Hello.", max_retry=0)
    assert "unknown voice 'nobody'" in f"{raised.value} {raised.value.__cause__}"  # ElevenLabs' service wraps it


async def test_elevenlabs_service_lists_voices(server):
    async with using("elevenlabs", server.url) as tts:
        assert [voice.id for voice in await tts.list_voices()] == ["default", "plain"]


async def test_the_plugin_never_takes_unspoken_text_for_a_word(server):
    async with using("talkwire", server.url) as tts:
        _, words = await speak(tts, *tokens("<think>Go on 🎉</think> Go on"))
    assert words == ["<think>Go on 🎉</think> Go", " on"]


async def test_openais_service_takes_text_with_nothing_to_say(server):
    async with using("openai", server.url) as tts:
        assert (await tts.synthesize("🎉", conn_options=APIConnectOptions(max_retry=0)).collect()).duration < 0.5


async def test_the_plugin_refuses_a_format_that_would_play_as_noise(server):
    async with using("talkwire", server.url, response_format="mp3") as tts:
        with pytest.raises(APIError, match="response_format"):
            await speak(tts, "Hello.")


async def test_cartesias_service_outlasts_a_slow_llm(server):
    async with using("cartesia", server.url) as tts:
        pcm, _ = await speak(tts, "Let me look that up for you. It will take a", 5, " while.", timeout=4, max_retry=0)
    assert "take a while." in heard(pcm)


async def test_the_plugin_speaks_before_a_sentence_is_whole_and_cancels(server):
    async with using("talkwire", server.url) as tts:
        async with tts.stream() as stream:
            stream.push_text("So far ")
            assert heard((await anext(stream)).frame.data.tobytes()) == "S"
        await server.until_idle()


async def test_the_plugin_reconnects(server):
    async with line_to(server.url) as line, using("talkwire", line.url, language="fr") as tts:
        await speak(tts, "One.")
        line.is_up = False
        line.cut()
        tts.update_options(pronunciations={"Two": "Deux"})
        speaking = asyncio.create_task(speak(tts, "Two.", retry_interval=0.5))
        await until(lambda: line.calls > 1)
        line.is_up = True
        assert (heard((await speaking)[0]), tts.model) == ("Deux.", "test")
