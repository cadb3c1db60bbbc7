"""Finding and loading a model, and what is said when that fails."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import families
import harness
import tiny_qwen
from cases import OUTSIDE, needs_outside_data
from servers import talkwire
from talkwire.startup.listener import bind
from talkwire_engine import kernels
from talkwire_engine.config.merge import read_deploy
from talkwire_engine.errors import SetupError
from talkwire_engine.interface import Stages
from talkwire_engine.layers.builder import Builder
from talkwire_engine.layers.weights import StoredWeights
from talkwire_engine.models import registry
from talkwire_engine.models.qwen3_tts.codec_encoder import UNUSED_ENCODER_TENSORS, CodecEncoder
from talkwire_engine.models.qwen3_tts.codec_net import UNUSED_TENSORS, CodecNet
from talkwire_engine.models.qwen3_tts.config import ModelConfig
from talkwire_engine.models.qwen3_tts.speaker_encoder import SpeakerEncoder
from talkwire_engine.models.qwen3_tts.talker_net import TalkerNet
from talkwire_engine.models.registry import find_model
from talkwire_engine.runtime.loader import ModelLoader

HEAD = "talker.codec_head.weight"
QWEN2_SMALL = {
    "hidden_size": 896, "intermediate_size": 4864, "num_hidden_layers": 24, "num_attention_heads": 14,
    "num_key_value_heads": 2, "rms_norm_eps": 1e-6, "rope_theta": 1e6, "vocab_size": 151_936,
}  # fmt: skip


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
    CodecNet(codec / "decoder", config, slots=2, max_chunk=25, max_frames=4096)
    if config.encoder:
        SpeakerEncoder(talker / "speaker_encoder", config.speaker_encoder_config)
        CodecEncoder(codec / "encoder", config.encoder, codes=16)
    talker.weights.finish()
    codec.weights.finish(UNUSED_TENSORS + (UNUSED_ENCODER_TENSORS if config.encoder else ("encoder.",)))
    with pytest.raises(SetupError, match="no place for"):
        codec.weights.finish()


@needs_outside_data
@pytest.mark.parametrize("family", ["cosyvoice3", "voxcpm2"])
def test_every_tensor_of_the_derived_lists_is_consumed(family, tmp_path, monkeypatch):
    shutil.copytree(OUTSIDE / family, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    (tmp_path / "CosyVoice-BlankEN").mkdir()
    (tmp_path / "CosyVoice-BlankEN/config.json").write_text(json.dumps(QWEN2_SMALL))
    rows = [line.split("\t") for line in (tmp_path / "tensors.derived.tsv").read_text().splitlines()[1:]]
    meta, opened = torch.device("meta"), {}

    def open_listed(path, device):
        tensors = {name: torch.empty(json.loads(shape), device=meta) for file, name, shape in rows if file == path.name}
        return opened.setdefault(path.name, StoredWeights(path.name, tensors, tensors.get, meta))

    monkeypatch.setattr(StoredWeights, "open", open_listed)
    monkeypatch.setattr(ModelLoader, "finish", lambda *parts: Stages(None, None, 0, False, "not warmed up"))
    monkeypatch.setattr("onnxruntime.InferenceSession", lambda *arguments, **options: None)
    checkpoint = find_model(str(tmp_path))
    deploy = read_deploy(checkpoint.deploy_file, checkpoint.deploy_schema).resolve()
    checkpoint.stages(ModelLoader(tmp_path, deploy, meta, lambda *progress: None), deploy)
    assert opened.keys() == {file for file, _, _ in rows}
    skipped = {name.rsplit(".", 1)[0] for weights in opened.values() for name in weights._left}
    assert skipped == {"cosyvoice3": {"llm.model.lm_head"}, "voxcpm2": {"decoder", "encoder.fc_logvar"}}[family]


@needs_outside_data
@pytest.mark.parametrize("family", ["cosyvoice3", "voxcpm2"])
def test_vllm_omnis_file_loads_and_streams(family):
    checkpoint = find_model(str(families.folder_of(family)))
    layers = read_deploy(checkpoint.deploy_file, checkpoint.deploy_schema, OUTSIDE / f"compat/deploy/{family}.yaml")
    deploy = layers.resolve()
    assert (deploy.talker.max_num_seqs, "repetition_penalty" in layers.ignored) == (8, True)
    rig = harness.Rig(checkpoint.frontend(deploy), checkpoint.load(deploy, lambda *progress: None), deploy)
    frames = round(1.6 / rig.frontend.info.frame_seconds)
    voice = {"ref_audio": tiny_qwen.clip(1), "ref_text": "A day."}
    listener = rig.speak("Go.", **voice, max_new_tokens=frames, ignore_eos=True)
    assert len(listener.codes) == frames
    assert listener.segments[0].chunks[0][0] < rig.now - 2 * rig.round_seconds


@pytest.mark.parametrize(
    ("family", "name"),
    [
        *(
            ("cosyvoice3", name)
            for name in ("cosyvoice3.yaml", "CosyVoice-BlankEN/config.json", "hift.pt", "campplus.onnx")
        ),
        *(("voxcpm2", name) for name in ("tokenizer.json", "audiovae.pth")),
    ],
)
def test_another_models_damaged_file_is_named(family, name, tmp_path):
    folder = shutil.copytree(families.folder_of(family), tmp_path / "model")
    (folder / name).write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(SetupError, match=name):
        harness.load(find_model(str(folder)))


def test_a_weight_file_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    torch.save({"weight": Trap()}, tmp_path / "llm.pt")
    with pytest.raises(SetupError, match="holds more than tensors"):
        StoredWeights.open(tmp_path / "llm.pt", torch.device("cpu"))
    assert not (tmp_path / "sprung").exists()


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
