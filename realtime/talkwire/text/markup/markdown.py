"""Drops what is only for the eye, a word at a time: markdown, tags, emoji and invisible characters."""

import html
import re
from collections.abc import Mapping

import regex

from talkwire.text.markup.characters import visible
from talkwire.text.markup.hints import Hints
from talkwire.text.markup.latex import Latex
from talkwire.text.markup.scanner import Token
from talkwire.text.markup.tags import Action, Tag, parse_tag
from talkwire.text.words import CLOSERS, THIN_SPACE, Break, Word, has_speech, mark_break

_PLAIN = re.compile(r"(?:[A-Za-z0-9'’]+|\$\d+\.\d\d)[,.!?;:]?")
_EMOTICON = re.compile(r"[:;]-?[()DP]|<3|:[a-z][a-z_+]{2,}:")
_ENTITY = re.compile(r"&#?\w{2,8};")
_DECORATION = re.compile(
    r"""
      \\(?=[^\w\s]|_) (?:[()\[\]])?     # an escape's backslash, and LaTeX's brackets
    | 【[^】]*†[^】]*】 | (?<!\w)<(?=[A-Za-z]{2}) | (?<=[A-Za-z/]{2})>(?![\w=$])   # a source, and brackets around words
    | `+ | ~~ | •{2,} | !(?=\[) | ^\#+(?=[^\W\d])
    | (?! (?<=\()\*\) | (?<=[`/])\*\.\w | (?<=按)\* )   # not COUNT(*), `*.py` or 按*
      (?: (?<![A-Za-z0-9)*%])\*+ | \*+(?![A-Za-z0-9(*]) | (?<![0-9])\*{2,} )   # nor 6*7, a*b or 2**8
    | (?<!\w)_+ | _+(?!\w)              # but not snake_case
    """,
    re.VERBOSE,
)
_TICKS, _CROSSES = frozenset("✅✔✓☑"), frozenset("❌✖✗✘❎")
_BULLETS = frozenset("•◦▪●‣⁃")
_LINE_MARKER = re.compile(r"#{1,6}|[-*+–]|>+")
_LIST_NUMBER = re.compile(r"\d{1,3}[.)]")
# A telephone's star key, perhaps in bold or in quotes: *, *67, **\***.
_STAR_KEY = re.compile(r"(?:\*\*|[`\"“'(])?\\?(\*(?:\d[\d*]*#|\d*))(?:\*\*|[`\"”')])?([.,;:!?]?)")
_BEFORE_KEYS = frozenset("press pressing dial dialing hit tap push enter then or by sie sur pulse prema tecle".split())
# Inline code in which every mark has meaning.
_EXACT_CODE = r"""
      \[\^?\w-\w | \\[^\w`] | \\[dws]\b | \{\d+,?\d*\}                # a regular expression
    | (?<![\w:])\\[nrt]\b | \w\[-\d | \b__[a-z]+__\b | \?\?(?<![^`]..)   # \n, a[-1], __init__, ??
    | (?<![^`]) (?: [12]>[&/] | \^\d+\. | \*/\d | (?:\.\.|\*)(?=`) )  # 2>&1, ^4.17, */15, and a last .. or *
    | (?<=`) \*\*?[a-z]+ (?=`)                                        # *args, **kwargs
"""
_PATTERN = re.compile(rf"(?:[(*]*`)?([^`]*(?:{_EXACT_CODE})[^`]*)(?:`[)*]*)?([.,;:]?)\**", re.VERBOSE)
# The hidden digits of ***-**-6789, or of a phone's (***). They are not emphasis.
_MASK = re.compile(r"^\*{3,4}-(?:\*{2,4}-)*(?=\d{4}[.,;:!?)]*$)|(?<=^\()\*{3}(?=\)$)")
_DISPLAY_MATH = re.compile(r"(?<!\$)\$\$(?!\$)|\$\$(?=\$\d)")  # not a price level: $$$
_POWER_IN_CODE = re.compile(r"(?<=[a-z)])\*\*(?=[\w(])")
_GROUPING_SPACES = "\u00a0\u2007\u2009\u202f"
_RULE = re.compile(r"[-=*_]{3,}|(?=.*[|:])[|:]*-[-|:]*")


