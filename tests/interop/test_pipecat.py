"""Unmodified Pipecat: a whole pipeline, from an LLM's frames to a speaker and the record of the conversation."""

import asyncio
import time
from contextlib import asynccontextmanager

import aiohttp
import pytest
from interop.calls import ANSWER, CUT_BYTES, STORY, check_interrupted_call, check_record, line_to, tokens
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMAssistantAggregator
from pipecat.services.cartesia.tts import CartesiaHttpTTSService, CartesiaTTSService
from pipecat.services.elevenlabs.tts import ElevenLabsHttpTTSService, ElevenLabsTTSService
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.services.tts_service import TextAggregationMode
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner

from fakes import heard
from servers import PATIENCE_SECONDS, until
from talkwire.integrations.pipecat import TalkwireTTSService

PATIENT = {"stop_frame_timeout_s": 30}  # for a busy machine


def cartesia(url, **options):
    return CartesiaTTSService(api_key="none", url=url.replace("http", "ws") + "/tts/websocket", **PATIENT, **options)


def elevenlabs(url, **options):
    return ElevenLabsTTSService(api_key="none", url=url.replace("http", "ws"), **PATIENT, **options)


TIMED_SERVICES = {
    "cartesia": cartesia,
    "cartesia tokens": lambda url: cartesia(url, text_aggregation_mode=TextAggregationMode.TOKEN),
    "elevenlabs": elevenlabs,
    "elevenlabs tokens": lambda url: elevenlabs(url, text_aggregation_mode=TextAggregationMode.TOKEN),
    "talkwire": lambda url: TalkwireTTSService(url=url),
}
SERVICES = TIMED_SERVICES | {
    "cartesia http": lambda url: CartesiaHttpTTSService(api_key="none", base_url=url, **PATIENT),
    "openai": lambda url: OpenAITTSService(api_key="none", base_url=f"{url}/v1", **PATIENT),
}


class Marker(frames.DataFrame):
    """It reaches the speaker after all the audio before it."""


class Speaker(BaseOutputTransport):
    """Plays in real time."""

    def __init__(self):
        super().__init__(TransportParams(audio_out_enabled=True, audio_out_end_silence_secs=0))
        self.played, self.stretches, self._free_at = bytearray(), asyncio.Queue(), 0.0

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame):
        self.played += frame.audio
        # It makes up for a late wake, as a sound card's buffer would, but not for a pause.
        began = self._free_at if time.monotonic() < self._free_at + 0.5 else time.monotonic()
        self._free_at = began + frame.num_frames / frame.sample_rate
        await asyncio.sleep(self._free_at - time.monotonic())
        return True

    async def write_transport_frame(self, frame):
        if isinstance(frame, Marker):
            self.stretches.put_nowait(bytes(self.played))
            self.played.clear()


class Call:
    def __init__(self, tts):
        self.speaker, self.errors, self._records = Speaker(), [], asyncio.Queue()
        recorder = LLMAssistantAggregator(LLMContext())
        recorder.add_event_handler("on_assistant_turn_stopped", lambda _, said: self._records.put_nowait(said.content))
        tts.add_event_handler("on_error", lambda _, error: self.errors.append(error.error))
        self.worker = PipelineWorker(Pipeline([tts, self.speaker, recorder]), enable_rtvi=False)

    async def write(self, text, begins=True, ends=True):
        start, end = [frames.LLMFullResponseStartFrame()] * begins, [frames.LLMFullResponseEndFrame()] * ends
        await self.worker.queue_frames([*start, *map(frames.LLMTextFrame, tokens(text)), *end])

    async def outcome(self):
        """A turn's record, and what was played since the last."""
        async with asyncio.timeout(PATIENCE_SECONDS):
            record = await self._records.get()
            await self.worker.queue_frame(Marker())
            return record, await self.speaker.stretches.get()

    async def reply(self, text, **options):
        await self.write(text, **options)
        return await self.outcome()

    async def interrupt(self, after_bytes):
        await until(lambda: len(self.speaker.played) >= after_bytes)
        await self.worker.queue_frame(frames.InterruptionFrame())
        return await self.outcome()


@asynccontextmanager
async def calling(tts):
    call, runner = Call(tts), WorkerRunner(handle_sigint=False)
    await runner.add_workers(call.worker)
    running = asyncio.create_task(runner.run())
    try:
        yield call
    finally:
        await call.worker.queue_frame(frames.EndFrame())
        await asyncio.wait_for(running, PATIENCE_SECONDS)


@pytest.mark.parametrize("service", SERVICES)
async def test_it_speaks_is_interrupted_and_records_what_was_played(piper_url, service):
    await check_call(SERVICES[service](piper_url), has_word_times=service in TIMED_SERVICES)


async def test_elevenlabs_http_service_does_the_same(piper_url):
    async with aiohttp.ClientSession() as http:
        tts = ElevenLabsHttpTTSService(api_key="none", base_url=piper_url, aiohttp_session=http, **PATIENT)
        await check_call(tts, has_word_times=True)


