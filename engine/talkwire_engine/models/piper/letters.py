"""Which letters a Piper voice can say. espeak reads any other by its name or number: "Chinese letter"."""

import unicodedata

import regex
from babel.core import get_global

# espeak reads a word in one of these by the rules of that script's own language, whatever the voice.
_SHARED_SCRIPTS = "Latn Armn Beng Deva Geor Gujr Guru Hang Knda Mlym Sinh Taml".split()
_SCRIPTS_OF = {"Hans": ["Hani"], "Hant": ["Hani"], "Jpan": ["Hani", "Hira", "Kana"], "Kore": ["Hang"]}
_GREEK_SYMBOLS = regex.compile("[Α-Ωα-ω]{1,2}")  # so few are meant to be read by name: π, ΔΣ
_LATIN = r"[\p{Latin}\u02b0-\u036f\u2100-\u214f\u24b6-\u24e9]"  # with its accents, and letters such as ℓ and Ⓐ
# Every voice has the Latin letters up to U+017F, but for three. These languages have letters that the others lack.
_OWN_LETTERS = {
    "as": "ৰৱ",
    "az": "əƏı",
    "cy": "\u1e80-\u1e85ỳỲ",
    "el": "\u1f00-\u1ffc",
    "gn": "ẽẼỹỸ",
    "haw": "ʻ",
    "ro": "șȘțȚ",
    "tr": "ı",
    "uz": "ʻʼ",
    "vi": "ơƠưƯ\u1ea0-\u1ef9",
    "zh": "\u01cd-\u01dc",
}
# These languages share a script, and each voice has only a part of it.
_ALPHABETS = {
    "bg": "а-ъьюяѝ",
    "kk": "а-яёәғқңөұүһі",
    "ru": "а-яёєіїўђјљћџ",
    "sr": "а-ик-шђјљњћџ",
    "uk": "а-щьюяєіїґ",
    "ar": "\u0621-\u063a\u0640-\u064aپچژگ",
    "fa": "\u0621-\u063a\u0640-\u064aٹپچڈڑژکگںھۀہۂۃیےۓە",
    "ur": "\u0621-\u0624\u0626-\u0628\u062a-\u063a\u0640-\u0642\u0644-\u0646\u0648\u064aٹپچڈڑژکگںھہۂۃیےۓ",
}
# What espeak has no rule for in the scripts that every voice reads: mostly old letters, and scholars' marks.
_SPELT_LETTERS = (
    r"\u0131\u0149\u017f\u0305\u0307\u0309\u030b-\u036f\u1dc0-\u1dff\U0001d400-\U0001d7cb"  # Latin, and loose accents
    r"\u0370-\u037d\u037f\u03cf-\u03ff\u1d26-\u1d6a\u1f00-\u1ffc\u2de0-\u2dff\ua66f-\ua69f"  # Greek and Cyrillic
    r"\u0559\u0560\u0588\ufb13-\ufb17\u10a0-\u10cd\u10f9-\u10ff\u1cb9-\u1cbf\u2d00-\u2d2d"  # Armenian and Georgian
    r"\u0610-\u061a\u0656-\u065f\u06d6-\u06dc\u06df-\u06e8\u06ea-\u06ed\u08ca-\u08ff"  # the Quran's marks
    r"\u0900\u0904\u093a\u093b\u094e\u094f\u0953-\u0957\u0971-\u097f\u1cd0-\u1cff\ua8e0-\ua8ff"  # Devanagari
    r"\u0980\u09bd\u09d7\u09f0\u09f1\u09fc\u09fe\u0a01\u0a51\u0a74\u0a75\u0ae3\u0af9-\u0aff"  # Bengali to Gujarati
    r"\u0c00\u0c01\u0c80\u0c81\u0c8c\u0cdc\u0cdd\u0ce1-\u0ce3\u0cf1-\u0cf3\u0d81"  # Telugu, Kannada and Sinhala
    r"\u0d00\u0d01\u0d04\u0d0c\u0d29\u0d3a-\u0d3c\u0d4e\u0d54-\u0d56\u0d5f\u0d62\u0d63\U00011301\U00011303"  # Malayalam
    r"\u1100-\u11ff\u3164-\u318e\ua960-\ua97c\ud7b0-\ud7fb\uffa0-\uffdc"  # parts of Korean syllables
)
_SPELT_SIGNS = (
    r"[\u10fb\u2e2f\u3005\u309b\u309c\u30a0\u30fb\ua4fe\ua4ff\ua60d-\ua60f\ua6f3-\ua6f7"  # other scripts' marks
    r"\u2600-\u27bf\u3190-\u31ef\u3200-\u33ff"  # pictures, and boxed letters and units
    r"\U0001f000-\U0003ffff--[\p{Emoji}♭♯]]"  # more of those, and the rarest Chinese characters
)
# What stands in for a letter that the voice lacks.
_NEAREST = {
    **str.maketrans("ıəƏẞʻʼʾʿ", "ieEß''''"),
    **str.maketrans("ыэъєіґәғқңөұүһЫЭЪЄІҐӘҒҚҢӨҰҮҺ", "ие'еигагкноуухИЕ'ЕИГАГКНОУУХ"),
    **str.maketrans("\u0643\u0647\u0629\u0649", "\u06a9\u06c1\u06c1\u06cc"),  # Urdu's forms for Arabic's
    **str.maketrans("\u06a9\u06cc\u06c1\u0671\u06a4", "\u0643\u064a\u0647\u0627\u0641"),  # and the other way
    **str.maketrans("ॲৰৱ", "ऍরব"),
}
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
        rare = rf"[{_LATIN}&&[\p{{L}}\p{{Nl}}\u24b6-\u24e9]--[\x00-\u017f\p{{Greek}}]]{_SPELT_LETTERS}"
        if alphabet := _ALPHABETS.get(language):
            rare += rf"[\p{{L}}&&\p{{{own[0]}}}--[{alphabet}{alphabet.upper()}]]"
        signs, foreign = _SPELT_SIGNS, ""
        if own:  # a language whose script is not known keeps every letter
            letter = rf"[[\p{{L}}\p{{Nl}}\p{{M}}]--[{known}]]"
            foreign = rf"|(?P<foreign>(?:{letter}\p{{M}}*)+)"
            rare += rf"[{letter}--\p{{Greek}}]"  # which a sign may turn out to be: ㊤ is 上
            # Another script's signs, but for the marks that end or colour a sentence.
            signs = rf"[{signs}[[\p{{S}}\p{{P}}\p{{No}}]--[\p{{Common}}\p{{{own[0]}}}\p{{Term}}\u055b-\u055f]]]"
        word = rf"{_LATIN}+|[[\p{{L}}\p{{M}}]&&[{known}]--\p{{Han}}]+"
        # The IPA of a tag is in ⟦…⟧.
        self._words = regex.compile(rf"⟦[^⟦⟧]*⟧|(?P<readable>{word}|{signs}+){foreign}", regex.V1)
        self._rare = regex.compile(rf"[[{rare}{signs}]--[\x00-\x7f{_OWN_LETTERS.get(language, '')}]]", regex.V1)
        self._to_own_ipa = str.maketrans(_ESPEAK_IPA | (_ENGLISH_IPA if language == "en" else {}))
        own_digits = "".join(rf"\p{{scx={script}}}" for script in own)
        self._other_digit = regex.compile(rf"[\p{{Nd}}--[0-9{own_digits}]]", regex.V1)  # espeak is silent for these

    def pronounceable(self, text: str) -> tuple[str, list[str]]:
        """Return the text as the voice can say it, and the words that were left out."""
        skipped = []

        def said(word: regex.Match[str]) -> str:
            if word.lastgroup == "readable":
                plain = unicodedata.normalize("NFC", word[0])
                for simplify in (_unstyled, _plainer):
                    if not self._rare.search(plain):
                        return plain
                    plain = self._rare.sub(simplify, plain)
                if not self._rare.search(plain):
                    return plain
            elif not word.lastgroup:
                return word[0].translate(self._to_own_ipa)
            elif _GREEK_SYMBOLS.fullmatch(symbols := unicodedata.normalize("NFKC", word[0])):
                return symbols
            skipped.append(word[0])
            return " "

        text = self._other_digit.sub(lambda digit: str(unicodedata.decimal(digit[0], "")), text)
        return self._words.sub(said, text), skipped


def _unstyled(letter: regex.Match[str]) -> str:
    return unicodedata.normalize("NFKC", letter[0])


def _plainer(letter: regex.Match[str]) -> str:
    return _MARKS.sub("", unicodedata.normalize("NFKD", letter[0])).translate(_NEAREST)


def _scripts(language: str) -> list[str]:
    """Return the scripts that a language is usually written in, by their ISO 15924 codes."""
    likely = get_global("likely_subtags").get(language)  # such as ru_Cyrl_RU
    return _SCRIPTS_OF.get(script := likely.split("_")[1], [script]) if likely else []
