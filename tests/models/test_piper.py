"""The default voice, on its real weights."""

import asyncio
import json
import shutil
import subprocess
import wave
from pathlib import Path
from threading import get_ident
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from piper import PhonemeType, PiperVoice, SynthesisConfig
from typer.testing import CliRunner

import harness
import talkwire
from harness import Rig, words_heard
from servers import TALKWIRE, audio_of, serving, socket_to
from servers import talkwire as run_talkwire
from talkwire.check import trials
from talkwire.cli import app
from talkwire.cli.serve import DEFAULT_MODEL
from talkwire_engine.errors import SetupError, TurnError
from talkwire_engine.interface import VoiceSettings
from talkwire_engine.models.piper.phonemes import Phonemes
from talkwire_engine.models.registry import find_model

TEXT = "The morning train is late again. Please wait near the blue door."
KEY_WORDS = {"morning", "train", "late", "wait", "blue", "door"}


@pytest.fixture(scope="module")
def voice_file():
    checkpoint = find_model(DEFAULT_MODEL)
    checkpoint.download_weights(None)
    return checkpoint.path


@pytest.fixture(scope="module")
def piper(voice_file, tmp_path_factory):
    """From a local file."""
    folder = tmp_path_factory.mktemp("voice")
    shutil.copy(voice_file, folder / "mine.onnx")
    shutil.copy(f"{voice_file}.json", folder / "mine.onnx.json")
    return harness.load(find_model(str(folder / "mine.onnx")))


def test_the_two_stages_in_chunks_equal_piper_itself(piper, voice_file):
    text = "Mellow moons roll slowly on, over the hills and far away."
    listener = Rig(*piper).speak(text, verbatim=True, sampling={"noise_scale": 0, "noise_w_scale": 0})
    settings = SynthesisConfig(noise_scale=0, noise_w_scale=0, normalize_audio=False)
    [expected] = PiperVoice.load(voice_file).synthesize(text, settings)
    assert [frames for _, frames in listener.segments[0].chunks][:4] == [20, 20, 40, 80]
    [voice] = piper[1].code2wav.voices.values()
    np.testing.assert_allclose(listener.audio, expected.audio_float_array * voice.gain, atol=1e-4)
    assert 0.3 < np.abs(listener.audio).max() < 0.95


def test_a_seed_repeats_the_speech(piper):
    first, again, other = (Rig(*piper).speak("Good morning.", seed=seed).audio for seed in (1, 1, 2))
    np.testing.assert_allclose(first, again, atol=1e-4)
    assert np.abs(first[:9000] - other[:9000]).max() > 0.05


def test_brackets_and_control_characters_are_not_commands(piper):
    encode = piper[0].encoder(piper[0].prepare(VoiceSettings(), True)).push
    assert encode("a [[big]] \x00dog\x01", True) == encode("a big dog", True)


@pytest.mark.parametrize("settings", [{"instructions": "Softly"}, {"language": "French"}, {"sampling": {"top_k": 1}}])
def test_settings_that_cannot_take_effect_are_refused(piper, settings):
    with pytest.raises(TurnError, match=next(iter(settings))):
        Rig(*piper).open("Hi", **settings)


async def test_words_sent_one_by_one_give_audio_before_the_end_and_whisper_hears_them(piper_url):
    async with socket_to(piper_url) as socket:
        await socket.send("start", "a", seed=1, word_timestamps=False)
        for word in TEXT.split():
            await socket.send("text", "a", text=f"{word} ")
        first = await socket.receive()
        assert first["type"] == "audio"
        await socket.send("end", "a")
        messages = [first, *await socket.until_ended("a")]
    assert set(words_heard(audio_of(messages, "a"))) >= KEY_WORDS


async def test_turns_at_the_same_time_equal_their_solo_runs(piper_url):
    texts = ["One red apple.", "Two green pears.", "Three ripe plums."]
    async with talkwire.connect(piper_url) as client:

        async def speak(text):
            return harness.samples(b"".join([chunk.data async for chunk in client.speak(text, seed=4)]))

        for text, audio in zip(texts, await asyncio.gather(*map(speak, texts)), strict=True):
            np.testing.assert_allclose(audio, await speak(text), atol=2e-4)


def test_a_telephone_rate_over_http(piper_url):
    body = {"input": TEXT, "seed": 1, "sample_rate": 8000, "response_format": "pcm", "stream": True}
    assert (
        set(words_heard(httpx.post(f"{piper_url}/v1/audio/speech", json=body, timeout=120).content, 8000)) >= KEY_WORDS
    )


def test_say_saves_a_file(piper_url, tmp_path):
    path = tmp_path / "out.wav"
    assert run_talkwire("say", TEXT, "--url", piper_url, "--seed", 1, "-o", path).returncode == 0
    with wave.open(str(path)) as wav:
        assert set(words_heard(wav.readframes(wav.getnframes()), wav.getframerate())) >= KEY_WORDS
    saved = path.read_bytes()
    refused = run_talkwire("say", TEXT, "--url", piper_url, "--voice", "nobody", "-o", path)
    assert (refused.returncode, "unknown voice" in refused.stderr, path.read_bytes()) == (1, True, saved)


