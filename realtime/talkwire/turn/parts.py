"""Marks where each part begins and ends, in a turn that is delivered as a file for each clause or sentence."""

from talkwire.text.segmenter import SegmentText
from talkwire.text.words import Break
from talkwire.turn.events import PartEnd, PartStart
from talkwire.turn.outbox import Outbox


class Parts:
    """It does nothing for a turn that has no parts."""

    def __init__(self, ends_at: Break | None, outbox: Outbox) -> None:
        self._has_parts, self._outbox = ends_at is not None, outbox
        self.is_one = ends_at == Break.END  # a single part, which begins once all the text is known
        self._text: list[str] = []  # of that part
        self._is_open = False
        self.ran_on = False  # whether a segment of the open part was cut

    @property
    def is_between(self) -> bool:
        return self._has_parts and not self._is_open

    def add_text(self, text: str) -> None:
        if self.is_one:
            self._text.append(text)

    def begin(self, piece: SegmentText) -> None:
        if self.is_between:
            self._is_open, self.ran_on = True, False
            self._outbox.put_marker(PartStart("".join(self._text).strip() if self.is_one else piece.written))

    def end(self) -> None:
        if self._is_open:
            self._is_open = False
            self._outbox.put_marker(PartEnd(self.ran_on))
