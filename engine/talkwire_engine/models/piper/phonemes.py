"""One segment's text as phoneme ids, and where its words lie among them."""

import re
from bisect import bisect_right
from difflib import SequenceMatcher
from itertools import accumulate, pairwise

from piper import PiperVoice

from talkwire_engine.model import TextEncoder

# Piper reads [[...]] as raw phonemes, and espeak takes control characters as commands.
_NOT_TEXT = re.compile(r"[\[\]\x00-\x1f]")
_NOT_SOUNDS = frozenset(" ˈˌ.,;:!?")


class Phonemes(TextEncoder):
    def __init__(self, voice: PiperVoice) -> None:
        self._voice = voice
        self._phonemes: list[str] = []

    def push(self, text: str, final: bool) -> list[int]:
        """The text comes all at once."""
        self._phonemes = self._phonemise(text)
        return self._voice.phonemes_to_ids(self._phonemes) if self._phonemes else []

    def locate(self, words: list[str]) -> list[tuple[int, int]]:
        """espeak joins "of the" and splits "42", so each word's own phonemes are matched against the sentence's."""
        places = [index for index, phoneme in enumerate(self._phonemes) if phoneme not in _NOT_SOUNDS]
        alone = [[each for each in self._phonemise(word) if each not in _NOT_SOUNDS] for word in words]
        expected = [phoneme for word in alone for phoneme in word]
        changes = SequenceMatcher(None, expected, [self._phonemes[index] for index in places], False).get_opcodes()

        def sound_at(edge: int) -> int:
            if edge == len(expected):
                return len(places)
            _, first, end, to_first, to_end = changes[bisect_right(changes, edge, key=lambda change: change[2])]
            return to_first + round((edge - first) * (to_end - to_first) / (end - first))

        # The ids are: start, pad, and then each phoneme's own followed by a pad.
        ids = self._voice.config.phoneme_id_map
        first_id = list(accumulate((len(ids[phoneme]) + 1 for phoneme in self._phonemes), initial=2))
        spans, reached = [], 0
        for first, end in pairwise(map(sound_at, accumulate(map(len, alone), initial=0))):
            if end > first:
                begin = places[first] - (places[first] > 0 and self._phonemes[places[first] - 1] in "ˈˌ")
                spans.append((first_id[begin], reached := first_id[places[end - 1] + 1]))
            else:
                spans.append((reached, reached))
        return spans

    def _phonemise(self, text: str) -> list[str]:
        # espeak also ends a sentence at "Mr.", but where to cut has been decided already.
        sentences = self._voice.phonemize(_NOT_TEXT.sub(" ", text))
        phonemes = [phoneme for sentence in sentences for phoneme in (*sentence, " ")][:-1]
        return [phoneme for phoneme in phonemes if phoneme in self._voice.config.phoneme_id_map]