class Markup:
    """Turns tokens into words, without their markdown and tags."""

    def __init__(self, sounds: Mapping[str, str]) -> None:
        """`sounds` are the model's tags by name."""
        self._sounds = sounds
        self.yes_and_no = ("", "")  # said for a table's ticks and crosses
        self._line_is_new = True  # nothing but markers on it so far
        self._line_is_blank = True
        self._line_stands_alone = False  # a heading or a list item, which ends like a sentence
        self._in_row = False
        self._cell_end: Word | None = None  # a table's word, held to see whether its cell ends
        self._latex = Latex()
        self._hints = Hints(sounds.get("phonemes"))
        self._previous = ""
        self._in_heading = self._in_code = False
        self._paragraph_has_ended = False
        self._spaced = True  # whether the output ends in white space

    def feed(self, token: Token) -> list[Word]:
        raw, ends_line = token.text.strip(), token.text.endswith(("\n", "\r", "\u2028", "\u2029"))
        tag = parse_tag(raw, self._line_is_new) if token.is_tag and not token.is_quoted else None
        if tag and tag.action != Action.KEEP:
            words = self._obey(tag, token.text[0].isspace())
        else:
            words = self._word(token, raw, ends_line)
        if token.after is not None:
            words += self._break(token.after)
        if self._hints.is_replacing:
            words = self._hints.replaced(words, must_end=ends_line or token.after is not None)
        self._previous = raw or self._previous
        if ends_line:
            self._paragraph_has_ended |= self._in_heading
            self._in_heading = self._in_code = False
            self._line_is_new = self._line_is_blank = True
            self._line_stands_alone = self._in_row = False
            self._latex.end_line()
        return words

    def _obey(self, tag: Tag, space_before: bool) -> list[Word]:
        if tag.action in (Action.SAY_AS, Action.ALIAS, Action.PHONEMES):
            self._hints.obey(tag)
            return self._space() if space_before or (self._hints.is_spelling and not tag.closes) else []
        if tag.action == Action.PART:
            self._paragraph_has_ended |= tag.value == "paragraph"
            return self._space("\n") + self._break(Break.SENTENCE)
        if tag.action == Action.PAUSE and tag.seconds:
            return self._space() + self._break(Break.FLUSH, tag.seconds)
        if sound := self._sounds.get(tag.sound):
            words = [*self._space(), *self._release(), Word(sound, Break.WORD, settled=True)]
            self._spaced = False
            return words
        return self._space() if space_before or tag.action != Action.DROP else []

    def _word(self, token: Token, raw: str, ends_line: bool) -> list[Word]:
        was_blank, self._line_is_blank = self._line_is_blank, self._line_is_blank and not raw
        text, say_as = raw, self._hints.say_as or ("code" if self._in_code else "")
        if "`" in raw:
            say_as = say_as or "code"
            self._in_code ^= raw.count("`") % 2 == 1
        if (say_as == "code" or raw.startswith("^")) and (pattern := _PATTERN.fullmatch(raw)):
            text, say_as = visible(pattern[1]) + pattern[2], "pattern"
        elif not _PLAIN.fullmatch(raw):
            text = _POWER_IN_CODE.sub("^", raw) if say_as == "code" else raw
            text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
            if self._in_row and (mark := text.rstrip("\ufe0f")) in _TICKS | _CROSSES:
                text = self.yes_and_no[mark in _CROSSES]
            text = "-" if text in _BULLETS else visible(text).strip()
            if (structure := self._structure(text, ends_line)) is not None:
                return structure
            self._latex.was_formula = False
            text = self._undecorated(text, token.is_tag)
            say_as = say_as or ("formula" if self._latex.was_formula else "")
            say_as = say_as or ("struck" if raw.startswith("~~") else "")
        is_item_number = self._line_is_new and _LIST_NUMBER.fullmatch(text) and not ends_line and token.after is None
        before = self._begin_item() if is_item_number else []
        if is_item_number:
            text = text[:-1] + ","
        elif self._hints.say_as and has_speech(text):
            text = self._hints.rewritten(text, token.text[-1].isspace())
        after = Break.WORD
        if ends_line:
            stands_alone = self._line_stands_alone or self._in_row or raw.endswith("**") or (was_blank and not raw)
            after = Break.SENTENCE if stands_alone else Break.CLAUSE
            self._paragraph_has_ended |= was_blank and not raw
            text = _ending_in(".", text) if stands_alone else text
        if not text:
            is_spaced = token.text != raw or token.text != visible(token.text)
            space = self._space("\n" if after == Break.SENTENCE else " ") if is_spaced else []
            return space + (self._break(after) if after else [])
        self._line_is_new = False
        lead = " " if not self._spaced and (token.text[0].isspace() or token.is_tag) else ""
        self._spaced = token.text[-1].isspace()
        text = lead + text + _space_after(text, token.text[-1])
        say_as = "item" if is_item_number else say_as
        word = Word(text, after, raw, 0.0, bool(is_item_number), token.places, say_as, self._paragraph_has_ended)
        self._paragraph_has_ended = False
        words = before + self._release()
        if self._in_row and not ends_line:
            self._cell_end = word
        else:
            words.append(word)
        return words

    def _structure(self, text: str, ends_line: bool) -> list[Word] | None:
        """What a fence, a rule, a line's marker or a table's bar comes to. None for any other word."""
        if self._line_is_new and text.startswith("|"):
            self._in_row = True
        if _RULE.fullmatch(text) and (self._line_is_new or self._in_row):
            return self._break(Break.SENTENCE)
        if self._line_is_new and _LINE_MARKER.fullmatch(text) and not (self._hints.say_as or self._in_row):
            if text.startswith("#"):
                self._in_heading = self._paragraph_has_ended = True
            return self._space() if text.startswith(">") else self._begin_item()
        self._line_stands_alone |= text == "|"  # a table may have no outer bars
        if self._in_row and text == "|":
            return self._release("." if ends_line else ",") + (self._break(Break.SENTENCE) if ends_line else [])
        return None

    def _undecorated(self, text: str, is_tag: bool) -> str:
        if is_tag:
            return text.strip("<>[]/|`")
        if _EMOTICON.fullmatch(text):
            return ""
        if text in ("*", "**", "\\*"):
            return text.removeprefix("\\")  # on its own, it is arithmetic
        if (key := _STAR_KEY.fullmatch(text)) and (self._previous.lower() in _BEFORE_KEYS or text[0] in '"“`'):
            return key[1] + key[2]
        if self._in_row:
            text = text.strip("|").replace("|", ", ") + "," * text.endswith("|")
        text = _MASK.sub(lambda mask: mask[0].replace("*", "X"), text)
        text = _DECORATION.sub("", self._latex.plain(_DISPLAY_MATH.sub("", text)))
        if text.count("[") != text.count("]"):
            text = text.replace("[", "").replace("]", "")  # around a link's text
        return text.replace("`", "")

    def _begin_item(self) -> list[Word]:
        self._line_stands_alone = True
        return self._space("\n") + self._break(Break.SENTENCE)

    def _space(self, space: str = " ") -> list[Word]:
        if self._spaced and space == " ":
            return []
        self._spaced = True
        return [*self._release(), Word(space, Break.WORD)]

    def _break(self, kind: Break, pause: float = 0.0) -> list[Word]:
        return [*self._release(), Word("", kind, pause=pause)]

    def _release(self, mark: str = "") -> list[Word]:
        word, self._cell_end = self._cell_end, None
        if word and mark:
            word = word._replace(text=_ending_in(mark, word.text.rstrip()) + " ")
        return [word] if word else []


def _space_after(text: str, written: str) -> str:
    if written in _GROUPING_SPACES and text[-1].isdecimal():
        return THIN_SPACE
    return " " if written.isspace() else ""


def _ending_in(mark: str, text: str) -> str:
    if not has_speech(text) or mark_break(text) or text.rstrip(CLOSERS).endswith("."):
        return text
    return text + ("，。"[",.".index(mark)] if regex.match(r"[\p{Han}\p{Hiragana}\p{Katakana}]", text[-1]) else mark)
