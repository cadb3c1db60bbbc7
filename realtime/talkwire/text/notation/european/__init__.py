"""German, French, Spanish, Italian and Portuguese notation: one set of forms, and a table for each language.

A number is put into words only where its form settles them. A bare count stays in digits, since a model can make a
digit agree with its noun, but must say a wrong word as it is.
"""

from talkwire.text.notation.european.amounts import Amounts
from talkwire.text.notation.european.dates import Dates
from talkwire.text.notation.european.identifiers import Identifiers
from talkwire.text.notation.european.tables import Table
from talkwire.text.notation.numbers import DASH
from talkwire.text.notation.spans import Language, one_of


def build(table: Table) -> Language:
    """Return the language that a table describes."""
    amounts, dates, identifiers = Amounts(table), Dates(table), Identifiers(table)
    *with_noun, bare_number = amounts.forms()
    forms = [identifiers.address(), *dates.forms(), *with_noun, *identifiers.forms(), bare_number]
    signs = frozenset(amounts.currency_signs)
    unfinished = "|".join(
        [
            rf"\d(?:\.|,[-–]+|\))?|\der|\dº|\d {DASH}|\d ?h|\d de|{one_of(signs)}",
            r"\b[A-Z]{2}\d\d(?: [A-Z\d]{4})+",
            rf"\d ?{one_of(table.scales)}",
            rf"\d(?:\.|er|º)? (?:de )?{one_of(dates.month_names)}\.?(?: de)?",
        ]
    )
    return Language(
        forms, unfinished, lambda word: not word or (word.isalpha() and word not in signs), table.yes_and_no
    )
