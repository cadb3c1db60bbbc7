"""Chooses the default built-in voice. Upstream advises each speaker for its own language."""

import regex

WESTERN_VOICE = "ryan"  # English, and the other European languages, which have no speaker of their own
NATIVE_VOICES = {"chinese": "vivian", "japanese": "ono_anna", "korean": "sohee"}
_FIRST_WORD = regex.compile(r"\p{L}+")
# Japanese comes first, since it is written with Chinese characters too.
_SCRIPTS = {
    "japanese": regex.compile(r"[\p{Hiragana}\p{Katakana}]"),
    "korean": regex.compile(r"\p{Hangul}"),
    "chinese": regex.compile(r"\p{Han}"),
}


def default_voice(language: str | None, text: str, offered: list[str]) -> str:
    """Return the speaker for `language`, or else for the script of the first word of `text`."""
    if not language and (word := _FIRST_WORD.search(text)):
        language = next((name for name, plan in _SCRIPTS.items() if plan.search(word[0])), None)
    voice = NATIVE_VOICES.get(language or "", WESTERN_VOICE)
    return voice if voice in offered else offered[0]
