"""Amounts of money: the amount, its scale, and then the currency, however they were written."""

import re
from functools import cache
from typing import NamedTuple

from babel.numbers import get_currency_name

from talkwire.text.notation.context import Context
from talkwire.text.notation.english import cues
from talkwire.text.notation.english.numerals import END, NUMBER, number, plural, value
from talkwire.text.notation.numbers import DASH
from talkwire.text.notation.spans import DIGIT, LETTER, MARK, Match, form, one_of
from talkwire.text.words import THIN_SPACE


class Currency(NamedTuple):
    """The everyday names of a currency and of its hundredths, if it has any."""

    one: str
    several: str
    hundredth: str = ""
    hundredths: str = ""


# The locale data's names for these are too formal, and it has no cents.
_EVERYDAY = {
    "USD": Currency("dollar", "dollars", "cent", "cents"),
    "EUR": Currency("euro", "euros", "cent", "cents"),
    "GBP": Currency("pound", "pounds", "penny", "pence"),
    "INR": Currency("rupee", "rupees", "paisa", "paise"),
    "JPY": Currency("yen", "yen"),
    "KRW": Currency("won", "won"),
    "BTC": Currency("bitcoin", "bitcoin"),
}
SIGNS = {
    "$": "USD", "US$": "USD", "€": "EUR", "£": "GBP", "₹": "INR", "Rs": "INR", "Rs.": "INR", "¥": "JPY", "₩": "KRW",
    "C$": "CAD", "CA$": "CAD", "A$": "AUD", "AU$": "AUD", "NZ$": "NZD", "HK$": "HKD", "S$": "SGD", "R$": "BRL",
    "MX$": "MXN", "CN¥": "CNY", "₽": "RUB", "₺": "TRY", "₱": "PHP", "₦": "NGN", "₪": "ILS", "฿": "THB", "₫": "VND",
    "₴": "UAH", "₿": "BTC", "E£": "EGP", "NT$": "TWD", "₡": "CRC", "₸": "KZT", "₭": "LAK", "₮": "MNT", "₲": "PYG",
    "₵": "GHS", "₾": "GEL", "₼": "AZN", "৳": "BDT", "zł": "PLN", "Kč": "CZK",
}  # fmt: skip
CODES = "USD EUR GBP INR JPY CAD AUD NZD HKD SGD CHF CNY MXN BRL KRW SEK NOK DKK PLN ZAR AED SAR THB BTC".split()
SCALES = {
    "k": "thousand", "K": "thousand", "m": "million", "M": "million", "MM": "million", "mm": "million",
    "mn": "million", "mil": "million", "b": "billion", "B": "billion", "bn": "billion", "Bn": "billion",
    "T": "trillion", "tn": "trillion", "L": "lakh", "cr": "crore", "Cr": "crore",
}  # fmt: skip
_BEFORE_VALUES = frozenset("is was are were be of at to as shows showed reads totals totaled =".split())
_SCALE_WORDS = r"(?i:thousand|million|billion|trillion|lakhs?|crores?)"
_SCALE = rf"(?:[ -]?{_SCALE_WORDS}| ?(?:mil|mn|bn|MM|[cC]r|[kKMB](?!&|-[a-z]{{3}}))|{one_of(SCALES)}){END}"
SIGN, _CODE = one_of(SIGNS), one_of(CODES)
_SIGN_AFTER = one_of(sign for sign in SIGNS if "$" not in sign and not sign.startswith("Rs"))
# Also as continental Europe writes it: 1.234,56.
_AMOUNT = (
    rf"(?:(?:\d{{1,3}}(?:[. {THIN_SPACE}]\d{{3}})+|\d+),\d\d(?!\d|,\d)|\d{{1,3}}(?:\.\d{{3}}){{2,}}(?!\d)"
    rf"|\d{{1,3}}(?: \d{{3}})+(?:\.\d\d)?(?![\d%-]|,\d)|{NUMBER})"
)


@form(
    rf"(?P<sign>{SIGN}|{_CODE}) ?(?P<low>{NUMBER})(?P<first_scale>[kKM](?={DASH}\d))?"
    rf"(?P<link> ?{DASH} ?| to | and | or ){SIGN}?(?P<high>{NUMBER})"
    rf"(?P<scale>{_SCALE})?(?![\d%]|[.,]\d)",
    MARK, LETTER,
)  # fmt: skip
def money_range(match: Match, context: Context) -> str | None:
    """$5-$10, $20-30k, $2 to $3 million. One scale and one currency serve both ends."""
    low, high, link = match["low"], match["high"], match["link"]
    other_signs = set(re.findall(SIGN, match[0])) - {match["sign"]}
    is_one_amount = match["scale"] or " " not in link or (len(link) == 3 and len(re.findall(SIGN, match[0])) == 1)
    if other_signs or value(low) >= value(high) or not is_one_amount:
        return None
    if (
        match["scale"]
        and not match["first_scale"]
        and match[0].count(match["sign"]) > 1
        and value(high) > 5 * value(low)
    ):
        return None  # from $5 to $100k
    if match["first_scale"] not in (None, match["scale"]):
        return None
    if " " in link and not match["scale"] and cues.counts_something(context):  # $5 - 10 units
        return None
    currency = _currency(match["sign"])
    word = link.strip() if link.strip().isalpha() else "to"
    if not match["scale"] and "." in low + high:
        return f"{_amount(low, currency)} {word} {_amount(high, currency)}"
    return " ".join(filter(None, [number(low), word, number(high), _scale(match), currency.several]))


