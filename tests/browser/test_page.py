"""The page as its visitors use it."""

import asyncio
import base64
import os
import re
import sys
from dataclasses import replace

import numpy as np
from browsing import (
    ask,
    axe_faults,
    begin_speaking,
    chatting,
    downloaded,
    in_the_browsers_loop,
    messages_sent,
    new_page,
    notice,
    open_tab,
    press,
    samples_in,
    speak,
    texts,
    until_finished,
    visit,
)
from playwright.async_api import expect

from clips import web_server
from fakes import FAIL, INFO, fake, heard
from mock_chat import ENDLESS, ERROR_EVENT, STATUS
from servers import serve_command, serving, socket_to, until
from talkwire.startup.access import Access
from talkwire_engine.models.qwen3_tts import Qwen3TTS
from tiny_qwen import clip

pytestmark = in_the_browsers_loop

MARKUP = "<img src=x onerror=alert(1)>"
TINY = {"dtype": "float32", "talker": {"max_num_seqs": 4, "default_sampling_params": {"max_tokens": 40, "seed": 1}}}


async def test_the_page_is_served_under_a_strict_policy_and_from_its_own_folder():
    async with serving(fake(), Access(keys=("sesame",))) as server:
        for path in ("/", "/static/index.html", "/static/worklet.js"):
            policy = (await server.http.get(path)).raise_for_status().headers["content-security-policy"]
            assert policy.startswith("default-src 'none'") and "unsafe" not in policy
        for path in ("%2e%2e/talkwire_deploy/piper.yaml", "page", "nothing.js", "%00"):
            assert (await server.http.get(f"/static/{path}")).status_code in (401, 404)


async def test_words_light_in_order_and_the_turn_replays(page):
    text = f"**Go** to `{MARKUP}`, go."
    async with serving(fake()) as server:
        sent = messages_sent(page)
        await visit(page, server.url)
        await page.evaluate("""() => {
          window.lit = [];
          const note = () => lit.push([...mirror.childNodes].map((node) => node.textContent));
          new MutationObserver(note).observe(mirror, { childList: true });
        }""")
        await page.get_by_label("Language").select_option("French")
        await page.get_by_label("Style").fill("Softly")
        await page.get_by_label("Speed").fill("1.5")
        await page.get_by_label("Seed").fill("0")
        await speak(page, text, "Like an LLM")

        settings = {"voice": "plain", "language": "french", "instructions": "Softly", "speed": 1.5, "seed": 0}
        assert sent[0] == {"type": "start", "id": "0", "sample_rate": 24_000} | settings
        assert len(sent) > 5 and "".join(texts(sent[1:])) == text + "end"
        lit = [parts for parts in await page.evaluate("lit.splice(0)") if len(parts) == 3]
        places = [len(before) for before, _, _ in lit]
        assert places == sorted(places) and all("".join(parts) == text for parts in lit)
        assert await page.locator("main img").count() == 0
        figures = await page.locator("dd").all_text_contents()
        assert re.fullmatch(r"\d+ ms \d+\.\d{3} 0\.0 s \d+", " ".join(figures))

        sent.clear()
        await press(page, "Replay")
        await page.wait_for_function("() => lit.length && document.querySelector('.stop').disabled")
        assert not sent and await page.locator("dd").all_text_contents() == figures


async def test_chat(page):
    async with chatting() as (server, llm):
        await visit(page, server.url)
        await open_tab(page, "Chat")
        messages = page.locator("#messages li")
        await ask(page, ENDLESS)
        await expect(page.locator("#messages .lit span")).to_contain_text("You said:")
        await ask(page, "<b>x")
        await until_finished(page)
        await until(llm.abandoned.is_set)
        cut = await page.locator(".interrupted").text_content()
        assert await messages.all_text_contents() == [ENDLESS, cut, "<b>x", "You said: <b>x"]
        assert [each["content"] for each in llm.requests[1]["messages"][-3:]] == [ENDLESS, cut, "<b>x"]
        assert cut.startswith("You said: endless") and await page.locator("#messages b").count() == 0
        assert heard((await downloaded(page)).tobytes()) == "You said: x"

        await press(page, "Clear")
        await ask(page, ERROR_EVENT)
        await expect(notice(page)).to_contain_text("the mock's own cause")
        await ask(page, "Hi")
        await until(lambda: len(llm.requests) == 4)
        said = [each["content"] for each in llm.requests[3]["messages"] if each["role"] != "system"]
        assert said == [ERROR_EVENT, f"You said: {ERROR_EVENT}", "Hi"]

        await press(page, "Clear")
        await ask(page, f"{STATUS}400")
        await expect(notice(page)).to_contain_text("answered 400")
        await ask(page, "Hi")
        await until(lambda: len(llm.requests) == 6)
        assert llm.requests[5]["messages"] == [{"role": "user", "content": "Hi"}]


