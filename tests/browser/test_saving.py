"""The Clone tab never loses a voice or a recording, and its lists follow the server's."""

import os
import re
import unicodedata

import pytest_asyncio
from browsing import axe_faults, freezable, in_the_browsers_loop, new_page, notice, open_tab, press, visit
from playwright.async_api import expect

from fakes import fake
from servers import serving, until
from talkwire.voices.library import Library
from tiny_qwen import clip

pytestmark = in_the_browsers_loop

CLIP = clip(1.5)


@pytest_asyncio.fixture(loop_scope="session")
async def cloning(tmp_path):
    async with serving(fake(clones=True), options={"library": Library(tmp_path / "voices")}) as server:
        yield server


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def answer_questions(page, *answers):
    """Returns the list that gathers them."""
    asked, left = [], list(answers)

    async def answer(dialog):
        await (dialog.accept() if left.pop(0) else dialog.dismiss())
        asked.append(dialog.message)

    page.on("dialog", answer)
    return asked


async def open_clone(page, url):
    await visit(page, url)
    await open_tab(page, "Clone")


async def fill_in(page, name, consent="yes", path=None):
    await page.locator("#file").set_input_files(path or {"name": "a.wav", "mimeType": "audio/wav", "buffer": CLIP})
    await expect(page.locator("#clip-status")).to_have_text("a.wav")
    await page.get_by_label("Consent").fill(consent)
    await page.get_by_label("Name").fill(name)


async def save(page, name):
    await press(page, "Save voice")
    await expect(page.locator("#clip-status")).to_contain_text(f"Saved “{name}”")


async def stored(server, field="consent"):
    return {each["name"]: each[field] for each in (await server.http.get("/v1/audio/voices")).json()["uploaded_voices"]}


async def test_a_name_that_the_server_has_is_asked_about(browser, cloning):
    async with new_page(browser, ["409"]) as page:
        asked = answer_questions(page, False, True)
        await open_clone(page, cloning.url)
        for first, second in [("Frau Weiß", "Frau Weiss"), ("Zoé", unicodedata.normalize("NFD", "Zoé"))]:
            await fill_in(page, first, "first")
            await save(page, first)
            await fill_in(page, second, "second")
            await press(page, "Save voice")
            await until(lambda first=first: asked[-1:] == [f"A voice named “{first}” is already stored. Replace it?"])
            await expect(button(page, "Save voice")).to_be_enabled()
        assert await stored(cloning) == {"Frau Weiß": "first", second: "second"}


async def test_a_recording_is_never_passed_over_or_dropped_unasked(browser, cloning):
    async with new_page(browser, permissions=["microphone"]) as page:
        asked = answer_questions(page, False, False)
        await open_clone(page, cloning.url)
        await fill_in(page, "ann")
        await button(page, "Record").dblclick()
        await expect(page.locator("#clip-status")).to_contain_text("Recording.")
        await page.get_by_label("Name").press("Enter")
        for name in ("Save voice", "Hear it", "Choose a file"):
            assert await button(page, name).is_disabled()
        await page.get_by_role("button", name=re.compile("Finish 0:(0[3-9]|[12])")).dblclick()
        await expect(page.locator("#clip-status")).to_have_text("Your recording")
        assert not await stored(cloning)

        await press(page, "Record")
        await until(lambda: asked == ["Replace your recording? It has not been saved."])
        await page.evaluate("location.reload()")
        await until(lambda: len(asked) == 2)
        await save(page, "ann")
        assert (await stored(cloning, "mime_type"))["ann"].startswith("audio/webm")


async def test_a_slow_upload_is_a_visible_state(page, cloning):
    async with freezable(cloning.url) as (url, flowing):
        await open_clone(page, url)
        await fill_in(page, "ann")
        flowing.clear()
        await button(page, "Save voice").dblclick()
        await expect(page.locator("#clip-status")).to_have_text("Saving the voice…")
        for name in ("Saving…", "Record", "Hear it", "Choose a file"):
            assert await button(page, name).is_disabled()
        await expect(page.get_by_label("Name")).not_to_be_editable()
        flowing.set()
        await expect(page.locator("#voice")).to_have_value("ann")
        await expect(button(page, "Record")).to_be_enabled()


async def test_a_file_that_changed_on_disk_is_named_as_the_cause(browser, cloning, tmp_path):
    (path := tmp_path / "a.wav").write_bytes(clip(31))
    async with new_page(browser, ["400", "ERR_UPLOAD_FILE_CHANGED"]) as page:
        await open_clone(page, cloning.url)
        await fill_in(page, "ann", path=path)
        await press(page, "Save voice")
        await expect(notice(page)).to_contain_text("too long")
        path.write_bytes(CLIP)
        os.utime(path, (1, 1))  # a browser goes by the time, and a quick test may not move it
        await press(page, "Save voice")
        await expect(notice(page)).to_have_text("“a.wav” has changed on disk, or cannot be read. Choose it again.")
        await fill_in(page, "ann", path=path)
        await save(page, "ann")


async def test_bad_input_gets_plain_words_at_once_and_real_names_pass(page, cloning):
    await open_clone(page, cloning.url)
    await fill_in(page, "AC/DC")
    assert await page.locator("#name-problem").text_content() == "A name cannot have a slash or a backslash."
    await page.get_by_label("Seed").fill("1.5")
    await expect(page.locator("#seed-problem")).to_contain_text("must be a whole number")
    await press(page, "Hear it")
    await expect(notice(page)).to_contain_text("The seed must be a whole number")
    await page.locator("#file").set_input_files({"name": "b.txt", "mimeType": "text/plain", "buffer": b"Notes\n"})
    await expect(notice(page)).to_contain_text("“b.txt” is not a sound file")
    await expect(page.locator("#clip-status")).to_have_text("a.wav")
    assert not await axe_faults(page)
    for name in ("علی\u200cرضا", "👩\u200d🔬"):
        await fill_in(page, name)
        await save(page, name)


async def test_the_lists_follow_other_tabs_and_name_a_damaged_file(page, cloning, tmp_path):
    other = await page.context.new_page()
    answer_questions(other, True)
    await visit(page, cloning.url)
    await open_clone(other, cloning.url)
    await fill_in(other, "ann")
    await save(other, "ann")
    await page.locator("#voice").select_option("ann")
    await press(other, "Delete ann")
    await expect(page.locator("#voice")).to_have_text("Plain")
    await expect(page.locator("#voice-problem")).to_contain_text("“ann” was removed")

    (tmp_path / "voices/bob.voice").write_bytes(b"half of it")
    await open_tab(page, "Clone")
    await expect(page.locator("#damaged")).to_contain_text("bob.voice is damaged")
