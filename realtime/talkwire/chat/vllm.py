"""Runs vLLM as a child: on loopback, behind a key of its own, and reporting to nobody."""

import asyncio
import os
import secrets
import shutil
import signal
import socket
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress

import httpx

from talkwire.chat import keeper
from talkwire_engine.errors import SetupError

SHARE_OF_GPU = 0.5  # beside a speech model, which then sizes itself to what is left
CHECK_SECONDS = 0.5
FAILED_CHECKS = 60  # in a row, after which it has hung
LAST_OUTPUT_BYTES = 16_000
_ENVIRONMENT = {
    "VLLM_HOST_IP": "127.0.0.1",  # else it looks for its address through an outside one, and listens there
    **dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], "lo0" if sys.platform == "darwin" else "lo"),
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
}


class Vllm:
    """The vLLM server that --llm starts, as a worker for the supervisor."""

    name = "vLLM"

    def __init__(self, model: str, arguments: Sequence[str], shares_gpu: bool) -> None:
        places = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
        if not (program := shutil.which("vllm", path=places)):
            raise SetupError("--llm needs vLLM. In talkwire's folder, run `pip install '.[vllm]'`, or give --llm-url")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url, self.api_key = f"http://127.0.0.1:{port}", secrets.token_hex(24)
        # Of two values for a flag the later holds. So the user's beat the first here, and not the last.
        share = ["--gpu-memory-utilization", str(SHARE_OF_GPU)] * shares_gpu
        self._command = [program, "serve", model, *share, "--max-model-len", "auto", *arguments]
        self._command += ["--host", "127.0.0.1", "--port", str(port), "--served-model-name", model]
        self._process: asyncio.subprocess.Process | None = None

    async def start(self) -> None:
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", keeper.__file__, *self._command),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            env=os.environ | _ENVIRONMENT | {"VLLM_API_KEY": self.api_key},
            start_new_session=True,
        )
        assert self._process.stdout
        self._output = asyncio.create_task(_last_output(self._process.stdout))
        async with _health_client() as http:
            while not await self._answers(http):
                if self._process.returncode is not None:
                    await self.stop()
                    raise SetupError(f"vLLM stopped while starting; --llm-args sets its flags.\n{await self._output}")

    async def until_lost(self) -> str:
        assert self._process
        failures = 0
        async with _health_client() as http:
            while self._process.returncode is None and failures < FAILED_CHECKS:
                failures = 0 if await self._answers(http) else failures + 1
        # Its output is not repeated now, since that may quote a client's messages.
        return "has hung" if self._process.returncode is None else "has stopped"

    async def stop(self) -> None:
        if process := self._process:
            assert process.stdin
            process.stdin.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), keeper.STOP_SECONDS + 1)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # in case the keeper itself was killed
            self._process = None

    async def _answers(self, http: httpx.AsyncClient) -> bool:
        await asyncio.sleep(CHECK_SECONDS)
        try:
            return (await http.get(f"{self.url}/health", timeout=4 * CHECK_SECONDS)).status_code == 200
        except httpx.HTTPError:
            return False


def _health_client() -> httpx.AsyncClient:
    return httpx.AsyncClient(trust_env=False, verify=False)  # it is plain HTTP, and loading certificates stalls speech


async def _last_output(stream: asyncio.StreamReader) -> str:
    last = b""
    while block := await stream.read(1 << 16):
        last = (last + block)[-LAST_OUTPUT_BYTES:]
    return last.decode(errors="replace").strip()