async def check_call(tts, has_word_times):
    async with calling(tts) as call:
        await call.write(STORY)
        cut_record, before = await call.interrupt(CUT_BYTES)
        record, after = await call.reply(ANSWER)
    played = await check_interrupted_call(before, after)
    assert (record, call.errors) == (ANSWER, [])
    if has_word_times:
        check_record(cut_record, played)


@pytest.mark.parametrize("service", TIMED_SERVICES)
async def test_the_record_is_what_the_llm_wrote(piper_url, service):
    async with calling(TIMED_SERVICES[service](piper_url)) as call:
        for text in ("It's **$4** now. 🎉 Go!", "🎉"):
            assert (await call.reply(text))[0] == text
    assert call.errors == []


UNSPOKEN = [
    "See [it](https://x.com/a) so",
    "<think>Be brief.</think>\n\nSee so",
    "<think>\nSee, so.\n\nBe brief.\n</think>\n\nSee so",
    "Run:\n```sh\nls -l /a /b /c\n```\nso",
]
# Pipecat cuts off one paragraph for each full stop that it sees, so these need several.
TAGS_ALONE = [
    "<think>\n\n</think>\n\nOh. Go. So",
    "Hi.\n\n<hr>\n \n\n<hr>\n\nOh. Go. So",
    '<emotion value="calm"/>\n\n<speed ratio="1"/>\n\nOh. Go. So',
]


@pytest.mark.parametrize("service", TIMED_SERVICES)
async def test_the_record_keeps_its_place_past_text_that_is_not_spoken(server, service):
    async def check(opening):
        async with calling(TIMED_SERVICES[service](server.url)) as call:
            await call.write(f"{opening} on we go, and then a very long way further. That is the end.")
            record, _ = await call.interrupt(192_000 if opening in TAGS_ALONE else 96_000)
        assert "".join(record.split()).startswith("".join(opening.split())) and "end" not in record, (service, record)
        assert "]( " not in record

    await asyncio.gather(*map(check, UNSPOKEN + (TAGS_ALONE if service == "talkwire" else [])))


@pytest.mark.parametrize("service", TIMED_SERVICES)
async def test_an_interruption_ends_the_turn_on_the_server(server, service):
    async with calling(TIMED_SERVICES[service](server.url)) as call:
        await call.write("One. Two. Three", ends=False)
        await call.interrupt(1)
        await server.until_idle()


async def test_the_plugin_speaks_before_a_sentence_is_whole_and_keeps_chinese_unspaced(server):
    async with calling(TalkwireTTSService(url=server.url)) as call:
        await call.write("So far ", ends=False)
        await until(lambda: call.speaker.played)
        assert (await call.reply(" so good", begins=False))[0] == "So far so good"
        assert (await call.reply("雨停了。走吧！"))[0] == "雨停了。走吧！"


async def test_the_plugin_delays_words_as_long_as_the_llm_delayed_their_audio(server):
    async with calling(TalkwireTTSService(url=server.url)) as call:
        await call.write("Wait. Now", ends=False)
        await asyncio.sleep(4)  # also longer than Pipecat waits by default
        call.speaker.played.clear()
        await call.write(" then one two three four five six seven eight.", begins=False)
        record, _ = await call.interrupt(24_000)
    assert record.startswith("Wait. Now") and "four" not in record


async def test_the_plugin_reconnects(server):
    async with line_to(server.url) as line, calling(TalkwireTTSService(url=line.url)) as call:
        await call.reply("One.")
        line.is_up = False
        line.cut()
        await call.write("Two.")
        await until(lambda: line.calls > 1)
        line.is_up = True
        record, pcm = await call.outcome()
        assert (record, heard(pcm), call.errors) == ("Two.", "Two.", [])

        await call.write("Cut. Off", ends=False)
        await until(lambda: call.speaker.played)
        line.cut()
        await until(lambda: call.errors)
        assert "rest" not in heard((await call.reply(" with the rest.", begins=False))[1])
        assert heard((await call.reply("Three."))[1]) == "Three."
        assert "connection was lost" in call.errors[0]


async def test_the_plugin_passes_settings_and_reports_errors(server):
    settings = TalkwireTTSService.Settings(voice="nobody", language="fr-CA", extra={"pronunciations": {"Hi": "Salut"}})
    async with calling(TalkwireTTSService(url=server.url, settings=settings)) as call:
        for _ in range(3):
            await call.reply("Hi")
        assert "unknown voice 'nobody'" in call.errors[0]
        await call.worker.queue_frame(frames.TTSUpdateSettingsFrame(delta=TalkwireTTSService.Settings(voice="plain")))
        assert heard((await call.reply("Hi"))[1]) == "Salut"
        await call.worker.queue_frame(frames.TTSSpeakFrame("Bye."))
        await call.write("Never ended", ends=False)
    assert heard(call.speaker.played).startswith("Bye.")
