"""Measures an engine before its first client comes, by speaking a sentence that nobody hears."""

import asyncio
import sys
import time
from contextlib import suppress

import numpy as np

from talkwire.service.admission import Admission
from talkwire.service.engine.link import EngineLink
from talkwire_engine.interface import Clone, Frontend, ModelInfo, VoiceSettings
from talkwire_engine.messages import (
    Cancel,
    Clip,
    ClipEncoded,
    EncodeClip,
    Event,
    EvictClip,
    Failed,
    Finished,
    Load,
    Open,
)

TEXT = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10."  # every language can read digits
SPEECH_SECONDS, ON_GRAPHS_SECONDS = 5.0, 1.0  # steps on CUDA graphs all take the same time, so a few will do
MAX_SECONDS = 1.0  # a machine that needs longer has shown its speed by then
NUMBER = -1  # which no client's turn or clip has
CLIP_KEY, CLIP_TEXT, CLIP_SECONDS = "rehearsal", "1, 2, 3.", 3


async def rehearse(frontend: Frontend, link: EngineLink, admission: Admission) -> None:
    """Give `admission` its first report. A model with no voice of its own clones a hum, which costs as much as any."""
    info = frontend.info
    settings = VoiceSettings(instructions="A calm voice." if info.needs_instructions else None)
    plan = frontend.prepare(settings, True, Clone(CLIP_TEXT) if info.needs_clip else None)
    if not (tokens := frontend.encoder(plan).push(TEXT, True)):
        return
    has_ended, is_reported, encoded = False, asyncio.Event(), asyncio.Future[None]()

    def receive(event: Event | ClipEncoded | Load) -> None:
        nonlocal has_ended
        has_ended |= isinstance(event, Finished | Failed)
        if isinstance(event, ClipEncoded):
            encoded.set_result(None)
        elif isinstance(event, Load):
            admission.receive_event(event, time.monotonic())
            if has_ended:
                is_reported.set()

    on_event, link.on_event = link.on_event, receive
    if clip := CLIP_KEY if info.needs_clip else None:
        link.send(EncodeClip(NUMBER, clip, _hum(info)))
        await asyncio.wait([encoded, link.lost], return_when=asyncio.FIRST_COMPLETED)
    prompt = plan.prompt_for(TEXT) if plan.prompt_for else plan.prompt
    frames = round((ON_GRAPHS_SECONDS if link.ready.result().uses_graphs else SPEECH_SECONDS) / info.frame_seconds)
    link.send(Open(NUMBER, prompt, 0, tokens, True, sys.maxsize, max_frames=frames, clip=clip))
    with suppress(TimeoutError):
        async with asyncio.timeout(MAX_SECONDS):
            await is_reported.wait()
    link.send(Cancel(NUMBER))
    if clip:
        link.send(EvictClip(NUMBER))
    link.on_event = on_event


def _hum(info: ModelInfo) -> Clip:
    """Return three syllables of a sawtooth at a speaker's pitch."""
    rate = info.clip_rate or info.sample_rate
    times = np.arange(CLIP_SECONDS * rate) / rate
    return Clip(((120 * times % 1 - 0.5) * np.sin(np.pi * times) ** 2).astype(np.float32), rate, in_context=True)
