"""Digits that name something and count nothing: codes, accounts, phone numbers, versions and web addresses."""

import re

from talkwire.text.notation.addresses import ADDRESS, read_address
from talkwire.text.notation.context import Context
from talkwire.text.notation.english import cues
from talkwire.text.notation.english.code import say_code
from talkwire.text.notation.english.measures import UNITS
from talkwire.text.notation.english.numerals import END, digits, in_pairs, number
from talkwire.text.notation.numbers import spell_in_groups
from talkwire.text.notation.spans import DIGIT, LETTER, MARK, Match, form

ADDRESS_MARKS = {".": "dot", "/": "slash", "@": "at", "_": "underscore", "-": "dash", "+": "plus", ":": "port"}
STATE_CODES = frozenset(
    "AL AK AZ AR CA CO CT DE DC FL GA HI ID IL IN IA KS KY LA ME MD MA MI MN MS MO MT NE NV NH NJ NM NY NC ND OH OK OR "
    "PA PR RI SC SD TN TX UT VT VA WA WV WI WY".split()
)
_STATES = STATE_CODES | frozenset(
    "Alabama Alaska Arizona Arkansas California Colorado Connecticut Delaware Florida Georgia Hawaii Idaho Illinois "
    "Indiana Iowa Kansas Kentucky Louisiana Maine Maryland Massachusetts Michigan Minnesota Mississippi Missouri "
    "Montana Nebraska Nevada Hampshire Jersey Mexico York Carolina Dakota Ohio Oklahoma Oregon Pennsylvania Island "
    "Tennessee Texas Utah Vermont Virginia Washington Wisconsin Wyoming".split()
)
# These may stand between a name and its digits: "the order is now 1234", "call us at 5550188".
_LINKS = frozenset("is are was be will now no us me at on reads".split())
_CODE_NAMES = cues.CODE.words | {"reservation", "booking", "order", "ticket", "locator", "plate"}
_NAMED_AFTER = re.compile(r" \w+ (?:your|the) (?:[\w-]+ )?(?:code|PIN|OTP|passcode|password)\b")
_HYPHEN = "[-‐‑‒–]"


def is_named(written: str, context: Context) -> bool:
    """Whether the words before some digits name them as an identifier."""
    terms = context.terms_before
    if context.has(cues.ENDING) and (terms[0] in ("in", "with", "ending")):
        return not context.has(cues.PERIOD) and not cues.counts_something(context)
    is_last_four = re.search(r"\blast (?:four|4)(?: is| are|:)? \Z", context.before)
    if len(written) == 4 and (is_last_four or (terms[:1] == ["ends"] and context.has(cues.CARD))):
        return not cues.counts_something(context)
    if len(written) >= 5 and context.previous.rstrip(",") in _STATES:
        return not cues.counts_something(context)
    if re.fullmatch("[A-Z]{2}", context.previous) and terms[1:2] == ["flight"]:
        return True
    if terms[:1] == ["to"] and context.has(cues.MESSAGE) and len(written) >= 4 and not written.endswith("00"):
        return not cues.counts_something(context)
    name = _name(context)
    if name in cues.CODE.words:
        return not cues.counts_something(context) or (name == terms[0] and not written.endswith("00"))
    is_round = len(written) < 5 and written.endswith("00")
    if name in cues.NUMBERED_THING.words:
        return not is_round and not cues.counts_something(context)
    # Further from its name, a number must look like an identifier too.
    if len(written) >= 4 and context.next_word in ("is", "as") and _NAMED_AFTER.match(context.after(4)):
        return True
    if len(written) < 4 or written.endswith("00") or context.has(cues.QUANTITY) or "number of" in context.before:
        return False
    if len(written) == 4 and terms[:1] != ["is"] and context.has(cues.YEAR):
        return False
    is_near = context.has(cues.CODE) or (len(written) > 4 and context.has(cues.NUMBERED_THING))
    return is_near and not cues.counts_something(context)


def in_groups(written: str) -> str:
    """Say every run of digits in the text, digit by digit."""
    return ", ".join([spell_in_groups(group, "en") for group in re.findall(r"\d+", written)])


@form(r"(?<!\S)(?=\S*[A-Za-z])(?=\S*[\d!@#$%^&*_])[\w!@#$%^&*-]{5,}", DIGIT, LETTER, MARK)
def password(match: Match, context: Context) -> str | None:
    """The password is Sea2024!, in which even the last mark may count."""
    if (
        context.previous.lower() not in ("is", "to", "password", "password:")
        or "password" not in context.terms_before[:3]
    ):
        return None
    if re.fullmatch(r"[\d-]+[a-z-]+", match[0]) or not re.search(r"[\d@#$%^&*_]", match[0]):  # 12-character, or ready!
        return None
    return say_code(match[0], is_between=False) + ("." if match[0].endswith("!") and not context.attached else "")


