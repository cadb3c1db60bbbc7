"""Each tab's main path in Firefox, and over plain HTTP away from localhost, where there is no worklet or microphone."""

import asyncio
import warnings

import pytest
from browsing import (
    PLAIN_HOST,
    ask,
    chatting,
    downloaded,
    in_the_browsers_loop,
    notice,
    open_tab,
    press,
    samples_in,
    until_finished,
    visit,
)
from firefox import ENTER, FrozenError, firefox
from playwright.async_api import expect

from fakes import heard
from servers import until
from talkwire.startup.access import Access
from tiny_qwen import clip

pytestmark = in_the_browsers_loop

FIREFOX_ATTEMPTS = 5


@pytest.mark.parametrize("host", ["127.0.0.1", PLAIN_HOST])
async def test_firefox(host, tmp_path_factory):
    """On a busy machine Firefox's tab sometimes freezes as its first sound begins. Only that is tried again."""
    for _ in range(FIREFOX_ATTEMPTS):
        try:
            await use_every_tab(host, tmp_path_factory.mktemp("firefox"))
        except FrozenError as error:
            warnings.warn(str(error), stacklevel=1)
        else:
            return
    pytest.fail("Firefox froze every time")


async def use_every_tab(host, folder):
    async with chatting(Access(allowed_hosts=(PLAIN_HOST,)), clones=True) as (server, _), firefox(folder) as tab:
        await tab.visit(server.url.replace("127.0.0.1", host))
        assert await tab.evaluate("isSecureContext") == (host != PLAIN_HOST)
        await tab.click("[value=live]")
        await tab.click("#text")
        await tab.evaluate("document.execCommand('insertText', false, 'Hi ')")  # whole, so no stall can split it
        await tab.type(f"U.{ENTER}")
        await tab.until_shown("#summary", "Finished")
        await tab.click("#samples button")
        await tab.click("#own-text")
        await tab.click("[value=paced]")
        await tab.click("#say")
        await tab.until_shown("#rtf", ".")
        await tab.until_shown("#summary", "Finished")
        await tab.click("#download")
        saved = tab.downloads / "speech.wav"
        await until(lambda: saved.exists() and saved.stat().st_size and not list(tab.downloads.glob("*.part")))
        assert heard(samples_in(saved).tobytes()).split() == ["Hi", "U."]

        await tab.click("#chat-tab")
        await tab.click("#question")
        await tab.type(f"Hi{ENTER}")
        await tab.until_shown("#messages .assistant:not(.lit)", "You said: Hi")

        await tab.click("#clone-tab")
        await tab.click("#record")
        if host == PLAIN_HOST:
            await tab.until_shown("#notice-text", "only on HTTPS or localhost")
            (folder / "a.wav").write_bytes(clip(1.5))
            await tab.choose_file("#file", folder / "a.wav")
            await tab.until_shown("#clip-status", "a.wav")
        else:
            await tab.until_shown("#record.on")
            while await tab.evaluate("record.textContent") < "Finish 0:03":
                await asyncio.sleep(0.1)
            await tab.click("#record")
            await tab.until_shown("#clip-status", "Your recording")
        await tab.click("#consent")
        await tab.type("yes")
        await tab.click("#name")
        await tab.type(f"Zoé{ENTER}")
        await tab.until_shown("#clip-status", "Saved “Zoé”")

        await tab.click("#use-tab")
        await tab.click("#copy")
        await tab.until_shown("#copy", "Copied")
        await tab.reload()
        await tab.until_shown("#snippet", '"voice": "Zoé"')
        assert await tab.evaluate("text.value + messages.textContent") == "Hi U.\nHiYou said: Hi"
        assert not tab.errors


async def test_chromium_over_plain_http(page):
    async with chatting(Access(allowed_hosts=(PLAIN_HOST,)), clones=True) as (server, _):
        await visit(page, server.url.replace("127.0.0.1", PLAIN_HOST))
        await page.get_by_label("As you type").check()
        await page.get_by_label("Text to speak").fill("Hi you.")
        await until_finished(page)
        assert heard((await downloaded(page)).tobytes()) == "Hi you."
        await open_tab(page, "Chat")
        await ask(page, "Hi")
        await expect(page.locator("#messages .assistant:not(.lit)")).to_have_text("You said: Hi")
        await open_tab(page, "Clone")
        await press(page, "Record")
        await expect(notice(page)).to_contain_text("only on HTTPS or localhost")
        await page.locator("#file").set_input_files({"name": "a.wav", "mimeType": "audio/wav", "buffer": clip(1.5)})
        await expect(page.locator("#clip-status")).to_have_text("a.wav")
        await page.get_by_label("Consent").fill("yes")
        await page.get_by_label("Name").fill("ann")
        await press(page, "Save voice")
        await expect(page.locator("#voice")).to_have_value("ann")
