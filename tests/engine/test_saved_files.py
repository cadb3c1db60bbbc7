"""A deploy file as editors save it and as web pages hand it out."""

import json

import pytest
import yaml

from talkwire_engine.config.merge import read_deploy
from talkwire_engine.errors import SetupError
from talkwire_engine.models.qwen3_tts.config import QwenDeploy

CLEAN = """\
dtype: float32 # exact
stages:
  - stage_id: 0
    max_num_seqs: 3
    subtalker_sampling_params: {temperature: 0.7, top_k: 5}
"""


def talker_of(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_deploy("qwen3_tts.yaml", QwenDeploy, path).resolve().talker


@pytest.mark.parametrize(
    "content",
    [
        *(pytest.param(CLEAN.replace(" ", space), id=ascii(space)) for space in "\u00a0\u202f\u2003\u3000"),
        pytest.param(CLEAN.replace("  ", "\u00a0 "), id="indented by a web page"),
        pytest.param(CLEAN.replace("\n", "\u00a0\r\n\u200b"), id="unseen at the lines' ends"),
        pytest.param(CLEAN.replace(": ", ":\t").replace("\n", "\t\n\t\n"), id="tabs that do not indent"),
        pytest.param(json.dumps(yaml.safe_load(CLEAN), indent="\t"), id="JSON with tabs"),
    ],
)
def test_it_gives_the_same_settings(tmp_path, content):
    talker = talker_of(tmp_path / "mine.yaml", content)
    sampling = talker.subtalker_sampling_params
    assert (talker.dtype, talker.max_num_seqs, sampling.temperature, sampling.top_k) == ("float32", 3, 0.7, 5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("    ", "\t"), "line 4: YAML is indented with spaces, and this line has a tab"),
        (f"{CLEAN}# für uns".encode("cp1252"), "line 6: this is not UTF-8"),
        (f"{CLEAN}stages: [{{stage_id: 1}}]", "line 6 gives 'stages' a second value"),
    ],
)
def test_or_a_message_with_the_line_and_the_cause(tmp_path, content, message):
    with pytest.raises(SetupError, match=f"mine.yaml.* {message}"):
        talker_of(tmp_path / "mine.yaml", content)
