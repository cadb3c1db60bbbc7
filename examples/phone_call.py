"""8 kHz µ-law in 20 ms packets, as phone networks take it: python examples/phone_call.py [URL]

To hear it: ffplay -f mulaw -sample_rate 8000 call.ulaw
"""

import asyncio
import sys
from collections.abc import AsyncIterator

import talkwire

PACKET_BYTES = 160
SILENCE = b"\xff"


async def packets(client: talkwire.Client, text: str) -> AsyncIterator[bytes]:
    rest = b""
    async for chunk in client.speak(text, response_format="mulaw", sample_rate=8000):
        rest += chunk.data
        while len(rest) >= PACKET_BYTES:
            yield rest[:PACKET_BYTES]
            rest = rest[PACKET_BYTES:]
    if rest:
        yield rest.ljust(PACKET_BYTES, SILENCE)


async def main(url: str = "ws://127.0.0.1:8000") -> None:
    with open("call.ulaw", "wb") as line:  # stands in for RTP, or a carrier's media socket
        async with talkwire.connect(url) as client:
            async for packet in packets(client, "Thank you for calling. Your balance is $42.50."):
                line.write(packet)


asyncio.run(main(*sys.argv[1:]))
