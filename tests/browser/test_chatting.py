"""The Chat tab, against a chat model that is slow, hangs, breaks off or refuses."""

import json
import socket

from browsing import ask, chatting, in_the_browsers_loop, notice, open_tab, press, until_finished, visit
from playwright.async_api import expect

from mock_chat import EVENT, PAUSE, STATUS
from servers import until

pytestmark = in_the_browsers_loop


def answering(text):
    """The message that makes the mock answer with exactly this."""
    return EVENT + json.dumps({"choices": [{"delta": {"content": text}}]})


def last_messages(llm):
    return [each["content"] for each in llm.requests[-1]["messages"]]


async def mark_of(item):
    return await item.evaluate("(item) => getComputedStyle(item, '::after').content")


async def open_chat(page, server):
    await visit(page, server.url)
    await open_tab(page, "Chat")
    return page.locator("#messages .assistant")


def hold_answers(llm, monkeypatch):
    """The mock sends nothing at all until its `resume` is set."""
    reply = llm.RequestHandlerClass._reply

    def held(handler, said):
        while not llm.resume.is_set():
            handler._wait(0.02)
        reply(handler, said)

    monkeypatch.setattr(llm.RequestHandlerClass, "_reply", held)


async def test_a_hung_model_is_told_of_and_a_slow_one_still_answers(page, monkeypatch):
    async with chatting() as (server, llm):
        hold_answers(llm, monkeypatch)
        answers, waiting = await open_chat(page, server), page.locator("#waiting")
        await ask(page, "Hi")
        assert "Waiting for the chat model" in await mark_of(answers)
        await expect(waiting).to_contain_text("The chat model has sent nothing for")
        await press(page, "Stop waiting")
        await until(llm.abandoned.is_set)
        await expect(waiting).to_be_hidden()

        await press(page, "Try again")
        await expect(waiting).to_contain_text("The chat model has sent nothing for")
        llm.resume.set()
        await until_finished(page)
        await expect(waiting).to_be_hidden()
        assert (await answers.all_text_contents(), last_messages(llm)) == (["You said: Hi"], ["Hi"])


async def test_a_reply_that_stalls_and_breaks_off_stays(page):
    async with chatting() as (server, llm):
        answers = await open_chat(page, server)

        async def break_off():
            await until(lambda: llm.replying)
            for handler in list(llm.replying):
                handler.connection.shutdown(socket.SHUT_RDWR)
            await expect(notice(page)).to_contain_text("The chat model")

        await ask(page, PAUSE)
        await expect(page.locator("#waiting")).to_contain_text("No more of the answer has come")
        await break_off()
        await expect(answers).to_have_text(["You said: pause."])
        assert "cut off" in await mark_of(answers)

        await press(page, "Try again")
        await expect(answers).to_have_text(["You said: pause."] * 2)
        assert last_messages(llm) == [PAUSE]
        await break_off()
        await ask(page, "Hi")
        await until(lambda: len(llm.requests) == 3)
        assert last_messages(llm) == [PAUSE, "You said: pause.", "Hi"]


async def test_reasoning_is_hidden_and_a_wordless_answer_blames_nobody(page):
    async with chatting() as (server, llm):
        answers = await open_chat(page, server)
        await ask(page, answering("<think>\nA secret.\n</think>\n\nNo."))
        await until_finished(page)
        assert await answers.all_text_contents() == ["No."]
        await ask(page, answering("<think>Only this"))
        await expect(page.locator(".silent")).to_be_visible()
        await expect(notice(page)).to_be_hidden()
        assert (await answers.all_text_contents(), last_messages(llm)[1]) == (["No.", ""], "No.")

        script = "async (text) => (await import('./static/page/reasoning.js')).withoutReasoning(text, true)"
        for text, shown in [("Use the <think> tag", None), ("a < b", None), ("[THINK]x[/THINK]Hi <thi", "Hi ")]:
            assert await page.evaluate(script, text) == (shown or text)


async def test_a_refused_history_can_be_cleared_and_clear_leaves_nothing(page):
    async with chatting() as (server, llm):
        await open_chat(page, server)
        await ask(page, answering("Hi."))
        await until_finished(page)
        await ask(page, f"{STATUS}400")
        await expect(notice(page)).to_contain_text("may have grown too long")
        await press(page, "Clear and ask again")
        await expect(notice(page)).to_have_text("The chat model answered 400: the mock's own cause.")
        assert last_messages(llm) == [f"{STATUS}400"]

        await ask(page, f"{STATUS}500")
        await expect(page.get_by_role("button", name="Try again")).to_be_visible()
        await press(page, "Clear")
        await expect(notice(page)).to_be_hidden()
        await expect(page.locator("#messages li")).to_have_count(0)
