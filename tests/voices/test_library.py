"""The voices folder when it is large, shared, damaged or out of reach, and what a token sees of it."""

import asyncio
import errno
import os
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from fakes import fake
from servers import serving, socket_to
from talkwire.startup.access import Access
from talkwire.voices import library as library_module
from talkwire.voices.library import Library
from talkwire.voices.voice_file import Voice, file_name, write_voice
from talkwire_engine.errors import TurnError
from tiny_qwen import clip

CLIP = clip(1.5)
VOICES = "/v1/audio/voices"
OTHER_LISTS = ["/voices", "/voices/ann", "/v1/voices", "/v2/voices", "/v1/voices/ann", "/open-webui/v1/audio/voices"]


def voice(name, **fields):
    return Voice(**{"name": name, "consent": "yes", "created_at": 1, "speaker_embedding": [0.5] * 8192, **fields})


def upload(server, name, data=CLIP, **fields):
    return server.http.post(VOICES, data={"name": name, "consent": "yes", **fields}, files={"audio_sample": data})


async def names_in(library):
    return [each.name for each in (await library.listing()).voices]


def failing(number):
    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "voices").mkdir()
    return folder


@pytest.fixture
async def cloning(folder):
    async with serving(fake(clones=True), options={"library": Library(folder)}) as server:
        yield server


@pytest.fixture
def opened(monkeypatch):
    """The name of each voice's file that is opened."""
    names, io_open = [], Path.open

    def counted(path, *arguments, **options):
        names.extend([path.name] * (path.suffix == ".voice"))
        return io_open(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", counted)
    return names


async def test_new_connections_open_only_the_files_that_have_changed(cloning, folder, opened):
    async def voices_of_a_new_socket():
        async with socket_to(cloning.url) as socket:
            return socket.ready["voices"]

    for number in range(50):
        with open(folder / file_name(f"v{number}"), "wb") as file:
            write_voice(file, voice(f"v{number}", speaker_embedding=None), CLIP)
    (folder / "bad.voice").touch()
    await asyncio.gather(*(voices_of_a_new_socket() for _ in range(20)))
    assert len(opened) == 51
    Library(folder).put(voice("new"), None)  # as another front end would
    opened.clear()
    lists = await asyncio.gather(*(voices_of_a_new_socket() for _ in range(20)))
    assert all(len(names) == 52 and "new" in names for names in lists)
    assert opened == [file_name("new")]


async def test_all_who_ask_during_a_scan_share_the_next_and_none_gets_an_older_one(folder, monkeypatch):
    library, scans, go_on, listdir = Library(folder), [], threading.Event(), os.listdir

    def held_listdir(path):
        scans.append(listdir(path))
        go_on.wait(120)
        return scans[-1]

    monkeypatch.setattr(os, "listdir", held_listdir)
    first = asyncio.create_task(names_in(library))
    while not scans:
        await asyncio.sleep(0.001)
    with open(folder / file_name("ann"), "wb") as file:
        write_voice(file, voice("ann"), None)
    later = asyncio.gather(*(names_in(library) for _ in range(100)))
    await asyncio.sleep(0)
    go_on.set()
    assert (await first, await later, len(scans)) == ([], [["ann"]] * 100, 2)


async def test_turns_open_no_file_yet_follow_another_servers_changes(cloning, folder, opened):
    await upload(cloning, "ann")
    opened.clear()
    assert [(await cloning.speech(input="Hi.", voice="ann")).status_code for _ in range(3)] == [200] * 3
    assert opened == []
    Library(folder).put(voice("ann", speaker_embedding=[1.0]), None)
    assert "has 1 numbers" in (await cloning.speech(input="Hi.", voice="ann")).text
    Library(folder).remove("ann")
    assert "unknown voice" in (await cloning.speech(input="Hi.", voice="ann")).text


async def test_a_file_that_is_being_copied_in_is_listed_once_it_is_whole(folder, tmp_path):
    Library(tmp_path).put(voice("ann"), None)
    whole, library = (tmp_path / file_name("ann")).read_bytes(), Library(folder)
    with open(folder / file_name("ann"), "wb", buffering=0) as file:
        file.write(whole[:100])
        assert "is damaged" in (await library.listing()).damaged[0]
        file.write(whole[100:])
    assert (await names_in(library), (await library.listing()).damaged) == (["ann"], [])


async def test_a_renamed_copy_is_told_its_name_and_other_files_do_no_harm(cloning, folder):
    await upload(cloning, "ann")
    (folder / "ann (1).voice").write_bytes((folder / file_name("ann")).read_bytes())
    (folder / f"._{file_name('ann')}").write_bytes(b"\0\5\x16\7")
    (folder / "folder.voice").mkdir()
    (folder / os.fsdecode(b"\xe9.voice")).touch()
    listing = (await cloning.http.get(VOICES)).json()
    assert listing["voices"] == ["ann", "default", "plain"]
    assert listing["damaged"] == [
        f"the stored voice ann (1).voice has been renamed; name it {file_name('ann')} again",
        "the stored voice folder.voice cannot be read (Is a directory)",
        "the stored voice ?.voice is damaged (File is not a zip file); add it again or remove it",
    ]


@pytest.mark.parametrize("clones", [True, False])
async def test_a_folder_that_cannot_be_read_is_reported_and_stops_no_other_voice(tmp_path, clones):
    (folder := tmp_path / "loop").symlink_to(folder)  # permissions would not stop root
    problem = f"the server's --voices-dir cannot be read: {os.strerror(errno.ELOOP)}"
    async with serving(fake(clones=clones), options={"library": Library(folder)}) as server:
        async with socket_to(server.url) as socket:
            await socket.send("start", "a", input="Hi.", voice="plain" if clones else "alloy")
            assert (socket.ready["voices"], (await socket.until_ended("a"))[-1]["type"]) == (["plain"], "done")
        assert (await server.http.get(VOICES)).json()["damaged"] == [problem]
        assert (await server.http.get("/voices")).status_code == 200
        refusal = (await server.speech(input="Hi.", voice="ann")).json()["error"]["message"]
        assert refusal.startswith(problem if clones else "unknown voice")


async def test_a_read_only_folder_and_a_full_disk_are_named_and_lose_nothing(cloning, folder, monkeypatch):
    await upload(cloning, "ann", consent="first")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", failing(errno.EROFS))
        removal = await cloning.http.delete(f"{VOICES}/ann")
    assert removal.json()["error"]["message"] == "the voice could not be removed: Read-only file system"
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "TemporaryFile", failing(errno.ENOSPC))
        patch.setattr(os, "fsync", failing(errno.ENOSPC))
        large = await upload(cloning, "ann", clip(29), consent="second")
    assert large.json()["error"]["message"] == "the voice could not be saved: No space left on device"
    assert (Library(folder).get("ann").consent, list(folder.glob("*.partial"))) == ("first", [])


