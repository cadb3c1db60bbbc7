"""`talkwire serve` with several real models, and the flags for each."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
from typer.testing import CliRunner

import harness
import ways
from processes import descendants
from servers import PATIENCE_SECONDS, audio_of, serve_command, serving, socket_to, spec_of, until
from talkwire.cli import app
from talkwire.config import DEFAULT_MODEL, Config
from talkwire.service.specs import plan_engines
from talkwire.startup.models import find_models, sharing_gpus
from talkwire_engine.errors import SetupError
from talkwire_engine.models.common import gpu_shares
from talkwire_engine.models.common.gpu_shares import GIB, Card, Need, divide
from talkwire_engine.models.piper import catalogue
from talkwire_engine.models.registry import find_model
from tiny_qwen import clip

BRIEF = {"max_new_tokens": 3, "seed": 1}


@pytest.fixture(scope="module")
def voice_file():
    checkpoint = find_model(DEFAULT_MODEL)
    checkpoint.download_weights(None)
    return checkpoint.path


def copy_of(voice_file, folder, name, **fields):
    """The default voice's network under another name and config."""
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.onnx").symlink_to(voice_file)
    config = json.loads(Path(f"{voice_file}.json").read_text("utf-8")) | fields
    (folder / f"{name}.onnx.json").write_text(json.dumps(config))
    return folder / f"{name}.onnx"


async def test_piper_custom_voice_and_base_speak_together_and_one_may_die(checkpoints):
    custom, base = str(checkpoints["custom"]), str(checkpoints["base"])
    flags = ["--api-server-count", 2, "--max-num-seqs", 4, "--model-args", f"{base} --served-model-name cloner"]
    with serve_command(DEFAULT_MODEL, custom, base, "--device", "cpu", *flags) as server:
        async with httpx.AsyncClient(base_url=server.url, timeout=PATIENCE_SECONDS) as http:

            async def speaker(**settings):
                response = await http.post("/v1/audio/speech", json={"input": "Hi.", **BRIEF, **settings})
                if not response.is_success:
                    return response.status_code
                logged = rf'"request_id": "{response.headers["X-Request-Id"]}".*"model": "(.*?)"'
                await until(lambda: re.search(logged, server.log.read_text()))
                return re.search(logged, server.log.read_text())[1]

            form = {"data": {"name": "ann", "consent": "yes"}, "files": {"audio_sample": clip(1)}}
            (await http.post("/v1/audio/voices", **form)).raise_for_status()
            embedded = {"task_type": "Base", "speaker_embedding": [0.1] * 64}
            asked = [{}, {"model": custom}, {"voice": "ryan"}, {"voice": "ann"}, {"language": "Chinese"}, embedded]
            expected = [DEFAULT_MODEL, custom, custom, "cloner", custom, "cloner"]
            assert [await speaker(**settings) for settings in asked] == expected
            assert await speaker(task_type="Base", voice="ryan") == 400
            # With nothing else to go by, the task type reaches Base, which then asks for a clip.
            refusal = await http.post("/v1/audio/speech", json={"input": "Hi.", "task_type": "Base"})
            assert "this model only clones" in refusal.text

            children = [psutil.Process(pid) for pid, line in descendants(server.pid).items() if "spawn_main" in line]
            engines = [child for child in children if not child.net_connections("tcp")]
            _, customs_engine, _ = sorted(engines, key=lambda child: (child.create_time(), child.pid))
            async with aclosing(ways.native(server.url, "One. Two. Three.")) as piper:
                await anext(piper)
                customs_engine.kill()
                assert await speaker(voice="ryan") == 503
                assert (await http.get("/health")).json() == {"status": "degraded"}
                assert await ways.all_of(piper)
            assert [await speaker(), await speaker(voice="ann")] == [DEFAULT_MODEL, "cloner"]
            await until(lambda: f"the engine of {custom} is running again" in server.log.read_text())
            while await speaker(voice="ryan") != custom:  # each front end attaches by itself
                await asyncio.sleep(0.1)


