"""One segment's text as phoneme ids, and where its words lie among them."""

import re
import unicodedata
from bisect import bisect_right
from difflib import SequenceMatcher
from itertools import accumulate, groupby, pairwise

from piper import PhonemeType, PiperVoice

from talkwire_engine.interface import TextEncoder
from talkwire_engine.models.piper.espeak_leaks import stop_leaks

# Piper reads [[...]] as raw phonemes, and espeak takes control characters as commands.
_NOT_TEXT = re.compile(r"[\[\]\x00-\x1f]")
# The server puts the IPA of a <phoneme> tag between these, and lets none through from a client's text.
IPA_TEMPLATE = "⟦{}⟧"
_IPA = re.compile("⟦([^⟦⟧]*)⟧")
_TO_ESPEAK_IPA = str.maketrans("g':", "ɡˈː", "./[]\u0361")
_LEADING_MARKS = re.compile("[.,;:!?]+")
_STAND_IN = "bob"
_NOT_SOUNDS = frozenset(" ˈˌ.,;:!?")

stop_leaks()


class Phonemes(TextEncoder):
    """The text encoder of a Piper voice."""

    def __init__(self, voice: PiperVoice) -> None:
        self._voice = voice
        self._phonemes: list[str] = []
        # These phonemisers run a network or search a large dictionary. So does espeak's for Arabic, to add the vowels.
        config = voice.config
        self.is_slow = config.phoneme_type not in (PhonemeType.ESPEAK, PhonemeType.TEXT) or config.espeak_voice == "ar"

    def push(self, text: str, final: bool) -> list[int]:
        """The text comes all at once."""
        self._phonemes = self._phonemise(text)
        return self._voice.phonemes_to_ids(self._phonemes) if self._phonemes else []

    def locate(self, words: list[str]) -> list[tuple[int, int]]:
        places = [index for index, phoneme in enumerate(self._phonemes) if phoneme not in _NOT_SOUNDS]
        edges = self._shared_edges(words, len(places)) if self.is_slow else self._matched_edges(words, places)
        first_id = self._first_ids()
        spans, reached = [], 0
        for first, end in pairwise(edges):
            if end > first:
                begin = places[first]
                if begin > 0 and self._phonemes[begin - 1] in "ˈˌ":
                    begin -= 1
                reached = first_id[places[end - 1] + 1]
                spans.append((first_id[begin], reached))
            else:
                spans.append((reached, reached))
        return spans

    def _first_ids(self) -> list[int]:
        """Return where each phoneme's ids begin. Most voices pad after each phoneme, but pinyin after a syllable."""
        to_ids = self._voice.phonemes_to_ids
        ends = len(to_ids([]))
        widths = {phoneme: len(to_ids([phoneme])) - ends for phoneme in set(self._phonemes)}
        return list(accumulate((widths[phoneme] for phoneme in self._phonemes), initial=ends - 1))

    def _shared_edges(self, words: list[str], sounds: int) -> list[int]:
        """Find the sounds between which each word lies, without the phonemiser: by the spaces, or else by letters."""
        groups = [list(group) for is_space, group in groupby(self._phonemes, " ".__eq__) if not is_space]
        sizes = [sum(phoneme not in _NOT_SOUNDS for phoneme in group) for group in groups]
        if len(groups) != len(words):
            sizes = [sum(map(str.isalnum, word)) for word in words]
        return [round(sounds * edge / max(sum(sizes), 1)) for edge in accumulate(sizes, initial=0)]

    def _matched_edges(self, words: list[str], places: list[int]) -> list[int]:
        """espeak joins "of the" and splits "42", so each word's own phonemes are matched against the sentence's."""
        alone = [[each for each in self._phonemise(word) if each not in _NOT_SOUNDS] for word in words]
        expected = [phoneme for word in alone for phoneme in word]
        changes = SequenceMatcher(None, expected, [self._phonemes[index] for index in places], False).get_opcodes()

        def sound_at(edge: int) -> int:
            if edge == len(expected):
                return len(places)
            _, first, end, to_first, to_end = changes[bisect_right(changes, edge, key=lambda change: change[2])]
            return to_first + round((edge - first) * (to_end - to_first) / (end - first))

        return [sound_at(edge) for edge in accumulate(map(len, alone), initial=0)]

    def _phonemise(self, text: str) -> list[str]:
        phonemes: list[str] = []
        parts = _IPA.split(text)
        for index, part in enumerate(parts):
            if index % 2:
                phonemes += [*unicodedata.normalize("NFD", part.translate(_TO_ESPEAK_IPA)), " "]
                continue
            if phonemes and (marks := _LEADING_MARKS.match(part)):  # espeak gives nothing for these
                phonemes[-1:], part = [*marks[0], " "], part[marks.end() :]
            if index + 1 < len(parts) and part.rstrip()[-1:].isalpha():
                # At the end of a text "a" is said as the letter, so a word stands in for the IPA and is then cut off.
                said = self._phonemise_words(f"{part} {_STAND_IN}")[:-1]
                phonemes += said[: len(said) - said[::-1].index(" ")] if " " in said else []
            elif part.strip():
                phonemes += self._phonemise_words(part)
        return [phoneme for phoneme in phonemes[:-1] if phoneme in self._voice.config.phoneme_id_map]

    def _phonemise_words(self, text: str) -> list[str]:
        # espeak also ends a sentence at "Mr.", but where to cut has been decided already.
        sentences = self._voice.phonemize(_NOT_TEXT.sub(" ", text))
        return [phoneme for sentence in sentences for phoneme in (*sentence, " ")]
