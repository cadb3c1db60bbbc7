"""Prepares one segment's text as upstream does: it ends with a stop, and Japanese must be in katakana."""

import regex

from talkwire_engine.errors import TurnError
from talkwire_engine.interface import TurnPlan
from talkwire_engine.models.common.bpe import GrowingText, TextTokenizer

_TRAILING_COMMAS = regex.compile(r"(?r)[,，、\s]*$")
_ENDS_WITH_STOP = regex.compile(r"""(?r)[.?!;:。？！；：…]["'”’)）」』]*$""")
_HAN, _HIRAGANA, _LETTER = (regex.compile(rf"\p{{{name}}}") for name in ("Han", "Hiragana", "L"))


class StoppedText(GrowingText):
    """Holds back a comma until more text follows, so that a segment which ends there can end with a full stop."""

    def __init__(self, tokenizer: TextTokenizer, plan: TurnPlan) -> None:
        super().__init__(tokenizer, verbatim=False)
        self._language = plan.language
        self._text = self._commas = ""

    def push(self, text: str, final: bool) -> list[int]:
        text = self._commas + text
        self._commas = _TRAILING_COMMAS.search(text)[0]  # type: ignore[index]
        text = text.removesuffix(self._commas)
        self._text += text
        if _is_unconverted_japanese(self._text, self._language):
            raise TurnError("CosyVoice3 reads Japanese only in katakana; convert the text first", param="input")
        if final and self._text.strip() and not _ENDS_WITH_STOP.search(self._text):
            text += "。" if _HAN.search(self._text) else "."
        return super().push(text, final)


def _is_unconverted_japanese(text: str, language: str | None) -> bool:
    """With no language named, a quoted word in other text does not count, nor does the odd の in Chinese."""
    if text.isascii() or language not in (None, "japanese"):
        return False
    hiragana = len(_HIRAGANA.findall(text))
    unconverted = hiragana + len(_HAN.findall(text))
    if language:
        return unconverted > 0
    return hiragana >= 2 and 2 * unconverted > len(_LETTER.findall(text))