async def test_axe_finds_no_fault_and_nothing_is_wider_than_a_phone(page, monkeypatch):
    monkeypatch.setattr("fakes.INFO", replace(INFO, voices=[], clones=True))  # it has every control
    async with chatting() as (server, _):
        await visit(page, server.url)
        await expect(page.locator("#voice")).to_have_text("The model’s own")
        await open_tab(page, "Chat")
        await ask(page, f"{STATUS}500")
        await expect(notice(page)).to_be_visible()
        for theme, width in [("light", 1280), ("dark", 320)]:
            await page.emulate_media(color_scheme=theme)
            await page.set_viewport_size({"width": width, "height": 800})
            for name in ("Speak", "Chat", "Clone", "Use it"):
                await open_tab(page, name)
                assert not await axe_faults(page), (theme, name)
                assert await page.evaluate("document.documentElement.scrollWidth") == width


async def test_a_server_restart(page):
    with serve_command("--served-model-name", "first", "--shutdown-timeout", 0) as first:
        await visit(page, first.url)
        await page.get_by_label("As you type").check()
        await page.get_by_label("Text to speak").press_sequentially("Hi. ")
        await expect(page.locator("#ttfp")).to_contain_text("ms")
    await expect(notice(page)).to_contain_text(re.compile("was lost|shutting down"))  # whichever is told last
    await expect(page.locator("#connection")).to_have_text("Not connected")
    with serve_command("--served-model-name", "second", "--port", first.url.rpartition(":")[2]):
        await page.locator("#notice-action").click()
        await expect(page.locator("#connection")).to_have_text("second")
        await speak(page, "Back.")
        await expect(notice(page)).to_be_hidden()


async def test_a_full_server_a_failed_turn_and_nothing_to_say(page):
    async with serving(fake(), talker={"max_num_seqs": 1}) as server, socket_to(server.url) as other:
        await other.send("start", "held")
        await until(lambda: server.service.turns)
        await visit(page, server.url)
        await begin_speaking(page, "Hi.")
        await expect(notice(page)).to_contain_text("The server is full")
        await other.send("cancel", "held")
        await server.until_idle()
        await press(page, "Try again")
        await until_finished(page)
        await begin_speaking(page, f"Hi {FAIL}")
        await expect(notice(page)).to_be_visible()
        await begin_speaking(page, "?!")
        await expect(notice(page)).to_have_text("That text had no words to speak.")
        await speak(page, "Hi.")
        await expect(notice(page)).to_be_hidden()


async def test_a_key_is_asked_for_and_tokens_are_renewed(browser):
    async with serving(fake(), Access(keys=("sesame",))) as server, new_page(browser, ["401"]) as page:
        sockets = []
        page.on("websocket", lambda socket: sockets.append(socket.url))
        await page.goto(server.url)
        await expect(notice(page)).to_have_text("This server needs its API key.")
        assert not await axe_faults(page)
        await page.keyboard.type("wrong\n")
        await expect(notice(page)).to_have_text("That key was not accepted.")
        await page.keyboard.type("sesame\n")
        await expect(page.locator("#connection.up")).to_be_visible()
        await page.evaluate("() => { const now = Date.now; Date.now = () => now() + 3600_000; }")
        await speak(page, "Hi.")
        await expect(notice(page)).to_be_hidden()
        await open_tab(page, "Use it")
        await expect(page.locator("#snippet")).to_contain_text("$TALKWIRE_API_KEY")
        assert len(sockets) == 2 and "sesame" not in "".join(sockets) + await page.content()


async def test_clone(browser, checkpoints):
    name = f"Ann? {MARKUP} #1"
    model = Qwen3TTS(checkpoints["base"])
    async with serving(model, **TINY) as server, new_page(browser) as page:
        sent = messages_sent(page)
        page.on("dialog", lambda dialog: dialog.accept())
        await visit(page, server.url)
        await expect(page.get_by_role("tab", selected=True)).to_have_text("Clone")
        await expect(page.locator("#style")).to_be_hidden()
        await press(page, "Record")
        await expect(notice(page)).to_contain_text("The microphone was refused")
        await page.context.grant_permissions(["microphone"])
        await press(page, "Try again")
        await page.get_by_role("button", name=re.compile("Finish 0:(0[3-9]|[12])")).click()
        await expect(page.locator("#clip-status")).to_have_text("Your recording")

        await press(page, "Hear it")
        await expect(page.get_by_label("Consent")).to_be_focused()
        await page.get_by_label("Consent").fill("Ann, by mail")
        await page.get_by_label("Transcript").fill("The sun.")
        await press(page, "Hear it")
        await expect(page.locator("#ttfp")).to_contain_text("ms")
        assert sent[0]["ref_text"] == "The sun." and sent[0]["ref_audio"]
        await press(page, "Stop")

        await page.get_by_label("Name").fill(name)
        await press(page, "Save voice")
        await expect(page.locator("#voice")).to_have_value(name)
        await expect(page.get_by_label("Consent")).to_be_empty()
        [stored] = (await server.http.get("/v1/audio/voices")).json()["uploaded_voices"]
        assert (stored["name"], stored["consent"], stored["ref_text"]) == (name, "Ann, by mail", "The sun.")
        assert not await axe_faults(page) and await page.locator("main img").count() == 0
        await open_tab(page, "Speak")
        await speak(page, "Go.")
        assert sent[-1]["voice"] == name

        await open_tab(page, "Clone")
        await press(page, f"Delete {name}")
        await expect(page.locator("#voice")).to_have_text("None saved yet")
        assert not (await server.http.get("/v1/audio/voices")).json()["uploaded_voices"]


