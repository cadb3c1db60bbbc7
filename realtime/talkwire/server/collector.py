"""Decides when Python looks for garbage among all its objects, which stops the event loop for 80 ms a thousand sockets.

Python does so whenever enough objects have been made. But turns and connections leave none in a cycle, so here it waits
for more memory to be in use than the open connections explain.
"""

import asyncio
import gc
import sys

from talkwire.service.caller import Totals
from talkwire_engine.core.gc_tuning import tune_gc

CHECK_SECONDS = 10.0
CONNECTION_BLOCKS = 400  # of Python's allocator; an idle socket takes up to 300
SPARE_BLOCKS = 500_000
NEVER = 2**31 - 1


def collect_only_when_needed(totals: Totals) -> None:
    """Take over full collections for as long as this event loop runs. Call it once start-up is over."""
    tune_gc()

    def unexplained_blocks() -> float:
        return sys.getallocatedblocks() - CONNECTION_BLOCKS * totals.connections.total

    def check(allowed: float) -> None:
        gc.set_threshold(*gc.get_threshold()[:2], NEVER)  # each time, since an engine that restarts here tunes it anew
        if unexplained_blocks() > allowed:
            gc.collect()
            allowed = max(at_start, unexplained_blocks()) + SPARE_BLOCKS
        asyncio.get_running_loop().call_later(CHECK_SECONDS, check, allowed)

    at_start = sys.getallocatedblocks()
    check(at_start + SPARE_BLOCKS)
