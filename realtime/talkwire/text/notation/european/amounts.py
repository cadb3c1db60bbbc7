"""Money, measures and decimals, in a language that a table describes."""

import re

from talkwire.text.notation.context import Context
from talkwire.text.notation.european.tables import Noun, Table
from talkwire.text.notation.numbers import DASH, MAX_DIGITS, spell, spell_digits
from talkwire.text.notation.spans import DIGIT, LETTER, MARK, Form, Match, form, one_of
from talkwire.text.notation.units import METRIC, unit_name
from talkwire.text.words import THIN_SPACE

END = r"(?![^\W_])"
NUMBER = (
    rf"(?:[1-9]\d{{0,2}}(?:(?:[.'’ {THIN_SPACE}]\d{{3}})+(?:,\d+|\.\d\d(?!\d))?"
    rf"|(?:,\d{{3}})+\.\d+|(?:,\d{{3}}){{2,}})(?!\d)"
    r"|\d+(?:[.,]\d+)?)"
)
SIGNS = {"€": "EUR", "$": "USD", "US$": "USD", "£": "GBP", "R$": "BRL", "¥": "JPY"}
_OWN_UNITS = {
    "de": {"Std.": "duration-hour", "Min.": "duration-minute", "Sek.": "duration-second"},
    "fr": {"Go": "digital-gigabyte", "Mo": "digital-megabyte", "To": "digital-terabyte", "Ko": "digital-kilobyte"},
}
_DECIMAL = re.compile(r"(.*),(\d+)|(.*)\.(\d{1,2}|\d{4,})|(0|.*,.*|\d{4,})\.(\d+)")


def split(written: str) -> tuple[str, str]:
    """Return the digits of a `NUMBER` before and after its decimal mark."""
    parts = None if written.count(",") > 1 and "." not in written else _DECIMAL.fullmatch(written)
    whole, decimals = [part for part in parts.groups() if part is not None] if parts else (written, "")
    return re.sub(r"\D", "", whole), decimals


