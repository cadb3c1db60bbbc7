"""The page for someone who reloads, goes back, pastes the wrong thing or uses a phone, and when its server stalls."""

from browsing import (
    ask,
    axe_faults,
    begin_speaking,
    chatting,
    freezable,
    in_the_browsers_loop,
    messages_sent,
    new_page,
    notice,
    open_tab,
    press,
    speak,
    until_finished,
    visit,
)
from playwright.async_api import expect

from fakes import fake
from servers import serving
from talkwire.startup.access import Access

pytestmark = in_the_browsers_loop

PHONE = {"width": 320, "height": 640}


async def test_a_frozen_server_is_noticed_and_so_is_its_return(page):
    async with serving(fake()) as server, freezable(server.url) as (url, flowing):
        await visit(page, url)
        flowing.clear()
        await begin_speaking(page, "Hi.")
        await expect(page.locator("#waiting")).to_contain_text("The server is not answering")
        assert not await axe_faults(page)
        await press(page, "Stop waiting")
        await press(page, "Try again")  # now it is the connection that waits
        await expect(page.locator("#waiting")).to_contain_text("The server is not answering")
        flowing.set()
        await until_finished(page)
        await expect(page.locator("#waiting")).to_be_hidden()


async def test_a_socket_that_a_proxy_refuses_is_not_called_a_server_that_is_down(page):
    async with serving(fake()) as server:
        await page.route_web_socket("**/v1/stream*", lambda socket: socket.close())
        await page.goto(server.url)
        await expect(notice(page)).to_contain_text("The server answers, but its WebSocket does not open")


async def test_the_key_prompt_names_curly_quotes_and_takes_no_typing(browser):
    async with serving(fake(), Access(keys=("sesame",))) as server, new_page(browser, ["401"]) as page:
        await page.goto(server.url)
        await page.get_by_label("API key").fill("“sesame”")
        await press(page, "Speak")
        await expect(notice(page)).to_contain_text("It has quotation marks")
        await page.get_by_label("API key").fill("")

        box = page.get_by_label("Text to speak")
        await page.get_by_label("As you type").check()
        await box.press_sequentially("Hi ")
        await expect(notice(page)).to_have_text("This server needs its API key.")
        await page.keyboard.type("you.")
        await expect(box).to_have_value("Hi you.")
        await page.get_by_label("API key").fill("sesame")
        await page.evaluate("notice.requestSubmit()")  # the prompt may already have gone, if a pause tried the key
        await until_finished(page)
        await expect(notice(page)).to_be_hidden()


async def test_back_and_reload_bring_back_the_same_page(page):
    text = "A long text.\n" * 40
    async with chatting() as (server, _):
        await visit(page, server.url)
        await page.get_by_label("All at once").check()
        await page.get_by_label("Text to speak").fill(text)
        await page.get_by_label("Speed").fill("1.8")
        await page.get_by_label("Language").select_option("French")
        await open_tab(page, "Chat")
        await ask(page, "Hi")
        await until_finished(page)
        await page.get_by_label("Message").fill("A draft")
        await page.goto("about:blank")
        for come_back in (page.go_back, page.reload):
            await come_back()
            await expect(page.locator("#connection.up")).to_be_visible()
            assert await page.locator("#speed-shown").text_content() == "1.80×"
            assert await page.locator("#messages li").all_text_contents() == ["Hi", "You said: Hi"]
            assert await page.get_by_role("textbox", name="Message").input_value() == "A draft"
            assert await page.get_by_label("Language").input_value() == "french"
            await open_tab(page, "Speak")
            assert await page.get_by_label("All at once").is_checked()
            assert await page.evaluate("[text.value, text.scrollHeight - text.clientHeight]") == [text, 0]
            await open_tab(page, "Chat")


