"""English notation in words. wetext reads numbers, dates, times and units; the rules here cover what it gets wrong."""

import re
from collections.abc import Callable

from talkwire.text.notation import ADDRESS, Language, normalise, read_address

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
SCALE = r"(?:thousand|million|billion|trillion)\b"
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
UNITS = "km/h m/s mph kWh Mbps Gbps GHz MHz kHz Hz °C °F ° kg mg km cm mm mi ml ms min ft lbs lb oz kW TB GB MB h %"
UNIT = f"(?:{'|'.join(sorted([*OWN_UNITS, *UNITS.split()], key=len, reverse=True))})(?![\\w'’])"
SYMBOLS = {
    "<=": "is at most", ">=": "is at least", "≤": "is at most", "≥": "is at least", "!=": "is not", "≠": "is not",
    "==": "equals", "->": "to", "=>": "to", "→": "to", "=": "equals", "≈": "is about", "+": "plus", "&": "and",
    "±": "plus or minus", "×": "times", "÷": "divided by", "−": "minus", "@": "at", "%": "percent", "²": "squared",
    "³": "cubed",
}  # fmt: skip
ABBREVIATIONS = {"e.g.": "for example", "i.e.": "that is", "approx.": "approximately", "vs.": "versus", "vs": "versus"}
ADDRESS_MARKS = {".": "dot", "/": "slash", "@": "at", "_": "underscore", "-": "dash", "+": "plus", ":": "port"}
DIGITS = "zero one two three four five six seven eight nine".split()
BEFORE_YEARS = frozenset("in since year of by until from around circa".split())
BEFORE_DECADES = frozenset("the my your his her our their early mid late low high".split())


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
            filter(None, [_number(amount), upper and f"to {_number(upper)}", SCALES.get(scale, scale), many])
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
    if 0 < top < bottom and bottom in (2, 3, 4, 6, 8, 16):
        return _wetext(match[0])
    is_score = bottom in (5, 10, 100) and top <= bottom
    return f"{match['whole'] or ''}{match['top']} {'out of ' * is_score}{match['bottom']}"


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
    _rule(r"\b(Mr|Mrs|Ms|Dr|Prof)\.", r"\1"),
    _rule(r"\b\d{4}-[01]\d-[0-3]\d(?!\d)|\b\d\d?/\d\d?/\d{4}\b", lambda match: _wetext(match[0])),
    _rule(
        r"\+\d{1,3}(?:[ .-]?\(?\d{1,4}\)?){2,5}(?<=\d{3})|\+\d\d(?:[ .]\d\d?){5}"
        r"|(?:\b1-)?(?:\(\d{3}\) ?|\b\d{3}[.-])\d{3}[.-]\d{4}\b|\b\d{3}-(?!\d\d00\b)\d{4}\b|\b555-\d{4}\b",
        lambda match: "plus " * (match[0][0] == "+") + ", ".join(map(_digits, re.findall(r"\d+", match[0]))),
    ),
    _rule(r"\b\d{1,3}(?:\.\d{1,3}){3}\b", lambda match: " dot ".join(map(_digits, match[0].split(".")))),
    _rule(r"\d+(?:\.\d+){2,}", lambda match: " point ".join(map(_number, match[0].split(".")))),
    _rule(r"(?<=\d )[-–](?= [\d.]+ =)", "minus"),
    _rule(r"(?<![\w)%°])[-−](?=[$€£]?\.?\d)", "minus "),
    _rule(r"(?<!\w)[~≈](?=[$€£]?\d)", "about "),
    _rule(r"(?:(?<=\d)|(?<=\d[kKM%]))/(?=(?:h|hr|mo|yr)\b|[a-z]{3})", "per"),
    _rule(r"(?<=per )(?:mo|yr|hr|h)\b", lambda match: {"m": "month", "y": "year", "h": "hour"}[match[0][0]]),
    _rule(
        rf"(?:\bUS)?(?P<sign>[$€£₹¥])(?P<amount>{NUMBER})(?:[-–][$€£₹¥]?(?P<upper>{NUMBER}))?"
        rf"(?P<scale> {SCALE}|(?:bn|[kKmMBT])\b)?",
        _money,
    ),
    _rule(rf"(?P<amount>{NUMBER})(?P<scale> {SCALE})? ?(?P<sign>[€£]|(?:{'|'.join(CODES)})\b)", _money),
    _rule(rf"(?P<month>{MONTH}) (?P<day>{DAY})\b(?![:%]|[.,]\d)(?:,? (?P<year>\d{{4}})\b)?", _date),
    _rule(rf"\b(?P<day>{DAY}) (?P<month>{MONTH})(?!\w)(?:,? (?P<year>\d{{4}})\b)?", _date),
    _rule(rf"(?<![\w.-])({NUMBER}(?::\d\d)?(?:%|[ap]m)?)[-–](?=\d[^-]*$|\d+-[a-z])", r"\1 to "),
    _rule(rf"\b(?P<clock>\d\d?(?::[0-5]\d)?) ?(?P<half>{MERIDIEM})", _time),
    _rule(r"\b(?P<clock>\d\d?(?::\d\d){1,2}|\d\d?:\d)(?P<half>)\b", _time),
    _rule(r"\b(\d)['’](\d\d?)(?:\"|”|'')?", r"\1 foot \2"),
    _rule(r"(?:\b(?:1\d|20)|['’])\d0['’]?s\b", lambda match: re.sub("y$", "ie", _wetext(match[0].strip("'’s"))) + "s"),
    _rule(r"\b(\d+)(?:st|nd|rd|th)\b", lambda match: _ordinal(int(match[1]))),
    _rule(r"\b(?P<whole>\d{1,3} )?(?P<top>\d{1,3})/(?P<bottom>\d{1,3})\b", _fraction),
    _rule(r"(?:\d+ ?)?[½¼¾⅓⅔]", lambda match: _wetext(re.sub(r"(?<=\d)(?=[^\d ])", " ", match[0]))),
    _rule(r"℃|℉", lambda match: "°C" if match[0] == "℃" else "°F"),
    _rule(rf"(?<![A-Za-z\d])(?P<amount>{NUMBER}) ?(?P<unit>{UNIT})", _measure),
    _rule(rf"(?<![A-Za-z\d])({NUMBER})(k|M|bn)\b", lambda match: f"{_number(match[1])} {SCALES[match[2]]}"),
    _rule(r"#(?=\d)", "number"),
    _rule(r"(?<=\d)x(?=\d|\b)|(?<=[\w)])\*(?=[\w(])", "times"),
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
_OPERATORS = {"*": "times", "<": "is less than", ">": "is greater than", "^": "to the power of", "|": ","}


def read(span: str, previous: str) -> str:
    if _PLAIN.fullmatch(span):
        return span
    core = span.strip()
    lead, trail = span[: len(span) - len(span.lstrip())], span[len(span.rstrip()) :]
    if core in _OPERATORS:
        return lead + _OPERATORS[core] * (previous[-1:].isalnum() or previous.endswith((")", "%"))) + trail
    if core == "/":
        return lead + ("divided by" if previous[-1:].isdigit() else "or") + trail
    if previous.lower() in BEFORE_YEARS or re.match(rf"{MONTH} \d{{4}}", core):
        core = re.sub(r"(?<![\d$€£.,])1\d{3}(?=[.,;:!?)]*$)", lambda year: _wetext(year[0]), core)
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
            (r"\d$", r"[-–] "),  # a dash is a minus only in a sum, so wait for the equals sign
            (r"\d [-–]$", r"\d"),
            (r"\d [-–] [\d.]*\d$", r"= "),
            (r"^\(?\+\d[\d ()-]*$|\(\d{3}\)$", r"\(?\d"),
        ]
    ],
)
