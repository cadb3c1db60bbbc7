"""`.[torch]` alone in a clean environment serves each family, and the kernels compile for the cards that users have."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import numpy as np
import pytest

import families
import talkwire
from cases import BY_CHECKPOINT
from harness import samples
from servers import data_uri, serve_command

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIREMENTS = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["torch"]
# torch stays at one release, since each is gigabytes. Its floor is run on the GPU, by benchmarks/gpu.py.
[TORCH] = re.findall(r"^torch==\S+", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
FLOORS = [re.sub(r">=([\d.]+).*", r"==\1", each) for each in REQUIREMENTS if not each.startswith("torch")]
ARCHITECTURES = ["86", "89", "90", "120"]


def in_one_worker(name):
    return pytest.param(name, marks=pytest.mark.xdist_group(name))


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module", params=[in_one_worker("newest"), in_one_worker("floors")])
def environment(request, tmp_path_factory):
    """The `bin` folder of a new environment."""
    folder = tmp_path_factory.mktemp(request.param)
    (folder / "constraints.txt").write_text("\n".join([TORCH, *(FLOORS if request.param == "floors" else [])]))
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--constraint", folder / "constraints.txt", f"{ROOT}[torch]")
    return folder / "bin"


def test_every_dependency_has_a_floor_and_a_cap():
    extras = [each for name, extra in PROJECT["optional-dependencies"].items() if name != "test" for each in extra]
    unbounded = [each for each in PROJECT["dependencies"] + extras if not re.search(r">=[\d.]+,<", each)]
    assert [re.match(r"\w+", each)[0] for each in unbounded] == ["regex", "talkwire"]


async def speak_every_way(url, text, settings):
    """Returns the plain samples, having also tried the socket, a codec and a changed speed."""
    async with talkwire.connect(url) as client:
        assert [chunk async for chunk in client.speak(text, **settings, response_format="mp3", speed=1.1)]
    if "ref_audio" in settings:
        settings = settings | {"ref_audio": data_uri(settings["ref_audio"])}
    response = httpx.post(
        f"{url}/v1/audio/speech", json={"input": text, "response_format": "pcm", **settings}, timeout=120
    )
    return samples(response.raise_for_status().content)


@pytest.mark.parametrize("family", ["piper", "qwen3_tts", "cosyvoice3", "voxcpm2", "qwen3_omni", "fish_speech"])
async def test_a_model_speaks_as_its_reference_does(environment, checkpoints, family):
    if family == "piper":
        arguments, text, settings = [], "It costs $4.", {}
    elif family == "qwen3_tts":
        case = BY_CHECKPOINT["custom"][0]
        arguments, text, settings = [checkpoints["custom"]], case.text, case.settings
        expected, step = case.waveform, case.sample_step
    elif family in ("qwen3_omni", "fish_speech"):
        case = families.greedy_cases(family)["instructed"]
        arguments, text, settings = [families.folder_of(family)], case.text, case.settings
    else:
        name, step, own = {
            "cosyvoice3": ("stops", 13, {"sampling": {"temperature": 0}}),
            "voxcpm2": ("designed", 41, {"sample_rate": 48_000}),
        }[family]
        cases, recorded = families.recorded_cases(family, 24_000)
        arguments, text, settings = [families.folder_of(family)], cases[name]["text"], cases[name]["settings"] | own
        expected = recorded[f"{name}.audio"]
    with serve_command(*arguments, "--max-num-seqs", 2, program=[environment / "talkwire"]) as server:
        audio = await speak_every_way(server.url, text, settings)
        server.terminate()
        assert server.wait(60) == 0
        assert "Traceback" not in server.log.read_text()
    if family == "piper":
        assert len(audio) > 12_000 and audio.std() > 0.02
    elif family in ("qwen3_omni", "fish_speech"):
        case.check_audio(audio)
    else:
        np.testing.assert_allclose(audio[::step], expected, atol=3e-4)


def test_a_short_last_pooling_window_is_averaged_over_its_own_size(environment, tmp_path):
    assert run(environment / "python", HERE / "pool_like_campplus.py", tmp_path).split() == ["1.0", "1.0"]


@pytest.mark.parametrize("triton", [in_one_worker("pinned"), in_one_worker("latest")])
def test_the_kernels_compile_without_a_gpu(triton, tmp_path, monkeypatch):
    """With the Triton of `make run`, which this environment has, and with the one that the newest torch brings."""
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    if triton == "latest":
        run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", "triton")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    for architecture in ARCHITECTURES:
        assert f"for sm_{architecture}" in run(sys.executable, HERE / "compile_kernels.py", architecture)


def test_the_hopper_kernels_compile_with_the_nvrtc_that_torch_brings(tmp_path, monkeypatch):
    packages = ["cuda-bindings", "cuda-pathfinder", "nvidia-cuda-nvrtc"]
    run(sys.executable, "-m", "pip", "install", "--no-deps", "-c", ROOT / "constraints.txt", "-t", tmp_path, *packages)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "nvidia/cu13/lib"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    script = """
from talkwire_engine.kernels.hopper import attention, residual_unit, stack
cubins = [stack.compile_stack(*size) for size in stack.SIZES]
cubins.append(attention.compile_attention())
cubins += map(residual_unit.compile_unit, residual_unit.SHARED_BYTES)
print(*(cubin[1:4] for cubin in cubins))
"""
    assert run(sys.executable, "-c", script).split() == ["b'ELF'"] * 5
