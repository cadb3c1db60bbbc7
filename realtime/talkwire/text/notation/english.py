"""English notation in words. wetext reads numbers, dates, times and units; the rules here cover what it gets wrong."""

import re
from collections.abc import Callable

from talkwire.text.notation.spans import ADDRESS, Language, normalise, read_address

Match = re.Match[str]

NUMBER = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
MONTHS = "January February March April May June July August September October November December".split()
MONTH = rf"(?:{'|'.join(MONTHS)}|(?:Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec)\b\.?)"
DAY = r"(?:[12]\d|3[01]|0?[1-9])(?:st|nd|rd|th)?"
MERIDIEM = r"(?i:[ap]\.m\b|[ap]m\b)"
SCALES = {
    "k": "thousand",
    "K": "thousand",
    "M": "million",
    "m": "million",
    "B": "billion",
    "bn": "billion",
    "T": "trillion",
}
SCALE = r"(?i:thousand|million|billion|trillion)\b"
# symbol: one, several, and the same for its hundredths
CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "€": ("euro", "euros", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "₹": ("rupee", "rupees", "paisa", "paise"),
    "¥": ("yen", "yen", "", ""),
}
CODES = {"USD": "$", "EUR": "€", "GBP": "£", "INR": "₹", "JPY": "¥"}
# Units that wetext misreads or lacks, and then those that it knows.
OWN_UNITS = {
    "m": "meter", "g": "gram", "L": "liter", "mL": "milliliter", "s": "second", "sec": "second", "hr": "hour",
    "hrs": "hour", "mins": "minute", "tbsp": "tablespoon", "tsp": "teaspoon", "W": "watt", "V": "volt", "¢": "cent",
    "KB": "kilobyte", "kcal": "kilocalorie", "px": "pixel", "mAh": "milliamp hour",
}  # fmt: skip
UNITS = "mph kWh Mbps Gbps GHz MHz kHz Hz °C °F ° kg mg km cm mm mi ml ms min ft lbs lb oz kW TB GB MB h %"
UNIT = f"(?:{'|'.join(sorted([*OWN_UNITS, *UNITS.split()], key=len, reverse=True))})(?![\\w'’])"
SYMBOLS = {
    "!==": "is not", "===": "equals", "<=": "is at most", ">=": "is at least", "≤": "is at most",
    "≥": "is at least", "!=": "is not", "≠": "is not",
    "==": "equals", "->": "to", "=>": "to", "→": "to", "=": "equals", "≈": "is about", "+": "plus", "&": "and",
    "±": "plus or minus", "×": "times", "÷": "divided by", "−": "minus", "@": "at", "%": "percent", "²": "squared",
    "³": "cubed", "√": "the square root of",
}  # fmt: skip
ABBREVIATIONS = {"e.g.": "for example", "i.e.": "that is", "approx.": "approximately", "vs.": "versus", "vs": "versus"}
ADDRESS_MARKS = {".": "dot", "/": "slash", "@": "at", "_": "underscore", "-": "dash", "+": "plus", ":": "port"}
DIGITS = "zero one two three four five six seven eight nine".split()
BEFORE_YEARS = frozenset("in since year until from around circa".split())
BEFORE_DECADES = frozenset("the my your his her our their early mid late low high".split())
NUMBERED = frozenset("step option day week part chapter section level phase tip".split())
RATES = {"h": "hour", "hr": "hour", "mo": "month", "yr": "year", "s": "second", "min": "minute"}


def _wetext(span: str) -> str:
    return re.sub(r"^(negative )?thousand", r"\1one thousand", normalise(span, "en"))


def _number(digits: str) -> str:
    whole, _, fraction = digits.replace(",", "").partition(".")
    if len(whole) > 15 or (len(whole) > 1 and whole.startswith("0")):
        words = _digits(whole)
    else:
        words = _wetext(f"{int(whole):,}") if whole else ""  # without the comma it would be a year
    return f"{words} point {_digits(fraction)}".strip() if fraction else words


def _ordinal(number: int) -> str:
    ending = "th" if 11 <= number % 100 <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return _wetext(f"{number}{ending}")


def _digits(text: str) -> str:
    return " ".join(DIGITS[int(digit)] for digit in text if digit.isdecimal())


def _money(match: Match) -> str:
    one, many, hundredth, hundredths = CURRENCIES[CODES.get(match["sign"], match["sign"])]
    amount, scale, upper = match["amount"], (match["scale"] or "").strip(), match.groupdict().get("upper")
    if scale or upper:
        return " ".join(
            filter(None, [_number(amount), upper and f"to {_number(upper)}", SCALES.get(scale, scale.lower()), many])
        )
    whole, _, cents = amount.partition(".")
    if len(cents) != 2 or not hundredth:
        return f"{_number(amount)} {one if amount == '1' else many}"
    parts = [f"{_number(whole)} {one if whole == '1' else many}"] if whole.strip("0") or cents == "00" else []
    if cents != "00":
        parts.append(f"{_number(str(int(cents)))} {hundredth if cents == '01' else hundredths}")
    return " and ".join(parts)