async def test_voices_of_two_sample_rates_share_an_engine_and_keep_their_own_audio(voice_file, tmp_path):
    slow = copy_of(voice_file, tmp_path, "en_GB-slow-low", audio={"sample_rate": 16_000}, dataset="training")
    specs = [spec_of(find_model(str(path)), path.stem) for path in (voice_file, slow)]
    async with serving(specs) as server, socket_to(server.url) as socket:
        assert len(server.service.engines) == 1
        asked = {"ljspeech": 22_050, "en_US-ljspeech-medium": 22_050, "slow": 16_000}
        for voice, rate in asked.items():
            await socket.send("start", voice, input="Good morning.", voice=voice, seed=1, sample_rate=rate)
        messages = await socket.until_ended(*asked)
    # It is one network, so the samples are the same, but for how much leading silence is kept.
    short, full, slowed = (harness.samples(audio_of(messages, voice))[-12_000:] for voice in asked)
    np.testing.assert_allclose([full, slowed], [short, short], atol=2e-4)
    last_words = {each["id"]: each["words"][-1] for each in messages if each["type"] == "words"}
    lengths = {voice: word["end"] - word["start"] for voice, word in last_words.items()}
    assert lengths["slow"] == pytest.approx(lengths["ljspeech"] * 22_050 / 16_000, abs=0.005)


def test_a_voice_with_several_speakers_lists_them_and_answers_to_its_own_names(voice_file, tmp_path):
    path = copy_of(voice_file, tmp_path, "en_GB-crowd-medium", speaker_id_map={"P1": 0, "p2": 1}, num_speakers=2)
    spec = spec_of(find_model(str(path)))
    info = spec.checkpoint.frontend(spec.layers.resolve()).info
    assert (info.voices, info.default_voice_names) == (["p1", "p2"], ("en_GB-crowd-medium", "crowd"))


def specs_for(model, **flags):
    return find_models(Config.checked({"model": model, **flags}), print)


def test_a_folder_gives_all_its_voices_and_only_engine_keys_part_them(voice_file, tmp_path):
    for place, name in [("voices/deeper", "b"), ("voices", "a"), ("other", "c"), ("other", "d")]:
        (tmp_path / place).mkdir(parents=True, exist_ok=True)
        copy_of(voice_file, tmp_path / place, name)
    slower = {"model": f"{tmp_path}/other/c.onnx", "stage_overrides": '{"0": {"default_sampling_params": {"seed": 1}}}'}
    specs = specs_for([str(tmp_path / "voices"), slower, {"model": f"{tmp_path}/other/d.onnx", "max_num_seqs": 2}])
    assert [spec.names for spec in specs[:2]] == [("piper:a",), ("piper:b",)]
    assert [engine.models for engine in plan_engines(specs)] == [(0, 1, 2), (3,)]
    (tmp_path / "voices/a.onnx.json").rename(tmp_path / "voices/a (1).onnx.json")
    with pytest.raises(SetupError, match=r"a\.onnx\.json"):
        specs_for(str(tmp_path / "voices"))


def test_a_models_own_flags_beat_the_servers(checkpoints, tmp_path):
    (tmp_path / "base.yaml").write_text("stages: [{stage_id: 0, max_model_len: 512}]")
    own = {"model": str(checkpoints["base"]), "max_num_seqs": 3, "deploy_config": tmp_path / "base.yaml"}
    overrides = '{"0": {"max_num_seqs": 7, "max_batch_size": 5}}'
    custom, base = specs_for([str(checkpoints["custom"]), own], stage_overrides=overrides, served_model_name="first")
    talkers = [spec.layers.resolve().talker for spec in (custom, base)]
    assert [(talker.max_num_seqs, talker.max_model_len) for talker in talkers] == [(7, 4096), (3, 512)]
    assert [talker.max_batch_size for talker in talkers] == [5, 5]
    assert (custom.names, base.names) == (("first",), (own["model"],))


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ([DEFAULT_MODEL], "two models are called"),
        (["--stage-overrides", '{"0": {"max_num_seqs": 2}}'], "is for one family"),
        (["--model-args", "kokoro --device cpu"], "must begin with one of"),
        (["--model-args", "ljspeech --port 1"], "--port, which is for the whole server"),
        (["--model-args", "ljspeech --max-num-seqs 0"], "max_num_seqs"),
        (["--model-args", "ljspeech --max-num-seq 1"], "--max-num-seqs"),
        (["--model-args", "ljspeech --max-num-seq 1"], "serve --help' for help"),
        (["~no-such-user/model"], "is not a folder"),
        (["~no-such-user/voice.onnx"], "there is no file"),
        ([str(Path(__file__).parent)], "holds neither a model's config.json nor a Piper voice's"),
        (["--model-args", "ljspeech 'open"], "No closing quotation"),
    ],
)
def test_a_wrong_command_says_why(checkpoints, flags, problem):
    result = CliRunner().invoke(app, ["serve", "--port", "0", DEFAULT_MODEL, str(checkpoints["custom"]), *flags])
    assert result.exit_code and problem in " ".join(result.stderr.split()), result.stderr


