"""Speech as you type. The page's clock stands still, so that a slow machine makes no pause in the typing."""

import re
from collections import Counter

from browsing import HERE, downloaded, in_the_browsers_loop, messages_sent, notice, press, texts, until_finished, visit
from playwright.async_api import expect

from fakes import fake, heard
from servers import serving, socket_to, until

pytestmark = in_the_browsers_loop

# While the speakers are held, the audio clock stands still and nothing is heard.
SPEAKERS = """globalThis.AudioContext = class extends AudioContext {
  constructor(options) { super(options); globalThis.speakers = this; }
  hold() { this.isHeld = true; return this.suspend(); }
  release() { this.isHeld = false; return this.resume(); }
  resume() { return this.isHeld ? Promise.resolve() : super.resume(); }
}"""


async def begin_typing(page, url):
    """Returns the list that gathers the messages sent."""
    sent = messages_sent(page)
    await page.add_init_script(SPEAKERS)
    await page.clock.install(time=0)
    await visit(page, url)
    await page.clock.pause_at(3600)
    await page.get_by_label("As you type").check()
    await expect(page.get_by_label("Text to speak")).to_be_empty()
    await page.get_by_label("Text to speak").focus()
    return sent


async def press_times(page, key, count):
    for _ in range(count):
        await page.keyboard.press(key)


async def pause(page, sent):
    """Stop typing until the turn is over."""
    ends = texts(sent).count("end")
    await page.clock.run_for(4000)
    await until(lambda: texts(sent).count("end") > ends)
    await until_finished(page)


async def saved_words(page):
    return heard((await downloaded(page)).tobytes()).split()


def turns(sent):
    """The text of each."""
    ids = dict.fromkeys(each["id"] for each in sent)
    return ["".join(each.get("text", "") for each in sent if each["id"] == turn).strip() for turn in ids]


async def test_words_go_out_when_whole_and_escape_drops_the_rest(page):
    async with serving(fake()) as server:
        sent = await begin_typing(page, server.url)
        await page.keyboard.type("Hi therx")
        await page.keyboard.press("Backspace")
        await page.keyboard.type("e.\nBye")
        await until(lambda: texts(sent) == ["start", "Hi ", "there.", "flush"])
        await pause(page, sent)
        assert texts(sent)[4:] == ["\nBye", "end"]
        assert await saved_words(page) == ["Hi", "there.", "Bye"]

        await page.get_by_label("Text to speak").press("ControlOrMeta+End")
        await page.keyboard.type(". unsaid")
        await page.keyboard.press("Escape")
        await page.clock.run_for(5000)
        await page.keyboard.type(" go ")
        await until(lambda: texts(sent)[6:] == ["start", "go "])


async def test_a_correction_loses_no_word_that_was_not_yet_heard(page):
    async with serving(fake()) as server:
        sent = await begin_typing(page, server.url)
        await page.evaluate("speakers.hold()")
        await page.keyboard.type("Please send the reprot ")
        await press_times(page, "Backspace", 4)
        await page.keyboard.type("ort to my own ")
        await press_times(page, "Backspace", 4)  # a correction that only deletes
        await page.evaluate("speakers.release()")
        await pause(page, sent)
        assert await saved_words(page) == ["Please", "send", "the", "report", "to", "my"]


async def test_speech_goes_on_from_the_last_word_heard(page):
    words = "one two three four five six seven eight nine".split()
    async with serving(fake()) as server:
        sent = await begin_typing(page, server.url)
        await page.keyboard.insert_text(" ".join([*words, "tex "]))
        while "five " not in await page.evaluate("mirror.querySelector('span')?.textContent ?? ''"):
            await page.clock.run_for(16)
        await press_times(page, "Backspace", 2)
        await page.keyboard.type("n ")
        await pause(page, sent)
        # The fake's word times are estimates, so a few words may be said again. None may fall between the turns.
        spoken = " ".join(await saved_words(page))
        assert re.fullmatch(".*".join([*words, "ten"]), spoken) and spoken.count("one") == 1