def _measure(match: Match) -> str:
    amount, unit = match["amount"], match["unit"]
    if unit in OWN_UNITS:
        return f"{_number(amount)} {OWN_UNITS[unit]}{'' if amount == '1' else 's'}"
    return f"{_number(amount)} {_wetext(('1 ' if amount == '1' else '2 ') + unit).partition(' ')[2]}"


def _date(match: Match) -> str:
    """In the order it was written."""
    parts = match.groupdict()
    day = _ordinal(int(parts["day"].rstrip("stndrh")))
    month = next(name for name in MONTHS if name.startswith(parts["month"][:3]))
    day = f"{month} {day}" if match.start("month") < match.start("day") else f"the {day} of {month}"
    return f"{day}, {_wetext(parts['year'])}" if parts["year"] else day


def _time(match: Match) -> str:
    clock = _wetext(match["clock"]) if ":" in match["clock"] else _number(match["clock"])
    if not match["half"]:
        return clock
    return clock.removesuffix(" o'clock") + (" AM" if match["half"][0] in "aA" else " PM")


def _fraction(match: Match) -> str:
    top, bottom = int(match["top"]), int(match["bottom"])
    if 0 < top < bottom and (bottom in (2, 3, 4, 6, 8, 16) or (top <= 2 and bottom in (5, 10, 100))):
        return _wetext(match[0])
    is_score = bottom in (5, 10, 100) and top <= bottom
    return f"{match['whole'] or ''}{match['top']} {'out of ' * is_score}{match['bottom']}"


def _phone(match: Match) -> str:
    return "plus " * (match[0][0] == "+") + ", ".join(map(_digits, re.findall(r"\d+", match[0])))


def _per(match: Match) -> str:
    unit = match["per"]
    return f"per {RATES.get(unit) or OWN_UNITS.get(unit) or _wetext(f'1 {unit}').partition(' ')[2]}"


def _dash(match: Match) -> str:
    """Between numbers: a minus in a sum or from more to less, and else a range."""
    left, right = (float(number.replace(",", "")) for number in match.group("left", "right"))
    is_spaced, is_sum = " " in match["dash"], re.search(r"[=+×÷*]", match.string)
    is_minus = is_sum or (is_spaced and left > right and not match["unit"] and ":" not in match.string)
    return f"{match['left']}{match['unit']} {'minus' if is_minus else 'to'} "


def _rule(pattern: str, reading: str | Callable[[Match], str]) -> tuple[re.Pattern[str], Callable[[Match], str]]:
    def read(match: Match) -> str:
        words = match.expand(reading) if isinstance(reading, str) else reading(match)
        # Keep the words apart from letters that the notation touched: MP3, 4K, x=5.
        before, after = match.string[: match.start()][-1:], match.string[match.end() :][:1]
        return " " * before.isalnum() + words + " " * after.isalnum()

    return re.compile(pattern, re.ASCII), read


