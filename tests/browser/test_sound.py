"""What comes out of the worklet, sample by sample, and the module as other pages use it."""

import asyncio
import json
import random
import re
from pathlib import Path

import msgpack
import numpy as np
from browsing import (
    PLAIN_HOST,
    begin_speaking,
    downloaded,
    in_the_browsers_loop,
    open_tab,
    press,
    speak,
    tapped,
    tapped_page,
    until_finished,
    visit,
)
from playwright.async_api import expect

from clips import web_server
from fakes import fake
from harness import words_heard
from servers import serving
from talkwire.check.hearing import plain_words
from talkwire.startup.access import Access

pytestmark = in_the_browsers_loop

SENTENCE = "The weather is fine today, so we can walk to the station."
JITTER_SECONDS = 0.15
EXAMPLE = Path(__file__).parents[2] / "examples/speak.html"


def sounding(samples):
    return samples[samples != 0]


async def test_speak_stop_and_speak_again(browser, piper_url):
    async with tapped_page(browser) as page:
        await visit(page, piper_url)
        await begin_speaking(page, "Bananas are yellow and apples are red. " * 60, "Like an LLM")
        await expect(page.locator("mark")).to_be_visible()
        await press(page, "Stop")
        await expect(page.locator(".stop:enabled")).to_have_count(0)
        before = await tapped(page)
        assert before.any() and not before[-2400:].any()
        assert (await page.locator("#buffer").text_content(), await page.locator("mark").count()) == ("0.0 s", 0)

        await page.get_by_label("Seed").fill("1")
        await speak(page, SENTENCE)
        output, saved = (await tapped(page))[len(before) :], await downloaded(page)
        assert np.array_equal(sounding(output), sounding(saved))  # and so nothing of the first turn
    assert words_heard(np.trim_zeros(output).tobytes()) == plain_words(SENTENCE)


async def test_a_typed_turn_ends_with_exactly_nothing_left_to_play(page, piper_url):
    await visit(page, piper_url)
    await page.get_by_label("Seed").fill("3")
    await page.get_by_label("As you type").check()
    await page.get_by_label("Text to speak").fill("Hello there, my friend.")
    await until_finished(page)
    seconds = """async () => {
      const { Turn } = await import("./static/talkwire.js");
      const turn = new Turn(() => {}, () => {});
      const tenth = { type: "audio", data: new Uint8Array(4800), sample_rate: 24000 };
      for (let count = 0; count < 3; count++) turn.receive(tenth);
      return turn.seconds;
    }"""
    assert await page.evaluate(seconds) == 0.3  # and not 0.1 + 0.1 + 0.1


async def test_jitter_on_a_44_khz_context_loses_and_repeats_nothing(browser, piper_url):
    """The server's audio is cut small and slowed to the pace of speech, since a head start would hide the jitter."""
    source, inbox, draw, clock = [], asyncio.Queue(), random.Random(1), asyncio.get_running_loop().time

    async def relay(socket):
        due = None
        while (message := await inbox.get())["type"] != "done":
            if message["type"] != "audio":
                socket.send(msgpack.packb(message))
                continue
            assert message["sample_rate"] == 44_100
            source.append(data := message["data"])
            for start in range(0, len(data), 3530):
                piece = data[start : start + 3530]
                await asyncio.sleep(due + draw.uniform(0, JITTER_SECONDS) - clock() if due else 0)
                due = (due or clock()) + len(piece) / 2 / 44_100
                socket.send(msgpack.packb(message | {"data": piece}))
        socket.send(msgpack.packb(message))

    def intercept(socket):
        socket.connect_to_server().on_message(lambda frame: inbox.put_nowait(msgpack.unpackb(frame)))
        tasks.create_task(relay(socket))

    async with tapped_page(browser, rate=44_100) as page, asyncio.TaskGroup() as tasks:
        await page.route_web_socket("**/v1/stream*", intercept)
        await visit(page, piper_url)
        await speak(page, SENTENCE)
        output, underruns = await tapped(page), int(await page.locator("#underruns").text_content())

    source = np.frombuffer(b"".join(source), "<i2")
    assert np.array_equal(sounding(output), sounding(source))
    added_silence = np.diff(np.flatnonzero(output)) - np.diff(np.flatnonzero(source))
    print(f"{len(source)} samples, {underruns} underruns, {added_silence.sum() / 44.1:.0f} ms of silence added")
    assert added_silence.min() == 0 and np.count_nonzero(added_silence) <= underruns


