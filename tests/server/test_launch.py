"""The options, and the app under another server's lifespan."""

import re

import httpx
import pytest
from starlette.testclient import TestClient

import ways
from fakes import fake, heard
from servers import FAKE_TALKWIRE, serve_command
from talkwire import launch
from talkwire_engine.errors import SetupError


@pytest.fixture(autouse=True)
def fake_model(monkeypatch):
    monkeypatch.setattr("talkwire.startup.models.find_model", lambda name: fake())
    monkeypatch.setattr(launch, "collect_only_when_needed", lambda totals: None)
    monkeypatch.delenv("TALKWIRE_API_KEY", raising=False)


def test_the_app_starts_its_engine_off_the_main_thread(monkeypatch, tmp_path):
    monkeypatch.setenv("TALKWIRE_API_KEY", "two words")
    with TestClient(launch.create_app(host="0.0.0.0", voices_dir=tmp_path)) as client:
        body = {"input": "Hi", "response_format": "pcm"}
        assert client.post("/v1/audio/speech", json=body, headers={"X-API-Key": "two"}).status_code == 401
        assert heard(client.post("/v1/audio/speech", json=body, headers={"X-API-Key": "two words"}).content) == "Hi"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"host": "0.0.0.0"}, "open to other machines"),
        ({"host": "0.0.0.0", "api_key": ""}, "is empty"),
        ({"api_key": "a", "no_auth": True}, "contradicts"),
        ({"api_key_file": "/dev/null"}, "holds no key"),
        ({"api_key_file": "nowhere"}, "cannot read nowhere"),
        ({"voice_dir": "."}, "did you mean 'voices_dir'"),
        ({"max_turns_per_key": 0}, "max_turns_per_key: "),
        ({"llm_url": "localhost:8001"}, "llm_url: "),
        ({"llm_args": "--dtype float32"}, "--llm-args is for"),
        ({"llm": "any", "llm_args": "'"}, "--llm-args: "),
        ({"voice_alias": "alloy"}, "NAME=VOICE"),
        ({"voice_alias": "alloy=nobody", "distributed_executor_backend": "uni"}, "no voice 'nobody'"),
    ],
)
def test_a_bad_option_stops_the_start(options, cause):
    with pytest.raises(SetupError, match=cause), TestClient(launch.create_app(**options)):
        pass


def test_beyond_loopback_the_command_makes_a_key():
    with serve_command("--host", "0.0.0.0", "--distributed-executor-backend", "uni", program=FAKE_TALKWIRE) as server:
        key = re.search(r"need this key: (\S+)", server.log.read_text())[1]
        url = server.url.replace("0.0.0.0", "127.0.0.1") + "/v1/models"
        assert [httpx.get(url, headers={"X-API-Key": each}).status_code for each in ("", key)] == [401, 200]


@pytest.mark.parametrize("front_ends", [1, 2])
async def test_wyoming_stays_on_loopback_when_the_server_does_not(front_ends):
    flags = ["--host", "0.0.0.0", "--wyoming-port", 0, "--api-server-count", front_ends]
    with serve_command(*flags, program=FAKE_TALKWIRE) as server:
        [port] = re.findall(r"Wyoming is on tcp://127\.0\.0\.1:(\d+), and asks for no key", server.log.read_text())
        ways.WYOMING_PORTS[server.url] = int(port)
        assert heard(await ways.all_of(ways.wyoming(server.url, "Hi"))) == "Hi"