async def test_exact_word_times_cut_the_speech_between_two_words(page):
    script = """async ([heard, estimated]) => {
      const { surelyHeard } = await import("./static/page/words.js");
      const words = [1, 2, 3].map((end) => ({ start: end - 1, end, textEnd: 4 * end, estimated }));
      return surelyHeard({ heard, waiting: 0, turn: { words } });
    }"""
    async with serving(fake()) as server:
        await visit(page, server.url)
        assert await page.evaluate(script, [2.5, False]) == {"textEnd": 8, "seconds": 2}
        assert await page.evaluate(script, [2.5, True]) == {"textEnd": 4, "seconds": 2.5}


async def test_a_word_is_never_spoken_in_halves(page):
    async with serving(fake()) as server:
        sent = await begin_typing(page, server.url)
        await page.keyboard.type("extra")
        await page.clock.run_for(3000)
        await expect(page.locator("#typing-hint")).to_have_text("Waiting for the end of “extra”")
        await page.keyboard.type("ordnary ")
        await pause(page, sent)
        await press_times(page, "ArrowLeft", 5)
        await page.keyboard.type("i")
        await pause(page, sent)
        assert turns(sent) == ["extraordnary", "extraordinary"]


async def test_replay_and_download_hold_every_sentence(page):
    async with serving(fake()) as server:
        sent = await begin_typing(page, server.url)
        for sentence in ("One.", " Two."):
            await page.keyboard.type(sentence)
            await pause(page, sent)
        assert await saved_words(page) == ["One.Two."]
        await page.evaluate("""async () => {
          const { Player } = await import("./static/talkwire.js"), { play } = Player.prototype;
          window.played = [];
          Player.prototype.play = function (turn) { played.push(turn.text); return play.call(this, turn); };
        }""")
        await press(page, "Replay")
        while len(played := await page.evaluate("played")) < 2:
            await page.clock.run_for(16)
        assert played == ["One.", "Two."]


async def test_words_that_a_full_server_refused_are_spoken_on_the_next_try(page):
    async with serving(fake(), talker={"max_num_seqs": 1}) as server, socket_to(server.url) as other:
        await other.send("start", "held")
        await until(lambda: server.service.turns)
        sent = await begin_typing(page, server.url)
        await page.keyboard.insert_text("Hi you. ")
        await expect(notice(page)).to_contain_text("The server is full")
        await other.send("cancel", "held")
        await server.until_idle()
        await press(page, "Try again")
        await pause(page, sent)
        assert await saved_words(page) == ["Hi", "you."]


async def test_random_edits_lose_repeat_and_split_no_word(page):
    async with serving(fake()) as server:
        await visit(page, server.url)
        await page.evaluate(f"() => {{ {(HERE / 'random_edits.js').read_text()} }}")
        results = await page.evaluate("Promise.all(Array.from({ length: 300 }, (_, seed) => typeAtRandom(seed)))")

    def bare(words):
        return [word.rstrip(".,") for word in words]

    for seed, result in enumerate(results):
        spoken, final = bare(result["heard"]), bare(result["text"].split())
        assert set(final) <= set(spoken) <= set(bare(result["whole"])), seed
        assert max(Counter(spoken).values(), default=1) == 1, seed
        if not result["editedBehind"]:
            assert [word for word in spoken if word in final] == final, seed


async def test_other_scripts_and_numbers_reach_the_server_as_written(page):
    script = """async (text) => {
      const { TypedText } = await import("./static/page/typed-text.js");
      let [typed, sofar, sent] = [new TypedText(), "", ""];
      for (const character of text) {
        sofar += character;
        if (typed.edit(sofar, sofar.length, 0)) return "cancelled";
        sent += typed.take(false);
      }
      return sent + typed.take(true);
    }"""
    async with serving(fake()) as server:
        await visit(page, server.url)
        for text in ["你好，世界。再见", "用GPU跑。", "สวัสดี ครับ", "It is 3.5 kg", "Hi 🎉 you", "A list:\n- one\n- two"]:
            assert await page.evaluate(script, text) == text
