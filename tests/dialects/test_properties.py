"""Hypothesis drives a turn's state machine, and each dialect's parser through the real server."""

import asyncio
import json
import logging
from contextlib import AsyncExitStack, suppress

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from websockets.exceptions import ConnectionClosed, ConnectionClosedOK

import ways
from fakes import BABBLE, FAIL, HUSH, NAN, fake, fake_rig, heard
from mock_chat import mock_chat
from servers import PATIENCE_SECONDS, serving, until
from talkwire.chat.model import connect_chat
from talkwire.limits import MAX_UNREAD_SECONDS
from talkwire.settings import Settings
from talkwire_engine.errors import TurnError
from wyoming_port import with_wyoming

PLAIN = st.sampled_from(["Hello", " there", ". ", ", ", " ", "a long run of words " * 12, "Yes? ", "\n\n"])
ODD = st.sampled_from([FAIL, NAN, BABBLE, HUSH, "<think>", "**", "```", '<break time="2s"/>', "4.", "$5", "雨。"])
MODELS = [{}, {"overlap": False}, {"code2wav": {"lookahead_frames": 2, "chunk_multiple": 3}}]


class Turns(RuleBasedStateMachine):
    """Up to three turns, with the real scheduler, on a fake clock."""

    @initialize(model=st.sampled_from(MODELS), async_chunk=st.booleans())
    def start(self, model, async_chunk):
        self.rig = fake_rig(fake(**model), async_chunk=async_chunk, talker={"max_num_seqs": 3})
        self.open_turn(True, 1, None)

    @precondition(lambda self: len(self.rig.listeners) < 3)
    @rule(streamed=st.booleans(), speed=st.sampled_from([1, 0.5, 3]), frames=st.sampled_from([None, None, 1, 30]))
    def open_turn(self, streamed, speed, frames):
        listener = self.rig.open(delivery={"streamed": streamed}, speed=speed, max_new_tokens=frames)
        listener.text, listener.is_plain, listener.ending, listener.speed = "", True, None, speed
        listener.is_streamed, listener.pcm_when_cancelled = streamed and self.rig.deploy.async_chunk, None

    def pick(self, index):
        return self.rig.listeners[index % len(self.rig.listeners)]

    @rule(index=st.integers(0, 2), text=PLAIN, last=st.sampled_from([False] * 4 + [True]))
    def add_text(self, index, text, last):
        if not (listener := self.pick(index)).turn.text_ended:
            listener.text += text
            listener.turn.add_text(text, self.rig.now, last=last)

    @rule(index=st.integers(0, 2), text=ODD | st.text(max_size=8))
    def add_odd_text(self, index, text):
        self.pick(index).is_plain = False
        self.add_text(index, text, False)

    @rule(index=st.integers(0, 2))
    def flush(self, index):
        if not (listener := self.pick(index)).turn.text_ended:
            listener.turn.flush(self.rig.now)

    @rule(index=st.integers(0, 2), how=st.sampled_from(["cancel", "fail", "read", "read", "read"]))
    def interfere(self, index, how):
        listener = self.pick(index)
        if how == "read":
            listener.reads = not listener.reads
        elif how == "fail":
            listener.turn.fail(TurnError("from outside"))
        elif not listener.turn.outcome:
            listener.turn.cancel()
            listener.pcm_when_cancelled = listener.pcm

    @rule(seconds=st.sampled_from([0.001, 0.02, 0.3, 3, 30, 301]))
    def wait(self, seconds):
        self.rig.run(seconds)

    @invariant()
    def an_ending_is_final_and_unread_audio_is_bounded(self):
        for listener in self.rig.listeners.values():
            assert listener.ending in (None, listener.turn.outcome)
            listener.ending = listener.turn.outcome
            assert listener.pcm_when_cancelled in (None, listener.pcm)
            if listener.is_streamed:  # a chunk and a pause may follow the last that there was room for
                assert listener.turn._outbox.unread_seconds <= (MAX_UNREAD_SECONDS + 2) * listener.speed + 3

    def teardown(self):
        if not hasattr(self, "rig"):
            return
        for index, listener in self.rig.listeners.items():
            listener.reads = True
            self.add_text(index, "", True)
        self.rig.run()
        self.an_ending_is_final_and_unread_audio_is_bounded()
        scheduler = self.rig.scheduler
        assert (len(scheduler.free_slots), len(scheduler.pages.free)) == (3, self.rig.stages.talker.pages)
        for listener in self.rig.listeners.values():
            assert listener.turn.outcome
            if listener.is_plain:
                written, spoken = ("".join(filter(str.isalpha, text)) for text in (listener.text, heard(listener.pcm)))
                assert spoken == written if listener.turn.outcome == "complete" else written.startswith(spoken)


TestTurns = Turns.TestCase
TestTurns.settings = settings(max_examples=100, stateful_step_count=30)

SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text(max_size=12)
LIKELY = st.sampled_from([0, 1, 2, 0.5, 8000, "", "a", "plain", "en", "pcm", "mp3", "wav", "sse", "sentence", "tts-1"])
INNER_NAMES = ["id", "role", "content", "container", "encoding", "sample_rate", "speed", "audio_path", "input", "top_k"]
INNER_NAMES += ["type", "text", "audio", "output", "format", "voice", "name", "language", "metadata", "tts"]
ANYTHING = st.recursive(
    LIKELY | SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(INNER_NAMES), inner, max_size=3),
    max_leaves=4,
)
NAMES = (
    sorted(Settings.names())
    + (
        "type id input text messages llm items stream stream_format stream_audio split_granularity seconds voices "
        "context_id transcript continue cancel flush output_format generation_config add_timestamps "
        "session response item item_id response_id event_id voice_settings close_context close_socket language_code "
        "max_buffer_delay_ms locale grants expires_in data data_length payload_length"
    ).split()
)
TEXT = st.sampled_from(["Hi. ", "Hi there", "", "?!"]) | ODD | st.text(max_size=12)


def spoiled(*shapes):
    """Messages that begin well-formed, so that they get past the first check, and then have fields changed."""
    drawn = [
        {name: each if isinstance(each, st.SearchStrategy) else st.just(each) for name, each in shape.items()}
        for shape in shapes
    ]
    changes = st.dictionaries(st.sampled_from(NAMES), ANYTHING, max_size=2)
    return st.builds(dict.__or__, st.one_of(*map(st.fixed_dictionaries, drawn)), changes)


def frames(*shapes, encoders=(json.dumps,)):
    encoded = st.builds(lambda encode, value: encode(value), st.sampled_from(encoders), spoiled(*shapes))
    noise = st.binary(max_size=20) | st.text(max_size=20) | ANYTHING.map(json.dumps)
    return st.lists(st.one_of(encoded, encoded, encoded, noise), max_size=8)


ID = st.sampled_from("ab")
NATIVE = frames(
    {"type": "start", "id": ID},
    {"type": "start", "id": ID, "input": TEXT},
    {"type": "chat", "id": ID, "messages": [{"role": "user", "content": "Hi"}]},
    {"type": "text", "id": ID, "text": TEXT},
    {"type": st.sampled_from(["flush", "end", "cancel"]), "id": ID},
    encoders=(json.dumps, msgpack.packb),
)
OMNI = frames({"type": "session.config"}, {"type": "input.text", "text": TEXT}, {"type": "input.done"})
CARTESIA = frames(
    {"context_id": ID, "transcript": TEXT, "continue": st.booleans(), "flush": st.booleans(), **ways.CARTESIA},
    {"context_id": ID, "cancel": True},
)
ITEM = spoiled({"content": TEXT.map(lambda text: [{"type": "input_text", "text": text}])})
OPTIONS = spoiled({}, {"audio": spoiled({"output": spoiled({"voice": "alloy"}, {"format": {"type": "audio/pcmu"}})})})
REALTIME = frames(
    {"type": "session.update", "session": OPTIONS},
    {"type": "response.create", "response": OPTIONS},
    {"type": "response.create", "response": spoiled({"input": st.lists(ITEM, max_size=2)})},
    {"type": "conversation.item.create", "item": ITEM},
    {"type": st.sampled_from(["response.cancel", "conversation.item.delete", "conversation.item.truncate"])},
)
ELEVENLABS = frames(
    {"context_id": ID, "text": TEXT, "flush": st.booleans()},
    {"context_id": ID, "text": " ", "voice_settings": spoiled({"speed": 1.1})},
    {"context_id": ID, "close_context": True},
)
WYOMING_DATA = spoiled({"text": TEXT}, {"text": TEXT, "voice": spoiled({"name": "plain@fr"})})
WYOMING_KINDS = "describe ping synthesize synthesize-start synthesize-chunk synthesize-stop transcribe".split()
WYOMING_EVENT = spoiled({"type": st.sampled_from(WYOMING_KINDS), "data": WYOMING_DATA})
BODIES = spoiled(
    {"text": TEXT}, {"input": TEXT}, {"items": [{"input": "Hi"}, {}]}, {"transcript": TEXT, **ways.CARTESIA}, {}
)


@pytest.fixture(scope="module")
def drive():
    """Runs a coroutine against one server, and checks that it left no turn, no slot and no logged fault."""
    faults = []
    handler = logging.Handler(logging.ERROR)
    handler.emit = lambda record: record.name == "talkwire.engine" or faults.append(handler.format(record))

    async def checked(work):
        async with asyncio.timeout(PATIENCE_SECONDS):
            await work(server)
            await until(
                lambda: not server.service.turns and not server.service.model.admission.load.segments, every=0.001
            )
        assert not faults, faults.pop()

    with mock_chat() as upstream, asyncio.Runner() as runner:
        stack = AsyncExitStack()
        chat = runner.run(stack.enter_async_context(connect_chat(upstream.url, None, None, direct=True)))
        server = runner.run(stack.enter_async_context(serving(fake(), options={"chat": chat})))
        runner.run(stack.enter_async_context(with_wyoming(server)))
        logging.root.addHandler(handler)
        yield lambda work: runner.run(checked(work))
        logging.root.removeHandler(handler)
        runner.run(stack.aclose())


