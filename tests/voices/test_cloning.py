"""Cloning with a tiny Base model, and the voice library."""

import asyncio
import hashlib
import io
import itertools
import json
import threading
import wave
import zipfile

import httpx
import numpy as np
import pytest
import torch

import harness
import talkwire
from cases import ORACLE, needs_outside_data
from clips import decoded, encoded, web_server
from harness import Rig, samples
from servers import audio_of, data_uri, serve_command, serving, socket_to
from servers import talkwire as run_talkwire
from talkwire.voices.library import Library
from talkwire_engine.models.qwen3_tts import Qwen3TTS
from talkwire_engine.models.qwen3_tts.cloner import QwenCloner
from tiny_qwen import clip

CLIP = clip(1.5)
SHORT = {"input": "The sun.", "seed": 1, "max_new_tokens": 3, "response_format": "pcm"}


@pytest.fixture
async def base(checkpoints, tmp_path):
    model, library = Qwen3TTS(checkpoints["base"]), {"library": Library(tmp_path / "voices")}
    async with serving(
        model, options=library, dtype="float32", talker={"max_num_seqs": 8, "max_cached_voices": 2}
    ) as server:
        yield server


@pytest.fixture
def studied(monkeypatch):
    """The cloner, and the name of each clip that it is asked to study."""
    calls, encode_clip = [], QwenCloner.encode_clip
    monkeypatch.setattr(QwenCloner, "encode_clip", lambda self, *given: calls.append(self) or encode_clip(self, *given))
    return calls


async def audio(server, **settings):
    response = await server.speech(**SHORT | settings)
    assert response.status_code == 200, response.text
    return samples(response.content)


def same(one, other):
    return one.shape == other.shape and np.allclose(one, other, atol=1e-4)


def upload(http, name, data=CLIP, **fields):
    files = {"audio_sample": ("a.wav", data, "audio/wav")} if data else None
    return http.post("/v1/audio/voices", data={"name": name, "consent": "yes", **fields}, files=files)


@needs_outside_data
@pytest.mark.parametrize("name", ["ref_short", "ref_long"])
def test_the_encoders_match_upstream(name):
    cloner = harness.load(Qwen3TTS(ORACLE / "base"), dtype="float32", talker={"max_num_seqs": 1})[1].cloner
    given = decoded((ORACLE / f"{name}.wav").read_bytes(), verbatim=True)
    given = torch.tensor(given, device="cuda" if torch.cuda.is_available() else "cpu")
    codec, speaker = np.load(ORACLE / f"cases/encode_{name}.npz"), np.load(ORACLE / f"cases/speaker_{name}.npz")
    assert cloner.codec_encoder(given).tolist() == codec["codes"].tolist()
    np.testing.assert_allclose(cloner.codec_encoder.latents(given).cpu(), codec["latent"], atol=1e-4)
    np.testing.assert_allclose(cloner.speaker_encoder.mel(given).cpu(), speaker["mel"], atol=1e-4)
    np.testing.assert_allclose(cloner.speaker_encoder(given).cpu(), speaker["embedding"], atol=1e-4)


def test_growing_text_does_not_wait_for_a_clips_worth_of_tokens(checkpoints):
    rig = Rig(*harness.load(Qwen3TTS(checkpoints["base"]), talker={"max_num_seqs": 2}))
    for settings, needed in [({"x_vector_only_mode": True}, "The sun"), ({"ref_text": "A day."}, "The sun, and")]:
        listener = rig.open(ref_audio=clip(8), max_new_tokens=2, **settings)
        first, *rest = needed.split()
        rig.trickle(listener, [first, *(f" {word}" for word in rest)], 1 / 30, end=False)
        assert listener.pcm


async def test_eight_staggered_clips_each_equal_their_solo_run(base):
    modes = itertools.cycle(
        [{"ref_text": "It is a day."}, {"x_vector_only_mode": True}, {"ref_text": "Go.", "non_streaming_mode": True}]
    )
    requests = [
        {"ref_audio": data_uri(clip(1 + number / 3, 150 + 40 * number)), "max_new_tokens": 10, **mode}
        for number, mode in zip(range(8), modes, strict=False)
    ]

    async def after(seconds, request):
        await asyncio.sleep(seconds)
        return await audio(base, **request)

    together = await asyncio.gather(*(after(0.02 * number, request) for number, request in enumerate(requests)))
    assert all([same(await audio(base, **request), each) for request, each in zip(requests, together, strict=True)])
    assert not any(same(one, other) for one, other in itertools.combinations(together, 2))