async def test_the_buffer_on_a_clock_of_the_tests_own(page):
    async with serving(fake()) as server:
        await visit(page, server.url)
        simulate = """async ([arrivals, stopAt, cushion]) => {
          const { Playout } = await import("./static/playout.js");
          let report, next = 0;
          const output = [], block = new Float32Array(128);
          const playout = new Playout(44100, cushion, (progress) => { report = progress; });
          do {
            for (; arrivals[next] * 44100 <= output.length; next++) {
              playout.take(Int16Array.from({ length: 1764 }, (_, index) => 1000 + ((1764 * next + index) % 30000)));
              if (next === arrivals.length - 1) playout.take("end");
            }
            if (output.length === stopAt) playout.take("stop");
            playout.render(block);
            output.push(...block.map((sample) => sample * 32768));
          } while (!report?.finished);
          return JSON.stringify([output, report]);
        }"""

        async def play(arrivals, stop_at=None, cushion=0.02):
            output, report = json.loads(await page.evaluate(simulate, [list(arrivals), stop_at, cushion]))
            return np.array(output), report

        draw, cushion, counts = np.random.default_rng(1), 0.02, []
        source = 1000 + np.arange(100 * 1764) % 30_000
        for _ in range(3):
            late = np.append(0, draw.uniform(0, JITTER_SECONDS, 99))
            output, report = await play(np.maximum.accumulate(0.04 * np.arange(100) + late), cushion=cushion)
            assert np.array_equal(sounding(output), source)
            gaps = np.diff(np.flatnonzero(output)) - 1
            assert gaps[gaps > 0].tolist() == [round(each["seconds"] * 44_100) for each in report["underruns"]]
            cushion, counts = report["cushion"], [*counts, len(report["underruns"])]
        assert counts[0] > 0 and counts[-1] == 0 and cushion < 2 * JITTER_SECONDS

        output, _ = await play([0] * 250, stop_at=12_800)  # ten seconds are queued
        assert output[0] and np.flatnonzero(output)[-1] < 12_800 + 0.005 * 44_100
        _, report = await play([0, 3])
        assert report["cushion"] == 0.02  # a pause in the text


def random_value(draw, depth=0):
    size = draw.choice([0, 1, 15, 16, 31, 32, 255, 256] if depth < 1 else [0, 1, 3])
    makers = [
        lambda: draw.choice([None, True, False, draw.random() * 1e9, -0.25]),
        lambda: draw.choice([1, -1]) * 2 ** draw.randrange(53) + draw.choice([-1, 0]),
        lambda: "".join(draw.choices("a\ufeffé語🎉\0", k=size)),
        lambda: draw.randbytes(size),
        lambda: [random_value(draw, depth + 1) for _ in range(size)],
        lambda: {f"key {index}": random_value(draw, depth + 1) for index in range(size)},
    ]
    return draw.choice(makers if depth < 3 else makers[:4])()


async def test_msgpack_agrees_with_the_servers_library(page):
    draw = random.Random(1)
    values = [random_value(draw) for _ in range(300)] + ["x" * 70_000, bytes(70_000), {"__proto__": {"a": 1}}]
    echo = """async (frame) => {
      const { decode, encode } = await import("./static/msgpack.js");
      return encode(decode(Uint8Array.from(frame.match(/../g), (byte) => parseInt(byte, 16)).buffer))
        .reduce((hex, byte) => hex + byte.toString(16).padStart(2, "0"), "");
    }"""
    async with serving(fake()) as server:
        await visit(page, server.url)
        assert msgpack.unpackb(bytes.fromhex(await page.evaluate(echo, msgpack.packb(values).hex()))) == values


