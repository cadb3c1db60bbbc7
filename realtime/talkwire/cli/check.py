"""`talkwire check`"""

import importlib.util
import statistics
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from talkwire.cli.arguments import clip_uri
from talkwire.cli.console import Instructions, RefAudio, RefText, Voice, console, loading_progress, stop
from talkwire.cli.serve import DEFAULT_MODEL, DEFAULT_VOICES_DIR, DeployConfig, Device, Model
from talkwire.event_loop import run_loop

if TYPE_CHECKING:
    from talkwire.service import Service

DESIGNED_VOICE = "A clear, calm voice at an ordinary pace."


def check(
    model: Model = DEFAULT_MODEL,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the audio.")] = Path("talkwire-check"),
    voice: Voice = None,
    instructions: Instructions = None,
    ref_audio: RefAudio = None,
    ref_text: RefText = None,
    deploy_config: DeployConfig = None,
    device: Device = None,
) -> None:
    """Speak fixed English sentences, have Whisper listen, and compare CUDA graphs with eager."""
    from talkwire_engine.errors import SetupError, TurnError

    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        stop("Whisper needs the check extra. In talkwire's folder, run `pip install '.[check]'`")
    settings = {"voice": voice, "instructions": instructions, "ref_audio": clip_uri(ref_audio), "ref_text": ref_text}
    try:
        output.mkdir(parents=True, exist_ok=True)
        passed = run_loop(_check(model, deploy_config, device, settings, output))
    except (SetupError, TurnError, OSError) as error:
        stop(error)
    console.print(f"The audio is in {output}. {'Passed' if passed else 'FAILED'}.", style="green" if passed else "red")
    raise typer.Exit(0 if passed else 1)


async def _check(model: str, path: Path | None, device: str | None, settings: dict[str, Any], output: Path) -> bool:
    from talkwire import check as checks
    from talkwire.service import Options, start_service
    from talkwire.voices.library import Library
    from talkwire_engine.config import read_deploy
    from talkwire_engine.model import Checkpoint
    from talkwire_engine.models.registry import find_model

    checkpoint, options = find_model(model), Options((model,), Library(DEFAULT_VOICES_DIR))

    @asynccontextmanager
    async def started(checkpoint: Checkpoint, path: Path | None, **flags: Any) -> AsyncIterator["Service"]:
        flags |= {"talker": {"max_num_seqs": 2}} | ({"device": device} if device else {})
        layers = read_deploy(checkpoint.deploy_file, checkpoint.deploy_schema, path, flags)
        async with AsyncExitStack() as stack:
            with loading_progress() as report:
                service = await stack.enter_async_context(start_service(options, checkpoint, layers, report))
            yield service

    async with started(checkpoint, path) as service:
        console.print(f"{model} is running {service.summary}.")
        settings["language"] = "english"
        if service.card.needs_instructions:
            settings["instructions"] = settings["instructions"] or DESIGNED_VOICE
        if service.card.needs_clip and not (settings["ref_audio"] or settings["voice"]):
            console.print(f"It only clones, so it is given a clip of {DEFAULT_MODEL}.")
            async with started(find_model(DEFAULT_MODEL), None) as speaker:
                clip = await checks.speak(speaker, "clip", checks.CLIP_TEXT)
            settings |= {"ref_audio": clip.save(output).read_bytes(), "ref_text": clip.text}
        spoken = {
            mode: [
                await checks.speak(service, f"{mode}-{number}", text, mode == "trickled", **settings)
                for number, text in enumerate(checks.SENTENCES, 1)
            ]
            for mode in ("whole", "trickled")
        }
    passed = True
    for mode, results in spoken.items():
        for result in results:
            result.save(output)
            result.listen()
            console.print(
                f"  {result.name}: {result.heard[:200]}{' (ran on, and was cut)' * (result.reason == 'length')}"
            )
        rate = checks.word_error_rate(results)
        console.print(f"Word error rate, {mode} text: {rate:.1%} (at most {checks.MAX_WORD_ERROR_RATE:.0%} passes)")
        passed &= rate <= checks.MAX_WORD_ERROR_RATE

    if not service.uses_graphs:
        console.print("Graphs against eager: skipped, since no CUDA graphs are in use.")
        return passed
    runs = []
    # In float32, since in bfloat16 a change of rounding soon changes a draw.
    settings |= {"max_new_tokens": round(checks.COMPARED_SECONDS / service.card.frame_seconds), "verbatim": True}
    for name in ("graphs", "eager"):
        async with started(checkpoint, path, dtype="float32", enforce_eager=name == "eager") as service:
            sentences = enumerate(checks.SENTENCES, 1)
            runs.append([await checks.speak(service, f"{name}-{n}", text, **settings) for n, text in sentences])
        for result in runs[-1]:
            result.save(output)
    # Even then it may, now and again. A fault shows in every sentence.
    difference = statistics.median(map(checks.largest_difference, *runs))
    console.print(
        f"Graphs against eager: samples differ by {difference:.1e} (at most {checks.MAX_SAMPLE_DIFFERENCE} passes)"
    )
    return passed and difference <= checks.MAX_SAMPLE_DIFFERENCE
