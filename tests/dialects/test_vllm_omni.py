"""What vLLM-Omni's clients expect: events, batches and its WebSocket."""

import base64
import json
from contextlib import asynccontextmanager

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosedOK

from fakes import FAIL, fake, heard
from servers import serving

PCM = {"input": "Hello there.", "response_format": "pcm"}


def events(response):
    assert response.headers["content-type"] == "text/event-stream"
    records = [record.split("\ndata: ") for record in response.text.removesuffix("\n\n").split("\n\n")]
    assert all(name == f"event: {json.loads(data)['type']}" for name, data in records)
    return [json.loads(data) for _, data in records]


async def test_events(server):
    *deltas, done = events(await server.speech(**PCM, stream_format="sse"))
    assert heard(b"".join(base64.b64decode(delta["audio"]) for delta in deltas)) == "Hello there."
    assert {(delta["type"], delta["response_format"]) for delta in deltas} == {("speech.audio.delta", "pcm")}
    details = {"input_token_details": {"text_tokens": 12, "audio_tokens": 0}}
    assert done["usage"] == {"input_tokens": 12, "output_tokens": 12, "total_tokens": 24} | details


async def test_a_failure_among_events(server):
    error = events(await server.speech(input=f"Well, well {FAIL}", stream_format="sse"))[-1]["error"]
    assert error.items() >= {"type": "server_error", "code": 500, "partial_audio": True, "action": "discard"}.items()
    assert (await server.speech(input=FAIL, stream_format="sse")).status_code == 500


async def test_a_bare_stream_true_is_events_only_if_the_client_or_the_server_says_so(server):
    body = PCM | {"stream": True}
    assert heard((await server.speech(**body)).content) == "Hello there."
    assert events(await server.http.post("/v1/audio/speech", json=body, headers={"Accept": "text/event-stream"}))
    async with serving(fake(), options={"stream_as_sse": True}) as other:
        assert events(await other.speech(**body))
        assert heard((await other.speech(**body, stream_format="audio")).content) == "Hello there."


async def test_loose_types_usage_headers_and_the_error_shape(server):
    response = await server.speech(**PCM, speed="1.0", seed=3.0, ambient_sound="rain", x_vector_only_mode=False)
    assert (heard(response.content), response.headers["x-vllm-omni-total-tokens"]) == ("Hello there.", "24")
    assert (await server.speech(**PCM, instructions="x" * 501)).json()["error"]["param"] == "instructions"
    assert (await server.http.get("/nothing")).json()["error"]["type"] == "NotFoundError"


async def test_a_batch():
    items = [{"input": "One."}, {"input": "Two.", "response_format": "wav"}, {"input": "Hi", "voice": "nobody"}, 7]
    async with serving(fake(), talker={"max_num_seqs": 2}) as server:
        reply = (
            await server.http.post("/v1/audio/speech/batch", json={"response_format": "pcm", "items": items * 8})
        ).json()
        for body, status in [({"items": []}, 400), ({"items": items * 9}, 400), ({"items": items, "model": "x"}, 404)]:
            assert (await server.http.post("/v1/audio/speech/batch", json=body)).status_code == status
    assert (reply["id"][:13], reply["total"], reply["succeeded"], reply["failed"]) == ("speech-batch-", 32, 16, 16)
    first, second, third, _ = reply["results"][:4]
    assert (heard(base64.b64decode(first["audio_data"])), second["media_type"]) == ("One.", "audio/wav")
    assert (third["index"], third["status"], "unknown voice" in third["error"]) == (2, "error", True)


class Session:
    def __init__(self, socket):
        self.socket = socket

    async def send(self, kind, **fields):
        await self.socket.send(json.dumps({"type": kind, **fields}))

    async def until(self, kind):
        messages = []
        async for frame in self.socket:
            messages.append(json.loads(frame) if isinstance(frame, str) else {"type": "binary", "data": frame})
            if messages[-1]["type"] == kind:
                return messages

    async def utter(self, *pieces):
        for piece in pieces:
            await self.send("input.text", text=piece)
        await self.send("input.done")
        return await self.until("session.done")


