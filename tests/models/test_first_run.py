"""A first start: what is downloaded, and what a wrong set-up is told before that."""

import hashlib
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import families
import harness
from cases import OUTSIDE, needs_outside_data
from servers import serve_command, talkwire
from talkwire.config import DEFAULT_MODEL
from talkwire_engine.config.merge import read_deploy
from talkwire_engine.errors import SetupError
from talkwire_engine.models.registry import find_model
from talkwire_engine.runtime import devices, diagnosis, loader

WEIGHTS = (".safetensors", ".pt", ".pth", ".onnx")
needs_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="it stands in for a GPU that torch cannot use")


@contextmanager
def hub_with(folder, cache, monkeypatch, revision="a" * 40):
    """A model hub on loopback that serves `folder` under any name. Yields the files that it is asked for."""
    asked = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.partition("/resolve/")[2].partition("/")[2]
            asked.append(name)
            content = (folder / name).read_bytes() if (folder / name).is_file() else b""
            self.send_response(200 if content else 404)
            self.send_header("X-Repo-Commit", revision)
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            if not content:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(cache))
        yield asked
        server.shutdown()


def program(folder, name, output):
    (folder / name).write_text(f"#!/bin/sh\necho {output}\n")
    (folder / name).chmod(0o755)


@pytest.mark.parametrize("family", ["qwen3_tts", "cosyvoice3", "voxcpm2"])
def test_a_hub_id_brings_all_that_is_needed_and_then_starts_without_the_hub(family, checkpoints, tmp_path, monkeypatch):
    folder = checkpoints["custom"] if family == "qwen3_tts" else families.folder_of(family)
    with hub_with(folder, tmp_path, monkeypatch) as asked:
        with serve_command("Some/model", "--max-num-seqs", 1):
            assert any(name.endswith(WEIGHTS) for name in asked)
        asked.clear()
        again = "from talkwire.startup.models import *; find_models(Config(model='Some/model'), print)"
        subprocess.run([sys.executable, "-c", again], check=True)
        assert asked == []


@pytest.mark.parametrize("family", ["qwen3_omni", "fish_speech"])
def test_only_the_shards_in_use_are_downloaded_and_a_restricted_licence_is_named(family, tmp_path, monkeypatch):
    folder = families.folder_of(family)  # it lacks the five shards that hold only Qwen3-Omni's thinker
    with hub_with(folder, tmp_path, monkeypatch) as asked:
        find = "from talkwire.startup.models import *; find_models(Config(model='Some/model'), print)"
        result = subprocess.run([sys.executable, "-c", find], check=True, capture_output=True, text=True)
    assert {name for name in asked if name.endswith(WEIGHTS)} == {
        path.name for path in folder.iterdir() if path.name.endswith(WEIGHTS)
    }
    assert ("non-commercial use only" in result.stderr) == (family == "fish_speech")


def test_a_fine_tune_in_one_piece_is_downloaded_too(tmp_path, monkeypatch):
    ignored = shutil.ignore_patterns("model*.safetensors*")
    folder = shutil.copytree(families.folder_of("fish_speech"), tmp_path / "hub", ignore=ignored)
    (folder / "model.safetensors").write_text("weights")
    with hub_with(folder, tmp_path / "cache", monkeypatch) as asked:
        find = "from talkwire.startup.models import *; find_models(Config(model='Some/model'), print)"
        subprocess.run([sys.executable, "-c", find], check=True)
        assert "model.safetensors" in asked
        asked.clear()
        subprocess.run([sys.executable, "-c", find], check=True)
        assert asked == []


def test_a_voice_still_needs_no_hub_after_another_has_come_from_a_later_revision(tmp_path, monkeypatch):
    config = Path(f"{find_model(DEFAULT_MODEL).path}.json").read_text("utf-8")
    for voice in ("old", "new"):
        (folder := tmp_path / f"hub/en/en_US/{voice}/low").mkdir(parents=True)
        (folder / f"en_US-{voice}-low.onnx").write_text(voice)
        (folder / f"en_US-{voice}-low.onnx.json").write_text(config)
    both = ["piper:en_US-old-low", "piper:en_US-new-low"]
    for models, revision, needs_hub in [(both[:1], "a", True), (both, "b", True), (both, "b", False)]:
        with hub_with(tmp_path / "hub", tmp_path / "cache", monkeypatch, revision * 40) as asked:
            find = f"from talkwire.startup.models import *; find_models(Config(model={models}), print)"
            subprocess.run([sys.executable, "-c", find], check=True)
        assert bool(asked) == needs_hub


def test_random_weights_download_none(checkpoints, tmp_path, monkeypatch):
    with hub_with(checkpoints["custom"], tmp_path, monkeypatch) as asked:
        config = "Config(model='Some/model', load_format='dummy')"
        find = f"from talkwire.startup.models import *; find_models({config}, print)"
        subprocess.run([sys.executable, "-c", find], check=True)
    assert "vocab.json" in asked and not any(name.endswith(WEIGHTS) for name in asked)