async def test_clips_from_files(browser, checkpoints):
    model = Qwen3TTS(checkpoints["base"])
    async with serving(model, **TINY) as server, new_page(browser, ["400 (Bad Request)"]) as page:
        await visit(page, server.url)
        await page.get_by_label("Consent").fill("Ann, by mail")
        await page.get_by_label("Name").fill("ann")
        await press(page, "Save voice")
        await expect(notice(page)).to_have_text("Record a clip or choose a file first.")
        await page.locator("#file").set_input_files({"name": "a.wav", "mimeType": "audio/wav", "buffer": b"\0no sound"})
        await expect(page.locator("#clip-status")).to_contain_text("This browser cannot play it")
        await expect(page.locator("#clip")).to_be_hidden()
        await press(page, "Save voice")
        await expect(notice(page)).to_contain_text("The clip is not audio")

        transfer = await page.evaluate_handle(
            """(bytes) => {
              const transfer = new DataTransfer();
              transfer.items.add(new File([Uint8Array.from(atob(bytes), (byte) => byte.charCodeAt(0))], "ann.wav"));
              return transfer;
            }""",
            base64.b64encode(clip(1.5)).decode(),
        )
        await page.dispatch_event("#drop", "drop", {"dataTransfer": transfer})
        await expect(page.locator("#clip-status")).to_have_text("ann.wav")
        await press(page, "Hear it")  # with no transcript
        await expect(page.locator("#ttfp")).to_contain_text("ms")
        await press(page, "Save voice")
        await expect(page.locator("#voice")).to_have_value("ann")


async def test_a_model_that_needs_a_description_speaks_at_the_first_press(page, checkpoints):
    async with serving(Qwen3TTS(checkpoints["design"]), **TINY) as server:
        await visit(page, server.url)
        await expect(page.get_by_role("tab")).to_have_text(["Speak", "Use it"])
        await expect(page.locator("#voice")).to_be_hidden()
        await expect(page.get_by_label("Describe the voice")).not_to_be_empty()
        await begin_speaking(page, "Go.")
        await expect(page.locator("#ttfp")).to_contain_text("ms")


async def test_the_snippets_run_and_give_the_pages_own_speech(page, tmp_path):
    pages, code = {}, {}
    text = 'It\'s $HOME \\ "é"\n</script>'
    with web_server(pages) as (origin, _):
        async with serving(fake(), Access(allowed_origins=(origin,))) as server:
            sent = messages_sent(page)
            await visit(page, server.url)
            await page.get_by_label("Style").fill(text)
            await page.get_by_label("Speed").fill("2")
            await speak(page, text)
            speech = await downloaded(page)
            await open_tab(page, "Use it")
            for name in ("curl", "Python", "JavaScript"):
                await page.get_by_label(name).check()
                code[name] = await page.locator("#snippet").text_content()

            for command in (["sh", "-c", code["curl"]], [sys.executable, "-c", code["Python"]]):
                direct = os.environ | {"no_proxy": "127.0.0.1"}
                process = await asyncio.create_subprocess_exec(*command, cwd=tmp_path, env=direct)
                assert await process.wait() == 0
                assert np.array_equal(samples_in(tmp_path / "speech.wav"), speech)
                (tmp_path / "speech.wav").unlink()

            head = "<!doctype html><meta charset=utf-8><link rel=icon href=data:,><button></button>"
            script = code["JavaScript"] + "\nawait player.ready; document.querySelector('button').click()"
            pages["/"] = f"{head}<script type=module>{script}</script>".encode()
            await page.goto(origin)
            await until(lambda: len(sent) > 1)
            assert sent[1] | {"sample_rate": 24_000} == sent[0]


async def test_the_keyboard_alone(page):
    async with serving(fake()) as server:
        sent = messages_sent(page)
        await visit(page, server.url)
        for key in ("Tab", "ArrowRight"):
            await page.keyboard.press(key)
        await expect(page.get_by_role("tabpanel", name="Use it")).to_be_visible()
        for key in ("Home", "Tab", "ControlOrMeta+a"):
            await page.keyboard.press(key)
        await page.keyboard.insert_text("On and on. " * 500)
        await page.keyboard.press("Control+Enter")
        await expect(page.locator("mark")).to_be_attached()
        await page.keyboard.press("Escape")
        await until(lambda: sent[-1]["type"] == "cancel")
