"""Tiny Qwen3-TTS checkpoints through `talkwire serve`."""

import asyncio
import importlib
import os
import pkgutil
import random
import re
import subprocess
import sys

import httpx
import pytest

import talkwire
from cases import BY_CHECKPOINT, checkpoint_name, cut_at_random
from harness import samples
from servers import MIN_TURNS, data_uri, serve_command, socket_to


@pytest.mark.parametrize("checkpoint", BY_CHECKPOINT, ids=checkpoint_name)
async def test_upstream_outputs_whole_and_in_pieces_all_at_once(checkpoints, checkpoint):
    chance, room = random.Random(0), asyncio.Semaphore(MIN_TURNS)  # a slow CPU may refuse more

    async def admitted(work):
        async with room:
            await work

    async def over_http(case):
        body = {"input": case.text, "response_format": "pcm", **case.settings}
        if "ref_audio" in body:
            body["ref_audio"] = data_uri(body["ref_audio"])
        response = await http.post("/v1/audio/speech", json=body)
        assert response.headers["x-finish-reason"] == case.reason
        case.check_audio(samples(response.content))

    async def in_pieces(case):
        speech = client.speak(cut_at_random(case.text, chance), **case.settings)
        case.check_audio(samples(b"".join([chunk.data async for chunk in speech])))

    with serve_command(checkpoints.get(checkpoint, checkpoint), "--dtype", "float32") as server:
        async with httpx.AsyncClient(base_url=server.url, timeout=120) as http, talkwire.connect(server.url) as client:
            await asyncio.gather(
                *(admitted(way(case)) for case in BY_CHECKPOINT[checkpoint] for way in (over_http, in_pieces))
            )


async def test_audio_comes_before_the_first_sentence_is_finished_and_sigterm_leaves_nothing(checkpoints):
    with serve_command(checkpoints["custom"]) as server:
        async with socket_to(server.url) as socket:
            await socket.send("start", "a", word_timestamps=False)
            await socket.send("text", "a", text="The sun is")
            assert (await socket.receive())["type"] == "audio"
        children = subprocess.run(["pgrep", "-f", "spawn_main", "-P", str(server.pid)], capture_output=True).stdout
        server.terminate()
        assert server.wait(60) == 0
        assert "Traceback" not in server.log.read_text()
    with pytest.raises(ProcessLookupError):
        os.kill(int(children), 0)


def test_no_part_of_a_turn_is_left_to_be_imported_on_the_event_loop():
    code = "import sys, talkwire.launch, talkwire.service.service as s; s.load_libraries(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    for name in ("audio", "service", "turn", "voices"):
        package = importlib.import_module(f"talkwire.{name}")
        assert {each.name for each in pkgutil.walk_packages(package.__path__, f"talkwire.{name}.")} <= set(loaded)


@pytest.mark.parametrize(
    "code", ["import talkwire.client", "import talkwire.cli", "import talkwire.server.uvicorn_server"]
)
def test_torch_is_not_imported(code):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", code], capture_output=True, text=True, check=True
    )
    assert not re.search(r"\| +torch$", result.stderr, re.MULTILINE)
