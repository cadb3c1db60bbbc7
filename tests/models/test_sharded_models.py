"""Qwen3-Omni's talker and Fish Speech against their references, on checkpoints that those built and saved."""

import asyncio
import json
import random
import re
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import families
import harness
import talkwire
from cases import OUTSIDE, cut_at_random, needs_outside_data
from harness import Rig
from servers import data_uri, serving
from talkwire_engine.config.merge import deep_merge, read_deploy
from talkwire_engine.errors import SetupError
from talkwire_engine.interface import Stages, VoiceSettings
from talkwire_engine.kernels.hopper import stack
from talkwire_engine.layers.shard_index import SHARD_INDEX, read_index, weights_file
from talkwire_engine.layers.weights import StoredWeights
from talkwire_engine.models.registry import find_model
from talkwire_engine.runtime.loader import ModelLoader

FAMILIES = ["qwen3_omni", "fish_speech"]
NOTES = {"qwen3_omni": OUTSIDE / "qwen3-omni", "fish_speech": OUTSIDE / "fish-speech"}
MAIN, SUBTALKER = "default_sampling_params", "subtalker_sampling_params"
REQUEST_FIELDS = {MAIN: "sampling", SUBTALKER: "subtalker_sampling"}
DRAWS = {"do_sample": False, "temperature": 5, "top_k": 1, "top_p": 0.2}
REDRAWS = {"repetition_window": 0, "repetition_temperature": 50, "repetition_top_p": 0.01}
CHANGED_VALUES = {
    "qwen3_omni": {MAIN: DRAWS | {"repetition_penalty": 0.2, "seed": 2}, SUBTALKER: DRAWS},
    "fish_speech": {MAIN: DRAWS | REDRAWS | {"seed": 2}, SUBTALKER: DRAWS},
}


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture
def rig(family):
    return Rig(*families.loaded(family))


def test_all_cases_in_one_batch_equal_the_reference(family, rig):
    listeners = [(case, rig.open(case.text, **case.settings)) for case in families.greedy_cases(family).values()]
    rig.run()
    assert max(len(plan.steps) for plan in rig.plans) > 2
    for case, listener in listeners:
        np.testing.assert_array_equal(listener.codes, case.codes, case.name)
        case.check_audio(listener.audio)
        assert listener.turn.outcome == case.reason


async def test_through_the_server_whole_and_in_pieces(family):
    async def over_http(case):
        clip = {"ref_audio": data_uri(case.settings["ref_audio"])} if "ref_audio" in case.settings else {}
        response = await server.speech(input=case.text, response_format="pcm", **case.settings | clip)
        assert response.headers["x-finish-reason"] == case.reason
        case.check_audio(harness.samples(response.content))

    async def in_pieces(case):
        speech = client.speak(cut_at_random(case.text, random.Random(0)), **case.settings)
        case.check_audio(harness.samples(b"".join([chunk.data async for chunk in speech])))

    cases = families.greedy_cases(family)
    flags = {"dtype": "float32", "talker": {"max_num_seqs": 4}}
    whole, pieces = {"qwen3_omni": ("stops", "instructed"), "fish_speech": ("instructed", "clone")}[family]
    checkpoint = find_model(str(families.folder_of(family)))
    async with serving(checkpoint, **flags) as server, talkwire.connect(server.url) as client:
        await asyncio.gather(over_http(cases[whole]), in_pieces(cases[pieces]))


def deploy_of(family, path=None, **flags):
    checkpoint = find_model(str(families.folder_of(family)))
    return checkpoint, read_deploy(checkpoint.deploy_file, checkpoint.deploy_schema, path, flags)


def drawn(family, frames, in_file=(), **request):
    """The codes of a turn, with `in_file` as the talker's keys in a deploy file. Only the frontend reads those."""
    checkpoint, layers = deploy_of(family, talker=deep_merge({MAIN: {"seed": 1, "min_tokens": 99}}, dict(in_file)))
    _, stages, deploy = families.loaded(family)
    rig = Rig(checkpoint.frontend(layers.resolve()), stages, deploy.model_copy(update={"async_chunk": False}))
    listener = rig.open("We go.", verbatim=True, **request)
    while len(listener.codes) < frames:
        rig.run(0.001)
    listener.turn.cancel()
    rig.run(0.001)
    return listener.codes


@pytest.mark.parametrize(
    ("family", "level", "key"),
    [(family, level, key) for family in FAMILIES for level, values in CHANGED_VALUES[family].items() for key in values],
)
def test_each_sampling_value_changes_what_is_drawn_from_the_file_or_a_request(family, level, key):
    change = {key: CHANGED_VALUES[family][level][key]}
    frames = 16 if key in REDRAWS else 6  # enough for a code to come twice
    usual, asked = drawn(family, frames), drawn(family, frames, **{REQUEST_FIELDS[level]: change})
    assert not np.array_equal(asked, usual)
    if level == SUBTALKER:
        assert asked[0, 0] == usual[0, 0]
    np.testing.assert_array_equal(drawn(family, frames, {level: change}), asked)