def test_say_speaks_a_pipe_as_it_fills(piper_url):
    command = [*TALKWIRE, "say", "--url", piper_url, "-o", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as say:
        say.stdin.write("First, the café. ".encode()[:-3])  # cut inside a character
        say.stdin.write("First, the café. ".encode()[-3:])
        assert say.stdout.read(2)
        rest, _ = say.communicate(b"Then the rest of it, which takes a good while longer to say.", timeout=120)
    assert say.returncode == 0
    assert len(rest) > 3 * 48_000


@pytest.mark.parametrize("protocol", ["http", "ws"])
def test_bench(piper_url, tmp_path, protocol):
    options = "--max-concurrency 1 2 --request-rate 4 --duration 0.2 --num-prompts 3 --num-warmups 1".split()
    saved = tmp_path / "results.json"
    result = run_talkwire(
        "bench", "--url", piper_url, "--protocol", protocol, "--text", "Hi there.", *options, "-o", saved
    )
    assert "TTFP ms, p95" in result.stdout
    results = json.loads(saved.read_text())
    assert [(each.get("concurrency"), each["completed"], each["failed"]) for each in results] == [
        (1, 3, 0),
        (2, 3, 0),
        (None, 1, 0),
    ]
    assert all(0 < each["median_ttfp_ms"] <= each["median_e2e_ms"] for each in results)


@pytest.mark.slow
def test_check_passes_a_real_voice(tmp_path):
    good = run_talkwire("check", "-o", tmp_path / "good")
    assert (good.returncode, len(list(tmp_path.glob("good/*.wav")))) == (0, 7), good.stderr
    summary = good.stderr.partition("to paste into a bug report")[2]
    assert all(part in summary for part in ("Python 3.", "onnxruntime 1.", "on the CPU", "Word error rate, long"))


@pytest.mark.slow
def test_check_fails_noise(checkpoints, tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "TRIALS", [trial._replace(texts=trial.texts[:1]) for trial in trials.TRIALS[::3]])
    (tmp_path / "brief.yaml").write_text("stages: [{stage_id: 0, default_sampling_params: {max_tokens: 80}}]")
    arguments = [checkpoints["design"], "-o", tmp_path, "--deploy-config", tmp_path / "brief.yaml"]
    bad = CliRunner().invoke(app, ["check", *map(str, arguments)])
    assert (bad.exit_code, "FAILED" in bad.stderr, (tmp_path / "chinese-1.wav").exists()) == (1, True, True), bad.stderr


def voice_with(voice_file, folder, **fields):
    """The default voice's network under a changed config."""
    config = json.loads(Path(f"{voice_file}.json").read_text("utf-8")) | fields
    (folder / "other.onnx").symlink_to(voice_file)
    (folder / "other.onnx.json").write_text(json.dumps(config))
    return find_model(str(folder / "other.onnx"))


def test_a_config_with_pythons_name_for_its_phoneme_type_loads(voice_file, tmp_path):
    assert Rig(*harness.load(voice_with(voice_file, tmp_path, phoneme_type="PhonemeType.ESPEAK"))).speak("Hi.").pcm


@pytest.mark.parametrize(("phoneme_type", "extra"), [("pinyin", "zh"), ("japanese", "ja"), ("thai", "th")])
def test_a_missing_phonemiser_names_its_extra_before_the_download(voice_file, tmp_path, phoneme_type, extra):
    with pytest.raises(SetupError, match=rf"pip install 'piper-tts\[{extra}\]'"):
        voice_with(voice_file, tmp_path, phoneme_type=phoneme_type).download_weights(None)


def test_words_are_found_among_ids_that_are_padded_by_syllable():
    def to_ids(phonemes):  # a start, a pad after each tone, and an end
        return [1, *(id for phoneme in phonemes for id in ([5, 0] if phoneme.isdigit() else [5])), 2]

    phonemes = ["n", "i", "3", "h", "ao", "3"]
    config = SimpleNamespace(phoneme_type=PhonemeType.PINYIN, phoneme_id_map=dict.fromkeys(phonemes))
    encoder = Phonemes(SimpleNamespace(config=config, phonemize=lambda text: [phonemes], phonemes_to_ids=to_ids))
    assert len(encoder.push("你好", True)) == 10
    assert encoder.locate(["你", "好"]) == [(1, 5), (5, 9)]


@pytest.mark.parametrize(
    ("fields", "text"),
    [({"phoneme_type": "hebrew"}, "שלום לכולם בבית"), ({"espeak": {"voice": "ar"}}, "مرحبا بكم جميعا")],
    ids=["hebrew", "arabic"],
)
async def test_a_phonemisers_network_runs_once_and_off_the_event_loop(voice_file, tmp_path, monkeypatch, fields, text):
    threads, phonemize = [], PiperVoice.phonemize
    async with serving(voice_with(voice_file, tmp_path, **fields)) as server, socket_to(server.url) as socket:
        monkeypatch.setattr(PiperVoice, "phonemize", lambda *call: threads.append(get_ident()) or phonemize(*call))
        await socket.send("start", "a", input=text)
        messages = await socket.until_ended("a")
    words = [word for message in messages if message["type"] == "words" for word in message["words"]]
    assert [word["text"] for word in words if word["end"] > word["start"]] == text.split()
    assert len(threads) == 1 and get_ident() not in threads
