"""Amounts with a unit, and the letters after a number that may or may not be one."""

import math
import re

from talkwire.text.notation.context import Context
from talkwire.text.notation.english import cues
from talkwire.text.notation.english.dates import full_stop
from talkwire.text.notation.english.numerals import END, FRACTION, NUMBER, fraction, fraction_parts, number
from talkwire.text.notation.spans import DIGIT, LETTER, MARK, Match, form, one_of
from talkwire.text.notation.units import METRIC, by_symbol, unit_name
from talkwire.text.sentences import DOTTED_UNITS

_IN_LOCALE_DATA = METRIC | by_symbol({
    "length-mile": "mi", "length-yard": "yd yds", "length-foot": "ft", "length-inch": "in",
    "area-square-foot": "ft² sqft", "area-square-inch": "in²", "area-square-mile": "mi²", "volume-cubic-foot": "ft³",
    "mass-pound": "lb lbs", "mass-ounce": "oz", "mass-microgram": "ug",
    "volume-gallon": "gal", "volume-quart": "qt", "volume-tablespoon": "tbsp Tbsp tbs", "volume-teaspoon": "tsp",
    "duration-year": "yr yrs", "duration-month": "mo mos", "duration-week": "wk wks", "duration-day": "d",
    "duration-hour": "hr hrs", "duration-minute": "mins", "duration-second": "sec secs",
    "speed-mile-per-hour": "MPH", "speed-knot": "kt kts", "consumption-mile-per-gallon": "mpg",
    "digital-gigabyte": "gb", "power-horsepower": "hp", "graphics-pixel": "px",
    "graphics-megapixel": "MP", "energy-calorie": "cal", "mass-milligram": "MG",
    "mass-kilogram": "KG",
})  # fmt: skip
# What that data lacks. A star marks the plural's ending.
_OTHERS = {
    "mAh": "milliamp hour*", "Wh": "watt hour*", "MWh": "megawatt hour*", "IU": "international unit*",
    "mEq": "milliequivalent*", "mmol": "millimole*", "µmol": "micromole*", "μmol": "micromole*", "ng": "nanogram*",
    "pg": "picogram*", "nmol": "nanomole*", "pmol": "picomole*", "mol": "mole*", "Ah": "amp hour*",
    "mm³": "cubic millimeter*", "mm²": "square millimeter*",
    "kΩ": "kilohm*", "µF": "microfarad*", "μF": "microfarad*",
    "mIU": "milli international unit*", "µL": "microliter*", "μL": "microliter*", "mcL": "microliter*",
    "cc": "C C*", "bpm": "beat* per minute", "BPM": "beat* per minute", "rpm": "revolution* per minute",
    "fps": "frame* per second", "psi": "pound* per square inch", "ppm": "part* per million", "dB": "decibel*",
    "Kbps": "kilobit* per second", "kbps": "kilobit* per second", "Mbps": "megabit* per second",
    "Gbps": "gigabit* per second", "Mb": "megabit*", "Gb": "gigabit*", "KiB": "kibibyte*", "MiB": "mebibyte*",
    "GiB": "gibibyte*", "TiB": "tebibyte*", "¢": "cent*", "pts": "point*", "pcs": "piece*", "tabs": "tab*",
    "fl oz": "fluid ounce*", "fl. oz": "fluid ounce*", "mm Hg": "millimeter* of mercury", "y/o": "year* old",
    "pages/min": "page* per minute", "★": "star*", "m/s²": "meter* per second squared",
}  # fmt: skip
_IN_LOCALE_DATA |= {
    power + gap + symbol: f"{kind}-{unit}"
    for power, kind in {"sq": "area-square", "cu": "volume-cubic"}.items()
    for gap in (" ", ". ", ".")
    for symbol, unit in {
        "in": "inch",
        "ft": "foot",
        "yd": "yard",
        "mi": "mile",
        "m": "meter",
        "km": "kilometer",
    }.items()
}
_IN_LOCALE_DATA |= {"° C": "temperature-celsius", "° F": "temperature-fahrenheit"}
UNITS = frozenset([*_IN_LOCALE_DATA, *_OTHERS])
UNIT = rf"{one_of(UNITS)}(?:(?<=[%°¢‰★])|(?![A-Za-z\d²³&]|['’][a-z]|\.[a-z]\.))"
_SCALES = {"k": "thousand", "K": "thousand", "M": "million", "B": "billion", "bn": "billion", "mn": "million"}
_BABY_SIZES = ("3", "6", "9", "12", "18", "24", "36")
_AFTER_INCHES = ("long", "wide", "tall", "deep", "thick", "of", "across", "apart", "from", "per", "when", "with")
_KARATS = ("9", "10", "14", "18", "22", "24")


