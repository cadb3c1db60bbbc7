"""Where text and speech tokens go in the LM's input, and where chunks of audio may end. Ids are the LM's own."""

import itertools

from talkwire_engine.models.cosyvoice3.config import FILL, FIRST_TEXT_ID, START, TASK, Prompt

GROUP_TEXT, GROUP_SPEECH = 5, 15  # tokens, in the interleaved layout
BLOCK_TOKENS = 25  # the flow attends by blocks, counted from the clip's start
FLOW_LOOKAHEAD = 3
VOCODER_LOOKAHEAD = 3  # it needs five mel frames
TOKEN_BYTES = 5  # of text; usually a little less
MIN_FIRST_CHUNK = 6  # so that it plays until the next block is made

# Upstream lets a few of these through in a row, and drops the rest.
SILENT_IDS = frozenset((1, 2, 28, 29, 55, 248, 494, 2241, 2242, 2322, 2323))
MAX_SILENT_RUN = 5


def shortest_chunk(clip_tokens: int, decoded: int) -> int:
    """A chunk ends as near to a block's end as the vocoder can see."""
    least = 1 if decoded else MIN_FIRST_CHUNK
    return least + -(clip_tokens + decoded + least + VOCODER_LOOKAHEAD) % BLOCK_TOKENS


def frames_for(transcript_tokens: int, text_tokens: int, clip_tokens: int) -> int:
    """The frames that can be heard with so much open text."""
    made = (transcript_tokens + text_tokens) // GROUP_TEXT * GROUP_SPEECH
    if transcript_tokens:  # only then is the clip laid out
        made -= clip_tokens
    ready, first = made - FLOW_LOOKAHEAD - VOCODER_LOOKAHEAD, shortest_chunk(clip_tokens, 0)
    return ready - (ready - first) % BLOCK_TOKENS if ready >= first else 0


def lead_bytes(transcript_tokens: int, clip_tokens: int) -> int:
    """Text that buys the first chunk and a block more. The next block's then comes before that has been played."""
    wanted = shortest_chunk(clip_tokens, 0) + BLOCK_TOKENS
    tokens = next(count for count in itertools.count() if frames_for(transcript_tokens, count, clip_tokens) >= wanted)
    return TOKEN_BYTES * tokens


class Layout:
    """One generation's input, as it grows.

    Whole: start, instruction, transcript, text, task, the clip's tokens, and then new ones.
    Interleaved: start, instruction, groups of text and speech, and then the text left over, task and the other speech.
    Growing text is interleaved if it lasts until the clip is laid out. If it ends sooner, it is whole.
    """

    def __init__(self, prompt: Prompt, clip: list[int]) -> None:
        self._prompt, self._clip = prompt, clip if prompt.transcript else []
        self.ids: list[int] = []
        self.text_fed = False
        self.drawn = self.dropped = 0
        self._history: list[int] = []  # what the sampler looks back on
        self._text_placed = self._group_room = self._silent_run = 0

    def is_ready(self, tokens: list[int], closed: bool) -> bool:
        """Lay out what can be, and say whether the next token may be drawn."""
        if not (self.text_fed or self._group_room):
            text = [FIRST_TEXT_ID + token for token in (self._prompt.transcript + tokens)[self._text_placed :]]
            if self.ids:
                self._go_on(text, closed)
            else:
                self._begin(text, closed)
        return self.text_fed or bool(self._group_room)

    def is_repeat(self, token: int) -> bool:
        sampling = self._prompt.sampling
        recent = self._history[max(len(self._history) - sampling.repetition_window, 0) :]
        return recent.count(token) >= sampling.repetition_limit

    def add(self, token: int) -> bool:
        """Returns whether it is to be heard. None is dropped from a group, on whose length the server counts."""
        self.ids.append(token)
        self._history.append(token)
        self.drawn += 1
        self._silent_run = self._silent_run + 1 if token in SILENT_IDS else 0
        if not self.text_fed:
            self._group_room -= 1
            if not self._group_room:
                self._history.append(FILL)  # it ends a group, and is never read
        elif self._silent_run > MAX_SILENT_RUN:
            self.dropped += 1
            return False
        return True

    def _begin(self, text: list[int], closed: bool) -> None:
        head = [START, *(FIRST_TEXT_ID + token for token in self._prompt.head)]
        groups = len(self._clip) // GROUP_SPEECH + 1  # the last has room for new speech
        if self._prompt.interleaves and len(text) >= groups * GROUP_TEXT:
            self.ids = head
            for group in range(groups):
                self.ids += text[group * GROUP_TEXT :][:GROUP_TEXT] + self._clip[group * GROUP_SPEECH :][:GROUP_SPEECH]
            self._text_placed, self._group_room = groups * GROUP_TEXT, groups * GROUP_SPEECH - len(self._clip)
        elif closed:
            self.ids, self.text_fed = [*head, *text, TASK, *self._clip], True

    def _go_on(self, text: list[int], closed: bool) -> None:
        if len(text) >= GROUP_TEXT:
            self.ids += text[:GROUP_TEXT]
            self._text_placed, self._group_room = self._text_placed + GROUP_TEXT, GROUP_SPEECH
        elif closed:
            self.ids += [*text, TASK]
            self.text_fed = True