class Amounts:
    """The forms for numbers whose noun is known, so that they can agree with it."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._units = METRIC | _OWN_UNITS.get(table.code, {})
        names = {name: code for code, noun in table.currencies.items() for name in (noun.one, noun.several)}
        self._currencies = names | {code: code for code in table.currencies} | SIGNS
        self.currency_signs = [*SIGNS, *(code for code in table.currencies if code.isupper())]

    def forms(self) -> list[Form]:
        sign, currency, unit = one_of(self.currency_signs), one_of(self._currencies), one_of(self._units)
        amount = rf"(?:(?P<low>{NUMBER}) ?{DASH} ?)?(?P<amount>{NUMBER})(?:,[-–]+)?"
        scale = rf"(?: ?(?P<scale>{one_of(self._table.scales)})(?![^\W\d_]))?"
        sign_first = rf"(?P<sign>{sign}) ?(?P<minus>{DASH})?{amount}{scale}(?: (?P<name>{currency}){END})?"
        sign_last = rf"{amount}{scale} ?(?P<name>{currency}){END}"
        measure = rf"{amount} ?(?P<unit>{unit})(?![^\W_]|['’-][^\W\d])(?:/(?P<per>{unit}){END})?"
        return [
            form(sign_first, MARK, LETTER)(self._money),
            form(sign_last, DIGIT)(self._money),
            form(measure, DIGIT)(self._measure),
            form(rf"(?<=[a-z])/(?=[\d,]+ ?(?:ml|mL|g|l|L|km|h){END})", MARK)(lambda match, context: self._table.per),
            form(r"/(?=[^\W\d_]{3})", MARK)(self._per),
            form(rf"(?<![.,]){NUMBER}(?![.,]?\d)", DIGIT)(self._bare_number),
        ]

    def _money(self, match: Match, context: Context) -> str | None:
        """24,90 €, R$ 32,90, 2,5 Mio. €"""
        table, parts = self._table, match.groupdict()
        code = self._currencies[parts["name"] or parts["sign"]]
        currency, (whole, cents) = table.currencies[code], split(match["amount"])
        if len(cents) == 3 and whole != "0":  # thousands in some countries, and decimals in others
            if table.code != "es" or not parts.get("sign"):
                return None if table.code == "es" else self._counted(whole, cents, currency)
            whole, cents = whole + cents, ""
        if match["scale"]:
            scale = table.scales[match["scale"]]
            words = self._counted(whole, cents, scale)
            words = self._with_noun(words, currency.several, is_millions=scale.one != scale.several or " " in scale.one)
        elif len(cents) != 2 or not int(cents):
            words = self._counted(whole, "" if cents == "00" else cents, currency)
        else:
            words = self._with_cents(whole, cents, code)
        return (f"{table.minus} " if parts.get("minus") else "") + self._range_start(match) + words

    def _with_cents(self, whole: str, cents: str, code: str) -> str:
        table = self._table
        if code not in table.cents:
            return self._counted(whole, cents, table.currencies[code])
        said_cents = self._counted(cents.removeprefix("0"), "", table.cents[code])
        if not int(whole):
            return said_cents
        number = spell(int(cents), table.code) if int(cents) >= 10 else said_cents
        said_whole = self._counted(whole, "", table.currencies[code])
        return table.with_cents.format(whole=said_whole, number=number, cents=said_cents)

    def _measure(self, match: Match, context: Context) -> str | None:
        """2,4 kg, 3,5 %, 5-10 km, 5 mg/kg"""
        table, unit = self._table, self._units[match["unit"]]
        whole, decimals = split(match["amount"])
        if match["unit"] == "ha" and table.code in ("es", "it"):  # there it is a verb
            return None
        if match["unit"] == "°" and table.code in ("es", "it", "pt") and not decimals and context.next_word:
            return None  # it also stands for the º of an ordinal
        is_feminine = unit.endswith(tuple(table.feminine_units.split())) and "-per-" not in unit
        noun = Noun(unit_name(unit, table.code, False), unit_name(unit, table.code, True), is_feminine)
        if match["unit"] == "%" and table.code != "de":
            words = f"{self._number(whole, decimals)} {noun.one}"
        else:
            words = self._counted(whole, decimals, noun)
        per = f" {table.per} {unit_name(self._units[match['per']], table.code, False)}" if match["per"] else ""
        stop = "." if match["unit"].endswith(".") and not context.after(1).strip() else ""
        return self._range_start(match) + words + per + stop

    def _per(self, match: Match, context: Context) -> str | None:
        """500 mg/día, 9 €/Monat"""
        return self._table.per if re.search(r"\d ?(?:[€$£]|[a-z]{1,3})\Z", context.before) else None

    def _bare_number(self, match: Match, context: Context) -> str | None:
        """A decimal is said. A count stays in digits, which the model makes agree with its noun."""
        whole, decimals = split(match[0])
        if "," in match[0] and decimals and "." not in match[0][-len(decimals) - 1 :]:
            return None if len(decimals) == 3 and self._table.code == "es" else self._number(whole, decimals)
        may_be_phone = len(whole) >= 9 and not whole.endswith("000")
        return match[0] if decimals or "." in match[0] or may_be_phone else whole

    def _range_start(self, match: Match) -> str:
        return f"{self._number(*split(match['low']))} {self._table.to} " if match["low"] else ""

    def _number(self, whole: str, decimals: str, rules: str = "numbering") -> str:
        code = self._table.code
        is_padded = len(whole) > 1 and whole.startswith("0")
        words = spell_digits(whole, code) if is_padded or len(whole) > MAX_DIGITS else spell(int(whole), code, rules)
        if not decimals:
            return words
        is_pair = len(decimals) == 2 and not decimals.startswith("0") and code != "de"
        return f"{words} {self._table.comma} {spell(int(decimals), code) if is_pair else spell_digits(decimals, code)}"

    def _counted(self, whole: str, decimals: str, noun: Noun) -> str:
        """Say a number and its noun, in agreement."""
        rules = "cardinal-feminine" if noun.is_feminine else "cardinal-masculine"
        if decimals or (self._table.code == "it" and whole != "1"):
            rules = "numbering"
        is_one = int(whole) < 2 if self._table.code == "fr" else whole == "1" and not decimals
        is_millions = whole.endswith("000000") and not decimals
        return self._with_noun(self._number(whole, decimals, rules), noun.one if is_one else noun.several, is_millions)

    def _with_noun(self, number: str, noun: str, is_millions: bool) -> str:
        of = self._table.of if is_millions else ""
        if of and self._table.code == "fr" and noun[0] in "aeiouh":
            return f"{number} d'{noun}"
        return " ".join(filter(None, [number, of, noun]))
