import os
import signal
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from hypothesis.internal.conjecture import providers

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported
    torch.set_num_threads(1)  # the tiny models only lose by more
    os.environ["OMP_NUM_THREADS"] = "1"

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background run ignores it, and so would its children
sys.path.append(str(Path(__file__).parent.parent / "benchmarks"))  # for its way of looking at processes

import harness
import tiny_qwen
from fakes import fake
from servers import MIN_TURNS, serve_command, serving
from talkwire_engine.models.qwen3_tts import Qwen3TTS

os.environ["TALKWIRE_MIN_TURNS"] = str(MIN_TURNS)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.register_profile("explore", derandomize=False, deadline=None, database=None, print_blob=True)
settings.load_profile("seeded")


def pytest_configure(config):
    # Hypothesis also draws the constants of whichever modules a worker has imported, and no setting stops that.
    if config.getoption("hypothesis_profile") != "explore":
        providers.is_local_module_file = lambda path: False


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkpoints")
    return {variant: tiny_qwen.build(root / variant, variant) for variant in tiny_qwen.VARIANTS}


@pytest.fixture(scope="session")
def qwen(checkpoints):
    """The tiny CustomVoice model in float32: on graphs and kernels where there is a GPU."""
    return harness.load(Qwen3TTS(checkpoints["custom"]), dtype="float32", talker={"max_num_seqs": 16})


@pytest.fixture(scope="session")
def piper_url():
    """`talkwire serve` with no arguments."""
    with serve_command() as process:
        yield process.url


@pytest.fixture
async def server():
    async with serving(fake()) as running:
        yield running
