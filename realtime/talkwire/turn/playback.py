"""What a listener hears if it plays a turn's audio as that is delivered. It reads no clock."""

import math
from dataclasses import dataclass

STALL_SECONDS = 0.01  # any player has this much buffer of its own


@dataclass(slots=True)
class Playback:
    """Tracks a listener's buffer, for TTFP, stalls and pacing."""

    first_text_at: float = math.inf
    text_ended_at: float = math.inf
    underrun_at: float = 0.0  # when the listener runs out
    ttfp: float | None = None
    stalls: int = 0

    def on_text(self, now: float, last: bool) -> None:
        self.first_text_at = min(self.first_text_at, now)
        if last:
            self.text_ended_at = now

    def on_audio(self, now: float, mid_segment: bool) -> None:
        """For a reader who was waiting. A gap between segments, while text is awaited, is no fault of the server's."""
        if (
            self.underrun_at
            and now > self.underrun_at + STALL_SECONDS
            and (mid_segment or self.text_ended_at < self.underrun_at)
        ):
            self.stalls += 1

    def deliver(self, seconds: float, now: float) -> None:
        if self.ttfp is None:
            self.ttfp = now - self.first_text_at
        self.underrun_at = max(self.underrun_at, now) + seconds
