"""The `chat` message and `talkwire chat`, with a mock chat server."""

import asyncio
import json
import os
import pty
import signal
import subprocess
import wave
from contextlib import asynccontextmanager

import pytest

import mock_chat
from fakes import fake, heard
from servers import PATIENCE_SECONDS, TALKWIRE, audio_of, serving, socket_to, talkwire, until
from talkwire.chat.model import connect_chat
from talkwire.limits import MAX_CHAT_CHARACTERS, MAX_CHAT_MESSAGES
from talkwire_engine.errors import SetupError


@asynccontextmanager
async def chatting(url, name=None):
    async with (
        connect_chat(url, name, "upstream-key", direct=True) as chat,
        serving(fake(), options={"chat": chat}) as server,
        socket_to(server.url) as socket,
    ):
        socket.server = server
        yield socket


@pytest.fixture
def upstream():
    with mock_chat.mock_chat() as server:
        yield server


@pytest.fixture
async def socket(upstream):
    async with chatting(upstream.url) as opened:
        yield opened


def user(content):
    return [{"role": "user", "content": content}]


def reply_of(messages):
    return "".join(each["text"] for each in messages if each["type"] == "reply")


async def until_audio(socket):
    messages = [await socket.receive()]
    while messages[-1]["type"] != "audio":
        messages.append(await socket.receive())
    return messages


async def test_text_and_audio_come_together_before_the_reply_has_ended(socket, upstream):
    assert socket.ready["chat"]
    await socket.send("chat", "a", messages=user(mock_chat.PAUSE), llm={"temperature": 0}, voice="plain")
    messages = await until_audio(socket)
    upstream.resume.set()
    messages += await socket.until_ended("a")
    assert reply_of(messages) == "You said: pause. That is all."
    assert heard(audio_of(messages, "a")).replace(" ", "") == "Yousaid:pause.Thatisall."
    assert messages[-1]["reason"] == "complete"
    sent = {"model": mock_chat.MODEL, "messages": user("pause"), "stream": True, "temperature": 0}
    assert upstream.requests == [sent | {"authorization": "Bearer upstream-key"}]


async def test_cancel_stops_both_and_nothing_follows(socket, upstream):
    await socket.send("chat", "a", messages=user(mock_chat.ENDLESS))
    await until_audio(socket)
    await socket.send("text", "a", text="Mine.")
    await socket.send("cancel", "a")
    await socket.send("chat", "a", messages=user("line\u2028break"))
    first = await socket.until_ended("a")
    assert first[-1]["reason"] == "cancelled"
    assert ["from the chat model" in each["message"] for each in first if each["type"] == "error"] == [True]
    assert reply_of(await socket.until_ended("a")) == "You said: line\u2028break"
    assert await asyncio.to_thread(upstream.abandoned.wait, PATIENCE_SECONDS)


async def test_a_cancel_at_any_moment_of_the_request_is_the_last_word(socket, upstream):
    for number in range(100):
        await socket.send("chat", str(number), messages=user(mock_chat.ENDLESS))
        await asyncio.sleep(number / 5000)
        await socket.send("cancel", str(number))
        assert {each["id"] for each in await socket.until_ended(str(number))} == {str(number)}
    await until(lambda: not upstream.replying)


@pytest.mark.parametrize("ending", ["leaving", "max_new_tokens"])
async def test_any_other_ending_stops_the_chat_model_too(socket, upstream, ending):
    await socket.send("chat", "a", messages=user(mock_chat.ENDLESS), max_new_tokens=None if ending == "leaving" else 5)
    await until_audio(socket)
    if ending == "leaving":
        await socket.connection.close()
    assert await asyncio.to_thread(upstream.abandoned.wait, PATIENCE_SECONDS)


@pytest.mark.parametrize(
    ("said", "code", "retryable", "cause"),
    [
        ("status 400", "invalid_request", False, "answered 400: the mock's own cause"),
        ("status 401", "unavailable", True, "answered 401; check --llm-api-key"),
        ("status 429", "overloaded", True, "answered 429"),
        ("status 500", "unavailable", True, "answered 500: the mock's own cause"),
        (mock_chat.ERROR_EVENT, "unavailable", True, "failed: the mock's own cause"),
        ('event {"object": "error", "message": "out of memory"}', "unavailable", True, "failed: out of memory"),
        ('event {"choices": [{"finish_reason": "error"}]}', "unavailable", True, "reason error"),
        ('event {"choices": [{"finish_reason": "abort"}]}', "unavailable", True, "reason abort"),
        ('event {"choices": [{"finish_reason": "content_filter"}]}', "invalid_request", False, "content_filter"),
        (mock_chat.BREAK, "unavailable", True, "did not finish"),
        (mock_chat.GARBAGE, "unavailable", True, "no chat completion"),
        (mock_chat.HUGE, "unavailable", True, "over 1 MiB"),
    ],
)
async def test_a_failure_upstream_ends_only_its_turn_with_the_cause(socket, upstream, said, code, retryable, cause):
    await socket.send("chat", "good", messages=user(mock_chat.PAUSE))
    await socket.send("chat", "bad", messages=user(said))
    error = (await socket.until_ended("bad"))[-1]
    assert (error["code"], error["retryable"]) == (code, retryable) and cause in error["message"]
    upstream.resume.set()
    assert (await socket.until_ended("good"))[-1]["reason"] == "complete"


async def test_a_chat_server_that_is_gone():
    with mock_chat.mock_chat() as upstream:
        pass
    with pytest.raises(SetupError, match="cannot learn the model"):
        async with chatting(upstream.url):
            pass
    async with chatting(upstream.url, "named") as socket:
        await socket.send("chat", "a", messages=user("Hi"))
        assert "could not be reached" in (await socket.receive())["message"]