@form(ADDRESS, DIGIT, LETTER)
def web_address(match: Match, context: Context) -> str:
    """ann.lee@example.org, https://example.org/a"""
    words = read_address(match[0], ADDRESS_MARKS)
    return " ".join(re.sub(r"\d+", lambda run: f" {_short_number(run[0])} ", words).split())


@form(rf"[A-Z]{{2}}\d\d(?: [A-Z\d]{{4}}){{2,7}}(?: [A-Z\d]{{1,3}})?{END}", LETTER)
def iban(match: Match, context: Context) -> str:
    """GB29 NWBK 6016 1331 9268 19"""
    return ", ".join(" ".join(digits(each) or each for each in group) for group in match[0].split())


@form(rf"1{_HYPHEN}(8\d\d){_HYPHEN}([A-Z\d]+(?:{_HYPHEN}[A-Z\d]+)*){END}", DIGIT)
def toll_free_number(match: Match, context: Context) -> str:
    """1-800-555-0142, 1-800-PLUMBER"""
    rest = [digits(part) if part.isdecimal() else part.lower() for part in re.findall(r"\d+|[A-Z]+", match[2])]
    return ", ".join(["one", "eight hundred" if match[1] == "800" else digits(match[1]), *rest])


@form(
    rf"\+(?=(?:\D{{0,2}}\d){{7}})\d+(?:(?:[ .]|{_HYPHEN})?(?:\(\d{{1,4}}\)|\d+))*(?<=\d)(?!,\d|\.\d|\d)"
    rf"|(?:1[ .-])?(?:\(\d{{3}}\) ?|\d{{3}}[ .])\d{{3}}(?:[ .]|{_HYPHEN})\d{{4}}(?!\d)",
    DIGIT, MARK,
)  # fmt: skip
def phone_number(match: Match, context: Context) -> str:
    """(555) 123-4567, +44 20 7946 0958"""
    return ("plus " if match[0].startswith("+") else "") + in_groups(match[0])


@form(rf"x ?(\d{{1,5}}){END}", LETTER)
def extension(match: Match, context: Context) -> str | None:
    """555-123-4567 x204"""
    return f"extension {digits(match[1])}" if re.search(r"\d{3}[-. ]\d{4},? ?\Z", context.before) else None


@form(rf"\d+(?:{_HYPHEN}\d+)+(?![\d/:%⁄]|[.,]\d|[A-Za-z]|{_HYPHEN}[A-Z\d])", DIGIT)
def hyphenated_digits(match: Match, context: Context) -> str | None:
    """4417-2290-8836, 555-0142, 9-4-2. Two plain numbers are left to be a range or a score."""
    groups = re.findall(r"\d+", match[0])
    if context.attached.startswith(("=", "+")) or (len(groups) > 2 and context.after(1).startswith(" =")):
        return None
    if len(groups) > 2:
        is_short = all(len(group) <= 2 for group in groups) and not is_named(match[0], context)
        return ", ".join(map(number, groups)) if is_short else in_groups(match[0])
    first, second = groups
    is_padded = any(len(group) > 1 and group.startswith("0") for group in groups)
    if _is_run(match[0], first, second, context):
        return None
    is_lopsided = len(second) >= len(first) + 3 and len(second) >= 5 and not second.endswith("00")
    if (
        is_padded
        or is_lopsided
        or (len(match[0]) > 5 and is_named(first + second, context) and not _are_years(first, second))
    ):
        return in_groups(match[0])
    if len(first) < 3 or len(second) < 3 or _are_years(first, second) or cues.counts_something(context):
        return None
    is_round = first.endswith("0") and second.endswith("0")
    is_long = len(first) + len(second) >= 7
    return in_groups(match[0]) if first == "555" or (is_long and not is_round) else None


@form(r"\d+(?: \d+)+(?![\d/:%]|[.,]\d|[A-Za-z])", DIGIT)
def spaced_digits(match: Match, context: Context) -> str | None:
    """4111 1111 1111 1111, 020 7946 0958, and a code such as 482 913."""
    groups = match[0].split()
    is_card = len(groups) > 2 and all(len(group) == 4 for group in groups[:-1]) and not _are_years(*groups[:2])
    is_padded = len(groups[0]) > 2 and groups[0].startswith("0")
    is_phone = re.fullmatch(r"(?:1[38]00 )?\d{3} (?:[1-9]\d\d|0\d{3})", match[0]) and not _is_amount(context)
    if is_card or is_padded or is_phone or (len(groups[-1]) > 1 and is_named("".join(groups), context)):
        return in_groups(match[0])
    return None