@form(
    rf"(?P<sign>{SIGN}|{_CODE}(?: ?\$)?) ?(?P<minus>{DASH}|(?P<paren>\())?(?P<amount>{_AMOUNT})"
    rf"(?(paren)\))(?P<scale>{_SCALE})?(?:/-(?!\d))?"
    rf"(?: (?P<code>{_CODE}|dollars?|euros?|rupees|pesos){END})?",
    MARK, LETTER,
)  # fmt: skip
def money(match: Match, context: Context) -> str | None:
    """$4.20, $-75.20, ₹3 lakh, USD 12MM, $50 CAD"""
    if match["sign"] in CODES and re.search(r"[A-Z]{3}/\Z", context.before):  # EUR/USD 1.08 is a rate
        return None
    name = match["code"] if match["code"] in CODES else match["sign"]
    if name == "¥" and context.has(cues.YUAN) and not re.search(r"Japan|Tokyo|Osaka|Kyoto", context.before):
        name = "CNY"
    currency = Currency("peso", "pesos") if match["code"] == "pesos" else _currency(name)
    words = ("minus " if match["minus"] else "") + _say(match, currency, context)
    if context.say_as == "struck" and context.previous.lower() not in ("was", "were", "from", "of", "originally"):
        return f"previously {words}{'' if context.attached else ','}"
    return words


@form(rf"\((?={SIGN}{NUMBER}(?:{_SCALE})?\)|{NUMBER}%\)|\d+(?:,\d{{3}})*\.\d\d\))", MARK)
def accounting_bracket(match: Match, context: Context) -> str | None:
    """The balance is ($412.75). Brackets make a loss only where the sentence needs the amount."""
    return "minus (" if context.previous in _BEFORE_VALUES or context.previous.endswith(":") else None


@form(rf"[$£€]([1-9]\d{{0,2}})['’]?s{END}", MARK)
def plural_money(match: Match, context: Context) -> str:
    """Notes in $20s, or homes in the $300s."""
    return plural(number(match[1]))


@form(r"\${3,4}(?![\w$])", MARK)
def price_level(match: Match, context: Context) -> str:
    """A restaurant that is $$$."""
    return f"{number(str(len(match[0])))} dollar signs"


@form(rf"(?P<amount>{_AMOUNT})(?P<scale>{_SCALE})?(?P<sign> ?(?:{_SIGN_AFTER}|{_CODE}){END}(?! ?\d)|\$(?!\d))", DIGIT)
def money_with_sign_last(match: Match, context: Context) -> str:
    """5 €, 20 million USD"""
    return _say(match, _currency(match["sign"].strip()), context)


def _say(match: Match, currency: Currency, context: Context) -> str:
    amount = match["amount"]
    if re.search(r",\d\d$|\..*\.", amount):
        amount = amount.replace(".", "").replace(",", ".")
    if cues.is_before_noun(context):
        currency = currency._replace(several=currency.one, hundredths=currency.hundredth)
    if match["scale"]:
        return f"{number(amount)} {_scale(match)} {currency.several}"
    return _amount(amount, currency)


def _amount(amount: str, currency: Currency) -> str:
    whole, _, cents = amount.partition(".")
    if len(cents) != 2 or not currency.hundredth:
        amount = whole or "0" if cents == "00" else amount
        return f"{number(amount)} {currency.one if amount == '1' else currency.several}"
    parts = []
    if whole.strip("0") or cents == "00":
        parts.append(f"{number(whole or '0')} {currency.one if whole == '1' else currency.several}")
    elif currency.hundredth == "cent" and currency.one != "dollar":  # nothing else says whose cents they are
        whose = currency.one.removesuffix(" dollar")
        currency = currency._replace(hundredth=f"{whose} cent", hundredths=f"{whose} {currency.hundredths}")
    if cents != "00":
        parts.append(
            f"{number(cents.removeprefix('0'))} {currency.hundredth if cents == '01' else currency.hundredths}"
        )
    return " and ".join(parts)


def _scale(match: Match) -> str:
    written = (match["scale"] or "").strip(" -")
    return SCALES.get(written) or written.lower().removesuffix("s")


@cache
def _currency(written: str) -> Currency:
    code = SIGNS.get(written, written[:3])
    if code in _EVERYDAY:
        return _EVERYDAY[code]
    one, several = (get_currency_name(code, count, "en") for count in (1, 2))
    return Currency(one, several, "cent", "cents") if one.endswith("dollar") else Currency(one, several)
