"""When each segment's work is due. The scheduler does the earliest first."""

from collections.abc import Iterable

from talkwire_engine.core.meter import Meter
from talkwire_engine.interface import Code2Wav, Segment

DECODE_MARGIN_SECONDS = 0.1  # time left for a waiting chunk to be decoded and delivered
RELAXED_SECONDS = 10.0  # a listener with this much audio to play lets whole replies go first
LAPSED_SECONDS = 1.0  # a listener who ran out this long ago is not listening, and goes on as a new turn would
CROWDED_LEAD_SECONDS = 1.0  # that every listener must have to play before one more joins a nearly full engine


def frame_plays(segment: Segment) -> float:
    """Return the seconds for which one frame keeps the listener supplied."""
    return segment.frame_seconds / segment.request.speed


class Deadlines:
    """A listener's deadline is its underrun. New turns and whole replies are given one that lies a fixed way ahead."""

    def __init__(self, code2wav: Code2Wav, meter: Meter) -> None:
        self._code2wav, self._meter = code2wav, meter
        self._start_lead = 0.0  # how long listeners must be able to wait, beyond its first step, for a new turn

    def of_audio(self, segment: Segment, now: float) -> float:
        """Return when the listener runs out. A new turn goes before every listener who would outlast its first step."""
        if not segment.request.has_listener:
            return now + RELAXED_SECONDS + self._start_lead
        if segment.underrun_at and segment.underrun_at > now - LAPSED_SECONDS:
            return segment.underrun_at
        return now + 2 * self._meter.step_seconds + DECODE_MARGIN_SECONDS + self._start_lead

    def of_next_frame(self, segment: Segment, now: float) -> float:
        ready = max(len(segment.frames) - segment.decoded - self._code2wav.lookahead_frames, 0)
        return self.of_audio(segment, now) + ready * frame_plays(segment)

    def allow_for(self, listeners: Iterable[Segment], now: float) -> None:
        """Where listeners are served one after another, those who run out at about the same time need more notice."""
        meter, lapsed_at = self._meter, now - LAPSED_SECONDS
        playing = sorted(each.underrun_at for each in listeners if each.underrun_at > lapsed_at)
        lead = CROWDED_LEAD_SECONDS if meter.is_crowded_by(len(playing) + 1) else 0.0
        start = now + 2 * meter.step_seconds + DECODE_MARGIN_SECONDS
        for ahead, underrun_at in enumerate(playing):
            rounds = ahead // self._code2wav.max_batch
            if rounds and underrun_at < start + rounds * meter.round_seconds:
                lead = max(underrun_at + DECODE_MARGIN_SECONDS - start, lead)
        self._start_lead = lead