async def test_turns_overlap_and_each_has_one_ending(page):
    script = """async () => {
      const { connect, Player } = await import("./static/talkwire.js");
      const client = await connect();
      async function* failing() { yield "a "; throw new Error("the LLM failed"); }
      const left = client.open();
      left.write("Left early. ");
      for await (const _ of left) break;
      const open = client.open();
      const turns = [
        left, client.speak("abc"), client.speak(["a", null, "", "bcd"]), client.speak(failing()), client.speak([1]),
        client.speak("a", { sped: 2 }), client.speak("a", { ref_audio: new Uint8Array(29 << 20) }), client.speak(""),
      ];
      const ending = async (turn) => {
        try { for await (const _ of turn); } catch (error) { return error.code ?? error.message; }
        return turn.reason === "complete" ? Math.round(turn.seconds / 0.08) : turn.reason;
      };
      const endings = await Promise.all(turns.map(ending));
      const otherRate = new Player().play(client.speak("abc", { sample_rate: 16000 }));
      const refusal = await otherRate.finished.catch((error) => error.message);
      client.close();
      return [...endings, refusal, await ending(open), await ending(client.speak("late"))];
    }"""
    async with serving(fake()) as server:
        await visit(page, server.url)
        assert await page.evaluate(script) == [
            *["cancelled", 3, 4, "the LLM failed", "text must be given as strings, not number"],
            *["invalid_request", "too_large", 0, "this player needs speech with sample_rate: 24000"],
            *["connection", "connection"],
        ]
        await server.until_idle()


async def test_a_playing_turn_can_be_played_again_and_its_words_know_their_place(page):
    script = """async () => {
      const { connect, Player } = await import("./static/talkwire.js");
      const { spanAt } = await import("./static/page/words.js");
      const [turn, player] = [(await connect()).open(), new Player()];
      const first = player.play(turn);
      await player.ready;
      const second = player.play(turn);
      await first.finished;
      turn.write("<think>Go 🎉</think>Go 🎉 on");
      turn.end();
      await second.finished;
      return [turn.reason, second.played > 0, spanAt(turn, 0.01), spanAt(turn, 9)];
    }"""
    async with serving(fake()) as server:
        await visit(page, server.url)
        assert await page.evaluate(script) == ["complete", True, {"from": 20, "to": 22}, {"from": 26, "to": 28}]


async def test_the_example_on_another_origin(page):
    pages = {}
    with web_server(pages) as (origin, _):
        async with serving(fake(), Access(allowed_origins=(origin,))) as server:
            pages["/"] = EXAMPLE.read_bytes().replace(b"http://127.0.0.1:8000", server.url.encode())
            await page.goto(origin)
            await expect(page.get_by_role("status")).to_have_text("Connected to test")
            await press(page, "Speak")
            await expect(page.get_by_role("status")).to_contain_text("Heard: Good morning. Your first meeting")


async def test_plain_http_plays_and_copies_with_no_worklet(page):
    async with serving(fake(), Access(allowed_hosts=(PLAIN_HOST,))) as server:
        await visit(page, server.url.replace("127.0.0.1", PLAIN_HOST))
        assert await page.evaluate("new AudioContext().audioWorklet") is None
        await speak(page, "Hello there.")
        await open_tab(page, "Use it")
        await press(page, "Copy")
        await open_tab(page, "Speak")
        await page.get_by_label("Text to speak").press("ControlOrMeta+v")
        await expect(page.get_by_label("Text to speak")).to_have_value(re.compile("curl --fail"))
