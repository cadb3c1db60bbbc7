"""Which names the library takes, and who gets a name that is taken."""

import asyncio
import contextlib
import errno
import os
import pty
import threading
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fakes import fake
from servers import serving
from servers import talkwire as run_talkwire
from talkwire.voices.library import Library, NameTakenError
from talkwire.voices.names import checked_name
from talkwire.voices.voice_file import Voice
from tiny_qwen import clip

CLIP = clip(1.5)
SCOTLAND = "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"


@pytest.fixture
async def cloning():
    async with serving(fake(clones=True)) as server:
        yield server


def upload(server, name, consent="yes", **fields):
    form = {"name": name, "consent": consent, **fields}
    return server.http.post("/v1/audio/voices", data=form, files={"audio_sample": CLIP})


async def stored(server):
    listing = (await server.http.get("/v1/audio/voices")).json()
    return [(each["name"], each["consent"]) for each in listing["uploaded_voices"]]


async def test_real_names_are_stored_spoken_and_removed(cloning):
    for name in ["علی\u200cرضا", "ශ්\u200dරී", "שרה\u200f", "👩\u200d🔬", SCOTLAND, "🩷", "山田\u3000太郎", "O’Neil? #1"]:
        assert (await upload(cloning, name)).json()["voice"]["name"] == name
        assert (await cloning.speech(input="Hi.", voice=name)).status_code == 200
        assert (await cloning.http.delete(f"/v1/audio/voices/{quote(name, safe='')}")).status_code == 200


async def test_a_bad_name_is_refused_in_plain_words(cloning):
    for name, problem in [
        ("AC/DC", "it cannot have a slash or a backslash"),
        ("a\\b", "it cannot have a slash or a backslash"),
        ("a\tb", "it cannot have the control character U+0009; type it again"),
        ("a\u202eb", "it cannot have the control character U+202E; type it again"),
        (" \u200c ", "it needs a character that can be seen"),
        ("a" * 101, "it may have at most 100 characters"),
    ]:
        response = await upload(cloning, name)
        assert (response.status_code, response.json()["error"]["message"]) == (400, f"name: {problem}")


@given(st.text(st.characters(categories=["L", "N", "So"]), min_size=1, max_size=30), st.sampled_from("\u200c\u200d -"))
def test_letters_of_any_script_make_a_name(letters, joiner):
    assert checked_name(letters + joiner + letters) == letters + joiner + letters


@pytest.mark.parametrize("first, second", [("Frau Weiß", "Frau Weiss"), ("Zoé", unicodedata.normalize("NFD", "ZOÉ"))])
async def test_an_upload_can_ask_not_to_replace(cloning, first, second):
    assert (await upload(cloning, first, "first", replace="false")).status_code == 200
    refused = await upload(cloning, second, "second", replace="false")
    assert (refused.status_code, f"“{first}” is already stored" in refused.json()["error"]["message"]) == (409, True)
    assert await stored(cloning) == [(first, "first")]
    assert (await upload(cloning, second, "second")).status_code == 200
    assert await stored(cloning) == [(second, "second")]


@pytest.mark.parametrize("has_links", [True, False])
def test_one_of_many_libraries_on_a_folder_gets_a_name(tmp_path, monkeypatch, has_links):
    together, link = threading.Barrier(8), os.link

    def link_together(source, target):
        together.wait()  # so that each has written its file before any takes the name
        if not has_links:
            raise OSError(errno.EPERM, "this disk has no hard links")
        link(source, target)

    def put(number):
        try:
            Library(tmp_path).put(Voice(name="ann", consent=str(number), created_at=1), CLIP, replace=False)
        except NameTakenError:
            return None
        return str(number)

    monkeypatch.setattr(os, "link", link_together)
    # As between machines, on a disk whose locks are local.
    monkeypatch.setattr("talkwire.voices.library.FileLock", lambda *path, **options: contextlib.nullcontext())
    with ThreadPoolExecutor(8) as pool:
        winners = [each for each in pool.map(put, range(8)) if each]
    assert winners == [Library(tmp_path).get("ann").consent]
    assert len(list(tmp_path.iterdir())) == 1


async def test_the_command_asks_at_a_terminal_only(cloning, tmp_path):
    (path := tmp_path / "a.wav").write_bytes(CLIP)
    await upload(cloning, "Frau Weiß", "first")

    async def add(consent, *flags, answer=None):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer or b"")
        arguments = ("voices", "add", "Frau Weiss", path, "--consent", consent, "--url", cloning.url, *flags)
        with open(keyboard), open(terminal if answer else os.devnull) as stdin:
            result = await asyncio.to_thread(run_talkwire, *arguments, stdin=stdin)
        return result.returncode, "is already stored. Replace it?" in result.stderr, (await stored(cloning))[0][1]

    assert await add("declined", answer=b"\n") == (1, True, "first")
    assert await add("kept", "--no-replace") == (1, False, "first")
    assert await add("agreed", answer=b"y\n") == (0, True, "agreed")
    assert await add("script") == (0, False, "script")