@needs_no_gpu
def test_an_unusable_gpu_stops_the_server_before_the_download(checkpoints, tmp_path, monkeypatch):
    program(tmp_path, "nvidia-smi", "580.65.06")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with hub_with(checkpoints["custom"], tmp_path / "cache", monkeypatch) as asked:
        result = talkwire("serve", "Some/model", "--port", 0)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert "has an NVIDIA GPU, but torch cannot use it" in result.stderr and "--device cpu" in result.stderr
    assert not any(name.endswith(WEIGHTS) for name in asked)
    assert devices.find_device("cpu").type == "cpu"


@needs_no_gpu
@pytest.mark.parametrize("device", ["auto", "cuda"])
@pytest.mark.parametrize(
    ("driver", "cuda", "message"),
    [
        (None, "13.0", "no working driver. Run `sudo ubuntu-drivers install`"),
        ("580.65.06", None, "built without CUDA. Run `pip install"),
        ("535.183.01", "13.0", "driver is 535.183.01, .* needs 580 or newer. Run `sudo apt install nvidia-driver-580`"),
        ("580.65.06", "13.0", "Run `unset CUDA_VISIBLE_DEVICES`"),
    ],
)
def test_each_cause_of_an_unusable_gpu_names_its_command(tmp_path, monkeypatch, device, driver, cuda, message):
    (card := tmp_path / "0000:01:00.0").mkdir()
    (card / "vendor").write_text("0x10de\n")
    (card / "class").write_text("0x030200\n")
    if driver:
        program(tmp_path, "nvidia-smi", driver)
    monkeypatch.setattr(diagnosis, "PCI_DEVICES", tmp_path)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(SetupError, match=message):
        devices.find_device(device)


def check_machine(folder, **flags):
    checkpoint = find_model(str(folder))
    checkpoint.check_machine(read_deploy(checkpoint.deploy_file, checkpoint.deploy_schema, None, flags))


def test_a_missing_compiler_or_header_names_its_package(checkpoints, tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "why_no_triton", lambda device: None)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(SetupError, match=r"need a C compiler.*apt install build-essential"):
        check_machine(checkpoints["custom"], device="cpu")
    program(tmp_path, "gcc", "")
    monkeypatch.setattr(diagnosis.sysconfig, "get_path", lambda name: tmp_path)
    with pytest.raises(SetupError, match=r"Python.h was not found.*apt install python3\.\d+-dev"):
        check_machine(checkpoints["custom"], device="cpu")


def test_a_model_with_no_graphs_says_why(checkpoints, monkeypatch):
    _, stages, _ = harness.load(find_model(str(checkpoints["custom"])), device="cpu", talker={"max_num_seqs": 1})
    assert stages.summary.endswith("(no CUDA graphs, since its kernels need an NVIDIA GPU)")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Tesla T4")
    assert devices.why_no_triton(torch.device("cuda")).endswith("capability 8.0, and the Tesla T4 has 7.5")


def test_a_cpu_keeps_its_passes_short_and_its_whole_clip_cache(checkpoints):
    _, stages, _ = harness.load(find_model(str(checkpoints["base"])), device="cpu", talker={"max_cached_voices": 1000})
    assert stages.max_cached_clips == 1000
    assert 64 <= stages.max_turns < 320 and stages.code2wav.max_frames == 2 * stages.max_turns


def on_a_card(folder, gibibytes):
    """Checks the memory as on a GPU that has so much free."""
    checkpoint = find_model(str(folder))
    deploy = read_deploy(checkpoint.deploy_file, checkpoint.deploy_schema, None, {"dtype": "bfloat16"}).resolve()
    on_card = loader.ModelLoader(folder, deploy, torch.device("cpu"), None)
    on_card.device, on_card.room = SimpleNamespace(type="cuda"), lambda: gibibytes * 2**30
    on_card.require_memory(checkpoint.least_gpu_bytes(on_card, deploy))


@pytest.mark.parametrize("family", ["cosyvoice3", "voxcpm2", "qwen3_omni", "fish_speech"])
def test_too_little_gpu_memory_is_found_without_the_weights(family):
    on_a_card(families.folder_of(family), 4)
    with pytest.raises(SetupError, match=r"out of memory: this model needs at least .* GiB more.*nvidia-smi"):
        on_a_card(families.folder_of(family), 1)


@needs_outside_data
def test_the_largest_qwen_is_let_onto_an_8_gib_card_and_not_a_4_gib_one():
    folder = OUTSIDE / "qwen3-tts/configs/Qwen3-TTS-12Hz-1.7B-CustomVoice"
    on_a_card(folder, 7)
    with pytest.raises(SetupError, match="out of memory"):
        on_a_card(folder, 4)
