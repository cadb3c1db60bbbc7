import json
import time

import httpx
import pytest
from starlette.routing import Route, WebSocketRoute
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

import talkwire
import ways
from clips import web_server
from fakes import fake
from servers import serving, socket_to
from talkwire.config import Config
from talkwire.limits import MAX_TOKEN_SECONDS
from talkwire.server.app import build_app
from talkwire.server.tokens import make_token
from talkwire.service.caller import Grant
from talkwire.startup.access import Access, read_access
from talkwire_engine.errors import SetupError
from tiny_qwen import clip

KEY = {"X-API-Key": "sesame"}
ROUTES = [each for each in build_app(None, Access()).routes if each.path not in ("/", "/health", "/static")]


@pytest.fixture
async def locked():
    async with serving(fake(), Access(("sesame", "other"))) as server:
        yield server


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


async def new_token(server, **asked):
    return (await server.http.post("/v1/tokens", json=asked, headers=KEY)).json()["token"]


async def test_every_route_needs_a_key_and_refuses_other_pages(locked):
    for route in ROUTES:
        for headers, status in [({}, 401), (bearer("wrong"), 401), (KEY | {"Origin": "https://other.test"}, 403)]:
            if isinstance(route, WebSocketRoute):
                with pytest.raises(InvalidStatus, match=str(status)):
                    await connect(locked.url.replace("http", "ws") + route.path, additional_headers=headers)
            elif isinstance(route, Route) and not route.path.startswith("/static/"):
                response = await locked.http.request(min(route.methods), route.path, headers=headers)
                assert response.status_code == status, route.path
    for path in ["/", "/static/none.js"]:
        assert (await locked.http.get(path)).status_code in (200, 404)


async def test_a_token_speaks_and_lists_and_does_no_more(locked):
    token, editor = await new_token(locked), await new_token(locked, voices=True)
    for method, path, holder, status in [
        ("POST", "/v1/audio/speech", token, 200),
        ("GET", "/v1/audio/voices", token, 200),
        ("POST", "/v1/audio/voices", token, 403),
        ("DELETE", "/v1/audio/voices/a", token, 403),
        ("DELETE", "/v1/audio/voices/a", editor, 404),
        ("DELETE", "/v1/audio/voices/a", token.replace("speak", "voices"), 401),
        ("POST", "/v1/tokens", editor, 403),
        ("GET", "/metrics", editor, 403),
        ("GET", "/v1/models", make_token("sesame", Grant(time.time() - 1, False)), 401),
        ("GET", "/v1/models", make_token("unknown", Grant(time.time() + 600, False)), 401),
        ("GET", "/v1/models", make_token("other", Grant(time.time() + 600, False)), 200),
    ]:
        response = await locked.http.request(method, path, json={"input": "Hi"}, headers=bearer(holder))
        assert response.status_code == status, (method, path, holder)


async def test_a_token_gains_nothing_by_another_spelling_or_under_a_prefix(locked):
    headers = bearer(await new_token(locked))
    for path in ["/v1/tokens%0A", "/v1/token%73", "/v1/tokens/"]:
        assert (await locked.http.post(path, headers=headers, follow_redirects=True)).status_code in (403, 404)
    app = httpx.ASGITransport(build_app(locked.service, Access(("sesame",))), root_path="/speech")
    async with httpx.AsyncClient(transport=app, base_url="http://localhost/speech") as http:
        assert (await http.post("/v1/tokens", headers=headers)).status_code == 403
        assert [(await http.get(path)).status_code for path in ("/health", "/", "/v1/models")] == [200, 200, 401]


async def test_only_a_token_on_a_socket_may_be_in_the_address(locked):
    token, address = await new_token(locked), locked.url.replace("http", "ws") + "/v1/stream?access_token="
    async with connect(address + token) as socket:
        assert b"ready" in await socket.recv()
    with pytest.raises(InvalidStatus, match="401"):
        await connect(address + "sesame")
    assert (await locked.http.get(f"/v1/models?access_token={token}")).status_code == 401


async def test_a_tokens_life(locked):
    assert (await locked.http.post("/v1/tokens", headers=KEY)).json()["expires_in"] == 600
    for seconds, status in [(MAX_TOKEN_SECONDS, 200), (10**30, 400), (0, 400)]:
        assert (await locked.http.post("/v1/tokens", json={"seconds": seconds}, headers=KEY)).status_code == status


async def test_a_key_guards_all_but_health():
    async with serving(fake(), Access(("sesame",))) as server:
        assert (await server.http.get("/health")).status_code == 200
        for key, status in [(b"", 401), (b"Bearer s\xe9same", 401), (b"Bearer sesame", 200)]:
            response = await server.http.post("/v1/audio/speech", json={"input": "Hi"}, headers={"Authorization": key})
            assert response.status_code == status
        with pytest.raises(talkwire.TalkwireError, match="401"):
            async with talkwire.connect(server.url):
                pass
        async with talkwire.connect(server.url, api_key="sesame") as client:
            assert client.info["model"] == "test"


async def test_other_pages_and_host_names_are_refused_unless_allowed():
    async with serving(fake(), Access(allowed_origins=("https://app.test",), allowed_hosts=("tts.test",))) as server:
        for headers, status in [
            ({"Origin": server.url}, 200),
            ({"Origin": "https://app.test"}, 200),
            ({"Origin": "https://other.test"}, 403),
            ({"Origin": "null"}, 403),
            ({"Host": "localhost:1"}, 200),
            ({"Host": "tts.test"}, 200),
            ({"Host": "other.test"}, 403),
        ]:
            assert (await server.http.get("/v1/models", headers=headers)).status_code == status, headers
        with pytest.raises(InvalidStatus, match="403"):
            async with socket_to(server.url, origin="https://other.test"):
                pass


async def test_no_dialect_fetches_from_loopback_or_reads_a_file_by_default(tmp_path):
    (decoy := tmp_path / "decoy.wav").write_bytes(clip(2))
    with web_server({"/a.wav": clip(2)}) as (url, asked):
        async with serving(fake(clones=True)) as server, socket_to(server.url) as socket:
            for source, cause in [(f"{url}/a.wav", "public address"), (decoy.as_uri(), "--allowed-local-media-path")]:
                fields = {"input": "Hi", "ref_audio": source, "ref_text": "Hi"}
                assert cause in (await server.speech(**fields)).text
                for body in ({"items": [fields]}, fields | {"items": [{}]}):
                    assert cause in (await server.http.post("/v1/audio/speech/batch", json=body)).text
                await socket.send("start", "a", **fields)
                assert cause in (await socket.receive())["message"]
                async with ways.socket_at(server.url, "/v1/audio/speech/stream") as omni:
                    await omni.send(json.dumps({"type": "session.config"} | fields))
                    assert cause in await omni.recv()
    assert not asked


def test_a_key_loses_its_stray_white_space_and_an_empty_one_is_refused(monkeypatch):
    monkeypatch.setenv("TALKWIRE_API_KEY", "secret\n")
    assert read_access(Config.checked({})).keys == ("secret",)
    with pytest.raises(SetupError, match="is empty"):
        read_access(Config.checked({"api_key": [""]}))
