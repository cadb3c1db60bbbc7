"""Measures an engine before its first client comes, by speaking a sentence that nobody hears."""

import asyncio
import sys
import time
from contextlib import suppress

from talkwire.service.admission import Admission
from talkwire.service.engine.link import EngineLink
from talkwire_engine.interface import Frontend, VoiceSettings
from talkwire_engine.messages import Cancel, ClipEncoded, Event, Failed, Finished, Load, Open

TEXT = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10."  # every language can read digits
MAX_SECONDS = 1.0  # a machine that needs longer has shown its speed by then
TURN = -1  # which no client's turn has


async def rehearse(frontend: Frontend, link: EngineLink, admission: Admission) -> None:
    """Give `admission` its first report. A model with no voice of its own is measured by its first turn instead."""
    info = frontend.info
    if info.needs_clip:
        return
    plan = frontend.prepare(VoiceSettings(instructions="A calm voice." if info.needs_instructions else None), True)
    if not (tokens := frontend.encoder(plan).push(TEXT, True)):
        return
    has_ended, is_reported = False, asyncio.Event()

    def receive(event: Event | ClipEncoded | Load) -> None:
        nonlocal has_ended
        has_ended |= isinstance(event, Finished | Failed)
        if isinstance(event, Load):
            admission.receive_event(event, time.monotonic())
            if has_ended:
                is_reported.set()

    on_event, link.on_event = link.on_event, receive
    prompt = plan.prompt_for(TEXT) if plan.prompt_for else plan.prompt
    link.send(Open(TURN, prompt, 0, tokens, True, sys.maxsize, max_frames=round(5 / info.frame_seconds)))
    with suppress(TimeoutError):
        async with asyncio.timeout(MAX_SECONDS):
            await is_reported.wait()
    link.send(Cancel(TURN))
    link.on_event = on_event
