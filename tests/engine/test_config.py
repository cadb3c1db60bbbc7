import pytest

import fakes
from cases import OUTSIDE, needs_outside_data
from harness import Rig
from talkwire_engine.config.merge import deep_merge, read_deploy
from talkwire_engine.errors import SetupError
from talkwire_engine.interface import VoiceSettings
from talkwire_engine.models.piper.config import PiperDeploy
from talkwire_engine.models.qwen3_tts import Qwen3TTS
from talkwire_engine.models.qwen3_tts.config import QwenDeploy


@pytest.fixture
def layers(tmp_path):
    def read(text, encoding="utf-8", **flags):
        (tmp_path / "mine.yaml").write_text(text, encoding)
        return read_deploy("qwen3_tts.yaml", QwenDeploy, tmp_path / "mine.yaml", flags)

    return read


def test_the_defaults(layers):
    talker = layers("").resolve().talker
    makers = {"do_sample": True, "temperature": 0.9, "top_k": 50, "top_p": 1.0}
    assert talker.subtalker_sampling_params.model_dump() == makers
    assert talker.default_sampling_params.model_dump().items() >= makers.items()


def test_deep_merge_joins_maps_replaces_the_rest_and_changes_neither():
    base, over = {"a": {"b": 1, "c": [1, 2]}, "d": {"e": 1}}, {"a": {"c": [3], "f": 2}, "d": None}
    assert deep_merge(base, over) == {"a": {"b": 1, "c": [3], "f": 2}, "d": None}
    assert base == {"a": {"b": 1, "c": [1, 2]}, "d": {"e": 1}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_one_value_changes_and_its_neighbours_stay(layers, encoding):
    expected = layers("").resolve().model_dump()
    expected["talker"]["subtalker_sampling_params"]["temperature"] = 0.5
    expected["connectors"]["codec_chunk_frames"] = 9
    text = """
        connectors: {any_name: {name: SharedMemoryConnector, extra: {codec_chunk_frames: 9}}}\r
        stages:\r
          - stage_id: 0\r
            subtalker_sampling_params: {temperature: 5e-1}\r
    """
    assert layers(text, encoding).resolve().model_dump() == expected


def test_the_order_is_base_file_platform_flags(layers, tmp_path):
    (tmp_path / "base.yaml").write_text(
        "stages: [{stage_id: 0, max_num_seqs: 1, max_model_len: 100, dtype: float32}]\n"
        "platforms: {rocm: {stages: [{stage_id: 1, enforce_eager: true}]}}"
    )
    text = """
        base_config: base.yaml
        dtype: bfloat16
        stages: [{stage_id: 0, max_num_seqs: 2}]
        platforms: {rocm: {stages: [{stage_id: 0, max_num_seqs: 3}]}}
    """
    cuda, rocm = layers(text).resolve("cuda"), layers(text).resolve("rocm")
    assert (cuda.talker.max_num_seqs, cuda.talker.max_model_len, cuda.code2wav.enforce_eager) == (2, 100, False)
    assert (cuda.talker.dtype, cuda.code2wav.dtype) == ("float32", "bfloat16")  # a stage's key beats the top's
    assert (rocm.talker.max_num_seqs, rocm.code2wav.enforce_eager) == (3, True)
    flagged = layers(text, dtype="auto", enforce_eager=False).resolve("rocm")
    assert (flagged.talker.dtype, flagged.code2wav.enforce_eager) == ("auto", False)


def test_keys_with_no_effect_are_listed(layers):
    assert layers("model_runner: v2\nstages: [{stage_id: 1, devices: '0', env: {}}]").ignored == ["env", "model_runner"]
    assert read_deploy("piper.yaml", PiperDeploy, None, {"dtype": "float32"}).ignored == ["dtype"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("async_chnk: true", "unknown key 'async_chnk'; did you mean 'async_chunk'"),
        ("stages: [{stage_id: 0, subtalker_sampling_params: {topk: 1}}]", "'topk'; did you mean 'top_k'"),
        ("stages: [{stage_id: 1, enforce_egaer: true}]", "did you mean 'enforce_eager'"),
        ("stages: [{stage_id: 0, default_sampling_params: {top_p: 7}}]", "stage 0: default_sampling_params.top_p"),
        ("stages: [{stage_id: 0, default_sampling_params: 3}]", "default_sampling_params must be a map"),
        ("dtype: float16", "dtype: Input should be 'auto', 'bfloat16' or 'float32'"),
        ("stages: [{max_num_seqs: 1}]", "needs a stage_id"),
        ("stages: {0: {}}", "stages must be a list"),
        ("platforms: {cdua: {}}", "did you mean 'cuda'"),
        ("- a list", "must be a map"),
        ("a:\n\tb: 1", "line 2"),
        ("a: !!python/object:os.system {}", "not valid YAML"),
        ("async_chunk: 2024-13-45", "not valid YAML"),
        ("base_config: mine.yaml", "leads back"),
    ],
)
def test_a_fault_is_named_with_its_file(layers, text, message):
    with pytest.raises(SetupError, match=r"mine\.yaml") as raised:
        layers(text).resolve()
    assert message in str(raised.value)


@needs_outside_data
def test_vllm_omnis_own_files_load_and_take_effect(checkpoints):
    paths = [path for path in (OUTSIDE / "compat/deploy").glob("qwen3_tts*.yaml") if "aligner" not in path.name]
    assert len(paths) > 3
    for path in paths:
        layers = read_deploy("qwen3_tts.yaml", QwenDeploy, path)
        for platform in ("cuda", "rocm", "npu", "xpu"):
            deploy = layers.resolve(platform)
            assert deploy.talker.max_num_seqs in (64, 128)
        frontend = Qwen3TTS(checkpoints["custom"]).frontend(deploy)
        assert frontend.prepare(VoiceSettings(), True).prompt.sampling == deploy.talker.default_sampling_params
        rig = Rig(fakes.Frontend(), fakes.fake().load(deploy, lambda *progress: None), deploy)
        assert max(frames for _, frames in rig.speak("word " * 23).segments[0].chunks) == 25
        is_on_two = "high_concurrency" in path.name and "single_gpu" not in path.name
        assert any("stage 1 on devices 1" in key for key in layers.ignored) == is_on_two, path.name
