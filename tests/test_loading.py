"""Finding and loading a model, and what is said when that fails."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import harness
from cases import OUTSIDE, needs_outside_data
from servers import talkwire
from talkwire.server import bind
from talkwire_engine import kernels
from talkwire_engine.errors import SetupError
from talkwire_engine.layers.builder import Builder
from talkwire_engine.models import registry
from talkwire_engine.models.qwen3_tts.codec_encoder import UNUSED_ENCODER_TENSORS, CodecEncoder
from talkwire_engine.models.qwen3_tts.codec_net import UNUSED_TENSORS, CodecNet
from talkwire_engine.models.qwen3_tts.config import ModelConfig
from talkwire_engine.models.qwen3_tts.speaker_encoder import SpeakerEncoder
from talkwire_engine.models.qwen3_tts.talker_net import TalkerNet
from talkwire_engine.models.registry import find_model
from talkwire_engine.weights import StoredWeights

HEAD = "talker.codec_head.weight"


@pytest.fixture
def folder(checkpoints, tmp_path):
    return shutil.copytree(checkpoints["custom"], tmp_path / "model")


def on_meta(listing):
    rows = [line.split("\t") for line in listing.read_text().splitlines()[1:]]
    tensors = {name: torch.empty(*map(int, shape.split(",")), device="meta") for name, shape, _ in rows}
    meta = torch.device("meta")
    return Builder(StoredWeights(listing.name, tensors, tensors.get, meta), meta, torch.bfloat16, kernels.PLAIN)


@needs_outside_data
@pytest.mark.parametrize("name", ["0.6B-Base", "1.7B-Base", "0.6B-CustomVoice", "1.7B-CustomVoice", "1.7B-VoiceDesign"])
def test_every_real_tensor_is_consumed(name):
    root = OUTSIDE / "qwen3-tts"
    config = ModelConfig.read(root / f"configs/Qwen3-TTS-12Hz-{name}")
    talker = on_meta(next(root.glob(f"tensors/**/*{name}.tsv")))
    codec = on_meta(root / "tensors/speech_tokenizer.tsv")
    TalkerNet(talker / "talker", config.talker_config)
    CodecNet(codec / "decoder", config.codec, slots=2, max_chunk=25, max_frames=4096)
    if config.encoder:
        SpeakerEncoder(talker / "speaker_encoder", config.speaker_encoder_config)
        CodecEncoder(codec / "encoder", config.encoder, codes=16)
    talker.weights.finish()
    codec.weights.finish(UNUSED_TENSORS + (UNUSED_ENCODER_TENSORS if config.encoder else ("encoder.",)))
    with pytest.raises(SetupError, match="no place for"):
        codec.weights.finish()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda tensors: tensors.pop(HEAD), f"model.safetensors has no tensor {HEAD}"),
        (lambda tensors: tensors.update({HEAD: torch.zeros(3, 64)}), rf"{HEAD} is \[3, 64\], but .* \[1088, 64\]"),
        (lambda tensors: tensors.update({"talker.lora": torch.zeros(1)}), "no place for: talker.lora"),
    ],
)
def test_a_bad_tensor_is_named(folder, damage, message):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    damage(tensors)
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(SetupError, match=message):
        harness.load(find_model(str(folder)))


@pytest.mark.parametrize(
    "name", ["config.json", "vocab.json", "model.safetensors", "speech_tokenizer/model.safetensors"]
)
@pytest.mark.parametrize("content", [None, "version https://git-lfs.github.com/spec/v1"])
def test_a_missing_or_damaged_file_is_named(folder, name, content):
    (folder / name).unlink() if content is None else (folder / name).write_text(content)
    with pytest.raises(SetupError, match=name):
        harness.load(find_model(str(folder)))


def test_random_weights_need_no_weight_files(folder):
    for path in list(folder.glob("**/*.safetensors")):
        path.unlink()
    rig = harness.Rig(*harness.load(find_model(str(folder)), load_format="dummy", dtype="bfloat16"))
    audio = rig.speak("Hello.", max_new_tokens=3, ignore_eos=True).audio
    assert len(audio) == 3 * 1920
    assert 0.001 < audio.std() < 0.9


def test_a_hub_id_downloads_only_what_is_needed(checkpoints, monkeypatch):
    asked = []

    def download(repo, name):
        asked.append(name)
        return checkpoints["custom"] / name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert find_model("Some/model", with_weights=False).folder == checkpoints["custom"]
    assert not any(name.endswith(".safetensors") for name in asked)
    assert find_model("Some/model").folder == checkpoints["custom"]
    assert sum(name.endswith(".safetensors") for name in asked) == 2


def test_a_missing_extra_says_how_to_install_it(folder, monkeypatch):
    monkeypatch.setattr(registry.importlib.util, "find_spec", lambda name: None)
    with pytest.raises(SetupError, match=r"pip install '\.\[torch\]'"):
        find_model(str(folder))


def test_another_kind_of_model_is_refused_by_name(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"}))
    with pytest.raises(SetupError, match="is a llama model"):
        find_model(str(tmp_path))


def assert_stops_with(message, *arguments):
    result = talkwire("serve", "--port", "0", *arguments)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_the_command_names_the_cause(folder, tmp_path, monkeypatch):
    with bind("127.0.0.1", 0) as taken:  # as by a server that is still loading
        assert_stops_with("Address already in use", "--port", taken.getsockname()[1])
    assert_stops_with("is not a folder, a hub id", "/no/such/folder")
    assert_stops_with("neither a Piper voice", "piper:nonsense")
    assert_stops_with("cannot use the device 'cuda:99'", folder, "--device", "cuda:99")
    (tmp_path / "voice.onnx").write_text("not a network")
    assert_stops_with("voice.onnx.json", tmp_path / "voice.onnx")
    (tmp_path / "bad.yaml").write_text("stages: [")
    assert_stops_with("bad.yaml is not valid YAML", folder, "--deploy-config", tmp_path / "bad.yaml")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert_stops_with("cannot download config.json from Nobody/nothing", "Nobody/nothing")