# In order: each takes what it knows from the span and leaves the rest.
RULES = [
    _rule(ADDRESS, lambda match: read_address(match[0], ADDRESS_MARKS)),
    _rule(r"\b(?:[Ee]\.g\.|[Ii]\.e\.|[Aa]pprox\.|vs\b\.?)", lambda match: ABBREVIATIONS[match[0].lower()]),
    _rule(r"^No\. (?=\d)", "number"),
    _rule(r"\b(Mr|Mrs|Ms|Dr|Prof)\.", r"\1"),
    _rule(r"\b(\d{4})[/-]([01]\d)[/-]([0-3]\d)T(\d\d:\d\d)(?::[\d.]+)?Z?", r"\1-\2-\3 at \4"),
    _rule(r"\b(\d{4})/([01]\d)/([0-3]\d)\b", r"\1-\2-\3"),
    _rule(r"\b\d{4}-[01]\d-[0-3]\d(?!\d)|\b\d\d?/\d\d?/\d{4}\b", lambda match: _wetext(match[0])),
    _rule(
        r"\+(?=(?:\D{0,2}\d){7})\d{1,3}(?:[ .-]?\(?\d{1,4}\)?){2,5}(?<=\d{3})|\+\d\d(?:[ .]\d\d?){5}"
        r"|(?:\b1-)?(?:\(\d{3}\) ?|\b\d{3}[.-])\d{3}[.-]\d{4}\b|\b\d{3}-(?!\d\d[05]0\b)\d{4}\b|\b555-\d{4}\b",
        _phone,
    ),
    _rule(r"\b\d{1,3}(?:\.\d{1,3}){3}\b", lambda match: " dot ".join(map(_digits, match[0].split(".")))),
    _rule(r"\d+(?:\.\d+){2,}", lambda match: " point ".join(map(_number, match[0].split(".")))),
    _rule(r"\b(\d{1,3})((?: 0\d\d)+)\b", lambda match: match[0].replace(" ", ",")),
    _rule(r"\b401\(?k\)?", "four oh one K"),
    _rule(r"\b(\d+(?:\.\d+)?)e(-?)(\d\d?)\b", r"\1 times ten to the power of \2\3"),
    _rule(r"\b(1\d{3})[-–](?=(?:1[0-9]|20)\d[1-9]\b)", lambda match: f"{_wetext(match[1])} to"),
    _rule(r"(?<=to )1\d\d[1-9]\b(?=\W*$)", lambda match: _wetext(match[0])),
    _rule(
        rf"(?P<month>{MONTH}) (\d\d?)[-–](\d\d?)\b", lambda match: f"{match[1]} {match[2]} to {_ordinal(int(match[3]))}"
    ),
    _rule(
        rf"(?<![A-Za-z\d.,])(?<![A-Za-z]-)(?P<left>{NUMBER})(?P<unit>(?: ?(?:{UNIT}|{MERIDIEM}|[kKMB]\b))?)"
        rf"(?P<dash> [-–] |[-–~])(?=\(?[$€£]?(?P<right>{NUMBER})(?![\d.,]*-\d[^=]*$))",
        _dash,
    ),
    _rule(rf"([$€£])({NUMBER}) to +[$€£]?({NUMBER})", r"\1\2-\3"),
    _rule(r"(?<=\dh )(\d\d?)m\b", r"\1 min"),
    _rule(r"(?<![\w)%°])[-−](?=[$€£]?\.?\d)", "minus "),
    _rule(r"(?<!\w)[~≈](?=[$€£]?\d)", "about "),
    _rule(rf"(?:(?<=\d)|(?<=[\d ][%A-Za-z])|(?<=[\d ][A-Za-z]{{2}}))/(?P<per>mo\b|yr\b|{UNIT})", _per),
    _rule(r"(?:(?<=\d)|(?<=\d[kKM%]))/(?=[a-z]{3})", "per"),
    _rule(
        rf"(?:\bUS)?(?P<sign>[$€£₹¥])(?P<amount>{NUMBER})(?:[-–][$€£₹¥]?(?P<upper>{NUMBER}))?"
        rf"(?P<scale> {SCALE}|(?:bn|[kKmMBT])\b)?",
        _money,
    ),
    _rule(rf"(?P<amount>{NUMBER})(?P<scale> {SCALE})? ?(?P<sign>[€£]|(?:{'|'.join(CODES)})\b)", _money),
    _rule(rf"(?P<month>{MONTH}) (?P<day>{DAY})\b(?![:%]|[.,]\d)(?:,? (?P<year>\d{{4}})\b)?", _date),
    _rule(rf"\b(?P<day>{DAY}) (?P<month>{MONTH})(?!\w)(?:,? (?P<year>\d{{4}})\b)?", _date),
    _rule(rf"\b(?P<clock>\d\d?(?::[0-5]\d)?) ?(?P<half>{MERIDIEM})", _time),
    _rule(r"\b(?P<clock>\d\d?(?::\d\d){1,2}|\d\d?:\d)(?P<half>)\b", _time),
    _rule(r"\b(\d)['’](\d\d?)(?:\"|”|'')?", r"\1 foot \2"),
    _rule(r"(?:\b(?:1\d|20)|['’])\d0['’]?s\b", lambda match: re.sub("y$", "ie", _wetext(match[0].strip("'’s"))) + "s"),
    _rule(r"\b(\d[\d,]*)(?:st|nd|rd|th)\b", lambda match: _ordinal(int(match[1].replace(",", "")))),
    _rule(r"\b(?P<whole>\d{1,3} )?(?P<top>\d{1,3})/(?P<bottom>\d{1,3})\b", _fraction),
    _rule(r"(?:\d+ ?)?[½¼¾⅓⅔]", lambda match: _wetext(re.sub(r"(?<=\d)(?=[^\d ])", " ", match[0]))),
    _rule(r"℃|℉", lambda match: "°C" if match[0] == "℃" else "°F"),
    _rule(rf"(?<![A-Za-z\d])(?P<amount>{NUMBER}) ?(?P<unit>{UNIT})", _measure),
    _rule(rf"(?<![A-Za-z\d])({NUMBER})(k|M|bn)\b", lambda match: f"{_number(match[1])} {SCALES[match[2]]}"),
    _rule(r"#(?=\d)", "number"),
    _rule(r"(?<=\d)x(?=\d)|(?<=[\w)])\*(?=[\w(])", "times"),
    _rule(r"(?<=\w)(?:\^|\*\*)(?=\w)", "to the power of"),
    _rule(r"(?<![\d.,])(?:19|20)\d\d(?![.,]?\d)", lambda match: _wetext(match[0])),
    _rule(NUMBER, lambda match: _number(match[0])),
    _rule("|".join(map(re.escape, SYMBOLS)), lambda match: f" {SYMBOLS[match[0]]} "),
    _rule(r"(?<![^\s(])<(?=\w)|(?<=\w)<(?=\w+$|\w+\W*\s)", "less than"),
    _rule(r"(?<![^\s(])>(?=\w)|(?<=\w)>(?=\w)", "greater than"),
    _rule(r"(?<=[A-Za-z])/(?=[A-Za-z])|[\[\]]", ""),
]
_PLAIN = re.compile(r"\s*(?!vs\b|(?:Mr|Mrs|Ms|Dr|Prof|[Aa]pprox)\.)[A-Za-z'’]*[,.!?;:]?\s*")
# On their own, between two words.
_OPERATORS = {
    "*": "times",
    "<": "is less than",
    ">": "is greater than",
    "^": "to the power of",
    "**": "to the power of",
}