def name_of(symbol: str, is_plural: bool) -> str:
    if symbol in _OTHERS:
        return _OTHERS[symbol].replace("*", "s" if is_plural else "")
    return unit_name(_IN_LOCALE_DATA[symbol], "en", is_plural).replace("-", " ")


def counted(amount: str, symbol: str) -> str:
    """Say a number and its unit."""
    return f"{number(amount)} {name_of(symbol, amount != '1')}"


@form(
    rf"(?:(?P<fraction>{FRACTION})|(?P<number>{NUMBER}))(?P<gap>[ -]?)(?P<unit>{UNIT})"
    r"(?P<stop>\.(?=[ ,;:)]|$))?",
    DIGIT, MARK,
)  # fmt: skip
def measure(match: Match, context: Context) -> str | None:
    """75 mcg, 12.5%, 1/2 tsp, a 5 kg bag"""
    symbol = _meant_unit(match, context)
    if match["fraction"]:
        whole, top, bottom = fraction_parts(match["fraction"])
        is_usual = bottom in (2, 3, 4) or (bottom in (5, 8, 10, 16, 32, 64) and match["unit"] not in ("mg", "mcg"))
        if not (0 < top < bottom and math.gcd(top, bottom) == 1 and is_usual):  # 50/60 Hz, 5/20 mg
            return None
        amount, is_plural = fraction(match["fraction"]), bool(whole)
    else:
        amount, is_plural = number(match["number"]), match["number"] != "1"
    if not symbol:
        return None
    name = name_of(symbol, is_plural and match["gap"] != "-" and not cues.is_before_noun(context))
    stop = match["stop"] or ""
    is_counted = context.previous in cues.SMALL_NUMBERS and re.match(r"[1-9]\d\b|[1-9]\d[A-Za-z]", match[0])  # two 20V
    amount = (", " if is_counted else cues.pause_after_tens(context)) + amount
    return f"{amount} {name}{full_stop(stop, context) if re.split('[ .]', symbol)[-1] in DOTTED_UNITS else stop}"


@form(rf"(?<![\d,])(\d{{1,3}}),(\d\d?) ?({UNIT})", DIGIT)
def decimal_comma(match: Match, context: Context) -> str | None:
    """1,5 mg"""
    return None if match[3] in ("in", "s", "m") else f"{number(f'{match[1]}.{match[2]}')} {name_of(match[3], True)}"


def _meant_unit(match: Match, context: Context) -> str | None:
    """Return the symbol of the unit that the letters stand for, or None if they are not one here."""
    symbol, is_attached = match["unit"], not match["gap"]
    if re.search(r"\d{4} \d{4} \Z", context.before):  # the end of a reference: 4821 7735 6GB
        return None
    if symbol.isupper() and re.fullmatch(r"(?:199\d|20[0-3][1-9]|20[1-3]0) \w+\.?", match[0]):  # a 2024 MB
        return None
    if symbol == "in":  # more often a preposition
        is_size = re.search(r"(?:\dx|\d x|ft\.?|by) ?\Z", context.before) and context.next_word != "the"
        if is_attached or is_size or match["stop"] or re.match(r"[,)]| [x×] ", context.after(1)):
            return symbol
        if match["gap"] == "-" and not context.attached:  # a 9-in pan, but not 2-in-1
            return symbol
        if context.next_word in ("and", "or", "by") and re.match(r" \w+ \d", context.after(2)):
            return symbol
        return symbol if context.next_word in _AFTER_INCHES else None
    if symbol == "ppm" and context.has(cues.PRINTING) and context.next_word != "of":
        return "pages/min"
    if symbol == "GB" and not is_attached and context.has(cues.STANDINGS):  # games behind
        return None
    if symbol == "kt" and match["number"] in _KARATS and (is_attached or context.has(cues.JEWELRY)):
        return None
    if len(symbol) > 1 or not symbol.isalpha():
        return symbol
    if (
        context.say_as == "formula" or cues.is_label(context) or re.match(r"-[A-Za-z]|=", context.attached)
    ):  # 2 V-neck shirts
        return None
    if symbol.isupper() and not is_attached and re.match(r"-\d", context.attached):  # your 2024 W-2
        return None
    if symbol in "WL" and context.has(cues.CLOTHES) and re.fullmatch(r"\d\d?(?:\.5)?[WL]\.?", match[0]):
        return None
    if not is_attached and context.previous.lower() in (*cues.HEADING.words, "form", "tier", "plan"):
        return None
    if is_attached and re.search(r"(?<!\d)[a-wyz]\Z", context.before) and len(context.previous) == 1:  # k8s
        return None
    if symbol == "m":
        return _meant_by_m(is_attached, context)
    follows_name = (
        re.search(r"\S [a-z]?[A-Z][A-Za-z]+ \Z|\b[a-z][A-Z]\w+ \Z", context.before) and "." not in match[0][:-1]
    )
    if symbol in "sd" and follows_name and context.previous.lower() not in cues.TIMED.words:  # iPhone 6s, Jordan 1s
        return None
    if re.fullmatch(r"(?:[2-9]0?|\d{3,4})s\.?", match[0]) and not context.has(cues.TIMED):  # a decade, or a plural
        return None
    if symbol == "d" and re.search(r"\d{3}[/-]\Z", context.before):  # an innings of 450/7d
        return None
    if symbol == "W" and re.match(r"\d\d? ?W", match[0]) and _precedes_length_or_losses(context):
        return None  # 32W x 34L, or 10 W, 2 L
    if symbol == "L" and re.search(r"\d ?[WD](?:,| [x×]| ?[x×/]| and)? ?\Z", context.before):
        return None
    if match[0] == "52W" and context.next_word in ("high", "low", "range"):  # weeks
        return None
    if symbol == "W" and not is_attached and (match["stop"] or _precedes_street(context)):
        return None
    return symbol


