"""talkwire as a LiveKit Agents TTS: python examples/livekit_stream.py [URL]

pip install '.[livekit]'
In an agent, pass the same object as AgentSession(tts=..., use_tts_aligned_transcript=True).
"""

import asyncio
import sys
import wave

from talkwire.integrations.livekit import TTS


async def main(url: str = "ws://127.0.0.1:8000") -> None:
    async with TTS(url) as tts, tts.stream() as stream:
        for token in ("Good", " morning", ".", " The", " room", " has", " changed", "."):  # as an LLM writes
            stream.push_text(token)
        stream.end_input()
        with wave.open("reply.wav", "wb") as wav:
            wav.setparams((1, 2, tts.sample_rate, 0, "NONE", ""))
            async for audio in stream:
                wav.writeframes(audio.frame.data)


asyncio.run(main(*sys.argv[1:]))