def test_no_sampling_value_is_left_untried(family):
    talker = deploy_of(family)[1].resolve().talker.model_dump()
    untried = {key for level, values in CHANGED_VALUES[family].items() for key in talker[level].keys() - values.keys()}
    assert untried == {"min_tokens", "max_tokens"}  # which the next test tries


def test_the_shortest_and_longest_length_hold(family, rig):
    case = families.greedy_cases(family)["stops"]
    frames = len(case.codes) + 2
    sampling = case.settings["sampling"] | {"min_tokens": 999, "max_tokens": frames}
    listener = rig.speak(case.text, **case.settings | {"sampling": sampling})
    assert (len(listener.codes), listener.turn.outcome) == (frames, "length")


@needs_outside_data
@pytest.mark.parametrize(("family", "theirs"), [("qwen3_omni", "qwen3_omni"), ("fish_speech", "fish_qwen3_omni")])
def test_vllm_omnis_own_files_load(family, theirs):
    paths = list((OUTSIDE / "compat/deploy").glob(f"{theirs}*.yaml"))
    assert len(paths) == 4
    for path in paths:
        checkpoint, layers = deploy_of(family, path)
        for platform in ("cuda", "rocm", "npu", "xpu", "musa"):
            deploy = layers.resolve(platform)
        sampling = checkpoint.frontend(deploy).prepare(VoiceSettings(), True).prompt.sampling
        assert sampling.temperature == {"qwen3_omni": 0.9, "fish_speech": 0.8}[family], path.name
        assert sampling.seed == (None if "thinking" in path.name else 42), path.name
        assert any("the thinker" in key for key in layers.ignored) == (family == "qwen3_omni")


def listed_tensors(family):
    """Yield the file, name and shape of each tensor in the list that was derived from the real config."""
    for line in (NOTES[family] / "tensors.derived.tsv").read_text().splitlines()[1:]:
        file, name, shape = line.split("\t")
        for each in [name.replace("{0..127}", str(index)) for index in range(128)] if "{" in name else [name]:
            yield file if file == "codec.pth" else weights_file(NOTES[family]), each, json.loads(shape)


@needs_outside_data
def test_every_listed_tensor_is_loaded_or_skipped_and_only_a_predictor_is_one_kernel(family, monkeypatch):
    meta, rows, taken, as_one_kernel = torch.device("meta"), list(listed_tensors(family)), set(), []

    def open_listed(path, device):
        shapes = {name: shape for file, name, shape in rows if file == path.name}
        return StoredWeights(
            path.name, shapes, lambda name: taken.add(name) or torch.empty(shapes[name], device=meta), meta
        )

    monkeypatch.setattr(StoredWeights, "open", open_listed)
    monkeypatch.setattr(ModelLoader, "finish", lambda *parts: Stages(None, None, 0, False, "not warmed up"))
    monkeypatch.setattr(stack, "is_hopper", lambda *device: True)
    monkeypatch.setattr(stack, "_Launcher", lambda blocks, layers: as_one_kernel.append(len(blocks)))
    checkpoint = find_model(str(NOTES[family]))
    deploy = read_deploy(checkpoint.deploy_file, checkpoint.deploy_schema, None, {"dtype": "bfloat16"}).resolve()
    loader = ModelLoader(NOTES[family], deploy, meta, lambda *progress: None)
    loader.talker.kernels = loader.code2wav.kernels = loader.talker.kernels._replace(whole_stack=stack.whole_stack)
    checkpoint.stages(loader, deploy)
    skipped = {re.sub(r".*\.(?=freqs|causal)|\.linear.*", "", name) for _, name, _ in rows if name not in taken}
    assert skipped == {"qwen3_omni": {"talker.hidden_projection"}, "fish_speech": {"freqs_cis", "causal_mask"}}[family]
    assert as_one_kernel == {"qwen3_omni": [5], "fish_speech": []}[family]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(families.folder_of("fish_speech"), tmp_path / "model")


def test_a_checkpoint_in_one_piece_loads_too(folder):
    shards = [load_file(folder / name) for name in set(read_index(folder / SHARD_INDEX).values())]
    save_file({name: tensor for shard in shards for name, tensor in shard.items()}, folder / "model.safetensors")
    (folder / SHARD_INDEX).unlink()
    case = families.greedy_cases("fish_speech")["instructed"]
    rig = Rig(*harness.load(find_model(str(folder)), dtype="float32", talker={"max_num_seqs": 1}))
    np.testing.assert_array_equal(rig.speak(case.text, **case.settings).codes, case.codes)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("model-00001-of-00002", "model-00002-of-00002", "model-00002-of-00002.safetensors has no tensor"),
        ("model-00001-of-00002", "absent", "cannot read .*absent.safetensors"),
        ("model-00001-of-00002", "../model-00001-of-00002", f"{SHARD_INDEX}: weight_map"),
        ("weight_map", "weights", f"{SHARD_INDEX}: weight_map"),
    ],
)
def test_a_fault_in_the_index_is_named(folder, old, new, message):
    (folder / SHARD_INDEX).write_text((folder / SHARD_INDEX).read_text().replace(old, new))
    with pytest.raises(SetupError, match=message):
        harness.load(find_model(str(folder)))
