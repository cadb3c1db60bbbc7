"""Each example, run as its first line says. Whisper listens to what it saves."""

import ast
import base64
import io
import json
import subprocess
import sys
import wave
from pathlib import Path

import av
import pytest
from websockets.sync.client import connect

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


class Twilio:
    """Stands in for Twilio's side of a call, by its documentation. It plays only when the test says so."""

    def __init__(self, socket):
        self._socket = socket
        self.send("connected")
        self.send("start", start={"streamSid": "MZ1", "callSid": "CA1", "customParameters": {}})

    def send(self, event, **fields):
        self._socket.send(json.dumps({"event": event, "streamSid": "MZ1", **fields}))

    def receive(self):
        message = json.loads(self._socket.recv(PATIENCE_SECONDS))
        assert message["streamSid"] == "MZ1"
        return message

    def play(self, words):
        """Plays up to the mark of so many words, and returns what Whisper hears."""
        mulaw = b""
        while words:
            if (message := self.receive())["event"] == "mark":
                self.send("mark", mark=message["mark"])
                words -= 1
            else:
                mulaw += base64.b64decode(message["media"]["payload"])
        with av.open(io.BytesIO(mulaw), format="mulaw", options={"sample_rate": "8000"}) as file:
            pcm = b"".join(frame.to_ndarray().tobytes() for frame in file.decode(audio=0))
        return plain_words(transcribe(pcm, 8000))

    def hear_caller(self, mulaw_byte, seconds):
        for _ in range(round(50 * seconds)):
            self.send("media", media={"track": "inbound", "payload": base64.b64encode(mulaw_byte * 160).decode()})

    def wait_for_clear(self):
        while (message := self.receive())["event"] != "clear":
            if message["event"] == "mark":
                yield message["mark"]


def test_a_phone_call_is_interrupted_and_keeps_only_the_words_heard(piper_url):
    command = [sys.executable, EXAMPLES / "phone_call.py", piper_url, "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as bridge:
        try:
            with connect(bridge.stdout.readline().split()[-1], max_queue=None) as socket:
                twilio = Twilio(socket)
                twilio.hear_caller(b"\xff", 1)  # silence interrupts nothing
                assert twilio.play(words=7)[:4] == ["thank", "you", "for", "calling"]
                twilio.hear_caller(b"\x90", 0.3)
                for unplayed in list(twilio.wait_for_clear()):  # Twilio echoes these too
                    twilio.send("mark", mark=unplayed)
                twilio.hear_caller(b"\xff", 1)
                assert twilio.play(words=3)[-2:] == ["go", "ahead"]
                twilio.send("stop")
                history = json.loads(bridge.stdout.readline().partition(": ")[2])
        finally:
            bridge.terminate()
    assert history == ["Thank you for calling the harbour office,", "Sorry, go ahead."]


def test_a_clone(checkpoints, tmp_path):
    (tmp_path / "ann.flac").write_bytes(encoded("flac", "flac"))
    with serve_command(checkpoints["base"]) as server:
        run("clone_voice.py", tmp_path, "ann.flac", "What the clip says.", server.url)
    with wave.open(str(tmp_path / "clone.wav")) as wav:
        assert wav.getnframes() > 0
