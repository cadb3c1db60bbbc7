"""Gives characters their usual form, and drops those that are not spoken."""

import re
import unicodedata

import regex

# The joiners stay between letters, where Persian and Indic scripts spell with them.
_INVISIBLE = regex.compile(
    r"(?!(?<=[\p{L}\p{M}--\p{Latin}])[\u200c\u200d]\p{L})[\p{Cf}\p{Cc}\p{Co}\p{Variation_Selector}\u20e3\ufffd⟦⟧]",
    regex.V1,
)
_PICTURES = regex.compile(
    r"(?!(?<=\d)★(?!★))[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}\u2500-\u27bf--↔]+", regex.V1
)
_RATING = re.compile(r"(?<![★⭐☆\d])(?:[★⭐]{3,5}|[★⭐]{1,4}(?=☆))(?![★⭐])|(?<=\d)⭐(?!⭐)")
_TRENDS = str.maketrans("▲▼", "↑↓")
_STYLED_LETTERS = re.compile("[\U0001d400-\U0001d7ff]+")
# Full-width punctuation stays, since Chinese and Japanese are written with it.
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5B) if chr(code) not in "！（），：；？"}
_USUAL = _FULL_WIDTH | str.maketrans("￥￡￦‐‑﹣", "¥£₩---")
_UNUSUAL = re.compile(f"[{''.join(map(chr, _USUAL))}]")  # to search is ten times as quick as to translate


def tidy(text: str) -> str:
    """Compose accents and fold full-width forms. NFKC would do both, but it also turns 2⁶ into 26."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text.translate(_USUAL) if _UNUSUAL.search(text) else text)


def straight(text: str) -> str:
    """Return the text with straight quotes for curly ones."""
    if text.isascii():
        return text
    return text.replace("‘", "'").replace("’", "'").replace("ʼ", "'").replace("“", '"').replace("”", '"')


def visible(text: str) -> str:
    """Return the text tidied, and without emoji or invisible characters."""
    if text.isascii() and text.isprintable():
        return text
    text = _STYLED_LETTERS.sub(lambda letters: unicodedata.normalize("NFKC", letters[0]), text)
    text = _RATING.sub(lambda stars: _rating(stars[0], stars.string), _INVISIBLE.sub("", text))
    return tidy(_PICTURES.sub(" ", text.translate(_TRENDS)))


def _rating(stars: str, word: str) -> str:
    """Write ★★★★☆ and 4⭐ as 4★, which is kept."""
    return f"{len(stars)}★" if len(stars) > 1 or "☆" in word else "★"
