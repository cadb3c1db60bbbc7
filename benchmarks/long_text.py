"""A long document through `talkwire say`, to an mp3 with subtitles. docs/integrations.md holds the figures.

    python benchmarks/long_text.py [--words 5000] [flags for `talkwire serve`]

It exits with 1 unless the subtitles hold every word, the last one is within 0.2 s of its sound, and memory is flat.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import av
import numpy as np

from processes import Started, resident_mib, started

SENTENCES = [
    "The keeper climbed the stairs before dawn, and lit the lamp.",
    "Nobody in the village could remember a colder winter.",
    "When the boats came home, she counted them twice and wrote the number in a green book.",
    "Was it worth the trouble?",
    "A letter arrived on Tuesday with news from the mainland.",
    "He thought so, although he never said why.",
]
LAST = "Dad read the book all day"  # it begins and ends loudly, so its sound's edges can be measured
MAX_ERROR_SECONDS = 0.2
MAX_GROWTH = 0.05
WINDOW_SECONDS, AUDIBLE = 0.01, 0.01  # of full scale


def document(words: int) -> str:
    """Return markdown whose last sentence follows a long silence, by which it is found in the audio."""
    chance, paragraphs = random.Random(0), list[str]()
    while len(" ".join(paragraphs).split()) < words:
        heading = "## Another day\n\n" * (len(paragraphs) % 10 == 0)
        paragraphs.append(heading + " ".join(chance.choices(SENTENCES, k=5)))
    return "\n\n".join([*paragraphs, f'<break time="3s"/> {LAST}.\n'])


def last_sound(path: Path) -> tuple[float, float]:
    """Return when the sound after the last long silence begins and ends."""
    with av.open(str(path)) as file:
        rate = file.streams.audio[0].sample_rate
        samples = np.hstack([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
    size = round(WINDOW_SECONDS * rate)
    loudness = samples[: len(samples) // size * size].reshape(-1, size).std(axis=1)
    audible = np.flatnonzero(loudness > AUDIBLE) * size / rate
    return audible[np.flatnonzero(np.diff(audible) > 2)[-1] + 1], audible[-1] + WINDOW_SECONDS


def say(server: Started, folder: Path) -> dict[str, list[float]]:
    """Run the command, and return its memory and the server's, second by second."""
    command = [sys.executable, "-m", "talkwire", "say", "--url", server.url, "--seed", "1"]
    command += ["-o", "book.mp3", "--subtitles", "book.srt"]
    memory: dict[str, list[float]] = {"say": [], "server": []}
    with (folder / "book.md").open() as text, subprocess.Popen(command, stdin=text, cwd=folder) as process:
        while process.returncode is None:
            memory["say"].append(resident_mib(process.pid))
            memory["server"].append(resident_mib(server.process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
    assert process.returncode == 0, "talkwire say failed"
    return memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--words", type=int, default=5000)
    arguments, flags = parser.parse_known_args()
    text = document(arguments.words)
    with tempfile.TemporaryDirectory() as scratch, started(*flags) as server:
        folder, began = Path(scratch), time.monotonic()
        (folder / "book.md").write_text(text)
        memory = say(server, folder)
        took = time.monotonic() - began
        cues = [cue.split("\n", 2) for cue in (folder / "book.srt").read_text().strip().split("\n\n")]
        sound = last_sound(folder / "book.mp3")
    stamps = re.findall(r"(\d+):(\d+):(\d+),(\d+)", cues[-1][1])
    shown = [3600 * int(hours) + 60 * int(minutes) + float(f"{whole}.{part}") for hours, minutes, whole, part in stamps]
    errors = [cue - heard for cue, heard in zip(shown, sound, strict=True)]
    words = " ".join(cue[2] for cue in cues).split()
    print(f"{len(words)} words, {len(cues)} subtitles and {sound[1] / 60:.1f} minutes of speech, in {took:.0f} s")
    print(f"The last subtitle begins {errors[0]:+.3f} s and ends {errors[1]:+.3f} s from its sound")
    growths = []
    for name, sizes in memory.items():
        warm = max(sizes[: len(sizes) // 3 + 1])
        growths.append(max(sizes) / warm - 1)
        print(f"{name}: {warm:.0f} MiB in the first third, {max(sizes):.0f} MiB at most ({growths[-1]:+.1%})")
    assert words == re.sub("##|<.*>", "", text).split(), "the subtitles are not the text"
    assert max(map(abs, errors)) <= MAX_ERROR_SECONDS, "the last subtitle is off"
    assert max(growths) <= MAX_GROWTH, "memory is not flat"


if __name__ == "__main__":
    main()
