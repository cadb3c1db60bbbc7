"""The routes by which clients and operators find their way: lists, tokens, ids, JSON and the OpenAPI document."""

import base64
import json
import re
from importlib.metadata import version

import pytest
from starlette.routing import Route
from websockets.asyncio.client import connect

import ways
from fakes import fake, heard
from servers import serving
from talkwire.server.app import build_app
from talkwire.settings import Settings
from talkwire.startup.access import Access

LONG = "Word after word. " * 60  # its times would not fit in a header


def events_in(response):
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: ")]


async def test_open_webui_lists_and_speaks_under_its_own_base(server):
    base = "/open-webui/v1"
    voices = (await server.http.get(f"{base}/audio/voices")).json()["voices"]
    assert voices == [{"id": "default", "name": "default"}, {"id": "plain", "name": "plain"}]
    assert (await server.http.get(f"{base}/audio/models")).json() == {"models": [{"id": "test"}]}
    spoken = await server.http.post(f"{base}/audio/speech", json={"input": "Hi", "voice": "plain", "model": "tts-1"})
    assert spoken.headers["content-type"] == "audio/mpeg"
    assert heard(await ways.all_of(ways.realtime(f"{server.url}/open-webui", "Hi"))) == "Hi"


async def test_cartesias_events_have_word_times_and_take_a_locale(server):
    body = {"transcript": "It is 4.", "locale": "en-GB", "add_timestamps": True, "context_id": "a", **ways.CARTESIA}
    events = events_in(await server.http.post("/tts/sse", json=body))
    assert heard(b"".join(base64.b64decode(each.get("data", "")) for each in events)) == "It is four."
    timed = [each["word_timestamps"]["words"] for each in events if each["type"] == "timestamps"]
    assert [word for words in timed for word in words] == ["It", "is", "4."]
    assert events[-1] == {"type": "done", "context_id": "a", "done": True, "status_code": 200}
    assert (await server.http.post("/tts/sse", json=body | {"output_format": {"container": "wav"}})).status_code == 400


async def test_cartesias_pages_of_voices_come_to_an_end(server):
    async def page(**query):
        listed = (await server.http.get("/voices", params={"limit": 1, **query})).json()
        return [voice["id"] for voice in listed["data"]], listed["has_more"]

    assert await page() == (["default"], True)
    assert await page(starting_after="default") == await page(q="LAI") == (["plain"], False)
    assert await page(starting_after="plain") == await page(is_owner=True) == ([], False)
    assert await page(ending_before="plain") == (["default"], False)
    assert (await server.http.get("/voices/plain")).json()["language"] == "en"
    assert (await server.http.get("/voices/nobody")).status_code == 404


async def test_cartesias_token_speaks_and_makes_no_other():
    async with serving(fake(), Access(("sesame",))) as server:

        async def ask(key, **body):
            return await server.http.post("/access-token", json=body, headers={"Authorization": f"Bearer {key}"})

        token = (await ask("sesame", grants={"tts": True}, expires_in=60)).json()["token"]
        async with ways.socket_at(server.url, f"/tts/websocket?access_token={token}") as socket:
            await socket.send(json.dumps({"transcript": "Hi"}))
            assert json.loads(await socket.recv())["type"] == "chunk"
        refused = [await ask(token), await ask("sesame", expires_in=3601), await ask("sesame", grants={"tts": False})]
        assert [each.status_code for each in refused] == [403, 400, 400]


async def test_word_times_of_any_length_come_in_events_and_in_a_batch(server):
    body = {"input": LONG, "word_timestamps": True, "response_format": "pcm"}
    events = events_in(await server.speech(**body, stream_format="sse"))
    batch = await server.http.post("/v1/audio/speech/batch", json=body | {"items": [{}, {"word_timestamps": False}]})
    timed, untimed = batch.json()["results"]
    for words in [word for event in events for word in event.get("words", [])], timed["words"]:
        starts = [word["start_ms"] for word in words]
        assert [word["word"] for word in words] == LONG.split() and starts == sorted(set(starts))
    assert "words" not in untimed and "x-ignored-fields" not in batch.headers
    assert (await server.speech(**body, stream=True)).status_code == 400


async def test_the_native_socket_answers_in_json_if_asked(server):
    async with ways.socket_at(server.url, "/v1/stream?format=json") as socket:
        await socket.send(json.dumps({"type": "start", "id": "a", "input": "Hi? ~~"}))
        messages = []
        while not messages or messages[-1]["type"] != "done":
            frame = await socket.recv()
            assert isinstance(frame, str)
            messages.append(json.loads(frame))
    assert messages[0]["version"] == version("talkwire")
    audio = b"".join(base64.b64decode(each.get("data", ""), validate=True) for each in messages)
    assert audio == await ways.all_of(ways.native(server.url, "Hi? ~~"))


@pytest.mark.parametrize(("path", "status"), [("/v1/streams", "404"), ("/v1/stream?format=xml", "400")])
async def test_a_wrong_socket_address_says_what_is_wrong(server, path, status):
    with pytest.raises(ways.Failed, match=status):
        async with ways.socket_at(server.url, path):
            pass


async def test_a_request_id_is_taken_or_made_and_echoed():
    async with serving(fake(), Access(("sesame",))) as server:
        for path in ("/health", "/v1/models"):  # the second is refused
            assert (await server.http.get(path, headers={"X-Request-Id": "call-7"})).headers["x-request-id"] == "call-7"
        unusable = [{}, {"X-Request-Id": "x" * 129}, {"X-Request-Id": 'a "b"'}]
        made = {(await server.http.get("/health", headers=each)).headers["x-request-id"] for each in unusable}
        assert len(made) == 3 and all(re.fullmatch("[0-9a-f]{32}", each) for each in made)
        headers = {"X-Request-Id": "call-8", "X-API-Key": "sesame"}
        async with connect(server.url.replace("http", "ws") + "/tts/websocket", additional_headers=headers) as socket:
            await socket.send("{")
            assert socket.response.headers["x-request-id"] == json.loads(await socket.recv())["request_id"] == "call-8"


async def test_the_openapi_document_has_every_route_and_setting(server):
    response = await server.http.get("/openapi.json")
    paths, schemas = response.json()["paths"], response.json()["components"]["schemas"]
    routes = [route for route in build_app(None, Access()).routes if isinstance(route, Route)]
    assert {route.path_format for route in routes} - set(paths) == {"/", "/static/{path}"}
    assert set(re.findall(r'"\$ref":"#/components/schemas/([^"]+)"', response.text)) == set(schemas)
    body = paths["/v1/audio/speech"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    speech = schemas[body["$ref"].rpartition("/")[2]]
    assert speech["required"] == ["input"] and set(Settings.model_fields) < set(speech["properties"])
    parameters = paths["/v1/text-to-speech/{voice}"]["post"]["parameters"]
    assert [(each["name"], each["in"]) for each in parameters] == [("voice", "path"), ("output_format", "query")]