def test_a_tilde_means_the_home_folder_inside_a_models_flags(voice_file, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    copy_of(voice_file, tmp_path / "voices", "a")
    (tmp_path / "own.yaml").write_text("was_read: true")
    command = ["serve", "--port", "0", f"{tmp_path}/voices", "--model-args", "~/voices --deploy-config ~/own.yaml"]
    assert "unknown key 'was_read'" in " ".join(CliRunner().invoke(app, command).stderr.split())


def needs_on(free, total, *least, shares=(None, None)):
    card = Card("cuda:0", free * GIB, total * GIB)
    return [Need(name, card, size * GIB, share) for name, size, share in zip("ab", least, shares, strict=False)]


@pytest.mark.parametrize(
    ("needs", "utilization", "gibibytes"),
    [
        (needs_on(80, 80, 6, 8), None, {"a": 35, "b": 37}),  # 8 are kept back, and 58 are split
        (needs_on(30, 80, 6, 8), None, {"a": 12.5, "b": 14.5}),  # beside a chat model
        (needs_on(23, 24, 14, 6), None, {"a": 15, "b": 7}),  # a tight card keeps back only a third of the spare
        (needs_on(80, 80, 6, 8), 0.5, {"a": 19, "b": 21}),
        (needs_on(80, 80, 6, 8, shares=(0.25, None)), None, {"b": 52}),
        (needs_on(80, 80, 6), None, {}),
        (needs_on(80, 80, 6), 0.5, {"a": 40}),
    ],
)
def test_each_model_gets_its_least_and_an_equal_part_of_the_rest(needs, utilization, gibibytes):
    total = needs[0].card.total / GIB
    assert {name: share * total for name, share in divide(needs, utilization).items()} == pytest.approx(gibibytes)


def test_the_shares_reach_the_engines_and_beat_a_share_for_code2wav(checkpoints, monkeypatch):
    monkeypatch.setattr(gpu_shares, "ProcessPoolExecutor", lambda *how: ThreadPoolExecutor())
    card = Card("cuda:0", 80 * GIB, 80 * GIB)
    monkeypatch.setattr(gpu_shares, "measure", lambda models: [Need(name, card, 6 * GIB) for name in models])
    models = [str(checkpoints["custom"]), str(checkpoints["base"])]
    flags = {"gpu_memory_utilization": 0.5, "stage_overrides": '{"1": {"gpu_memory_utilization": 0.3}}'}
    config = Config.checked({"model": models, **flags})
    specs = asyncio.run(sharing_gpus(config, find_models(config, print), lambda *progress: None))
    deploys = [spec.layers.resolve("cuda") for spec in specs]
    shares = [(each.talker.gpu_memory_utilization, each.code2wav.gpu_memory_utilization) for each in deploys]
    assert shares == [(0.25, None)] * 2


def test_models_that_cannot_fit_together_are_named():
    with pytest.raises(SetupError, match=r"has 11\.0 GiB .* a needs 6\.0 GiB, b needs 8\.0 GiB"):
        divide(needs_on(11, 12, 6, 8))
    with pytest.raises(SetupError, match=r"adds up to 1\.2 for a and b"):
        divide(needs_on(80, 80, 6, 8, shares=(0.6, 0.6)))


def test_the_voices_that_can_be_downloaded_are_listed_by_language(monkeypatch, tmp_path):
    def entry(key, language, **more):
        return {"key": key, "language": {"code": key[:5], "name_english": language}, **more}

    index = [entry("de_DE-karl-low", "German", num_speakers=3), entry("en_GB-cori-high", "English")]
    (tmp_path / catalogue.INDEX).write_text(json.dumps({each["key"]: each for each in index}))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda repo, name, **_: tmp_path / name)

    def listed(*language):
        result = CliRunner().invoke(app, ["voices", "available", *language])
        return [line.split()[0] for line in result.stdout.splitlines()] or result.stderr

    assert listed() == ["piper:de_DE-karl-low", "piper:en_GB-cori-high"]
    assert listed("de") == listed("german") == listed("de-DE") == ["piper:de_DE-karl-low"]
    assert "there are voices for: de_DE, en_GB" in listed("en-US")

    def unreachable(*arguments, **options):
        raise OSError("no route to the hub")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    assert "cannot get the list of voices" in listed() and "no route to the hub" in listed()
