"""OpenAI's Realtime API, with the events that its clients send."""

import base64
import json
from contextlib import asynccontextmanager

import pytest

import ways
from fakes import FAIL, fake, heard
from servers import serving, until
from talkwire.limits import MAX_TURN_CHARACTERS, MAX_TURNS_PER_SOCKET

ENDLESS = "This goes on and on. " * 4000


def item(text, role="user"):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


class Session:
    def __init__(self, socket):
        self._socket = socket

    async def send(self, kind, **fields):
        await self._socket.send(json.dumps({"type": kind, **fields}))

    async def ask(self, text, **response):
        await self.send("response.create", response={"input": [item(text)], **response})

    async def until(self, kind, count=1):
        events = []
        while count:
            events.append(json.loads(await self._socket.recv()))
            count -= events[-1]["type"] == kind
        return events


@asynccontextmanager
async def session_at(server):
    async with ways.socket_at(server.url, "/v1/realtime?model=gpt-realtime-2.1-mini") as socket:
        session = Session(socket)
        assert len(await session.until("session.created")) == 1
        yield session


@pytest.fixture
async def session(server):
    async with session_at(server) as opened:
        yield opened


def audio(events, response_id=None):
    deltas = [event for event in events if event["type"] == "response.output_audio.delta"]
    return b"".join(base64.b64decode(each["delta"]) for each in deltas if response_id in (None, each["response_id"]))


def responses(events, kind="response.done"):
    return [event["response"] for event in events if event["type"] == kind]


async def test_sentences_are_acknowledged_with_their_metadata_and_spoken_in_order_on_one_slot():
    texts = ["The first is the longest.", "Two.", "Three."]
    async with serving(fake(), talker={"max_num_seqs": 1}) as server, session_at(server) as session:
        for text in texts:  # as Pipecat sends them
            voice = {"output": {"voice": "marin"}}
            await session.ask(text, conversation="none", metadata={"context_id": text}, audio=voice, reasoning={})
        events = await session.until("response.done", 3)
    created = responses(events, "response.created")
    assert [each["metadata"]["context_id"] for each in created] == texts
    assert [heard(audio(events, each["id"])) for each in created] == texts and heard(audio(events)) == "".join(texts)
    assert [(each["id"], each["status"]) for each in responses(events)] == [(it["id"], "completed") for it in created]
    assert len({event["event_id"] for event in events}) == len(events)


async def test_a_cancel_ends_a_speaking_or_waiting_response_and_is_silent_after_that(server, session):
    await session.ask(ENDLESS)
    await session.ask("Never.")
    speaking, waiting = responses(await session.until("response.created", 2), "response.created")
    for response in (waiting, speaking, speaking):
        await session.send("response.cancel", response_id=response["id"])
    assert [each["status"] for each in responses(await session.until("response.done", 2))] == ["cancelled"] * 2
    await server.until_idle()
    await session.ask("Next.")
    events = await session.until("response.done")
    assert heard(audio(events)) == "Next." and events[0]["type"] == "response.created"


async def test_updates_merge_and_a_response_overrides_them_only_for_itself(session):
    await session.send("session.update", session={"audio": {"output": {"format": {"type": "audio/pcmu"}}}})
    await session.send("session.update", session={"audio": {"output": {"voice": {"id": "plain"}}}, "tools": []})
    output = (await session.until("session.updated", 2))[-1]["session"]["audio"]["output"]
    assert output == {"format": {"type": "audio/pcmu"}, "voice": "plain", "speed": 1}
    await session.ask("Hello", audio={"output": {"format": {"type": "audio/pcm", "rate": 24_000}}})
    assert heard(audio(await session.until("response.done"))) == "Hello"
    await session.ask("Hello")
    assert len(audio(await session.until("response.done"))) == 5 * 640  # five frames of 80 ms, a byte a sample


async def test_items_are_read_once_and_a_system_message_never(session):
    for each in [item("Be a pirate.", "system"), item("Ahoy."), item("Not this.") | {"id": "x"}]:
        await session.send("conversation.item.create", item=each)
    await session.send("conversation.item.delete", item_id="x")
    await session.send("response.create")
    assert heard(audio(await session.until("response.done"))) == "Ahoy."
    await session.send("response.create")
    [again] = responses(await session.until("response.done"))
    assert "no text to read" in again["status_details"]["error"]["message"]


@pytest.mark.parametrize(
    ("instructions", "style"),
    [("Read the text aloud.", None), ("Read it. Delivery instructions: Whisper.", "Whisper.")],
)
async def test_only_a_style_reaches_the_model(server, session, monkeypatch, instructions, style):
    frontend, given = server.service.model.frontend, []
    prepare = frontend.prepare
    monkeypatch.setattr(frontend, "prepare", lambda asked, *more: given.append(asked) or prepare(asked, *more))
    await session.ask("Hi", instructions=instructions)
    await session.until("response.done")
    assert given[-1].instructions == style


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        ("input_audio_buffer.append", {"audio": "AAAA"}, "only reads text aloud"),
        ("conversation.item.create", {"item": {"content": [{"type": "input_audio"}]}}, "only reads text aloud"),
        ("session.update", {"session": {"output_modalities": ["text"]}}, "only speaks"),
        ("session.update", {"session": {"audio": {"output": {"speed": 9}}}}, "speed"),
        ("shout", {}, "does not take 'shout'"),
    ],
)
async def test_a_bad_event_is_named_and_the_session_goes_on(session, kind, fields, message):
    await session.send(kind, event_id="mine", **fields)
    [event] = await session.until("error")
    assert message in event["error"]["message"] and event["error"]["event_id"] == "mine"
    await session.ask("Hi")
    assert heard(audio(await session.until("response.done"))) == "Hi"


async def test_a_failure_ends_its_own_response_and_nothing_to_say_is_silence(session):
    await session.ask("Hi", audio={"output": {"voice": "nobody"}})
    await session.ask(FAIL)
    await session.ask("🎉")
    events = await session.until("response.done", 3)
    refused, failed, silent = responses(events)
    assert [each["status_details"]["error"]["code"] for each in (refused, failed)] == [
        "invalid_request",
        "engine_error",
    ]
    assert silent["status"] == "completed" and set(audio(events, silent["id"])) == {0}


@pytest.mark.parametrize(
    ("texts", "code"), [(["Hi"] * MAX_TURNS_PER_SOCKET, "overloaded"), (["a" * MAX_TURN_CHARACTERS, "b"], "too_large")]
)
async def test_what_waits_is_bounded(server, session, texts, code):
    await session.ask(ENDLESS)
    await until(lambda: server.service.turns)
    for text in texts:
        await session.ask(text)
    [refused] = responses(await session.until("response.done"))
    assert refused["status_details"]["error"]["code"] == code