async def test_a_clip_is_encoded_once_by_content_and_the_cache_is_bounded(base, studied):
    icl = {"ref_text": "A day."}
    await asyncio.gather(*(audio(base, ref_audio=data_uri(CLIP), **icl) for _ in range(3)))
    await upload(base.http, "ann", **icl)
    await audio(base, voice="ann")
    assert len(studied) == 1
    for pitch in (300, 400, 500):
        await audio(base, ref_audio=data_uri(clip(1, pitch)), **icl)
    await audio(base, voice="ann")
    assert len(studied) == 5
    assert len(studied[0]._clips) <= 3  # the last may still be on its way out


async def test_the_cache_is_no_larger_than_the_engine_has_room_for(checkpoints, studied, monkeypatch):
    load = Qwen3TTS.load
    monkeypatch.setattr(Qwen3TTS, "load", lambda *given: load(*given)._replace(max_cached_clips=1))
    async with serving(Qwen3TTS(checkpoints["base"]), dtype="float32", talker={"max_num_seqs": 2}) as server:
        studied.clear()  # of the warm-up
        for pitch in (300, 400, 500, 300):
            await audio(server, ref_audio=data_uri(clip(1, pitch)), ref_text="A day.")
    assert len(studied) == 4


async def test_a_listener_keeps_a_stored_voice_that_was_already_encoded_until_its_turn_ends(base, studied):
    async def crowd_out():
        for pitch in (300, 400, 500):
            await audio(base, ref_audio=data_uri(clip(1, pitch)), ref_text="A day.")

    await upload(base.http, "ann", ref_text="A day.")
    whole = await audio(base, voice="ann")
    async with socket_to(base.url) as socket:
        await socket.send("start", "a", voice="ann", seed=1, max_new_tokens=3)
        await socket.send("start", "later", voice="ann", input="Hi", max_new_tokens=1)
        await socket.until_ended("later")
        await crowd_out()
        await socket.send("text", "a", text=SHORT["input"])
        await socket.send("end", "a")
        assert same(samples(audio_of(await socket.until_ended("a"), "a")), whole)
    assert len(studied) == 1 + 3
    await crowd_out()
    before = len(studied)
    assert same(await audio(base, voice="ann", stream=True), whole)
    assert len(studied) == before + 1