async def test_a_phones_timeline_shows_the_whole_turn_at_its_end(page):
    leftmost_text_mark = """() => {
      const { data } = timeline.getContext("2d").getImageData(0, 12, timeline.width, 1);
      return data.findIndex((red, index) => index % 4 === 0 && red > 150 && data[index + 2] < 100) / 4;
    }"""
    async with serving(fake()) as server:
        await page.set_viewport_size(PHONE)
        await visit(page, server.url)
        await speak(page, "This takes longer than the five seconds that fit on a small phone's line.")
        assert 40 < await page.evaluate(leftmost_text_mark) < 60


async def test_no_label_is_wider_than_its_place_on_a_small_phone(page):
    overflowing = """() => [...document.querySelectorAll("label, dt, button, [role=tablist]")]
      .filter((each) => each.scrollWidth > each.clientWidth + 1).map((each) => each.textContent)"""
    async with chatting(clones=True) as (server, _):
        await page.set_viewport_size(PHONE)
        await visit(page, server.url)
        for name in ("Speak", "Chat", "Clone", "Use it"):
            await open_tab(page, name)
            assert not await page.evaluate(overflowing)


async def test_a_sample_can_be_undone_and_a_double_click_counts_once(page):
    async with serving(fake()) as server:
        sent = messages_sent(page)
        await visit(page, server.url)
        box = page.get_by_label("Text to speak")
        await box.fill("Mine.")
        await press(page, "Story")
        await page.keyboard.press("ControlOrMeta+z")
        assert await box.input_value() == "Mine."
        for name in ("Story", "Markdown", "Your text"):
            await press(page, name)
        assert await box.input_value() == "Mine."
        await page.get_by_role("button", name="Speak", exact=True).dblclick()
        await until_finished(page)
        assert [each["type"] for each in sent].count("start") == 1


async def test_what_will_be_said_follows_the_text_and_the_settings(browser):
    asked = []

    async def preview(route):
        asked.append(body := route.request.post_data_json)
        if body["input"] == "bad":
            await route.fulfill(status=400, json={"error": {"message": "this cannot be read"}})
        else:
            await route.fulfill(json={"segments": body["input"].split("|"), "language": body.get("language")})

    async with serving(fake()) as server, new_page(browser, ["400"]) as page:
        await page.route("**/v1/audio/speech/preview", preview)
        await visit(page, server.url)
        box, panel = page.get_by_label("Text to speak"), page.get_by_role("region", name="What will be said")
        await box.fill("One.|<b>Two</b>")
        await press(page, "What will be said")
        await expect(panel.get_by_role("listitem")).to_have_text(["One.", "<b>Two</b>"])
        await expect(panel).to_contain_text("The language is not known")
        await page.get_by_label("Language").select_option("French")
        await expect(panel).to_contain_text("Read as French")
        assert asked[-1] == {"input": "One.|<b>Two</b>", "voice": "plain", "language": "french"}
        assert not await axe_faults(page)
        await box.fill("bad")
        await expect(panel).to_have_text("This cannot be read.")
        await press(page, "What will be said")
        await expect(panel).to_be_hidden()


async def test_skipped_text_is_named_and_stop_is_offered_only_when_there_is_something_to_stop(browser):
    async with serving(fake()) as server, new_page(browser) as page:
        await visit(page, server.url)
        stop = page.get_by_role("button", name="Stop", exact=True)
        await expect(stop).to_be_disabled()
        for text in ("Hi <<w|ɪ|n>>.", "<<n|u>>"):
            await begin_speaking(page, text)
            await expect(notice(page)).to_contain_text(f"cannot pronounce it: {text.removeprefix('Hi ')}")
            await expect(stop).to_be_disabled()
        await press(page, "What will be said")
        await expect(page.get_by_role("region", name="What will be said")).to_contain_text("pronounce it: <<n|u>>")
        await page.get_by_label("As you type").check()
        await page.get_by_label("Text to speak").fill("Unfinish")
        await stop.click()
        await expect(stop).to_be_disabled()
