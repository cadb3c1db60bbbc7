"""Times what needs no GPU: Piper's first audio against plain piper-tts, and the text stage.

python benchmarks/cpu.py
"""

import asyncio
import itertools
import re
import statistics
import time

from piper import PiperVoice

import talkwire
from talkwire.bench.load import SENTENCES
from talkwire.cli.serve import DEFAULT_MODEL, DEFAULT_VOICES_DIR
from talkwire.server.uvicorn_server import build_server
from talkwire.service.served_model import ModelOptions
from talkwire.service.service import Options, start_service
from talkwire.service.specs import ModelSpec
from talkwire.startup.access import Access
from talkwire.startup.listener import bind
from talkwire.text.reader import Reader
from talkwire.text.segmenter import Rules, Segmenter
from talkwire.voices.library import Library
from talkwire_engine.config.merge import read_deploy
from talkwire_engine.models.registry import find_model

FIFTEEN_WORDS = {
    "with a comma": "When the rain finally stops, we can walk down to the river and watch boats.",
    "with none": "The weather along the northern coast will stay cool for most of the coming week.",
}
TEXTS = {
    "prose": " ".join(SENTENCES) + " ",
    "markdown and numbers": "- **Item 12** costs $4.20 on [March 3](https://example.org/a).\n",
    "no spaces": "x",
    "Chinese, no marks": "今天天气很好",
    "unclosed <think>": "plan the next step ",
    "unclosed link": "[a](http://b",
    "unclosed tag": '<a b="',
}


async def first_audio(runs: int = 15) -> None:
    checkpoint = find_model(DEFAULT_MODEL)
    layers = read_deploy(checkpoint.deploy_file, checkpoint.deploy_schema)
    checkpoint.download_weights(layers)
    plain = PiperVoice.load(checkpoint.path)
    print(f"{'first audio, median ms':28}{'piper-tts':>10}{'talkwire':>10}{'ratio':>7}")
    with bind("127.0.0.1", 0) as listener:
        options, spec = Options(ModelOptions(Library(DEFAULT_VOICES_DIR))), ModelSpec(("piper",), checkpoint, layers)
        async with start_service(options, [spec], lambda *progress: None) as service:
            server = build_server(service, Access())
            serving = asyncio.create_task(server.serve([listener]))
            async with talkwire.connect(f"ws://127.0.0.1:{listener.getsockname()[1]}") as client:
                for name, text in FIFTEEN_WORDS.items():
                    theirs, ours = [], []
                    for _ in range(runs):  # in turns, so that both see the same machine
                        began = time.perf_counter()
                        next(iter(plain.synthesize(text)))
                        theirs.append(time.perf_counter() - began)
                        await asyncio.sleep(0.2)  # its threads spin for a while
                        began = time.perf_counter()
                        ours.append([time.perf_counter() - began async for _ in client.speak(text)][0])  # noqa: RUF015
                    medians = [1000 * statistics.median(times) for times in (theirs, ours)]
                    print(f"{name:28}{medians[0]:10.0f}{medians[1]:10.0f}{medians[1] / medians[0]:7.2f}")
            server.should_exit = True
            await serving


def text_stage() -> None:
    sizes = (10_000, 100_000)
    print(f"\n{'µs a token, in a turn of':28}", *(f"{size:9,}" for size in sizes), "characters")
    for name, unit in TEXTS.items():
        costs = []
        for size in sizes:
            text = "<think>" * ("think" in name) + "".join(itertools.islice(itertools.cycle(unit), size))
            tokens = re.findall(r"\s?.{1,4}", text, re.DOTALL)
            rules = Rules(grows=True, cuts_freely=True, target_bytes=200, max_bytes=600)
            segmenter = Segmenter(rules, Reader(language="chinese" if "Chinese" in name else "english"))
            began = time.perf_counter()
            for index, token in enumerate(tokens):
                segmenter.add(token, index / 30)
                while segmenter.take(index / 30, is_due=False) or segmenter.is_busy:
                    pass
            costs.append(1e6 * (time.perf_counter() - began) / len(tokens))
        print(f"{name:28}", *(f"{cost:9.0f}" for cost in costs))


if __name__ == "__main__":
    asyncio.run(first_audio())
    text_stage()
