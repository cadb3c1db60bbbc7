"""Stop a reply part-way, and keep only the words that were heard: python examples/interrupt.py [URL]"""

import asyncio
import math
import sys
import wave

import talkwire

STORY = "There was once a lighthouse keeper who kept a list of every ship that passed. " * 10


async def say(client: talkwire.Client, text: str, wav: wave.Wave_write, barge_in_at: float = math.inf) -> dict:
    """Returns the message for the LLM's history. Saving stands in for playing."""
    speech, played = client.speak(text), 0.0
    async for chunk in speech:
        samples = int(min(len(chunk.data) // 2, (barge_in_at - played) * chunk.sample_rate))
        wav.writeframes(chunk.data[: 2 * samples])
        played += samples / chunk.sample_rate
        if 2 * samples < len(chunk.data):
            break  # this cancels the turn; none of its audio reaches the next loop
    # Audio arrives faster than it plays, so go by the player's position and not by what was received.
    heard = max((word.text_end for word in speech.words if word.start < played), default=0)
    return {"role": "assistant", "content": text[:heard]}


async def main(url: str = "ws://127.0.0.1:8000") -> None:
    with wave.open("interrupted.wav", "wb") as wav:
        wav.setparams((1, 2, 24_000, 0, "NONE", ""))
        async with talkwire.connect(url) as client:
            print([await say(client, STORY, wav, barge_in_at=1.5), await say(client, "Sorry, go ahead.", wav)])


asyncio.run(main(*sys.argv[1:]))
