"""Obeys the tags that say how their text is spoken: `<say-as>`, `<spell>`, `<sub alias>` and `<phoneme>`."""

import re

from talkwire.text.markup.characters import visible
from talkwire.text.markup.tags import Action, Tag
from talkwire.text.words import Break, Word, joined

MAX_REPLACED_WORDS = 20  # past this, the closing tag is taken to be lost

_SPELLED = ("characters", "spell-out", "verbatim", "letters", "digits", "telephone")
_RAISED = str.maketrans("0123456789-−+", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁻⁺")


class Hints:
    """The hint that is open, if any."""

    def __init__(self, phonemes: str | None) -> None:
        """`phonemes` is the template in which the model takes IPA. With none, the written word is spoken."""
        self._phonemes = phonemes
        self.say_as = ""
        self._replacement: Word | None = None
        self._replaced: list[Word] = []
        self._has_closed = False

    @property
    def is_spelling(self) -> bool:
        return self.say_as in _SPELLED

    @property
    def is_replacing(self) -> bool:
        return self._replacement is not None

    def obey(self, tag: Tag) -> None:
        if tag.action == Action.SAY_AS:
            self.say_as = "" if tag.closes else tag.value
        elif tag.closes:
            self._has_closed = True
        elif (spoken := " ".join(visible(tag.value).split())) and not self._replacement:
            self._has_closed = False
            if tag.action == Action.ALIAS:
                self._replacement = Word(spoken, Break.WORD)
            elif self._phonemes:
                self._replacement = Word(self._phonemes.format(spoken), Break.WORD, settled=True)

    def rewritten(self, text: str, is_spaced: bool) -> str:
        """Return a word inside `<say-as>` or `<sup>` in a form that any language, and any model, reads that way."""
        if self.say_as == "power":
            return text.translate(_RAISED) if re.fullmatch(r"[-−+]?[0-9]+", text) else text
        if not self.is_spelling:
            return text
        plus = "+ " if self.say_as == "telephone" and text.startswith("+") else ""
        return plus + ", ".join(filter(str.isalnum, text.upper())) + ("," if is_spaced else "")

    def replaced(self, words: list[Word], must_end: bool) -> list[Word]:
        """Hold the words inside `<sub>` or `<phoneme>`, and at its end return the one that is said for them."""
        assert self._replacement
        self._replaced += words
        if not (
            self._has_closed or must_end or len(self._replaced) > MAX_REPLACED_WORDS or any(w.pause for w in words)
        ):
            return []
        unit, replacement = joined(self._replaced or [Word("", Break.WORD)]), self._replacement
        self._replacement, self._replaced = None, []
        lead = unit.text[: len(unit.text) - len(unit.text.lstrip())]
        trail = unit.text[len(unit.text.rstrip()) :]
        return [unit._replace(text=lead + replacement.text + trail, settled=replacement.settled, say_as="")]
