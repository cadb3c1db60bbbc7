"""German ordinals, which are written with a full stop and take their ending from the words around them."""

from talkwire.text.notation.context import Context
from talkwire.text.notation.numbers import spell
from talkwire.text.notation.spans import DIGIT, Match, form
from talkwire.text.sentences import GERMAN_MONTHS

_BEFORE_EN = frozenset("am im vom zum zur beim dem den des einem einen ihrem ihren deinem seinem ab bis seit".split())
_BEFORE_E = frozenset("der die das ins eine ihre deine seine".split())
_PREPOSITIONS = frozenset("in an auf mit von bei nach seit aus zu ab vor hinter unter während".split())
# With no article, the ending shows the noun's gender.
_GENDERS = {
    **dict.fromkeys([*GERMAN_MONTHS, "Stock", "Platz", "Tag", "Schritt", "Teil", "Versuch", "Advent"], "ordinal-r"),
    **dict.fromkeys(["Etage", "Klasse", "Woche", "Runde", "Liga", "Auflage", "Mahnung"], "ordinal"),
    **dict.fromkeys(["Obergeschoss", "Mal", "Quartal", "Kapitel", "Jahr", "Semester"], "ordinal-s"),
}


def inflected(number: int, noun: str, context: Context) -> str | None:
    """Return the ordinal that goes before `noun` here, or None if its ending is not known."""
    previous, earlier = [*context.terms_before, "", ""][:2]
    if previous in _BEFORE_EN or (previous == "der" and earlier in _PREPOSITIONS):
        return spell(number, "de", "ordinal-n")
    if previous in _BEFORE_E:
        return spell(number, "de", "ordinal")
    if (previous == "und" or previous.isdecimal()) and not _BEFORE_EN.isdisjoint(context.terms_before[:3]):
        return spell(number, "de", "ordinal-n")
    return spell(number, "de", _GENDERS[noun]) if noun in _GENDERS else None


@form(r"([1-9]\d{0,2})\.(?![\d,])", DIGIT)
def dotted_ordinal(match: Match, context: Context) -> str | None:
    """am 3. Mai, der 2. Versuch. With no word after it, the full stop ends a sentence."""
    attached = context.attached
    noun = attached if attached[:1].isalpha() else context.next_word
    return inflected(int(match[1]), noun.rstrip(".,"), context) if noun or attached[:1] in ("-", "–") else None