async def converse(server, path, sent, is_last):
    """The socket must outlive whatever was sent, and still speak."""
    async with ways.socket_at(server.url, path) as socket:
        for frame in sent:
            await socket.send(frame)
        while not is_last(await socket.recv()):
            pass


@settings(max_examples=150)
@given(NATIVE)
def test_the_native_parser(drive, sent):
    def is_last(frame):
        message = msgpack.unpackb(frame)
        assert message["type"] != "error" or message.get("id") != "last"
        return (message["type"], message.get("id")) == ("done", "last")

    last = json.dumps({"type": "start", "id": "last", "input": "Hi"})
    drive(lambda server: converse(server, "/v1/stream", [*sent, last], is_last))


@settings(max_examples=150)
@given(OMNI)
def test_vllm_omnis_parser(drive, sent):
    async def until_closed(server):
        first, done, close = (json.dumps({"type": kind}) for kind in ("session.config", "input.done", "session.close"))
        with pytest.raises(ConnectionClosedOK):
            await converse(server, "/v1/audio/speech/stream", [first, *sent, done, close], lambda frame: False)

    drive(until_closed)


@settings(max_examples=150)
@given(CARTESIA)
def test_cartesias_parser(drive, sent):
    def is_last(frame):
        message = json.loads(frame)
        assert message["type"] != "error" or message["context_id"] != "last"
        return (message["type"], message["context_id"]) == ("done", "last")

    last = json.dumps({"context_id": "last", "transcript": "Hi"})
    drive(lambda server: converse(server, "/tts/websocket", [*sent, last], is_last))


@settings(max_examples=60)
@given(REALTIME)
def test_the_realtime_parser(drive, sent):
    def is_last(frame):
        event = json.loads(frame)
        if event["type"] != "response.done" or event["response"]["metadata"] != {"is": "last"}:
            return False
        assert event["response"]["status"] == "completed"
        return True

    response = {"input": [{"content": [{"type": "input_text", "text": "Hi"}]}], "metadata": {"is": "last"}}
    last = json.dumps({"type": "response.create", "response": response | {"audio": {"output": {"voice": "plain"}}}})
    drive(lambda server: converse(server, "/v1/realtime", [*sent, last], is_last))


@settings(max_examples=60)
@given(ELEVENLABS, st.booleans())
def test_elevenlabs_parsers(drive, sent, auto_mode):
    async def until_closed(server):
        for route, ending in [("multi-stream-input", {"close_socket": True}), ("stream-input", {"text": ""})]:
            # The highest speed, since contexts are paced by the clock.
            first = [json.dumps({"context_id": name, "text": " ", "voice_settings": {"speed": 4}}) for name in "ab"]
            path = f"/v1/text-to-speech/plain/{route}?output_format=pcm_24000&auto_mode={auto_mode}"
            with pytest.raises(ConnectionClosed) as closed:
                await converse(server, path, [*first, *sent, json.dumps(ending)], lambda frame: False)
            assert closed.value.rcvd.code in ((1000, 1008, 1011) if route == "stream-input" else (1000,))

    drive(until_closed)


@settings(max_examples=60)
@given(st.lists(WYOMING_EVENT.map(lambda event: json.dumps(event).encode()), max_size=6), st.binary(max_size=20))
def test_wyomings_parser(drive, sent, noise):
    async def until_closed(server):
        async with ways.wyoming_at(server.url) as client:
            client.writer.write(b"\n".join([*sent, noise, b""]))
            client.writer.write_eof()
            with suppress(ConnectionResetError):  # it was closed with some of that unread
                await client.reader.read()
        assert heard(await ways.all_of(ways.wyoming(server.url, "Hi"))) == "Hi"

    drive(until_closed)


@settings(max_examples=60)
@given(BODIES.map(json.dumps) | st.binary(max_size=20))
def test_other_vendors_http_parsers(drive, body):
    async def post_everywhere(server):
        timed = [
            f"/v1/text-to-speech/plain{route}/with-timestamps?output_format=pcm_24000" for route in ("", "/stream")
        ]
        for path in [*timed, "/tts/sse", "/access-token"]:
            async with server.http.stream("POST", path, content=body) as response:
                if response.status_code != 200:
                    [error] = json.loads(await response.aread()).values()
                    assert response.status_code == 400 or "the model" in error["message"]

    drive(post_everywhere)


@settings(max_examples=150)
@given(BODIES.map(json.dumps) | st.binary(max_size=20))
def test_the_http_parsers(drive, body):
    async def post_everywhere(server):
        for path in ["/v1/audio/speech", "/v1/audio/speech/batch", "/tts/bytes", "/v1/tokens", "/v1/audio/voices"]:
            headers = {"Content-Type": "multipart/form-data; boundary=x"}
            async with server.http.stream("POST", path, content=body, headers=headers) as response:
                if response.status_code != 200:
                    message = json.loads(await response.aread())["error"]["message"]
                    assert response.status_code in (400, 404) or "the model" in message

    drive(post_everywhere)
