"""Speak text as an LLM writes it, and save the result: python examples/speak_tokens.py [URL]"""

import asyncio
import sys
import time
import wave
from collections.abc import AsyncIterator

import talkwire


async def llm_tokens() -> AsyncIterator[str]:
    """Stands in for your model's stream."""
    for word in "Good morning. Your first meeting is at nine, and the room has changed.".split():
        await asyncio.sleep(1 / 30)
        yield f" {word}"


async def main(url: str = "ws://127.0.0.1:8000") -> None:
    with wave.open("reply.wav", "wb") as wav:
        wav.setparams((1, 2, 24_000, 0, "NONE", ""))
        async with talkwire.connect(url) as client:
            began = time.monotonic()
            async for chunk in client.speak(llm_tokens()):
                print(f"{time.monotonic() - began:.2f} s: {len(chunk.data) / 2 / chunk.sample_rate:.2f} s of audio")
                wav.writeframes(chunk.data)


asyncio.run(main(*sys.argv[1:]))
