"""What the tests of the agent frameworks share: a call's script, its listener, and a line that can be cut."""

import asyncio
import re
from contextlib import asynccontextmanager, suppress

from talkwire.check.hearing import plain_words, transcribe, word_errors

STORY = (
    "There was once an old keeper watching yellow fishing boats returning home, who wrote down the name of each. "
    "He kept the list in a green book. Nobody ever read it."
)
ANSWER = "Of course, go ahead. What would you like to know?"
# A fixed seed, which stock clients cannot send. Whisper then hears the same each time.
SEEDED = ("--stage-overrides", '{"0": {"default_sampling_params": {"seed": 1}}}')
CUT_BYTES = 2 * 24_000 * 5 // 2  # the story is interrupted after 2.5 s, inside its first sentence


def tokens(text):
    return re.findall(r"\s*\S{1,4}", text)


async def words_in(pcm):
    return plain_words(await asyncio.to_thread(transcribe, bytes(pcm)))


async def check_interrupted_call(before, after):
    """Whisper hears the story's start, and then the answer with none of the story. Returns the start's words."""
    start, answer, story = await words_in(before), await words_in(after), plain_words(STORY)
    assert 4 <= len(start) < 15 and word_errors(story[: len(start)], start) <= 2, start
    assert answer[:2] == ["of", "course"] and word_errors(plain_words(ANSWER), answer) <= 1, answer
    return start


def check_record(record, played):
    """Whisper may drop or complete the word that was cut, and a busy machine may release one late."""
    print(f"played: {' '.join(played)}; recorded: {record}")
    assert STORY.startswith(record) and abs(len(plain_words(record)) - len(played)) <= 2


class Line:
    """A relay to the server, which can drop its connections and turn new ones away."""

    def __init__(self, port):
        self._port, self._ends = port, []
        self.is_up = True
        self.calls = 0

    def cut(self):
        while self._ends:
            self._ends.pop().transport.abort()

    async def relay(self, reader, writer):
        async def copy(source, sink):
            with suppress(OSError):
                while data := await source.read(65536):
                    sink.write(data)
            sink.close()

        self.calls += 1
        if not self.is_up:
            return writer.close()
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._ends += [writer, far_writer]
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


@asynccontextmanager
async def line_to(url):
    line = Line(int(url.rpartition(":")[2]))
    async with await asyncio.start_server(line.relay, "127.0.0.1", 0) as listener:
        line.url = f"ws://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        yield line
        line.cut()
