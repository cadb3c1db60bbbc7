"""`talkwire check`"""

import importlib.util
import platform
import statistics
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from talkwire.cli.arguments import clip_uri
from talkwire.cli.console import Instructions, RefAudio, RefText, Voice, console, loading_progress, stop
from talkwire.cli.serve import DEFAULT_MODEL, DEFAULT_VOICES_DIR, DeployConfig, Device, Model
from talkwire.event_loop import run_loop

if TYPE_CHECKING:
    from talkwire.service.service import Service

DESIGNED_VOICE = "A clear, calm voice at an ordinary pace."
REPORTED_PACKAGES = ("talkwire", "torch", "triton", "tokenizers", "onnxruntime", "transformers")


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
    """Speak fixed texts, have Whisper listen, and compare CUDA graphs with eager."""
    from talkwire_engine.errors import SetupError, TurnError

    if not all(map(importlib.util.find_spec, ("torch", "transformers", "rapidfuzz"))):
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
    from talkwire.check import trials as checks
    from talkwire.service.served_model import ModelOptions
    from talkwire.service.service import Options, start_service
    from talkwire.service.specs import ModelSpec
    from talkwire.voices.library import Library
    from talkwire_engine.config.merge import read_deploy
    from talkwire_engine.models.registry import find_model

    @asynccontextmanager
    async def started(name: str, path: Path | None, **flags: Any) -> AsyncIterator["Service"]:
        flags |= {"talker": {"max_num_seqs": 2}} | ({"device": device} if device else {})
        checkpoint, options = find_model(name), Options(ModelOptions(Library(DEFAULT_VOICES_DIR)))
        layers = read_deploy(checkpoint.deploy_file, checkpoint.deploy_schema, path, flags)
        checkpoint.download_weights(layers)
        async with AsyncExitStack() as stack:
            with loading_progress() as report:
                service = await stack.enter_async_context(
                    start_service(options, [ModelSpec((name,), checkpoint, layers)], report)
                )
            yield service

    async with started(model, path) as service:
        console.print(f"{model} is running {service.model.ready.summary}.")
        summary = [_versions(), f"{model} {service.model.ready.summary}"]
        if service.model.info.needs_instructions:
            settings["instructions"] = settings["instructions"] or DESIGNED_VOICE
        if service.model.info.needs_clip and not (settings["ref_audio"] or settings["voice"]):
            console.print(f"It only clones, so it is given a clip of {DEFAULT_MODEL}.")
            async with started(DEFAULT_MODEL, None) as speaker:
                clip = await checks.speak(speaker, "clip", checks.CLIP_TEXT)
            settings |= {"ref_audio": clip.save(output).read_bytes(), "ref_text": clip.text}
        languages = service.model.info.languages
        trials = [trial for trial in checks.TRIALS if trial.language in languages]
        if not trials:
            stop(f"the check has English and Chinese texts, and this model speaks {', '.join(languages)}")
        spoken = {}
        for trial in trials:
            began = time.monotonic()
            spoken[trial] = await checks.run_trial(service, trial, settings)
            if not trial.trickled:
                audio_seconds = sum(result.seconds for result in spoken[trial])
                summary.append(f"{audio_seconds:.1f} s of audio took {time.monotonic() - began:.1f} s")
        on_graphs = await checks.speak_openings(service, "graphs", settings) if service.model.ready.uses_graphs else []

    passed = True
    for trial, results in spoken.items():
        for result in results:
            result.save(output)
            result.listen(trial.language)
            was_cut = " (ran on, and was cut)" if result.reason == "length" else ""
            console.print(f"  {result.name}: {result.heard[:500]}{was_cut}")
        rate = checks.error_rate(results)
        summary.append(f"Word error rate, {trial.name}: {rate:.1%} (at most {checks.MAX_ERROR_RATE:.0%} passes)")
        passed &= rate <= checks.MAX_ERROR_RATE

    if on_graphs:
        # The first engine has stopped, and eager needs less memory than graphs: this fits wherever the model does.
        async with started(model, path, enforce_eager=True) as service:
            eager = await checks.speak_openings(service, "eager", settings)
        for result in on_graphs + eager:
            result.save(output)
        # A change of rounding may change a sampled token now and again, but a fault shows in every sentence.
        difference = statistics.median(map(checks.largest_difference, on_graphs, eager))
        limit = checks.MAX_SAMPLE_DIFFERENCE
        summary.append(f"Graphs against eager: samples differ by {difference:.1e} (at most {limit} passes)")
        passed &= difference <= limit
    else:
        summary.append("Graphs against eager: skipped, since no CUDA graphs are in use")
    console.print("\nSummary, to paste into a bug report:", *summary, sep="\n  ")
    return passed


def _versions() -> str:
    found = [f"Python {platform.python_version()} on {platform.platform()}"]
    for package in REPORTED_PACKAGES:
        with suppress(PackageNotFoundError):
            found.append(f"{package} {version(package)}")
    return ", ".join(found)
