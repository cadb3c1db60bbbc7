"""`talkwire say` with long texts, files and subtitles, and the command's own flags."""

import asyncio
import re
from importlib.metadata import version

import av
import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from fakes import fake_rig, heard
from servers import talkwire as run_talkwire
from talkwire.cli import app
from talkwire.cli.say.reading import turn_texts
from talkwire.cli.say.subtitles import open_subtitles
from talkwire.cli.sinks import open_sink
from talkwire.client import Word
from talkwire.limits import MAX_TURN_CHARACTERS


def subtitles_of(path, text, seconds_each=0.25, turn_start=0.0):
    with open_subtitles(path) as subtitles:
        subtitles.begin_turn(turn_start)
        subtitles.add_text(text)
        for index, word in enumerate(re.finditer(r"雨|停|[^\s#-]\S*|-->", text)):
            subtitles.add_word(Word(word[0], index * seconds_each, (index + 1) * seconds_each, False, word.end()))
    return path.read_text("utf-8")


async def test_a_text_of_two_turns_becomes_one_file_with_its_subtitles(server, tmp_path):
    (tmp_path / "book.md").write_text(f"# One\n\nIt began.<think>{'hmm ' * 21_000}</think>\n\nIt ended.")
    arguments = ["say", "--url", server.url, "-o", tmp_path / "book.flac", "--subtitles", tmp_path / "book.srt"]
    with (tmp_path / "book.md").open() as text:
        assert (await asyncio.to_thread(run_talkwire, *arguments, stdin=text)).returncode == 0
    assert server.service.metrics.registry.get_sample_value("talkwire_turns_total", {"outcome": "complete"}) == 2
    with av.open(str(tmp_path / "book.flac")) as file:
        pcm = b"".join(frame.to_ndarray().tobytes() for frame in file.decode(audio=0))
    assert re.findall(r"\w+", heard(pcm).replace("It", " It")) == ["One", "It", "began", "It", "ended"]
    *_, times, last = (tmp_path / "book.srt").read_text().strip().splitlines()
    start = float(times[6:12].replace(",", "."))
    assert last == "It ended." and start == pytest.approx(len(pcm) / 48_000 - 0.08 * len(last), abs=0.01)


@pytest.mark.parametrize(("opener", "closer"), [("```python", "```"), ("<think>", "</think>")])
async def test_a_block_that_spans_two_turns_stays_unspoken(opener, closer):
    text = f"Before.\n\n{opener}\n" + ("hidden" * 30 + "\n\n") * 500 + f"{closer}\n\nAfter."

    async def piped():
        yield text[:50_000]
        yield text[50_000:]

    whole = [turn async for turn in turn_texts(text)]
    assert whole == ["".join([piece async for piece in turn]) async for turn in turn_texts(piped())]
    assert [heard(fake_rig().speak(turn).pcm).strip() for turn in whole] == ["Before.", "After."]


@settings(max_examples=15)
@given(st.sampled_from(["word ", "A sentence. ", "A paragraph.\n\n", "x", "雨。"]), st.integers(1000, 150_000))
def test_turns_lose_nothing_and_end_at_a_break(unit, piece_size):
    text = unit * (250_000 // len(unit))

    async def pieces():
        for start in range(0, len(text), piece_size):
            yield text[start : start + piece_size]

    async def both():
        piped = ["".join([piece async for piece in turn]) async for turn in turn_texts(pieces())]
        return piped, [turn async for turn in turn_texts(text)]

    for turns in asyncio.run(both()):
        assert "".join(turns) == text and max(map(len, turns)) <= MAX_TURN_CHARACTERS and len(turns) <= 4
        assert all(turn.rstrip().endswith(unit.rstrip()) for turn in turns)


@pytest.mark.parametrize(
    ("name", "rate", "codec"),
    [
        ("a.mp3", 44_100, "mp3float"),
        ("a.wav", 8000, "pcm_s16le"),
        ("a.ogg", 48_000, "opus"),
        ("a.flac", 11_025, "flac"),
    ],
)
def test_a_file_has_its_format_rate_and_true_length(tmp_path, name, rate, codec):
    with open_sink(tmp_path / name, rate) as sink:
        for _ in range(2):
            sink(b"\x00\x10" * rate)
    with av.open(str(tmp_path / name)) as file:
        stream = file.streams.audio[0]
        assert (stream.codec_context.name, stream.sample_rate) == (codec, rate)
        assert sum(frame.samples for frame in file.decode(stream)) == 2 * rate


def test_a_format_may_be_named_and_a_bad_rate_leaves_an_older_file_alone(tmp_path):
    with open_sink(path := tmp_path / "a.mp3", 8000, "mulaw") as sink:
        sink(bytes(20))
    with pytest.raises(typer.Exit), open_sink(path, 9000):
        pass
    assert path.read_bytes() == b"\xff" * 10


def test_cues_are_sentences(tmp_path):
    assert subtitles_of(tmp_path / "a.srt", "Ask Dr. Who. 雨停了。 Go", turn_start=3599.5) == (
        "1\n00:59:59,500 --> 01:00:00,250\nAsk Dr. Who.\n\n"
        "2\n01:00:00,250 --> 01:00:01,000\n雨停了。\n\n"
        "3\n01:00:01,000 --> 01:00:01,250\nGo\n\n"
    )


def test_markdown_ends_cues_and_is_not_shown(tmp_path):
    written = subtitles_of(tmp_path / "a.srt", "# Title\n\nA **very fine**, [link] to\n`a_b[0]`\n- _One_.")
    assert [cue.split("\n")[2] for cue in written.strip().split("\n\n")] == [
        "Title",
        "A very fine, link to a_b[0]",
        "One.",
    ]


@pytest.mark.parametrize(("seconds_each", "most_words"), [(0.1, 16), (1.0, 7)])
def test_a_long_sentence_is_cut_to_two_lines_and_seven_seconds(tmp_path, seconds_each, most_words):
    cues = subtitles_of(tmp_path / "a.srt", "word " * 100, seconds_each).strip().split("\n\n")
    assert sum(cue.count("word") for cue in cues) == 100 and max(cue.count("word") for cue in cues) == most_words


@pytest.mark.parametrize("name", ["a.srt", "a.vtt"])
def test_text_stays_text_in_subtitles(tmp_path, name):
    written = subtitles_of(tmp_path / name, "<b>a</b> --> R&D")
    with av.open(str(tmp_path / name)) as file:
        [shown] = [cue.ass.decode() for packet in file.demux() for cue in packet.decode()]
    assert shown.replace("\u2060", "").endswith("<b>a</b> --> R&D") and written.count("-->") == 1


def test_the_version():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"talkwire {version('talkwire')}\n"


@pytest.mark.parametrize("name", ["", "serve", "say", "chat", "check", "bench"])
def test_help_is_whole_at_80_columns(name):
    group = typer.main.get_command(app)
    command = group.commands[name] if name else group
    shown = CliRunner().invoke(app, [*name.split(), "--help"], env={"COLUMNS": "80"}).stdout
    flags = [flag for param in command.params for flag in param.opts if flag[0] == "-" and not param.hidden]
    assert all(flag in shown for flag in flags) and "…" not in shown and max(map(len, shown.splitlines())) <= 80
    assert name or "...\n" not in shown.partition("Commands:")[2]
