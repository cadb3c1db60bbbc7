"""A turn that is opened by its first text that is not blank, so that a blank message holds no place on the server."""

import asyncio
import math
from collections.abc import Callable

from talkwire.limits import IDLE_TURN_SECONDS
from talkwire.service.live_turn import LiveTurn
from talkwire_engine.errors import TurnError


class LazyTurn:
    """The task that reads the client calls `add_text`, and the task that sends audio waits in `opened`."""

    def __init__(self, open_turn: Callable[[str | None], LiveTurn]) -> None:
        """`open_turn` is given the text if that is already complete, as `Service.open` is."""
        self._open_turn = open_turn
        self._is_decided = asyncio.Event()
        self.turn: LiveTurn | None = None
        self.text_ended = False

    def add_text(self, text: str, *, last: bool = False, flush_after: float = math.inf) -> None:
        """Add text as `LiveTurn.add_text` does. Raises `TurnError` if it opens the turn, and that is refused."""
        self.text_ended = last
        if self.turn:
            self.turn.add_text(text, last=last, flush_after=flush_after)
        elif text.strip():
            self.turn = self._open_turn(text if last else None)
            if not last:
                self.turn.add_text(text, flush_after=flush_after)
        if self.turn or last:
            self._is_decided.set()

    async def opened(self) -> LiveTurn | None:
        """Wait for the turn. Returns None if the text ends while it is blank, and raises `TurnError` if none comes."""
        try:
            async with asyncio.timeout(IDLE_TURN_SECONDS):
                await self._is_decided.wait()
        except TimeoutError:
            raise TurnError(f"no text came for {IDLE_TURN_SECONDS:.0f} s", "timeout") from None
        return self.turn

    def cancel(self) -> None:
        if self.turn:
            self.turn.cancel()