@form(r"\d+(?:\.\d+){2,}", DIGIT)
def dotted_numbers(match: Match, context: Context) -> str:
    """192.168.0.1, 3.11.7, and 1.250.000 as other countries group it."""
    parts = match[0].split(".")
    if len(parts) == 4 and all(len(part) <= 3 and int(part) < 256 for part in parts):
        return " dot ".join(map(digits, parts))
    if max(map(len, parts)) > 2 and _name(context) in cues.CODE.words:
        return " dot ".join(map(digits, parts))
    if re.fullmatch(r"[1-9]\d{0,2}(?:\.\d{3})+", match[0]) and not context.has(cues.VERSION):
        return number("".join(parts))
    return " point ".join(map(number, parts))


@form(r"(40[13]|457) ?\(?([kKb])\)?(?<![ \d][kKb]\))(?![A-Za-z])", DIGIT)
def retirement_plan(match: Match, context: Context) -> str:
    """401(k), 403b"""
    return f"{digits(match[1]).replace('zero', 'oh')} {match[2].upper()}"


@form(rf"(1040|109[589])-([A-Z]{{1,4}}){END}", DIGIT)
def tax_form(match: Match, context: Context) -> str:
    """1099-INT, 1040-ES"""
    return f"{in_pairs(match[1])} {_letters(match[2], is_code=False)}"


@form(
    rf"(?<![A-Za-z\d])(?=[A-Z\d-]*\d)(?=[A-Z\d-]*[A-Z])[A-Z\d]+(?:-[A-Z\d]+)*(?![A-Za-z\d]|[.,:/]\d)"
    rf"|(?<![A-Za-z\d])(?=(?:[a-f]*\d+[a-f]+\d))[a-f\d]{{7,}}(?:-[a-f\d]{{4,}})*{END}",
    DIGIT, LETTER,
)  # fmt: skip
def mixed_code(match: Match, context: Context) -> str | None:
    """XK7P9Q, ORD-20417, XXX-XX-6789, a3f9c2e. A name such as MP3, COVID-19 or 12B is left to be read in parts."""
    runs = re.findall(r"\d+|[A-Za-z]+", match[0])
    if not re.search("[A-Za-z]", match[0]) or not any(map(str.isdecimal, runs)):
        return None
    is_name = len(runs) == 2 and (runs[0].isdecimal() or len(runs[1]) <= 2)
    is_range = re.fullmatch(r"\d+[A-Z]{0,2}-\d+[A-Z]{1,3}", match[0])
    is_code = len(match[0]) >= 5 and "-" not in match[0] and (len(runs) > 2 or _name(context) in _CODE_NAMES)
    is_code |= match[0].isalnum() and len(runs[0]) > 4 and runs[0].isalpha() and context.has(cues.CODE)  # CHASUS33
    is_code |= len(runs) == 2 and runs[0].isdecimal() and len(runs[1]) > 4 and not re.search("[AEIOU]", runs[1])
    is_code |= bool(re.fullmatch(r"\d{4,}-[A-Z]{3,}", match[0])) and not match[0].startswith("20")
    if is_range or (is_name and not is_code):
        return None
    parts = [spell_in_groups(run, "en") if run.isdecimal() else _letters(run, is_code) for run in runs]
    return (" " if len(match[0]) <= 4 else ", ").join(parts) + cues.pause_before_number(context)


def _is_amount(context: Context) -> bool:
    return context.next_word in UNITS - {"in"} or cues.counts_something(context)


def _is_run(written: str, first: str, second: str, context: Context) -> bool:
    """Whether two identifiers are the ends of a run of them: checks 2210–2215."""
    is_plural = context.previous.endswith("s") and context.previous not in ("is", "was", "us", "as")
    are_close = len(first) == len(second) and first[:-2] == second[:-2] and first < second
    return are_close and not first.startswith("0") and (is_plural or "–" in written)


def _name(context: Context) -> str:
    """Return the word that may be the span's name."""
    return next((term for term in context.terms_before[:4] if term not in _LINKS), "")


def _letters(run: str, is_code: bool) -> str:
    is_word = len(run) > 3 and run.isupper() and re.search("[AEIOU]", run) and not re.search("[^AEIOUY]{3}", run)
    return run if is_word and not is_code else " ".join(run.upper())


def _short_number(run: str) -> str:
    return number(run) if len(run) <= 2 else digits(run)


def _are_years(first: str, second: str) -> bool:
    if len(first) != 4 or not 1000 <= int(first) < 2100:
        return False
    return 0 < int(first[: max(4 - len(second), 0)] + second) - int(first) < 200
