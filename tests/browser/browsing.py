"""Chromium on the real server's page, with a fake microphone and a record of its console."""

import asyncio
import os
import shutil
import wave
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import msgpack
import numpy as np
import pytest
from playwright.async_api import async_playwright, expect

from fakes import fake
from mock_chat import mock_chat
from servers import PATIENCE_SECONDS, serving
from talkwire.chat.model import connect_chat

HERE = Path(__file__).parent
PLAIN_HOST = "speech.test"  # it leads to loopback, but a browser does not count it as secure
FLAGS = [
    *"--disable-gpu --disable-quic --no-first-run --disable-background-networking".split(),
    *"--disable-component-update --disable-sync --no-proxy-server --use-fake-device-for-media-stream".split(),
    f"--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
in_the_browsers_loop = pytest.mark.asyncio(loop_scope="session")

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@asynccontextmanager
async def chromium():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "install chromium, or set CHROMIUM to its path"
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=path, args=FLAGS)


@asynccontextmanager
async def new_page(browser, expected_errors=(), **options):
    """Fails on any error in the console but those that hold one of `expected_errors`."""
    errors = []
    async with await browser.new_context(**options) as context:
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        page = await context.new_page()
        page.on("console", lambda message: _is_error(message) and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.stack or error.message))
        try:
            yield page
        finally:
            assert not [error for error in errors if not any(part in error for part in expected_errors)], errors


def _is_error(message):
    """A test's server stops before its page does, and the page asks for /health whenever it waits."""
    found_no_server = "net::ERR_CONNECTION_" in message.text or "net::ERR_EMPTY_RESPONSE" in message.text
    return message.type == "error" and not found_no_server and not message.location.get("url", "").endswith("/health")


@asynccontextmanager
async def chatting(access=None, clones=False):
    with mock_chat() as llm:
        async with (
            connect_chat(llm.url, None, None, direct=True) as chat,
            serving(fake(clones=clones), access, options={"chat": chat}) as server,
        ):
            yield server, llm


@asynccontextmanager
async def freezable(url):
    """Yields another address for a server, and an event. While that is clear, connections open but nothing passes."""
    flowing, writers = asyncio.Event(), []

    async def pass_on(reader, writer):
        with suppress(ConnectionError), closing(writer):
            while data := await reader.read(1 << 16):
                await flowing.wait()
                writer.write(data)

    async def serve(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", url.rpartition(":")[2])
        writers.extend([writer, far_writer])
        await asyncio.gather(pass_on(reader, far_writer), pass_on(far_reader, writer))

    flowing.set()
    with closing(await asyncio.start_server(serve, "127.0.0.1", 0)) as proxy:
        try:
            yield f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}", flowing
        finally:
            flowing.set()
            for writer in writers:
                writer.close()


def notice(page):
    return page.get_by_role("alert")


def texts(sent):
    return [each.get("text", each["type"]) for each in sent]


async def ask(page, question):
    await page.get_by_label("Message").fill(question)
    await page.keyboard.press("Enter")


async def visit(page, url):
    await page.goto(url)
    await expect(page.locator("#connection.up")).to_be_visible()


async def press(page, name):
    await page.get_by_role("button", name=name, exact=True).click()


async def open_tab(page, name):
    await page.get_by_role("tab", name=name).click()


async def begin_speaking(page, text, mode="All at once"):
    await page.get_by_label(mode).check()
    await page.get_by_label("Text to speak").fill(text)
    await press(page, "Speak")


async def until_finished(page):
    await expect(page.locator("#summary")).to_contain_text("Finished")


async def speak(page, text, mode="All at once"):
    await begin_speaking(page, text, mode)
    await until_finished(page)


async def downloaded(page):
    async with page.expect_download() as download:
        await press(page, "Download WAV")
    return samples_in(await (await download.value).path())


def samples_in(path):
    with wave.open(str(path)) as file:
        assert file.getparams()[:3] == (1, 2, 24_000)
        assert Path(path).stat().st_size == 44 + 2 * file.getnframes()
        return np.frombuffer(file.readframes(file.getnframes()), "<i2")


def messages_sent(page):
    """A list that gathers them."""
    sent = []
    page.on("websocket", lambda socket: socket.on("framesent", lambda frame: sent.append(msgpack.unpackb(frame))))
    return sent


async def axe_faults(page):
    """Of any weight."""
    await page.evaluate((HERE / "node_modules/axe-core/axe.min.js").read_text())
    violations = (await page.evaluate("axe.run()"))["violations"]
    return [(each["id"], [node["html"] for node in each["nodes"]]) for each in violations]


@asynccontextmanager
async def tapped_page(browser, rate=None):
    """A page whose worklets' samples are kept. The tap is a script of the test's own, which the policy would refuse."""
    async with new_page(browser, bypass_csp=True) as page:
        await page.add_init_script(f"globalThis.deviceRate = {rate or 0};\n" + (HERE / "tap.js").read_text())
        yield page


async def tapped(page):
    """All that has been put out so far, and in the next 0.2 s of the audio clock."""
    return np.array((await page.evaluate("tap.samples()")).split(","), "<i2")