async def test_a_slow_clip_holds_up_nobody_else(base, monkeypatch):
    await audio(base, ref_audio=data_uri(CLIP), x_vector_only_mode=True)
    go_on, encode_clip = threading.Event(), QwenCloner.encode_clip
    monkeypatch.setattr(QwenCloner, "encode_clip", lambda *given: go_on.wait(120) and encode_clip(*given))
    async with socket_to(base.url) as socket:
        await socket.send("start", "slow", ref_audio=clip(2), x_vector_only_mode=True, max_new_tokens=2)
        await socket.send("text", "slow", text="Text waits for its clip.")
        await socket.send("end", "slow")
        await socket.send("start", "quick", ref_audio=CLIP, x_vector_only_mode=True, input="Hi", max_new_tokens=2)
        assert {message["id"] for message in await socket.until_ended("quick")} == {"quick"}
        go_on.set()
        assert (await socket.until_ended("slow"))[-1]["reason"] == "length"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "only clones"),
        ({"voice": "../decoy"}, "unknown voice"),
        ({"ref_audio": data_uri(CLIP)}, "needs its transcript"),
        ({"ref_audio": data_uri(clip(0.2)), "ref_text": "A", "stream": True}, "too short"),
        ({"ref_audio": data_uri(CLIP), "ref_text": "A", "instructions": "Sad"}, "instructions cannot take effect"),
        ({"ref_audio": data_uri(CLIP), "ref_text": "A", "task_type": "CustomVoice"}, "this is a Base model"),
        ({"ref_audio": data_uri(CLIP), "speaker_embedding": [0.1] * 64}, "not both"),
        ({"speaker_embedding": [0.1] * 3}, "takes 64"),
        ({"ref_text": "A", "references": [{"audio_path": "data:,", "text": "B"}]}, "the two differ"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_request_to_clone(base, settings, message):
    response = await base.speech(**SHORT | settings)
    assert (response.status_code, message in response.json()["error"]["message"]) == (400, True), response.text


async def test_the_library(base, tmp_path):
    stored = (await upload(base.http, "Ann Lee", ref_text="A day.", speaker_description="Calm")).json()["voice"]
    assert (
        stored.items()
        >= {"name": "Ann Lee", "consent": "yes", "file_size": len(CLIP), "mime_type": "audio/wav"}.items()
    )
    assert (await base.http.get("/v1/audio/voices")).json() == {
        "voices": ["Ann Lee", "default"],
        "voice_details": [{"name": "Ann Lee", "model": "test", "languages": ["chinese", "english"]}],
        "uploaded_voices": [stored],
        "damaged": [],
    }
    first = await audio(base, voice="ann lee")
    assert same(first, await audio(base, references=[{"audio_path": data_uri(CLIP), "text": "A day."}]))
    [path] = (tmp_path / "voices").glob("[!.]*")
    with zipfile.ZipFile(path) as archive:
        assert (archive.read("clip"), json.loads(archive.read("voice.json"))["format"]) == (CLIP, 1)

    other = encoded("webm", "libopus")
    await upload(base.http, "ANN LEE", other)  # a new clip under the old name, with no transcript
    assert same(
        await audio(base, voice="Ann Lee"), await audio(base, ref_audio=data_uri(other), x_vector_only_mode=True)
    )
    async with talkwire.connect(base.url) as client:
        assert client.info["voices"] == ["ANN LEE"]
    assert [(await base.http.delete("/v1/audio/voices/ann lee")).status_code for _ in range(2)] == [200, 404]
    assert (await base.speech(**SHORT, voice="Ann Lee")).status_code == 400


async def test_an_embedding_can_be_given_or_stored(base):
    embedding = np.random.default_rng(0).standard_normal(64).tolist()
    stored = (await upload(base.http, "vec", None, speaker_embedding=json.dumps(embedding))).json()["voice"]
    assert (stored["embedding_source"], stored["embedding_dim"]) == ("direct", 64)
    assert same(await audio(base, voice="vec"), await audio(base, speaker_embedding=embedding))
    assert not same(await audio(base, voice="vec"), await audio(base, speaker_embedding=embedding[::-1]))


async def test_a_bad_upload_stores_nothing_and_loses_nothing(base, tmp_path):
    await upload(base.http, "ann")
    before = await audio(base, voice="ann")
    for name, data, fields in [
        ("../decoy", CLIP, {}),
        ("Default", CLIP, {}),
        ("ann", b"not audio", {}),
        ("ann", None, {}),
        ("ann", CLIP, {"consent": " "}),
        ("ann", None, {"speaker_embedding": "[1, NaN]"}),
    ]:
        assert (await upload(base.http, name, data, **fields)).status_code == 400, name
    assert len(list(tmp_path.glob("**/[!.]*.*"))) == 1
    assert same(before, await audio(base, voice="ann"))


async def test_a_damaged_entry_is_reported_and_hides_no_other(base, tmp_path):
    for name in ("ann", "bob"):
        await upload(base.http, name)
    [path] = (tmp_path / "voices").glob("ann-*")
    path.write_bytes(path.read_bytes()[:1000])
    listing = (await base.http.get("/v1/audio/voices")).json()
    assert (listing["voices"], [path.name in each for each in listing["damaged"]]) == (["bob", "default"], [True])
    assert "is damaged" in (await base.speech(**SHORT, voice="ann")).text
    assert (await base.http.delete("/v1/audio/voices/ann")).status_code == 200


async def test_a_model_that_does_not_clone_says_so(server):
    assert "built-in" in (await upload(server.http, "Plain")).text
    assert "does not clone" in (await upload(server.http, "ann")).text


def test_a_vllm_omni_command_line_and_request_and_the_commands(checkpoints, tmp_path):
    folder, path = str(checkpoints["base"]), tmp_path / "ann.wav"
    path.write_bytes(CLIP)
    limits = json.dumps(
        {"0": {"max_num_seqs": 4, "default_sampling_params": {"max_tokens": 40}}, "1": {"devices": "1"}}
    )
    flags = (
        f"--omni --trust-remote-code --init-timeout 5 --task-type Base --allowed_local_media_path={tmp_path}".split()
    )
    flags += [
        "--allowed-media-domains",
        "127.0.0.1",
        "a.test",
        "--served-model-name",
        folder,
        "tts",
        "--stage-overrides",
        limits,
    ]
    with web_server({"/a.wav": CLIP}) as (clips, _), serve_command(folder, *flags) as server:
        assert "stage 1 on devices 1" in server.log.read_text()
        for model, source in [(folder, f"{clips}/a.wav"), ("tts", path.as_uri())]:
            body = {"model": model, "input": "Hello.", "task_type": "Base", "voice": "clone", "ref_audio": source}
            response = httpx.post(
                f"{server.url}/v1/audio/speech",
                json=body | {"ref_text": "A day.", "response_format": "wav"},
                timeout=120,
            )
            with wave.open(io.BytesIO(response.content)) as wav:
                assert 0 < wav.getnframes() <= 40 * 1920
            assert response.headers["x-vllm-omni-input-audio-tokens"] == "23"

        def run(*arguments):
            result = run_talkwire(*arguments, "--url", server.url)
            assert result.returncode == 0, result.stderr
            return result.stdout

        run("voices", "add", "Ann", path, "--consent", "yes", "--ref-text", "A day.")
        assert run("voices", "list").split() == ["Ann", "default"]
        run("say", "Hi.", "--ref-audio", path, "--ref-text", "A day.", "-o", tmp_path / "hi.mp3")
        run("voices", "remove", "ann")
        assert "no stored voice" in run_talkwire("voices", "remove", "ann", "--url", server.url).stderr

        theirs = f"--host 127.0.0.1 --port {server.url.rpartition(':')[2]} --task-type Base --ref-audio {clips}/a.wav"
        theirs += f" --ref-text Go. --num-prompts 2 --max-concurrency 2 --config-name mine --result-dir {tmp_path}/out"
        assert run_talkwire("bench", *theirs.split(), "--frames", 3).returncode == 0
    [result] = json.loads(next(tmp_path.glob("out/bench_mine_*.json")).read_text())
    keys = "config_name concurrency num_prompts completed failed duration_s std_ttfp_ms p90_e2e_ms std_rtf p99_rtf"
    assert result.keys() >= {*keys.split(), "mean_audio_duration_s", "total_audio_duration_s", "audio_throughput"}
    assert result["per_request"][0].keys() >= {"ttfp_ms", "e2e_ms", "rtf", "audio_duration_s", "prompt"}


async def test_a_server_killed_during_uploads_keeps_every_voice_that_it_acknowledged(checkpoints, tmp_path):
    arguments, acknowledged = (checkpoints["base"], "--voices-dir", tmp_path), {}
    clips = [encoded("wav", "pcm_f32le", seconds=4 + number) for number in range(3)]  # large, so that writes take time

    async def keep_uploading(worker):
        for count in range(100):
            name, data = f"voice {worker} {count}", clips[count % 3]
            assert (await upload(http, name, data)).status_code == 200
            acknowledged[name] = data
            if len(acknowledged) == 25:
                server.kill()

    with serve_command(*arguments) as server:
        async with httpx.AsyncClient(base_url=server.url, timeout=120) as http:
            endings = await asyncio.gather(*map(keep_uploading, range(6)), return_exceptions=True)
    assert all(isinstance(ending, httpx.TransportError) for ending in endings), endings
    with serve_command(*arguments) as server:
        listing = httpx.get(f"{server.url}/v1/audio/voices").json()
        assert httpx.post(
            f"{server.url}/v1/audio/speech", json=SHORT | {"voice": [*acknowledged][-1]}, timeout=120
        ).is_success
    assert (listing["damaged"], set(listing["voices"]) >= acknowledged.keys()) == ([], True)
    library = Library(tmp_path)
    assert all(library.clip(library.get(name)) == data for name, data in acknowledged.items())


def test_a_voice_stored_in_format_1_opens(tmp_path):
    """Written out by hand, so that a change to the format or to the file's name cannot pass unseen."""
    fields = {"format": 1, "name": "Ann Lee", "consent": "By mail", "created_at": 1, "ref_text": "A day."}
    fields |= {"clip_sha256": hashlib.sha256(CLIP).hexdigest(), "file_size": len(CLIP), "mime_type": "audio/wav"}
    with zipfile.ZipFile(tmp_path / f"annlee-{hashlib.sha256(b'ann lee').hexdigest()[:16]}.voice", "w") as archive:
        archive.writestr("voice.json", json.dumps(fields))
        archive.writestr("clip", CLIP)
    voice = Library(tmp_path).get("ANN LEE")
    assert (voice.model_dump(exclude_none=True), Library(tmp_path).clip(voice)) == (fields, CLIP)