@asynccontextmanager
async def session(server, **config):
    async with connect(server.url.replace("http", "ws") + "/v1/audio/speech/stream", max_size=None) as socket:
        await Session(socket).send("session.config", **config)
        yield Session(socket)


async def test_by_default_an_utterance_is_one_whole_file(server):
    async with session(server, voice="plain", unheard_of=1) as client:
        for index in range(2):
            start, file, done, end = await client.utter("One. Tw", "o.")
            where = {"utterance_index": index, "sentence_index": 0}
            assert start == {"type": "audio.start", **where, "sentence_text": "One. Two.", "format": "wav"}
            assert (file["data"][:4], heard(file["data"][44:])) == (b"RIFF", "One. Two.")
            assert done == {"type": "audio.done", **where, "total_bytes": len(file["data"]), "error": False}
            assert end == {"type": "session.done", "utterance_index": index, "total_sentences": 1}
        await client.send("session.close")
        with pytest.raises(ConnectionClosedOK):
            await client.socket.recv()


@pytest.mark.parametrize(
    ("split", "sentences"), [("sentence", ["Yes, it is 4.5 m.", "好。"]), ("clause", ["Yes,", "it is 4.5 m.", "好。"])]
)
async def test_sentences_are_spoken_before_the_input_is_done(server, split, sentences):
    async with session(server, split_granularity=split, stream_audio=True, response_format="pcm") as client:
        await client.send("input.text", text="Yes, it is 4.5 m. ")
        messages = await client.until("audio.done") + await client.utter("好。")
    assert [each["sentence_text"] for each in messages if each["type"] == "audio.start"] == sentences
    assert heard(b"".join(each.get("data", b"") for each in messages)) == "Yes, it is four point five meters. 好。"
    assert messages[0]["sample_rate"] == 24_000


async def test_timestamps(server):
    async with session(server, stream_audio=True, response_format="pcm", word_timestamps=True) as client:
        *chunks, last = [each for each in await client.utter("Hello there") if each["type"] == "audio.chunk"]
    assert heard(b"".join(base64.b64decode(chunk["audio_b64"]) for chunk in chunks)) == "Hello there"
    assert [chunk["chunk_start_ms"] for chunk in chunks[1:]] == [chunk["chunk_end_ms"] for chunk in chunks[:-1]]
    assert (last["audio_b64"], [word["word"] for word in last["timestamps"]]) == ("", ["Hello", "there"])


async def test_errors_close_the_socket_only_before_a_valid_config(server):
    async with session(server, voice="nobody") as client:
        assert "unknown voice" in (await client.until("error"))[0]["message"]
        with pytest.raises(ConnectionClosedOK):
            await client.socket.recv()
    async with session(server, stream_audio=True, response_format="pcm") as client:
        await client.socket.send("{")
        await client.until("error")
        *_, error, done, _ = await client.utter(f"Well, well {FAIL}")
        assert (error["action"], done["error"]) == ("discard", True)
        assert (await client.utter())[0]["total_sentences"] == 0


async def test_markup_that_spans_sentences_is_not_spoken(server):
    async with session(server, split_granularity="sentence") as client:
        messages = await client.utter("<think>One idea. Two", " ideas.</think>\n1. First\n2. Second")
    assert [each["sentence_text"] for each in messages if each["type"] == "audio.start"] == ["1. First", "2. Second"]


async def test_a_client_that_leaves_cancels_its_sentence(server):
    async with session(server) as client:
        await client.send("input.text", text="Words, and more words. " * 4000)
        await client.send("input.done")
        await client.until("audio.start")
        [turn] = server.service.turns.values()
    await server.until_idle()
    assert turn.usage.frames < 80_000
