"""Drops what is only for the eye, a word at a time: markdown, tags, emoji and invisible characters."""

import html
import re
from collections.abc import Callable, Mapping

import regex

from talkwire.text.markup.characters import visible
from talkwire.text.markup.decoration import Decoration
from talkwire.text.markup.hints import Hints
from talkwire.text.markup.inline_code import InlineCode
from talkwire.text.markup.scanner import Token
from talkwire.text.markup.tags import Action, Tag, parse_tag
from talkwire.text.words import CLOSERS, THIN_SPACE, Break, Word, has_speech, mark_break

_ORDINARY = re.compile(r"[A-Za-z']+[,.!?]? ")
_PLAIN = re.compile(r"(?:[A-Za-z0-9'’]+|\$\d+\.\d\d)[,.!?;:]?")
_ENTITY = re.compile(r"&#?\w{2,8};")
_TICKS, _CROSSES = frozenset("✅✔✓☑"), frozenset("❌✖✗✘❎")
_BULLETS = frozenset("•◦▪●‣⁃")
_LINE_MARKER = re.compile(r"#{1,6}|[-*+–]|>+")
_LIST_NUMBER = re.compile(r"\d{1,3}[.)]")
_POINTERS = frozenset("➡➔➜➝➞⟶")
_GROUPING_SPACES = "\u00a0\u2007\u2009\u202f"
_RULE = re.compile(r"[-=*_]{3,}|(?=.*[|:])[|:]*-[-|:]*")


