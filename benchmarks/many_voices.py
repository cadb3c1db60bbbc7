"""Serves three Piper voices from one server, and compares their audio and memory with a server for each. For Linux.

    python benchmarks/many_voices.py

It downloads the voices and `openai/whisper-base`, and exits with 1 if a check fails.
"""

import asyncio
import sys

import numpy as np

import talkwire
from processes import resident_mib, started
from talkwire.check.hearing import plain_words, transcribe

VOICES = ("en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high")
TEXT = "The morning train is late again. Please wait near the blue door."
KEY_WORDS = {"morning", "train", "late", "wait", "blue", "door"}
SAMPLE_RATE = 22_050
MAX_DIFFERENCE = 2  # of 32,767: where the chunks are cut moves the last bit
MAX_MEMORY_RATIO = 1.6


async def speak_at_once(url: str, voices: tuple[str, ...]) -> list[bytes]:
    """All the turns share one socket."""
    async with talkwire.connect(url) as client:

        async def speak(voice: str) -> bytes:
            turn = client.speak(TEXT, voice=voice, seed=1, sample_rate=SAMPLE_RATE)
            return b"".join([chunk.data async for chunk in turn])

        return await asyncio.gather(*map(speak, voices))


def served(*voices: str) -> tuple[list[bytes], float]:
    """Return each voice's audio from one server, and that server's memory afterwards. Speed is not judged."""
    models = [f"piper:{voice}" for voice in voices]
    with started(*models, "--min-turns", "3") as server:
        return asyncio.run(speak_at_once(server.url, voices)), resident_mib(server.process.pid)


def main() -> None:
    together, mib_together = served(*VOICES)
    apart = [served(voice) for voice in VOICES]
    passed = True
    for voice, audio, ([own_audio], mib) in zip(VOICES, together, apart, strict=True):
        difference = np.inf
        if len(audio) == len(own_audio):
            difference = np.abs(np.frombuffer(audio, "<i2").astype(int) - np.frombuffer(own_audio, "<i2")).max()
        heard = transcribe(audio, SAMPLE_RATE)
        print(f"{voice}: {mib:.0f} MiB alone; samples differ by at most {difference}; Whisper heard {heard!r}")
        passed &= bool(difference <= MAX_DIFFERENCE) and set(plain_words(heard)) >= KEY_WORDS
    ratio = mib_together / apart[0][1]
    print(f"Together they take {mib_together:.0f} MiB, which is {ratio:.2f} times the first alone.")
    sys.exit(0 if passed and ratio <= MAX_MEMORY_RATIO else 1)


if __name__ == "__main__":
    main()
