"""Codes, phone numbers, addresses and signs, in a language that a table describes."""

import re

from talkwire.text.notation.addresses import ADDRESS, read_address
from talkwire.text.notation.context import Context
from talkwire.text.notation.european.amounts import END
from talkwire.text.notation.european.tables import Table
from talkwire.text.notation.numbers import DASH, spell, spell_digits, spell_in_groups
from talkwire.text.notation.spans import DIGIT, LETTER, MARK, Form, Match, form

# 482913, 030 1234567, (11) 91234-5678, 01.42.68.53.00
_DIGIT_GROUPS = (
    r"(?:\(\d{2,4}\) ?|\+)?\d+"
    rf"(?:(?:[ /-]|\.(?=\d\d\.)|(?<=\.\d\d)\.|\.(?=(?:\d{{3}}\.)?\d{{3}}-\d))\d+)*{END}(?![.,:]\d)"
)


class Identifiers:
    """The forms for digits that count nothing, and for the marks around numbers."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._cues, self._links = tuple(table.code_cues.split()), frozenset(table.links.split())
        self._marks = dict(zip("./@_-+:", table.address_marks.split(","), strict=True))

    def address(self) -> Form:
        return form(ADDRESS, DIGIT, LETTER)(lambda match, context: read_address(match[0], self._marks))

    def forms(self) -> list[Form]:
        return [
            form(rf"[A-Z]{{2}}\d\d(?: ?[A-Z\d]{{4}}){{3,7}}(?: ?\d{{1,3}})?{END}", LETTER)(self._iban),
            form(_DIGIT_GROUPS, DIGIT, MARK)(self._digits),
            form(rf"(?<![\w%°)]){DASH}(?=(?:R?\$|€|£)? ?\d)(?! )", MARK)(self._minus),
            form(r"[*#](?!\w)", MARK)(self._key),
        ]

    def _digits(self, match: Match, context: Context) -> str | None:
        """A number that a cue names, or that has a phone number's shape."""
        table, groups = self._table, re.findall(r"\d+", match[0])
        length = sum(map(len, groups))
        is_phone = length >= 7 and (match[0].startswith(("+", "0", "(")) or match[0].count("-") >= 2)
        is_padded = len(groups[0]) >= 4 and match[0].startswith("0")
        if not (is_phone or is_padded or (length >= 3 and self._is_named(match[0], context))):
            return None
        plus = f"{table.plus} " if match[0].startswith("+") else ""
        return plus + ", ".join(map(self._group, groups))

    def _iban(self, match: Match, context: Context) -> str:
        groups = re.findall(r"\w{1,4}", match[0])
        return ", ".join(" ".join(spell_digits(each, self._table.code) or each for each in group) for group in groups)

    def _group(self, digits: str) -> str:
        code = self._table.code
        if code == "fr" and len(digits) == 2:  # French phone numbers are said in pairs
            return spell_digits(digits, code) if digits.startswith("0") else spell(int(digits), code)
        return spell_in_groups(digits, code)

    def _is_named(self, written: str, context: Context) -> bool:
        name = next((term for term in context.terms_before[:6] if term not in self._links), "")
        # German joins its nouns: Bestellnummer, Sicherheitscode.
        is_compound = self._table.code == "de" and name.endswith(("nummer", "code"))
        if not is_compound and name not in self._cues and context.previous.lower() not in self._cues:
            return False
        # "Une commande de 250 pièces" counts something.
        return context.terms_before[0] not in ("de", "di", "mit", "con") or not context.next_word

    def _minus(self, match: Match, context: Context) -> str | None:
        return None if context.previous[-1:].isdecimal() else self._table.minus

    def _key(self, match: Match, context: Context) -> str | None:
        is_pressed = not set(self._table.key_verbs.split()).isdisjoint(context.terms_before[:4])
        return self._table.keys[match[0]] if is_pressed else None
