"""Each example, run as its first line says. Whisper listens to what it saves."""

import ast
import subprocess
import sys
import wave
from pathlib import Path

import av
import pytest

from clips import encoded
from servers import PATIENCE_SECONDS, serve_command
from talkwire.check.hearing import plain_words, transcribe

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(example, folder, *arguments):
    command = [sys.executable, EXAMPLES / example, *arguments]
    return subprocess.run(command, cwd=folder, check=True, timeout=PATIENCE_SECONDS, stdout=subprocess.PIPE).stdout


def words_in_wav(path):
    with wave.open(str(path)) as wav:
        return " ".join(plain_words(transcribe(wav.readframes(wav.getnframes()), wav.getframerate())))


@pytest.mark.parametrize("example", ["speak_tokens.py", "pipecat_pipeline.py", "livekit_stream.py", "openai_sdk.py"])
def test_a_reply_is_saved(piper_url, tmp_path, example):
    run(example, tmp_path, piper_url)
    assert "good morning" in (words := words_in_wav(tmp_path / "reply.wav")) and words.endswith("changed")


def test_barge_in_keeps_only_the_words_heard(piper_url, tmp_path):
    cut, answer = ast.literal_eval(run("interrupt.py", tmp_path, piper_url).decode())
    assert cut["content"].startswith("There was once") and "list" not in cut["content"]
    assert answer["content"] == "Sorry, go ahead."
    assert words_in_wav(tmp_path / "interrupted.wav").endswith("go ahead")


def test_a_phone_call(piper_url, tmp_path):
    run("phone_call.py", tmp_path, piper_url)
    with av.open(tmp_path / "call.ulaw", format="mulaw", options={"sample_rate": "8000"}) as file:
        pcm = b"".join(frame.to_ndarray().tobytes() for frame in file.decode(audio=0))
    assert len(pcm) % 320 == 0 and "thank you for calling" in transcribe(pcm, 8000).lower()


def test_a_clone(checkpoints, tmp_path):
    (tmp_path / "ann.flac").write_bytes(encoded("flac", "flac"))
    with serve_command(checkpoints["base"]) as server:
        run("clone_voice.py", tmp_path, "ann.flac", "What the clip says.", server.url)
    with wave.open(str(tmp_path / "clone.wav")) as wav:
        assert wav.getnframes() > 0
