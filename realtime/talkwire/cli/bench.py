"""`talkwire bench`"""

import json
import math
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from rich.console import Console

from talkwire.cli.arguments import clip_uri
from talkwire.cli.console import (
    ApiKey,
    Instructions,
    Language,
    RefAudio,
    RefText,
    Url,
    Voice,
    console,
    progress_bars,
    stop,
)
from talkwire.event_loop import run_loop

if TYPE_CHECKING:
    from talkwire.bench.load import Load
    from talkwire.bench.report import Result
    from talkwire.bench.requests import Target


def bench(
    url: Url = "http://127.0.0.1:8000",
    host: Annotated[str | None, typer.Option(help="With --port, in place of --url.")] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535)] = None,
    workload: Annotated[
        Literal["phone", "cartesia", "plain", "mp3", "opus", "speed"] | None,
        typer.Option(help="A whole workload: its protocol, settings and text."),
    ] = None,
    protocol: Annotated[Literal["http", "ws"], typer.Option(help="ws sends the text at an LLM's pace.")] = "http",
    max_concurrency: Annotated[list[int] | None, typer.Option(min=1, help="Requests in flight, as in 1 4 10.")] = None,
    request_rate: Annotated[list[float] | None, typer.Option(min=0.01, help="Poisson arrivals a second.")] = None,
    clients: Annotated[int | None, typer.Option(min=1, help="Conversations over ws, with turns of 2 to 40 s.")] = None,
    burst: Annotated[int | None, typer.Option(min=1, help="So many requests within --burst-seconds.")] = None,
    burst_seconds: Annotated[float, typer.Option(min=0, help="0 sends them all at one instant.")] = 0,
    num_prompts: Annotated[int, typer.Option(min=1, help="Requests for each --max-concurrency.")] = 50,
    duration: Annotated[float, typer.Option(min=0.1, help="Seconds for --clients and each --request-rate.")] = 10,
    num_warmups: Annotated[int, typer.Option(min=0, help="Untimed requests at the start.")] = 3,
    tokens_per_second: Annotated[float, typer.Option(min=0.1, help="The pace of the text over ws.")] = 30,
    text: Annotated[list[str] | None, typer.Option(help="Repeatable. The default is four 18-word sentences.")] = None,
    frames: Annotated[int | None, typer.Option(min=1, help="Make exactly this many frames (ignore_eos).")] = None,
    voice: Voice = None,
    language: Language = None,
    instructions: Instructions = None,
    ref_audio: RefAudio = None,
    ref_text: RefText = None,
    task_type: Annotated[str | None, typer.Option(help="CustomVoice, VoiceDesign or Base.")] = None,
    model: Annotated[str | None, typer.Option(help="The served name.")] = None,
    extra_body: Annotated[str, typer.Option(help="More settings for each request, as JSON.")] = "{}",
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Save the results as JSON.")] = None,
    result_dir: Annotated[Path | None, typer.Option(help="Save them there, as bench_NAME_TIME.json.")] = None,
    config_name: Annotated[str | None, typer.Option(help="The NAME, also kept in the results.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw p95 TTFP against load in this SVG file.")] = None,
    saved: Annotated[list[Path] | None, typer.Option(help="Run nothing, and plot these results.")] = None,
    api_key: ApiKey = None,
) -> None:
    """Time this server, or any with the OpenAI speech route."""
    from talkwire.bench.lengths import MEASURED_FORMATS
    from talkwire.bench.load import SENTENCES, Arrivals, ClosedLoop, Conversations
    from talkwire.bench.report import load_name, table
    from talkwire.bench.requests import HttpTarget, WebSocketTarget
    from talkwire.bench.workloads import WORKLOADS

    if saved:
        try:
            loaded = [result for path in saved for result in json.loads(path.read_bytes())]
        except (OSError, ValueError, TypeError) as error:
            stop(f"cannot read the saved results: {error}")
        return _draw(loaded, plot or stop("--saved needs --plot"))
    given = {"voice": voice, "language": language, "instructions": instructions, "task_type": task_type}
    given |= {"model": model, "ref_audio": clip_uri(ref_audio), "ref_text": ref_text}
    settings: dict[str, Any] = {name: value for name, value in given.items() if value}
    if frames:
        settings |= {"ignore_eos": True, "max_new_tokens": frames}
    try:
        settings = {**settings, **json.loads(extra_body)}
    except (ValueError, TypeError) as error:
        stop(f"--extra-body is not a JSON object: {error}")
    if host or port:
        url = f"http://{host or '127.0.0.1'}:{port or 8000}"
    name = config_name or "talkwire"
    if not output and (result_dir or config_name):
        output = (result_dir or Path("results")) / f"bench_{name}_{time.strftime('%Y%m%d_%H%M%S')}.json"
    try:
        if output:
            output.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        stop(f"cannot make {error.filename}: {error.strerror}")
    protocol = "ws" if clients else protocol
    common = (url, api_key, settings)
    target: Target = WebSocketTarget(*common, tokens_per_second) if protocol == "ws" else HttpTarget(*common)
    if workload:
        target, text = WORKLOADS[workload].target(*common), text or list(WORKLOADS[workload].texts)
        target.tokens_per_second = tokens_per_second
        protocol = "http" if isinstance(target, HttpTarget) else "ws"
    if target.settings.get("response_format", "pcm") not in MEASURED_FORMATS:
        stop(f"response_format must be one whose length can be read as it comes: {', '.join(MEASURED_FORMATS)}")
    request_rate = [rate for rate in request_rate or [] if math.isfinite(rate)]  # vLLM's users write inf for none
    counts = max_concurrency or ([] if request_rate or clients or burst else [1, 4, 10])
    loads: list[tuple[Result, Load]] = [({"concurrency": count}, ClosedLoop(count, num_prompts)) for count in counts]
    loads += [({"request_rate": rate}, Arrivals.poisson(rate, duration)) for rate in request_rate]
    if clients:
        loads.append(({"clients": clients}, Conversations(range(clients), duration)))
    if burst:
        loads.append(({"burst": burst}, Arrivals.burst(burst, burst_seconds)))

    results = run_loop(_measure(target, text or list(SENTENCES), loads, num_warmups))
    results = [{"config_name": name, "protocol": protocol, "workload": workload, **result} for result in results]
    Console().print(table(results))
    for result in results:
        for cause, count in result["errors"].items():
            console.print(f"{load_name(result)}, {count} failed: {cause}", style="yellow")
    if output:
        output.write_text(json.dumps(results, indent=1))
    if plot:
        _draw(results, plot)


async def _measure(
    target: "Target", texts: list[str], loads: list[tuple["Result", "Load"]], warmups: int
) -> list["Result"]:
    from talkwire.bench.load import Arrivals, ClosedLoop, measure
    from talkwire.bench.report import load_name, summarise

    results = []
    with progress_bars() as bars:
        bar = bars.add_task("Warming up", total=warmups)
        for timing in await ClosedLoop(1, warmups).run(target, texts, partial(bars.advance, bar)):
            if timing.error:
                stop(f"a warm-up request failed: {timing.error}")
        for about, load in loads:
            total = len(load.times) if isinstance(load, Arrivals) else getattr(load, "count", None)
            bar = bars.add_task(load_name(about), total=total)
            timings = await measure(load, target, texts, partial(bars.advance, bar))
            bars.update(bar, total=len(timings), completed=len(timings))
            results.append(about | summarise(timings))
    return results


def _draw(results: list["Result"], path: Path) -> None:
    from talkwire.bench.plot import plot

    try:
        path.write_text(plot(results), "utf-8")
    except (OSError, ValueError, KeyError, TypeError) as error:
        stop(f"cannot draw {path}: {error}")
