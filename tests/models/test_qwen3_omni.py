"""What is particular to Qwen3-Omni's talker. test_sharded_models.py compares it with its reference."""

import json

import numpy as np
import pytest

import families
from harness import Rig, samples
from mock_chat import mock_chat
from servers import audio_of, serving, socket_to
from talkwire.chat.model import connect_chat
from talkwire_engine.config.merge import read_deploy, read_stage_overrides
from talkwire_engine.errors import SetupError, TurnError
from talkwire_engine.models.qwen3_omni.config import OmniDeploy
from talkwire_engine.models.registry import find_model

CASES = families.greedy_cases("qwen3_omni")


@pytest.fixture
def rig():
    return Rig(*families.loaded("qwen3_omni"))


def test_it_speaks_on_the_first_word_and_then_waits_for_text(rig):
    case = CASES["plain"]
    listener = rig.open(**case.settings)
    rig.trickle(listener, ["The sun "], 0.1, end=False)
    assert listener.pcm and 1 <= len(listener.codes) <= 2
    rig.trickle(listener, case.text.removeprefix("The sun "), 0.01)
    np.testing.assert_array_equal(listener.codes, case.codes)


async def test_any_chat_model_writes_the_reply(rig):
    settings = CASES["one token"].settings
    checkpoint = find_model(str(families.folder_of("qwen3_omni")))
    with mock_chat() as upstream:
        async with (
            connect_chat(upstream.url, None, None, direct=True) as chat,
            serving(checkpoint, options={"chat": chat}, dtype="float32", talker={"max_num_seqs": 1}) as server,
            socket_to(server.url) as socket,
        ):
            await socket.send("chat", "a", messages=[{"role": "user", "content": "Go."}], **settings)
            heard = samples(audio_of(await socket.until_ended("a"), "a"))
    np.testing.assert_allclose(heard, rig.speak("You said: Go.", **settings).audio, atol=1e-4)


def test_the_users_message_comes_from_the_deploy_file():
    case = CASES["instructed"]
    settings = dict(case.settings)
    rig = Rig(*families.load("qwen3_omni", {"user_message": settings.pop("instructions")}))
    np.testing.assert_array_equal(rig.speak(case.text, **settings).codes, case.codes)


@pytest.mark.parametrize("settings", [{"non_streaming_mode": True}, {"voice": "ryan"}, {"ref_text": "Go."}], ids=str)
def test_a_setting_that_cannot_take_effect_is_refused(rig, settings):
    with pytest.raises(TurnError) as refusal:
        rig.open("Go.", **settings)
    assert refusal.value.param in settings


def overridden(stages):
    return read_deploy("qwen3_omni.yaml", OmniDeploy, None, read_stage_overrides(json.dumps(stages)))


def test_its_stages_have_vllm_omnis_numbers():
    layers = overridden({0: {"max_num_seqs": 1, "any_key": 1}, 1: {"max_num_seqs": 7}, 2: {"enforce_eager": True}})
    deploy = layers.resolve()
    assert (deploy.talker.max_num_seqs, deploy.talker.enforce_eager, deploy.code2wav.enforce_eager) == (7, False, True)
    assert layers.ignored == ["stage 0 (the thinker, which is not served)"]
    with pytest.raises(SetupError, match="stage 1: max_num_seqs"):
        overridden({1: {"max_num_seqs": 0}}).resolve()
    with pytest.raises(SetupError, match=r"1 \(the talker\) or 2 \(code2wav\)"):
        overridden({3: {}})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"enable_audio_output": False, "talker_config": None}, "has no talker"),
        ({"talker_config": {}}, "'text_config' is missing"),
        ({"code2wav_config": 3}, "not that of Qwen3-Omni"),
    ],
)
def test_a_config_with_no_usable_talker_is_refused(tmp_path, change, message):
    config = json.loads((families.folder_of("qwen3_omni") / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(SetupError, match=message):
        find_model(str(tmp_path))