def _between_words(sign: str, previous: str) -> str:
    is_value = bool(re.search(r"(?:\d|[)%]|(?<![\w'’])[b-z])$", previous))
    if sign == "-":
        return "minus" if is_value and not re.search(r"\d$|\w\w\w\)$", previous) else sign
    if sign == "/":
        return "per" if previous[:1] in CURRENCIES else "divided by" if is_value else "or"
    if sign == "|" or (previous[:1].isupper() and len(previous) > 1):
        return "star" if sign == "*" and previous.isupper() else ","  # SELECT *, or Settings > General
    return _OPERATORS[sign] * (is_value or previous[-1:].isalnum())


def read(span: str, previous: str) -> str:
    if _PLAIN.fullmatch(span):
        return span
    core = span.strip()
    lead, trail = span[: len(span) - len(span.lstrip())], span[len(span.rstrip()) :]
    if core in (*_OPERATORS, "/", "-", "|"):
        return lead + _between_words(core, previous) + trail
    if previous.lower() in BEFORE_YEARS or re.match(rf"{MONTH} \d{{4}}", core):
        core = re.sub(r"(?<![\d$€£.,–-])1(?!000)\d{3}(?=[.,;:!?)]*$)", lambda year: _wetext(year[0]), core)
    if previous.lower() in ("call", "dial"):
        core = re.sub(r"^\d{3,}(?=[.,;:!?)]*$)", _phone, core)
    if previous.lower() in NUMBERED:
        core = core.replace(" - ", ", ", 1)  # Step 1 - 5 tips
    if previous.lower() in BEFORE_DECADES:
        core = re.sub(r"^(?=\d0s\b)", "'", core)
    for pattern, reading in RULES:
        core = pattern.sub(reading, core)
    if previous.lower() == "the":
        core = core.removeprefix("the ")
    return lead + " ".join(core.split()) + trail


ENGLISH = Language(
    read,
    [
        (re.compile(left), re.compile(right))
        for left, right in [
            (rf"\b{MONTH}$", r"\d"),
            (rf"\b(?:{MONTH} {DAY}|{DAY} {MONTH}),?$", r"\d{4}\b"),
            (r"\d(?:st|nd|rd|th)?$", MONTH),
            (r"\d$", rf"{UNIT}|{MERIDIEM}|{SCALE}|\d/\d|[½¼¾⅓⅔€£℃℉]|(?:{'|'.join(CODES)})\b"),
            (r"\d$", r"[-–] "),  # a range or a sum; an equals sign would settle which
            (r"\d [-–]$", r"\(?[$€£]?\d"),
            (r"\d [-–] \(?[$€£]?[\d.,]*\d$", r"[=+] "),
            (r"(?<![\d.,])\d{1,3}(?: 0\d\d)*$", r"0\d\d\b"),
            (r"^No\.$", r"\d"),
            (r"\dh$", r"\d\d?m\b"),
            (r"^\(?\+\d[\d ()-]*$|\(\d{3}\)$", r"\(?\d"),
        ]
    ],
    ("yes", "no"),
)
