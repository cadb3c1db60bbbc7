"""A bridge from Twilio Media Streams to talkwire, with barge-in: python examples/phone_call.py [URL] [PORT]

It listens on loopback, port 8765. Put a tunnel or a TLS proxy in front of it, and give your number this TwiML:

    <Response><Connect><Stream url="wss://YOUR-HOST/"/></Connect></Response>

It has no speech recognition and no LLM: `answer` is where yours go. Before it can say anything private, check the
handshake's X-Twilio-Signature header, since anyone who knows the address can connect.
"""

import asyncio
import base64
import json
import sys
from collections import deque
from contextlib import aclosing, suppress
from dataclasses import dataclass

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed

import talkwire

RATE = 8000  # µ-law has one byte a sample
LOUD = 1000  # of 32,124. A real agent would use a voice activity detector.
BARGE_IN_SECONDS, END_OF_SPEECH_SECONDS = 0.2, 0.6
GREETING = (
    "Thank you for calling the harbour office, where the keeper writes down the name of every boat that returns. "
    "Your balance is $42.50. You can interrupt me at any time."
)


def answer(history: list[str]) -> str:
    """Return the next reply, given as much of each earlier one as the caller heard."""
    return "Sorry, go ahead." if history else GREETING


def loudness(mulaw: bytes) -> float:
    """Return the samples' mean size. A µ-law byte is an inverted sign, exponent and mantissa."""
    return sum((((~byte & 15) * 8 + 132) << (~byte >> 4 & 7)) - 132 for byte in mulaw) / max(len(mulaw), 1)


@dataclass
class Reply:
    """What is being said, and how much of it has been played."""

    text: str
    sender: asyncio.Task[None]
    heard_end: int = 0


class Call:
    """One phone call. It speaks when the caller has finished, and stops when the caller begins."""

    def __init__(self, twilio: ServerConnection, client: talkwire.Client) -> None:
        self._twilio, self._client = twilio, client
        self._stream_sid = ""
        self._reply: Reply | None = None
        self._loud_seconds = self._quiet_seconds = 0.0
        self._is_caller_speaking = False
        self.history: list[str] = []

    async def run(self) -> None:
        try:
            async for frame in self._twilio:
                message = json.loads(frame)
                match message["event"]:
                    case "start":
                        self._stream_sid = message["start"]["streamSid"]
                        self._begin_reply()
                    case "media":
                        await self._listen(base64.b64decode(message["media"]["payload"]))
                    case "dtmf":
                        await self._interrupt()
                        self._begin_reply()
                    case "mark":
                        self._note_played(message["mark"]["name"])
                    case "stop":
                        break
        finally:
            self._end_reply()

    async def _listen(self, mulaw: bytes) -> None:
        seconds, is_loud = len(mulaw) / RATE, loudness(mulaw) > LOUD
        self._loud_seconds = self._loud_seconds + seconds if is_loud else 0.0
        self._quiet_seconds = 0.0 if is_loud else self._quiet_seconds + seconds
        if not self._is_caller_speaking and self._loud_seconds >= BARGE_IN_SECONDS:
            self._is_caller_speaking = True
            await self._interrupt()
        elif self._is_caller_speaking and self._quiet_seconds >= END_OF_SPEECH_SECONDS:
            self._is_caller_speaking = False
            self._begin_reply()

    def _begin_reply(self) -> None:
        self._end_reply()
        text = answer(self.history)
        self._reply = Reply(text, asyncio.create_task(self._speak(text, len(self.history))))

    def _end_reply(self) -> None:
        if reply := self._reply:
            reply.sender.cancel()  # leaving its loop cancels the turn on the server
            self.history.append(reply.text[: reply.heard_end])
            self._reply = None

    async def _interrupt(self) -> None:
        if self._reply:
            self._end_reply()  # first, so that no audio follows the clearing
            await self._send("clear")

    def _note_played(self, mark: str) -> None:
        """`clear` echoes the marks that were never played. They name a reply that has ended, and so are ignored."""
        number, text_end = map(int, mark.split(":"))
        if self._reply and number == len(self.history):
            self._reply.heard_end = text_end

    async def _speak(self, text: str, number: int) -> None:
        """Send the audio, with a mark after each word. Twilio buffers it, and echoes a mark once it is played."""
        speech = self._client.speak(text, response_format="mulaw", sample_rate=RATE)
        unmarked: deque[talkwire.Word] = deque()
        sent = 0  # bytes
        try:
            async with aclosing(speech.events()) as events:
                async for event in events:
                    if isinstance(event, talkwire.Word):
                        unmarked.append(event)
                    elif isinstance(event, talkwire.Chunk):
                        audio, chunk_end = event.data, sent + len(event.data)
                        while unmarked and (word_end := round(unmarked[0].end * RATE)) <= chunk_end:
                            size = max(word_end - sent, 0)
                            await self._send_audio(audio[:size])
                            await self._send("mark", mark={"name": f"{number}:{unmarked.popleft().text_end}"})
                            audio, sent = audio[size:], sent + size
                        await self._send_audio(audio)
                        sent = chunk_end
            await self._send("mark", mark={"name": f"{number}:{len(text)}"})
        except talkwire.TalkwireError as error:
            print(f"Speech failed, so the call is ended: {error}", file=sys.stderr)
            await self._twilio.close()

    async def _send_audio(self, mulaw: bytes) -> None:
        if mulaw:
            await self._send("media", media={"payload": base64.b64encode(mulaw).decode()})

    async def _send(self, event: str, **fields: object) -> None:
        with suppress(ConnectionClosed):  # `run` hears of it too
            await self._twilio.send(json.dumps({"event": event, "streamSid": self._stream_sid, **fields}))


async def main(url: str = "ws://127.0.0.1:8000", port: str = "8765") -> None:
    async def take_call(twilio: ServerConnection) -> None:
        async with talkwire.connect(url) as client:
            call = Call(twilio, client)
            with suppress(ConnectionClosed):
                await call.run()
        print(f"The caller heard: {json.dumps(call.history)}", flush=True)

    async with serve(take_call, "127.0.0.1", int(port)) as server:
        print(f"Waiting for calls on ws://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
        await server.serve_forever()


asyncio.run(main(*sys.argv[1:]))
