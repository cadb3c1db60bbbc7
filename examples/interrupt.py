"""Stop a reply part-way and begin another on the same connection: python examples/interrupt.py [URL]"""

import asyncio
import sys
import wave

import talkwire

STORY = "There was once a lighthouse keeper who kept a list of every ship that passed. " * 10


async def main(url: str = "ws://127.0.0.1:8000") -> None:
    with wave.open("interrupted.wav", "wb") as wav:
        wav.setparams((1, 2, 24_000, 0, "NONE", ""))
        async with talkwire.connect(url) as client:
            async for chunk in client.speak(STORY):
                wav.writeframes(chunk.data)
                if wav.getnframes() > 24_000:  # say the user starts to talk after a second
                    break  # this cancels the turn; none of its audio reaches the next loop
            async for chunk in client.speak("Sorry, go ahead."):
                wav.writeframes(chunk.data)


asyncio.run(main(*sys.argv[1:]))