def test_racing_uploads_stop_at_the_limit(folder, monkeypatch):
    together, fsync = threading.Barrier(8), os.fsync

    def fsync_together(handle):
        if not os.path.isdir(handle):
            together.wait()  # so that each has written its file before any moves one in
        fsync(handle)

    def put(number):
        with suppress(TurnError):
            Library(folder).put(voice(str(number)), None)
            return str(number)

    monkeypatch.setattr(library_module, "MAX_VOICES", 3)
    monkeypatch.setattr(os, "fsync", fsync_together)
    with ThreadPoolExecutor(8) as pool:
        stored = [name for name in pool.map(put, range(8)) if name]
    assert len(stored) == 3 and {path.name for path in folder.glob("[!.]*")} == set(map(file_name, stored))


async def test_a_token_that_only_speaks_sees_names_and_nothing_else(folder):
    async with serving(fake(clones=True), Access(keys=("key",)), {"library": Library(folder)}) as server:
        server.http.headers["Authorization"] = "Bearer key"
        await upload(server, "ann", consent="PRIVATE", ref_text="PRIVATE", speaker_description="PRIVATE")
        (folder / "PRIVATE.voice").touch()

        async def seen_with(maker, body, path=VOICES):
            token = (await server.http.post(maker, json=body)).json()["token"]
            return await server.http.get(path, headers={"Authorization": f"Bearer {token}"})

        names = {"voices": ["ann", "default", "plain"], "uploaded_voices": [{"name": "ann"}], "damaged": []}
        about = {"model": "test", "languages": ["chinese", "english", "french"]}
        names["voice_details"] = [{"name": name, **about} for name in ("default", "plain", "ann")]
        assert [(await seen_with(maker, {})).json() for maker in ("/v1/tokens", "/access-token")] == [names] * 2
        for path in OTHER_LISTS:
            listed = await seen_with("/v1/tokens", {}, path)
            assert "ann" in listed.text and "PRIVATE" not in listed.text and listed.is_success, path
        assert (await seen_with("/v1/tokens", {"voices": True})).text.count("PRIVATE") == 4
