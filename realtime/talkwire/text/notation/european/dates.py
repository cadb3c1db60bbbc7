"""Dates, times and ordinals, in a language that a table describes."""

import re

from babel.dates import get_month_names

from talkwire.text.notation.context import Context
from talkwire.text.notation.european import german
from talkwire.text.notation.european.amounts import END
from talkwire.text.notation.european.tables import Table
from talkwire.text.notation.numbers import DASH, spell
from talkwire.text.notation.spans import DIGIT, MARK, Form, Match, form, one_of
from talkwire.text.notation.units import unit_name

_DAY, _MONTH = r"(?P<day>[12]\d|3[01]|0?[1-9])", r"(?P<month>1[0-2]|0?[1-9])"
_HOUR, _MINUTES = r"(?P<hour>[01]?\d|2[0-4])", r"(?P<minutes>[0-5]\d)"


class Dates:
    """The forms for dates, which are day first, and for times and ordinals."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._months = get_month_names(locale=table.code)
        short = get_month_names("abbreviated", locale=table.code)
        self.month_names = {
            name.rstrip("."): month for names in (self._months, short) for month, name in names.items()
        }  # fmt: skip

    def forms(self) -> list[Form]:
        table, year = self._table, r"(?P<year>[12]\d{3})"
        forms = [
            form(rf"{_DAY}(?P<mark>[./-]){_MONTH}(?P=mark)(?P<year>[12]\d{{3}}|(?<!-)\d\d)(?![./-]?\d)", DIGIT)(
                self._date
            ),
            form(rf"{year}-{_MONTH}-{_DAY}(?!-?\d)", DIGIT)(self._date),
            form(rf"{_HOUR}:{_MINUTES}(?![:\d])(?P<word> ?(?:Uhr|h|hs|horas|heures){END})?", DIGIT)(self._time),
            form(rf"(?<=\d){DASH}(?=\d\d?[:h])|(?<=\dh){DASH}(?=\d)", MARK)(lambda match, context: table.to),
        ]
        if table.code == "de":
            return [
                *forms,
                form(rf"{_HOUR}(?:\.{_MINUTES})?(?P<word> ?Uhr){END}", DIGIT)(self._time),
                form(rf"{_DAY}\.{_MONTH}\.(?P<year>)(?!\d)", DIGIT)(self._date_with_no_year),
                form(rf"{_DAY}\. ?(?P<name>{one_of(self.month_names)}){END}(?:\.? {year}{END})?", DIGIT)(
                    self._named_date
                ),
                german.dotted_ordinal,
            ]
        named = rf"{_DAY}(?:er|º)? (?:de )?(?P<name>{one_of(self.month_names)}){END}(?:\.? (?:de )?{year}{END})?"
        return [
            *forms,
            form(rf"{_HOUR}(?P<word> ?h ?){_MINUTES}(?:min)?{END}", DIGIT)(self._time),
            form(rf"{_HOUR}\.{_MINUTES}(?P<word>){END}(?! ?[%€])", DIGIT)(self._dotted_time),
            form(named, DIGIT)(self._named_date),
            form(rf"([1-9]\d{{0,2}})({one_of(table.ordinal_endings)}){END}", DIGIT)(self._ordinal),
            form(r"([1-9]\d?)(°)(?![CF\d])", DIGIT)(self._ordinal_with_degree_sign),
        ]

    def _date(self, match: Match, context: Context) -> str:
        """08.01.2027, 2027-01-08"""
        return self._say_date(int(match["day"]), int(match["month"]), match["year"], context)

    def _date_with_no_year(self, match: Match, context: Context) -> str | None:
        """am 08.01."""
        if context.previous.lower() not in ("am", "vom", "zum", "bis", "ab", "dem", "den", "der", "seit"):
            return None
        return self._date(match, context) + ("" if context.after(1).strip() else ".")

    def _named_date(self, match: Match, context: Context) -> str:
        """3 avr. 2027, am 4. März"""
        return self._say_date(int(match["day"]), self.month_names[match["name"]], match["year"], context)

    def _say_date(self, day: int, month: int, year: str | None, context: Context) -> str:
        table, name = self._table, self._months[month]
        if table.code == "de":
            said_day = german.inflected(day, name, context)
        else:
            said_day = table.first_day if day == 1 and table.first_day else spell(day, table.code)
        date = table.date.format(day=said_day, month=name)
        if not year:
            return date
        rules = "numbering-year" if table.code == "de" else "numbering"
        return table.with_year.format(date=date, year=spell(int(year), table.code, rules))

    def _time(self, match: Match, context: Context) -> str | None:
        """14:35 Uhr, 21h15. With no word for hours and no cue, 1:20 may be a ratio or a score."""
        table, hour, minutes = self._table, int(match["hour"]), int(match["minutes"] or 0)
        is_cued = not set(table.time_cues.split()).isdisjoint(context.terms_before[:1])
        is_cued = is_cued or bool(re.match(rf"{DASH}\d\d?:", context.attached))
        if not (match["word"] or is_cued or (len(match["hour"]) == 2 and table.code != "de") or hour > 12):
            return None
        rules = "cardinal-masculine" if table.code == "de" else "cardinal-feminine"
        said_hour = spell(hour, table.code, "numbering" if table.code == "it" and hour != 1 else rules)
        said_minutes = spell(minutes, table.code)
        if table.code == "es" and minutes < 10:
            said_minutes = f"y {said_minutes}"
        template = table.hour_and_minutes if minutes else table.full_hour
        return template.format(
            hour=said_hour, minutes=said_minutes, hours=unit_name("duration-hour", table.code, hour > 1)
        )

    def _dotted_time(self, match: Match, context: Context) -> str | None:
        """alle 18.20"""
        is_cued = context.previous.lower() in ("alle", "dalle", "ore", "las", "às")
        return self._time(match, context) if is_cued else None

    def _ordinal(self, match: Match, context: Context) -> str:
        """1re, 3.ª, 2º"""
        rules = self._table.ordinal_endings.get(match[2], "ordinal-masculine")
        if self._table.code == "es" and rules == "ordinal-masculine" and context.next_word not in ("", "de", "y", "en"):
            rules = "ordinal-masculine-adjective"  # el tercer piso
        return spell(int(match[1]), self._table.code, rules)

    def _ordinal_with_degree_sign(self, match: Match, context: Context) -> str | None:
        """il 2° piano"""
        has_article = context.previous.lower() in ("il", "al", "del", "nel", "dal", "el", "o", "no", "do", "ao")
        return self._ordinal(match, context) if has_article and self._table.code != "fr" else None
