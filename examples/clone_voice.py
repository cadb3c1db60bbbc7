"""Speak in the voice of a clip: python examples/clone_voice.py CLIP "Exactly what the clip says." [URL]

The server needs a model that clones: make run MODEL=Qwen/Qwen3-TTS-12Hz-1.7B-Base
"""

import asyncio
import sys
import wave
from pathlib import Path

import talkwire


async def main(clip: str, transcript: str, url: str = "ws://127.0.0.1:8000") -> None:
    voice = {"ref_audio": Path(clip).read_bytes(), "ref_text": transcript}  # `talkwire voices add` stores one instead
    with wave.open("clone.wav", "wb") as wav:
        wav.setparams((1, 2, 24_000, 0, "NONE", ""))
        async with talkwire.connect(url) as client:
            async for chunk in client.speak("I never said this.", **voice):
                wav.writeframes(chunk.data)


asyncio.run(main(*sys.argv[1:])) if len(sys.argv) > 2 else sys.exit(__doc__)
