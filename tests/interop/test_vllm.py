"""Real vLLM, on the CPU, started by `--llm`. `make test-vllm` puts it on the PATH."""

import os
import re
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

import talkwire
from harness import words_heard
from processes import descendants, is_running
from servers import serve_command, until
from talkwire.check.hearing import plain_words

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ARGUMENTS = "--max-num-batched-tokens 512 --max-num-seqs 4 --enforce-eager --dtype float32"
ON_A_SMALL_CPU = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1"}
LOOPBACK = ("0100007F", "00000000000000000000000001000000", "0000000000000000FFFF00000100007F")  # as /proc writes it
STORY = [{"role": "user", "content": "Tell me a long story about a dog."}]


def listeners(pids):
    """The addresses and ports on which these processes listen."""
    files = set()
    for link in (link for pid in pids for link in Path(f"/proc/{pid}/fd").iterdir()):
        with suppress(FileNotFoundError):
            files.add(os.readlink(link))
    rows = [line.split() for name in ("tcp", "tcp6") for line in Path("/proc/net", name).read_text().splitlines()]
    return [row[1].split(":") for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in files]


async def test_vllm_is_heard_before_its_reply_ends_and_leaves_no_process(monkeypatch):
    for name, value in ON_A_SMALL_CPU.items():
        monkeypatch.setenv(name, value)
    with serve_command("--llm", MODEL, "--llm-args", ARGUMENTS) as server:
        children = descendants(server.pid)
        assert len(children) >= 3
        assert {address for address, _ in listeners(children)} <= set(LOOPBACK)
        port = re.search(r"--port\0(\d+)", "".join(children.values()))[1]
        assert httpx.get(f"http://127.0.0.1:{port}/v1/models").status_code == 401

        async with talkwire.connect(server.url) as client:
            speech = client.chat(STORY, llm={"temperature": 0, "max_tokens": 48})
            events = [event async for event in speech.events()]
            kinds = [type(event) for event in events]
            assert str in kinds[kinds.index(talkwire.Chunk) :]

            async for _ in client.chat(STORY, llm={"temperature": 0, "max_tokens": 400}):
                break
            metrics = f"http://127.0.0.1:{port}/metrics"
            await until(lambda: re.search(r"vllm:num_requests_running\S* 0", httpx.get(metrics).text))
            made = re.search(r"vllm:generation_tokens_total\S* (\d+)", httpx.get(metrics).text)
            assert int(made[1]) < 400

            with pytest.raises(talkwire.TalkwireError, match=r"answered 400: .*8192"):
                [_ async for _ in client.chat([{"role": "user", "content": "word " * 9000}])]
            assert [chunk async for chunk in client.speak("Still here.")]

        server.kill()
        await until(lambda: not any(map(is_running, children)))

    written = plain_words(speech.reply)
    heard = words_heard(b"".join(event.data for event in events if isinstance(event, talkwire.Chunk)))
    assert len(written) > 20 and sum(word in heard for word in written) > 0.7 * len(written), (written, heard)