class Markup:
    """Turns tokens into words, without their markdown and tags."""

    def __init__(self, sounds: Mapping[str, str], report_skipped: Callable[[str], None]) -> None:
        """`sounds` are the model's tags by name."""
        self._sounds, self._report_skipped = sounds, report_skipped
        self.yes_and_no = ("", "")  # said for a table's ticks and crosses
        self._line_is_new = True  # nothing but markers on it so far
        self._line_is_blank = True
        self._line_stands_alone = False  # a heading or a list item, which ends like a sentence
        self._in_row = False
        self._cell_end: Word | None = None  # a table's word, held to see whether its cell ends
        self._decoration = Decoration()
        self._hints = Hints(sounds.get("phonemes"))
        self._inline_code = InlineCode()
        self._previous = ""
        self._in_heading = False
        self._paragraph_has_ended = False
        self._spaced = True  # whether the output ends in white space

    def feed(self, token: Token) -> list[Word]:
        if _ORDINARY.fullmatch(token.text) and token.after is None and self._is_in_prose():  # the usual case, in short
            self._previous = token.text[:-1]
            return [Word(token.text, Break.WORD, self._previous, places=(token.start,))]
        raw, ends_line = token.text.strip(), token.text.endswith(("\n", "\r", "\u2028", "\u2029"))
        tag = parse_tag(raw, self._line_is_new) if token.is_tag and not token.is_quoted else None
        if tag and tag.action == Action.PHONEME_BLOCK:
            words = self._phoneme_block(tag.value, token)
        elif tag and tag.action != Action.KEEP:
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
            self._in_heading = False
            self._line_is_new = self._line_is_blank = True
            self._line_stands_alone = self._in_row = False
            self._decoration, self._inline_code = Decoration(), InlineCode()
        return words

    def _is_in_prose(self) -> bool:
        is_special = self._line_is_new or self._in_row or self._paragraph_has_ended or self._inline_code.opener
        return self._spaced and not (is_special or self._hints.say_as or self._hints.is_replacing)

    def _obey(self, tag: Tag, space_before: bool) -> list[Word]:
        if tag.action in (Action.SAY_AS, Action.ALIAS, Action.PHONEMES):
            self._hints.obey(tag)
            return self._space() if space_before or (self._hints.is_spelling and not tag.closes) else []
        if tag.action == Action.PART:
            self._paragraph_has_ended |= tag.value == "paragraph"
            return self._space("\n") + self._break(Break.SENTENCE)
        if tag.action == Action.PAUSE and tag.seconds:
            return self._space() + self._break(Break.FLUSH, tag.seconds)
        if sound := self._sounds.get(tag.sound) or (tag.cue and self._sounds.get("cue", "").format(tag.cue)):
            words = [*self._space(), *self._release(), Word(sound, Break.WORD, settled=True)]
            self._spaced = False
            return words
        return self._space() if space_before or tag.action != Action.DROP else []

    def _phoneme_block(self, phonemes: str, token: Token) -> list[Word]:
        """The word itself was not sent, so on a model that takes no phonemes it is lost, and the client is told."""
        words, template, written = self._space(), self._sounds.get("phonemes"), token.text.strip()
        if not template or not (phonemes := visible(phonemes).strip()):
            self._report_skipped(written)
            return words
        word = Word(template.format(phonemes), Break.WORD, written, settled=True, places=token.places)
        word = word._replace(opens_paragraph=self._paragraph_has_ended)
        self._spaced = self._line_is_new = self._line_is_blank = self._paragraph_has_ended = False
        return [*words, *self._release(), word]

    def _word(self, token: Token, raw: str, ends_line: bool) -> list[Word]:
        was_blank, self._line_is_blank = self._line_is_blank, self._line_is_blank and not raw
        before, code, text = self._inline_code.split(token, self._previous, self._in_row)
        text, say_as = before + code + text, self._hints.say_as
        code = "" if say_as else code
        if not code and not _PLAIN.fullmatch(text):
            text = self._without_pictures(text, is_last=ends_line or token.after is not None)
            if (structure := self._structure(text, ends_line)) is not None:
                return structure
            text, is_formula = self._undecorated(text, token.is_tag)
            say_as = say_as or ("formula" if is_formula else "struck" if raw.startswith("~~") else "")
        may_be_item = self._line_is_new and not code and not ends_line and token.after is None
        is_item_number = may_be_item and _LIST_NUMBER.fullmatch(text)
        words = self._begin_item() if is_item_number else []
        if is_item_number:
            text = text[:-1] + ","
        elif self._hints.say_as and has_speech(text):
            text = self._hints.rewritten(text, token.text[-1].isspace())
        after = Break.WORD
        if ends_line:
            stands_alone = self._line_stands_alone or self._in_row or raw.endswith("**") or (was_blank and not raw)
            after = Break.SENTENCE if stands_alone else Break.CLAUSE
            self._paragraph_has_ended |= was_blank and not raw
            if stands_alone:
                text += _missing(".", "code" + text[len(before + code) :] if code else text)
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
        if code:
            word = _with_code(word, len(lead + before), len(code))
        self._paragraph_has_ended = False
        words += self._release()
        if self._in_row and not ends_line:
            self._cell_end = word
        else:
            words.append(word)
        return words

    def _without_pictures(self, text: str, is_last: bool) -> str:
        """Return a word less its emoji. The few that stand for a word or a mark become it."""
        text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
        picture = text.rstrip("\ufe0f")
        if self._in_row and picture in _TICKS | _CROSSES:
            return self.yes_and_no[picture in _CROSSES]
        if picture in _POINTERS and not self._line_is_new and self._previous[-1:].isalnum():
            return "→"
        if picture == "<3" and (is_last or self._previous.endswith(("!", "."))):  # elsewhere it is less than three
            return ""
        return "-" if text in _BULLETS else visible(text).strip()

    def _undecorated(self, text: str, is_tag: bool) -> tuple[str, bool]:
        if is_tag:
            return text.strip("<>[]/|"), False
        if self._in_row:
            text = text.strip("|").replace("|", ", ") + "," * text.endswith("|")
        return self._decoration.remove(text, "" if self._line_is_new else self._previous)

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
            closed = word._replace(text=word.text.rstrip() + _missing(mark, word.outside_code().rstrip()) + " ")
            word = _with_code(closed, word.code.start, len(word.text[word.code])) if word.code else closed
        return [word] if word else []


def _space_after(text: str, written: str) -> str:
    if written in _GROUPING_SPACES and text[-1].isdecimal():
        return THIN_SPACE
    return " " if written.isspace() else ""


def _with_code(word: Word, start: int, length: int) -> Word:
    return word._replace(code=slice(start, start + length - len(word.text) or None))


def _missing(mark: str, text: str) -> str:
    """Return the mark, if the text has none of its own at its end."""
    if not has_speech(text) or mark_break(text) or text.rstrip(CLOSERS).endswith("."):
        return ""
    return "，。"[",.".index(mark)] if regex.match(r"[\p{Han}\p{Hiragana}\p{Katakana}]", text[-1]) else mark
