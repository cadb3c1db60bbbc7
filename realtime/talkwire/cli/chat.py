"""`talkwire chat`"""

import asyncio
import re
import sys
import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from talkwire.cli.console import ApiKey, Instructions, Language, Url, Voice, console, stop
from talkwire.cli.sinks import Sink, file_format, open_sink, speakers, usual_rate
from talkwire.client import DEFAULT_URL, Chunk, TalkwireError, Word, connect

SYSTEM_PROMPT = "You are a voice assistant. Answer in a few plain sentences that are easy to listen to."
_TERMINAL_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def chat(
    url: Url = DEFAULT_URL,
    system: Annotated[str, typer.Option(help="The system prompt; an empty one sends none.")] = SYSTEM_PROMPT,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Save all replies to a .wav or .pcm.")] = None,
    voice: Voice = None,
    language: Language = None,
    instructions: Instructions = None,
    api_key: ApiKey = None,
) -> None:
    """Type to the server's chat model and hear it answer. Ctrl-C interrupts a reply, and Ctrl-D leaves."""
    if file_format(output) != "pcm" or str(output) == "-":
        stop("--output must be a .wav or .pcm file")
    sample_rate = usual_rate(output)
    settings = {"voice": voice, "language": language, "instructions": instructions, "sample_rate": sample_rate}
    messages = [{"role": "system", "content": system}] if system else []
    try:
        with open_sink(output, sample_rate) if output else nullcontext() as file:
            for question in _questions():
                asked, reply = _with_question(messages, question), _Reply()
                try:
                    with nullcontext(file) if file else speakers(sample_rate) as sink:
                        asyncio.run(reply.receive_event(url, api_key, asked, settings, sink))
                except KeyboardInterrupt:
                    reply.keep_what_was_heard()
                except TalkwireError as error:
                    if (error.code == "refused" and not error.retryable) or not sys.stdin.isatty():
                        raise
                    console.print(f"\nerror: {error}", style="red")
                    continue
                print(flush=True)
                if reply.was_cut:
                    console.print("The reply reached a limit on its length, and was cut short.", style="yellow")
                messages = [*asked, {"role": "assistant", "content": reply.text}] if reply.text.strip() else asked
    except UnicodeError:
        stop("the text is not UTF-8")
    except TalkwireError as error:
        stop(f"{error}\nIs `talkwire serve --llm MODEL` running?" if error.code == "connection" else error)
    except OSError as error:
        stop(error)


def _with_question(messages: list[dict[str, str]], question: str) -> list[dict[str, str]]:
    """Many chat models insist that the roles alternate, so a question with no answer joins the next."""
    if messages and messages[-1]["role"] == "user":
        messages, question = messages[:-1], f"{messages[-1]['content']}\n\n{question}"
    return [*messages, {"role": "user", "content": question}]


def _questions() -> Iterator[str]:
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            if question := input("> " * sys.stdin.isatty()).strip():
                yield question


class _Reply:
    def __init__(self) -> None:
        self.text = ""
        self.was_cut = False
        self._words: list[Word] = []
        self._seconds = self._underrun_at = 0.0  # of audio so far, and when that will have played

    async def receive_event(
        self, url: str, api_key: str | None, messages: list[dict[str, str]], settings: dict[str, Any], sink: Sink
    ) -> None:
        async with connect(url, api_key=api_key) as client:
            speech = client.chat(messages, **settings)
            async for event in speech.events():
                if isinstance(event, Chunk):
                    sink(event.data)
                    self._seconds += (seconds := len(event.data) / 2 / event.sample_rate)
                    self._underrun_at = max(self._underrun_at, time.monotonic()) + seconds
                elif isinstance(event, Word):
                    self._words.append(event)
                else:
                    self.text += event
                    print(_TERMINAL_CONTROL.sub("", event), end="", flush=True)
            self.was_cut = speech.reason == "length"

    def keep_what_was_heard(self) -> None:
        """So that the model does not take the rest as said."""
        played = self._seconds - max(self._underrun_at - time.monotonic(), 0)
        self.text = self.text[: max((word.text_end for word in self._words if word.start < played), default=0)]
