import io
import wave

import httpx
import pytest

from fakes import BABBLE, FAIL, heard
from talkwire.limits import MAX_MESSAGE_BYTES

TEXT = "Good morning. Come in."
STREAMED = {"stream": True, "response_format": "pcm"}


@pytest.mark.parametrize("rate", [8000, 24_000, 44_100])
async def test_a_whole_wav_states_its_true_length(server, rate):
    response = await server.speech(input=TEXT, sample_rate=rate)
    assert response.headers["content-type"] == "audio/wav"
    with wave.open(io.BytesIO(response.content)) as wav:
        assert wav.getparams()[:4] == (1, 2, rate, round(len(TEXT) * 0.08 * rate))
    assert len(response.content) == 44 + 2 * wav.getnframes()


@pytest.mark.parametrize("streaming", [{}, {"stream": True}, {"stream_format": "audio"}])
async def test_pcm(server, streaming):
    response = await server.speech(input=TEXT, response_format="pcm", **streaming)
    assert heard(response.content) == TEXT
    assert ("content-length" in response.headers) == (not streaming)


async def test_a_streamed_wav_has_one_header_with_unknown_sizes(server):
    body = (await server.speech(input=TEXT, stream=True)).content
    assert body[4:8] == body[40:44] == b"\xff" * 4
    assert heard(body[44:]) == TEXT


@pytest.mark.parametrize("stream", [False, True])
async def test_nothing_to_say_is_an_empty_file(server, stream):
    with wave.open(io.BytesIO((await server.speech(input="?!", stream=stream)).content)) as wav:
        assert wav.getnframes() == 0


async def test_vllm_omnis_spellings_and_unknown_fields(server):
    response = await server.speech(input=TEXT, speaker={"id": "plain"}, seed=None, **{"sped": 2, "a\r\nb": 1})
    assert response.status_code == 200
    assert response.headers["x-ignored-fields"] == "a%0D%0Ab, sped"
    response = await server.http.post("/v1/audio/speech/batch", json={"items": [{"input": TEXT, "sped": 2}], "a": 1})
    assert response.headers["x-ignored-fields"] == "a, sped"


@pytest.mark.parametrize(
    ("body", "status", "param"),
    [
        ({}, 400, "input"),
        ({"input": "  "}, 400, "input"),
        ({"input": 5}, 400, "input"),
        ({"input": TEXT, "voice": "nobody", **STREAMED}, 400, "voice"),
        ({"input": TEXT, "response_format": "midi"}, 400, "response_format"),
        ({"input": TEXT, "model": "other"}, 404, "model"),
        ({"input": "x" * 100_001, **STREAMED}, 413, None),
        ({"input": FAIL, **STREAMED}, 500, None),
        ({"input": f"Well {FAIL}"}, 500, None),
    ],
)
async def test_errors_have_vllm_omnis_shape(server, body, status, param):
    response = await server.speech(**body)
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["param"]) == (status, status, param)


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b"{", 400),
        (b"[]", 400),
        (b"\xff", 400),
        (b" " * 2 * MAX_MESSAGE_BYTES, 413),
        (b'\xef\xbb\xbf{"input":"a"}', 200),
    ],
    ids=["cut off", "a list", "not UTF-8", "too large", "byte order mark"],
)
async def test_bodies(server, content, status):
    assert (await server.http.post("/v1/audio/speech", content=content)).status_code == status


@pytest.mark.parametrize("fault", [FAIL, BABBLE])
async def test_a_stream_that_fails_is_aborted_and_not_logged_as_a_bug_of_the_server(server, caplog, fault):
    with pytest.raises(httpx.RemoteProtocolError):
        await server.speech(input=f"Well, well {fault}", **STREAMED)
    assert not [record.message for record in caplog.records if record.name == "uvicorn.error"]


async def test_a_client_that_leaves_cancels_its_turn(server):
    async with server.http.stream("POST", "/v1/audio/speech", json={"input": TEXT * 4000, **STREAMED}):
        [turn] = server.service.turns.values()
    await server.until_idle()
    assert turn.cancelled


async def test_models(server):
    assert [model["id"] for model in (await server.http.get("/v1/models")).json()["data"]] == ["test"]
