"""Real servers on loopback: in this process around any model, or as the command that users run."""

import asyncio
import base64
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import msgpack
from websockets.asyncio.client import connect

from talkwire.server.uvicorn_server import build_server
from talkwire.service.served_model import ModelOptions
from talkwire.service.service import Options, Service, start_service
from talkwire.service.specs import ModelSpec
from talkwire.startup.access import Access
from talkwire.startup.listener import bind
from talkwire.voices.library import Library
from talkwire_engine.config.merge import read_deploy

TALKWIRE = [sys.executable, "-m", "talkwire"]
FAKE_TALKWIRE = [sys.executable, str(Path(__file__).with_name("fake_server.py"))]
MIN_TURNS = 16  # so that how busy the machine is does not decide which turns are admitted
PATIENCE_SECONDS = 120  # only so that a hang fails; nothing is timed


async def until(condition, every=0.02):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not condition():
            await asyncio.sleep(every)


@dataclass
class Running:
    url: str
    service: Service
    http: httpx.AsyncClient
    uvicorn: object

    async def speech(self, **body):
        return await self.http.post("/v1/audio/speech", json=body)

    async def until_idle(self):
        await until(lambda: not self.service.turns)


def spec_of(checkpoint, *names, **flags):
    flags = {"distributed_executor_backend": "uni", **flags}
    layers = read_deploy(checkpoint.deploy_file, checkpoint.deploy_schema, None, flags)
    checkpoint.download_weights(layers)
    return ModelSpec(names or ("test",), checkpoint, layers)


@asynccontextmanager
async def serving(checkpoint, access=None, options=(), **flags):
    """Serves one checkpoint, or a list of `spec_of` several."""
    options = {"min_turns": MIN_TURNS} | dict(options)
    specs = checkpoint if isinstance(checkpoint, list) else [spec_of(checkpoint, *options.pop("names", ()), **flags)]
    with bind("127.0.0.1", 0) as listener, tempfile.TemporaryDirectory() as voices:
        of_model = {name: options.pop(name) for name in options.keys() & ModelOptions.__dataclass_fields__.keys()}
        options = Options(ModelOptions(**{"library": Library(Path(voices)), **of_model}), **options)
        async with start_service(options, specs, lambda *progress: None, len(access.keys) if access else 0) as service:
            server = build_server(service, access or Access())
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            task = asyncio.create_task(server.serve([listener]))
            try:
                async with httpx.AsyncClient(base_url=url, timeout=PATIENCE_SECONDS, trust_env=False) as http:
                    yield Running(url, service, http, server)
            finally:
                server.should_exit = True
                await task


@contextmanager
def serve_command(*arguments, program=TALKWIRE):
    """Yields the process, with its `url` and the path of its `log`."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        command = [*program, "serve", "--port", "0", "--voices-dir", folder, *map(str, arguments)]
        with log.open("w") as output, subprocess.Popen(command, stderr=output) as process:
            try:
                deadline = time.monotonic() + 10 * PATIENCE_SECONDS  # it may have a voice to download
                while not (ready := re.search(r"Ready on (\S+)\n", log.read_text())):
                    assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                    time.sleep(0.05)
                process.url, process.log = ready[1], log
                yield process
            finally:
                process.terminate()


def talkwire(*arguments, program=TALKWIRE, **options):
    command = [*program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, timeout=PATIENCE_SECONDS, **{"text": True, **options})


class Socket:
    """The native protocol, a message at a time."""

    def __init__(self, connection):
        self.connection = connection

    async def send(self, kind, turn_id, *, as_json=False, **fields):
        message = {"type": kind, "id": turn_id, **fields}
        await self.connection.send(json.dumps(message) if as_json else msgpack.packb(message))

    async def receive(self):
        return msgpack.unpackb(await asyncio.wait_for(self.connection.recv(), PATIENCE_SECONDS))

    async def until_ended(self, *turn_ids):
        """All messages up to the last of these turns' endings."""
        messages, waiting = [], set(turn_ids)
        while waiting:
            messages.append(await self.receive())
            if messages[-1]["type"] in ("done", "error"):
                waiting.discard(messages[-1].get("id"))
        return messages


@asynccontextmanager
async def socket_to(url, **options):
    async with connect(url.replace("http", "ws") + "/v1/stream", max_size=None, **options) as connection:
        socket = Socket(connection)
        socket.ready = await socket.receive()
        yield socket


def audio_of(messages, turn_id):
    return b"".join(each["data"] for each in messages if each["type"] == "audio" and each["id"] == turn_id)


def data_uri(clip):
    return "data:audio/wav;base64," + base64.b64encode(clip).decode()