def _precedes_length_or_losses(context: Context) -> bool:
    rest = context.past_comma if context.attached == "," else context.after(1)
    if re.fullmatch(r"(?:,| [x×/]| \d+|, \d+) ", rest):
        rest = context.after(2)
    return bool(re.match(r"(?:,| ?[x×/])? ?\d+ ?[DL]\b", rest))


def _precedes_street(context: Context) -> bool:
    """20 W Main St, 55 W 46th St"""
    return context.next_word.istitle() or bool(re.match(r" \d+(?:st|nd|rd|th)\b", context.after(1)))


def _meant_by_m(is_attached: bool, context: Context) -> str | None:
    if re.search(r"\d ?(?:h|hr) ?\Z", context.before) or re.match(r" \d+s\b", context.after(1)):
        return "min"
    is_size = re.search(r"\d ?m? ?[x×] ?\Z", context.before) or re.match(r" ?[x×] ?", context.after(1))
    if is_attached and cues.counts_something(context) and context.next_word not in cues.LENGTH.words:
        return None
    if is_size or context.has(cues.LENGTH):
        return "m"
    if context.has(cues.WAIT) or (is_attached and context.previous == "every"):
        return "min"
    return None if is_attached else "m"


@form(rf"({NUMBER})(bn|mn|[kKMBm]){END}", DIGIT)
def scaled_number(match: Match, context: Context) -> str | None:
    """50k, 4.2m users. A 5K run, a 4K screen and seat 12B keep their letters."""
    amount, letter = match.groups()
    if context.say_as == "formula" or cues.is_label(context):
        return None
    follows_age = re.search(r"\b0[-–]\d+M", context.before)
    is_age = letter == "M" and amount in _BABY_SIZES and (follows_age or context.has(cues.BABY))
    if is_age and not cues.counts_something(context):  # 0-3M is months, and a lone 12M may be
        return f"{number(amount)} months" if re.search(r"\d[-–]\Z", context.before) else None
    is_race = context.has(cues.RACE) and not cues.counts_something(context)
    if letter in "kK" and (is_race or context.next_word in ("runs", "races")):
        return None
    if match[0] == "3M" and not context.before.endswith(("-", "–")):  # a maker's name
        return None
    if letter in "kK" and amount in _KARATS and (context.has(cues.JEWELRY) or not cues.counts_something(context)):
        return None  # karats or thousands, and a person says K for both
    if letter == "M" and context.has(cues.LENGTH) and not cues.counts_something(context):
        return None
    if letter == "k" and (
        (len(amount) == 4 and amount.isdecimal()) or context.next_word in ("video", "resolution", "TV")
    ):
        return None
    if letter in "KBm":
        is_large = letter != "m" and "." in amount
        is_name = letter == "K" and amount.isdecimal() and not 10 < int(amount[:9]) < 1000  # 4K screens, 2700K bulbs
        if is_name or not (is_large or cues.counts_something(context)):
            return None
    return f"{number(amount)} {_SCALES.get(letter, 'million')}"


@form(rf"({NUMBER}) ?([FC]){END}", DIGIT)
def bare_temperature(match: Match, context: Context) -> str | None:
    """Bake at 350F."""
    if cues.is_label(context) or not context.has(cues.HEAT):
        return None
    return f"{number(match[1])} {name_of('°' + match[2], is_plural=True)}"


@form(rf"[qQ](\d\d?)(?:[-–](\d\d?))? ?[hH](?:rs?)?{END}", LETTER)
def dosing_interval(match: Match, context: Context) -> str:
    """q6h, q4-6h"""
    return f"every {' to '.join(number(hours) for hours in match.groups() if hours)} hours"