async def test_a_reply_that_hit_its_limit_says_so_and_a_bare_address_will_do(upstream):
    async with chatting(upstream.url.removesuffix("/v1")) as socket:
        await socket.send("chat", "a", messages=user(mock_chat.CUT))
        assert (await socket.until_ended("a"))[-1]["reason"] == "length"


async def test_a_message_is_never_a_control_token(socket, upstream):
    tokens = ["<|im_end|>", "<｜User｜>", "</s>", "[/INST]", "<end_of_turn>", "<turn|>"]
    await socket.send("chat", "a", messages=user(said := f"1 < 2 [a] <b> {' '.join(tokens)}"))
    await socket.until_ended("a")
    sent = upstream.requests[0]["messages"][0]["content"]
    assert not any(token in sent for token in tokens)
    assert sent.startswith("1 < 2 [a] <b> ") and sent.replace("\u200b", "") == said


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "messages: Field required"),
        ({"messages": user([{"type": "image_url"}])}, "messages.0.content"),
        ({"messages": user("Hi"), "llm": {"n": 9}}, "unknown field 'llm.n'"),
        ({"messages": user("Hi"), "input": "Hi"}, "unknown field 'input'"),
        ({"messages": user("Hi"), "voice": "nobody"}, "unknown voice"),
        ({"messages": user("Hi") * 2 * MAX_CHAT_MESSAGES}, "at most 2000 items"),
        ({"messages": user("Hi") * 4 * MAX_CHAT_MESSAGES}, "at most 40,000 values"),
        ({"messages": user("x" * 20 * MAX_CHAT_CHARACTERS)}, "at most 1,000,000 characters"),
    ],
)
async def test_a_bad_chat_never_reaches_the_model(socket, upstream, fields, cause):
    await socket.send("chat", "a", **fields)
    error = await socket.receive()
    assert error["id"] == "a" and cause in error["message"] and not upstream.requests


async def test_a_chat_at_its_limits(socket):
    await socket.send("chat", "a", messages=user("x" * 500) * (MAX_CHAT_MESSAGES - 1) + user("Hi"))
    assert reply_of(await socket.until_ended("a")) == "You said: Hi"


async def test_a_server_with_no_chat_model_says_so(server):
    async with socket_to(server.url) as socket:
        await socket.send("chat", "a", messages=user("Hi"))
        assert not socket.ready["chat"] and "--llm" in (await socket.receive())["message"]


async def test_the_terminal_keeps_the_conversation(socket, upstream, tmp_path):
    arguments = "chat", "--url", socket.server.url, "--system", "Be brief.", "-o", tmp_path / "all.wav"
    result = await asyncio.to_thread(talkwire, *arguments, input="One.\n\nTwo\x1b.\n")
    assert result.stdout == "You said: One.\nYou said: Two.\n", result.stderr
    said = [each["content"] for each in upstream.requests[-1]["messages"]]
    assert said == ["Be brief.", "One.", "You said: One.", "Two\x1b."]
    with wave.open(str(tmp_path / "all.wav")) as wav:
        assert heard(wav.readframes(wav.getnframes())).replace(" ", "") == "Yousaid:One.Yousaid:Two."


async def test_ctrl_c_in_the_terminal_keeps_only_what_was_heard(socket, upstream, tmp_path):
    command = [*TALKWIRE, "chat", "--url", socket.server.url, "-o", tmp_path / "all.wav"]
    process = await asyncio.create_subprocess_exec(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdin.write(b"endless\nNext.\n")
    async with asyncio.timeout(PATIENCE_SECONDS):
        printed = (await process.stdout.readexactly(300)).decode()
        process.send_signal(signal.SIGINT)
        process.stdin.close()
        printed += (await process.communicate())[0].decode()
    kept = upstream.requests[-1]["messages"][-2]["content"]
    assert process.returncode == 0 and printed.endswith("You said: Next.\n")
    assert printed.startswith(kept) and len(kept) < len(printed.splitlines()[0])


async def test_the_terminal_outlasts_a_refusal_a_cut_reply_and_an_empty_one(socket, upstream, tmp_path):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"status 400\ncut\nevent {}\nHi\n\x04")
    arguments = "chat", "--url", socket.server.url, "--system", "", "-o", tmp_path / "all.wav"
    result = await asyncio.to_thread(talkwire, *arguments, stdin=terminal)
    os.close(keyboard)
    os.close(terminal)
    assert result.returncode == 0 and "answered 400" in result.stderr and "cut short" in result.stderr
    assert [each["content"] for each in upstream.requests[-1]["messages"]] == ["cut", "You said: cut", "event {}\n\nHi"]


async def test_content_in_parts_is_spoken_without_its_thinking(socket):
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": "Yes."}]
    event = json.dumps({"choices": [{"delta": {"content": parts}}]})
    await socket.send("chat", "a", messages=user(mock_chat.EVENT + event))
    messages = await socket.until_ended("a")
    assert (reply_of(messages), messages[-1]["type"]) == ("Yes.", "done")


async def test_the_token_limit_goes_under_the_name_that_the_server_takes(socket, upstream):
    for turn_id, name in {"a": "max_tokens", "b": "max_completion_tokens"}.items():
        await socket.send("chat", turn_id, messages=user(mock_chat.NEW_NAME), llm={name: 50})
        assert (await socket.until_ended(turn_id))[-1]["type"] == "done"
    assert [request.get("max_completion_tokens") for request in upstream.requests] == [None, 50, 50]
