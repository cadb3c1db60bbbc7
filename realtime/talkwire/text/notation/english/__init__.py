"""English notation: its forms, in the order in which they are tried."""

from talkwire.text.notation.english import (
    compounds,
    counts,
    dashes,
    dates,
    identifiers,
    measures,
    money,
    names,
    operators,
    signs,
    slashes,
    sport,
    times,
)
from talkwire.text.notation.english.code import say_code
from talkwire.text.notation.numbers import DASH, FRACTION_CHARACTERS
from talkwire.text.notation.spans import Language, one_of

# A form with a narrow shape comes before any wider one that would also match its text.
FORMS = [
    identifiers.web_address,
    identifiers.password,
    money.plural_money,
    money.money_range,
    money.money,
    money.accounting_bracket,
    money.price_level,
    counts.interval,
    dates.day_after_month,
    dates.year_first_date,
    dates.numeric_date,
    identifiers.iban,
    identifiers.toll_free_number,
    identifiers.phone_number,
    identifiers.extension,
    dates.day_before_month,
    times.twelve_hour_time,
    times.time_with_seconds,
    times.time,
    times.ratio,
    sport.odds,
    dates.short_date_range,
    dates.short_date,
    counts.plural_name,
    counts.plural_number,
    times.four_digit_hours,
    times.four_digit_time,
    dates.magnitude,
    dates.decade,
    money.money_with_sign_last,
    identifiers.hyphenated_digits,
    identifiers.spaced_digits,
    identifiers.dotted_numbers,
    identifiers.retirement_plan,
    identifiers.tax_form,
    counts.set_phrase,
    counts.plural_size,
    sport.team_record,
    counts.scientific_number,
    measures.dosing_interval,
    dashes.size_range,
    dashes.lettered_range,
    identifiers.mixed_code,
    compounds.hours_and_minutes,
    compounds.minutes_with_seconds,
    compounds.weeks_and_days,
    compounds.stones,
    compounds.coordinate,
    sport.starred_number,
    measures.decimal_comma,
    measures.measure,
    measures.scaled_number,
    measures.bare_temperature,
    sport.match_minute,
    sport.minutes_and_seconds,
    compounds.height,
    compounds.dimension,
    compounds.feet_or_inches,
    counts.fraction,
    counts.ordinal,
    sport.niners,
    counts.bare_number,
    counts.superscript,
    counts.subscript,
    signs.grade,
    signs.trend,
    signs.mark_outside_backticks,
    operators.modulo,
    signs.symbol,
    dashes.minus_sign,
    dashes.dash,
    slashes.per_unit,
    slashes.slash,
    operators.times,
    signs.keypad_keys,
    signs.number_sign,
    operators.star,
    operators.comparison,
    signs.bracket,
    dates.named_range,
    dates.short_month,
    dates.short_weekday,
    names.abbreviation,
    names.abbreviation_before_number,
    names.street,
    names.title,
    names.before_tax,
    names.place,
    names.doses_a_day,
    names.direction,
    names.roman_range,
    names.roman_numeral,
    names.option,
    names.world_war,
    names.lost_space,
    names.dot_in_name,
    names.leading_dot,
]

_SHORT = [name.rstrip(".") for name in (*names.ABBREVIATIONS, *names.BEFORE_NUMBERS)]
# The words of letters alone that may begin a span.
_SPAN_WORDS = frozenset(
    [
        *_SHORT, *map(str.title, _SHORT), *names.STREETS, *names.DIRECTIONS, *names.TITLES, *names.PLACES, *names.ROMAN,
        *dates.SHORT_MONTHS, *dates.SHORT_WEEKDAYS, *money.CODES, "Rs", "x", "WWI", "WWII", "inc", "ex", "APT", "EXT",
        "BID", "TID", "QID", *(stage + letter for stage in ("II", "III", "IV") for letter in "ABC"),
    ]
)  # fmt: skip
_UNFINISHED = "|".join(
    [
        rf"[\d{FRACTION_CHARACTERS}$€£₹¥°/]|\d(?:st|nd|rd|th|[kKMBh'’])|\(\d+\)",
        rf"\d {DASH}|[$€£₹¥] ?[\d.,]+ (?:to|and|or|[a-z]+illion)",
        r"\b[A-Z]{2}\d\d(?: [A-Z\d]{4})+",
        r"[\d/] ?(?:sq|fl|cu|mm)\.?|\d ?st(?: \d\d?)?|[\[(]-?[\d.]{1,4},",
        rf"\d(?:st|nd|rd|th)? {dates.MONTH},?",
        rf"\b(?:{one_of(money.CODES)}|Rs\.?|{one_of(dates.SHORT_WEEKDAYS)}(?: {DASH})?)",
    ]
)


def _is_plain(word: str) -> bool:
    if word.isalpha():
        return word not in _SPAN_WORDS and word[-1] != "π"
    is_contraction = word.replace("'", "").replace("’", "").isalpha() and "I" not in word[1:]  # not "Henry VIII's"
    return not word or is_contraction


ENGLISH = Language(FORMS, _UNFINISHED, _is_plain, ("yes", "no"), say_code=say_code)
