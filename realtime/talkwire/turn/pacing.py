"""Works out how long a turn may wait for more text before its listener would run out of audio."""

import math
from dataclasses import dataclass

BEGIN_LEAD_SECONDS = 0.5  # how long before the audio runs out the next segment should begin
SILENT_START_SECONDS = 0.25  # how long a segment that has made no sound yet waits for more text
UNHURRIED_SECONDS = 0.3  # with more audio than this to play, pieces of text are left to gather
# New tokens take about as long to be heard as the first chunk did. They are allowed so much more.
LATENCY_FACTOR = 1.25
LATENCY_SLACK_SECONDS = 0.005
# A margin against jitter: a share of the audio that the tokens after the first cover, up to a limit.
JITTER_SHARE = 0.2
MAX_JITTER_SECONDS = 0.25
# On a full server, tokens may wait longer than the first did, for the event loop and one more of the engine's rounds.
WAIT_FACTOR = 1.5
MAX_WAIT_SECONDS = 0.04


@dataclass
class Pacing:
    """The listener's position, as the turn knows it."""

    frame_plays: float  # seconds for which one frame keeps the listener supplied
    underrun_at: float = 0.0  # when a player that began at the first chunk runs out; 0 before that chunk
    latency: float | None = None  # of the first chunk

    def add_silence(self, seconds: float, now: float) -> None:
        self.underrun_at = max(self.underrun_at, now) + seconds

    def patience(self, now: float) -> float:
        """Return how long new text may lie unread. Pieces that are handled together cost far less."""
        return min((self.underrun_at - now - UNHURRIED_SECONDS) / 2, UNHURRIED_SECONDS)

    def next_segment_deadline(self) -> float:
        return self.underrun_at - BEGIN_LEAD_SECONDS

    def open_segment_deadline(self, frames_covered: int, frames_made: int, stuck_at: float, now: float) -> float:
        """Return the last moment at which an open segment can be given more text, or closed, without an underrun.

        `frames_covered` is how many frames its tokens allow. `stuck_at` applies while nobody is listening yet.
        """
        queued_seconds = (frames_covered - frames_made) * self.frame_plays
        if self.latency is None or not self.underrun_at:
            return math.inf if queued_seconds > 0 else stuck_at
        jitter = min(JITTER_SHARE * max(frames_covered - 1, 0) * self.frame_plays, MAX_JITTER_SECONDS)
        if frames_covered > 1:
            jitter += min(WAIT_FACTOR * self.latency, MAX_WAIT_SECONDS)
        lead = LATENCY_FACTOR * self.latency + LATENCY_SLACK_SECONDS + jitter
        deadline = self.underrun_at + queued_seconds - lead
        # With text queued, a listener who is short is waiting for the engine, and closing the segment would not help.
        if deadline <= now and queued_seconds > lead:
            return math.inf
        return deadline
