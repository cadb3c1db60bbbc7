"""Which letters a Piper voice can say. espeak reads any other by its name or number: "Chinese letter"."""

import unicodedata

import regex
from babel.core import get_global

# espeak reads a word in one of these by the rules of that script's own language, whatever the voice.
_SHARED_SCRIPTS = "Latn Armn Beng Deva Geor Gujr Guru Hang Knda Mlym Sinh Taml".split()
_SCRIPTS_OF = {"Hans": ["Hani"], "Hant": ["Hani"], "Jpan": ["Hani", "Hira", "Kana"], "Kore": ["Hang"]}
_GREEK_SYMBOLS = regex.compile("[Α-Ωα-ω]{1,2}")  # so few are meant to be read by name: π, ΔΣ
_LATIN = r"[\p{Latin}\u02b0-\u036f\u2100-\u214f\u24b6-\u24e9]"  # with its accents, and letters such as ℓ and Ⓐ
# Every voice has the Latin letters up to U+017F. These languages have more.
_OWN_LETTERS = {
    "az": "əƏ",
    "cy": "\u1e80-\u1e85ỳỲ",
    "gn": "ẽẼỹỸ",
    "haw": "ʻ",
    "ro": "șȘțȚ",
    "uz": "ʻʼ",
    "vi": "ơƠưƯ\u1ea0-\u1ef9",
    "zh": "\u01cd-\u01dc",
}
_NEAREST = str.maketrans("əƏẞʻʼʾʿ", "eEß''''")
# Dictionaries write these sounds with letters that a voice has not learnt from espeak, and would garble.
_ESPEAK_IPA = {"ʧ": "tʃ", "ʤ": "dʒ", "ʦ": "ts", "ʣ": "dz"}
_ENGLISH_IPA = {"r": "ɹ", "ɝ": "ɜː", "ɫ": "l", "ʰ": ""}
_MARKS = regex.compile(r"\p{M}")


class Letters:
    """Takes out of a text what espeak would spell out, after trying plainer letters: Nguyen for Nguyễn."""

    def __init__(self, espeak_voice: str) -> None:
        code = espeak_voice.split("-")[0]
        language = get_global("language_aliases").get(code, code).split("_")[0]  # zh for cmn
        own = _scripts(language)
        readable = [*own, *_SHARED_SCRIPTS, *(["Grek"] if language != "en" else [])]  # English alone spells Greek
        known = "".join(rf"\p{{scx={script}}}" for script in [*readable, "Common", "Inherited"])
        # A language whose script is not known keeps every letter. The IPA of a tag is in ⟦…⟧.
        foreign = rf"|(?P<foreign>(?:[[\p{{L}}\p{{Nl}}\p{{M}}]--[{known}]]\p{{M}}*)+)" if own else ""
        self._words = regex.compile(rf"⟦[^⟦⟧]*⟧|(?P<latin>{_LATIN}+){foreign}", regex.V1)
        self._to_own_ipa = str.maketrans(_ESPEAK_IPA | (_ENGLISH_IPA if language == "en" else {}))
        usual = rf"\x00-\u017f\p{{Greek}}{_OWN_LETTERS.get(language, '')}"
        self._rare_letter = regex.compile(rf"[[\p{{L}}\p{{Nl}}\u24b6-\u24e9]--[{usual}]]", regex.V1)
        own_digits = "".join(rf"\p{{scx={script}}}" for script in own)
        self._other_digit = regex.compile(rf"[\p{{Nd}}--[0-9{own_digits}]]", regex.V1)  # espeak is silent for these

    def pronounceable(self, text: str) -> tuple[str, list[str]]:
        """Return the text as the voice can say it, and the words that were left out."""
        skipped = []

        def said(word: regex.Match[str]) -> str:
            if word.lastgroup == "latin":
                plain = self._rare_letter.sub(_plainer, unicodedata.normalize("NFC", word[0]))
                if not self._rare_letter.search(plain):
                    return plain
            elif not word.lastgroup:
                return word[0].translate(self._to_own_ipa)
            elif _GREEK_SYMBOLS.fullmatch(symbols := unicodedata.normalize("NFKC", word[0])):
                return symbols
            skipped.append(word[0])
            return " "

        text = self._other_digit.sub(lambda digit: str(unicodedata.decimal(digit[0], "")), text)
        return self._words.sub(said, text), skipped


def _plainer(letter: regex.Match[str]) -> str:
    return _MARKS.sub("", unicodedata.normalize("NFKD", letter[0])).translate(_NEAREST)


def _scripts(language: str) -> list[str]:
    """Return the scripts that a language is usually written in, by their ISO 15924 codes."""
    likely = get_global("likely_subtags").get(language)  # such as ru_Cyrl_RU
    return _SCRIPTS_OF.get(script := likely.split("_")[1], [script]) if likely else []
