"""Chinese notation in words. wetext reads it; the rules here cover what it gets wrong."""

import re
from functools import lru_cache

from talkwire.text.notation.addresses import ADDRESS, read_address
from talkwire.text.notation.context import Context
from talkwire.text.notation.spans import DIGIT, LETTER, MARK, Language, form, one_of

HAN = r"[\u4e00-\u9fff]"
ADDRESS_MARKS = {".": "点", "/": "斜杠", "@": "艾特", "_": "下划线", "-": "杠", "+": "加", ":": "冒号"}
OPERATORS = {"*": "乘", "×": "乘", "÷": "除以", "+": "加", "=": "等于", "<": "小于", ">": "大于"}
CURRENCIES = {"¥": "元", "$": "美元", "€": "欧元", "£": "英镑"}
DIGITS = str.maketrans("0123456789", "零一二三四五六七八九")
PHONE_DIGITS = str.maketrans("0123456789", "零幺二三四五六七八九")
# wetext drops the powers of these, or leaves them in letters.
UNITS = {"km²": "平方千米", "cm²": "平方厘米", "m²": "平方米", "㎡": "平方米", "cm³": "立方厘米", "m³": "立方米"}
KEYS = {"*": "星号", "#": "井号"}
PHONE_CUES = "电话|手机|热线|拨打|拨|打(?=1[12]\\d(?!\\d))|致电|分机|传真"
CODE_CUES = "码|单号|卡号|账号|帐号|编号|尾号|证号|工号|学号|订单|邮编|房间号|房号"

# Digits that a cue names, unless a measure word makes them a quantity.
_NAMED_DIGITS = re.compile(
    rf"(?:(?P<phone>{PHONE_CUES})|{CODE_CUES})[号码是为：:，\s]{{0,5}}"
    r"(?P<digits>\d{3,}(?:[- ]\d{3,})*)(?![\d.]|[- ]\d| ?[元块个件次条年月日天分秒小万亿台部位人名笔米%])"
)
_PHONE = re.compile(r"(?<![\d.¥$€£])(?:1[3-9]\d[- ]?\d{4}[- ]?\d{4}|(?:0\d{2,3}|[48]00)-\d[\d-]{5,}\d)(?![\d元人个])")
_NOTATION = re.compile(r"[\d*×÷+=<>#]|[A-Za-z][.@]")

_SPAN = re.compile(
    rf"第?(?:(?<![A-Za-z\d])-)?[¥$€£]?[0-9](?:[0-9A-Za-z年月日号%°℃]|[.:/~-](?=[0-9A-Za-z])){{0,40}}{HAN}?"
)
# wetext says 两 in ordinals and dates, and 二 for two o'clock and two years.
_TWOS = [(r"(?<=第)两|两(?=[日号月])|(?<=月)两", "二"), (r"^二(?=[点年]$)", "两")]


@lru_cache(maxsize=4096)
def normalise(span: str) -> str:
    """Have wetext read a short span. It holds the GIL, and damages ordinary text."""
    from wetext import Normalizer

    try:
        return str(Normalizer(lang="zh", operator="tn").normalize(span))
    except Exception:  # it asserts on what it cannot parse
        return span


def _read_identifiers(text: str, before: str) -> str:
    """Say phone numbers and codes digit by digit. Their cue may be in the text `before`."""
    for named in reversed(list(_NAMED_DIGITS.finditer(before + text))):
        start, end = (place - len(before) for place in named.span("digits"))
        if start >= 0:
            text = text[:start] + _digits(named["digits"], PHONE_DIGITS if named["phone"] else DIGITS) + text[end:]
    text = re.sub(r"(?<=[A-Za-z])\d{5,}", lambda code: code[0].translate(DIGITS), text)
    return _PHONE.sub(lambda phone: _digits(phone[0], PHONE_DIGITS), text)


def _digits(written: str, names: dict[int, int]) -> str:
    return re.sub("[- ]", "，", written).translate(names)


def _read_span(match: re.Match[str]) -> str:
    span = match[0]
    if money := re.fullmatch(r"(-?)([¥$€£])([\d.]+?)((?<=\.\d)0|\.00)?([万亿])?(\D*)", span):
        rest = money[6].removeprefix("元")
        return f"{normalise(money[1] + money[3] + (money[5] or ''))}{CURRENCIES[money[2]]}{rest}"
    if re.fullmatch(r"(?:[3-9]\d{3}|1000|\d{3})年\D?", span):  # so many years, not a date
        return normalise(span.replace("年", "个")).replace("个", "年", 1)
    if re.fullmatch(rf"\d+(?:\.\d+){{2,}}{HAN}?", span):
        return span.replace(".", "点").translate(DIGITS)
    if re.fullmatch(r"1\d\d", span):  # wetext takes 110 and 120 for phone numbers, with or without a cue
        return normalise(span + "个").removesuffix("个")
    words = normalise(span)
    for pattern, two in _TWOS:
        words = re.sub(pattern, two, words)
    return words


# Chat models often put spaces around numbers: 2026 年 3 月.
@form(
    rf"\S+(?:(?<=\d) (?={HAN}|[%°℃]|(?:kg|km|cm|mm|ml|m|g)(?![A-Za-z])|\d{{4}})\S+|(?<=[年月第]) (?=\d)\S+)*",
    DIGIT, LETTER, MARK,
)  # fmt: skip
def clause(match: re.Match[str], context: Context) -> str:
    """With no spaces to part its words, a whole clause is one span."""
    span, before = match[0], context.before[-12:]
    if span in KEYS and before.rstrip().endswith("按"):
        return KEYS[span]
    if span in OPERATORS and context.previous[-1:].isalnum():
        return OPERATORS[span]
    text = re.sub(ADDRESS, lambda address: read_address(address[0], ADDRESS_MARKS), span)
    text = _read_identifiers(text, before)
    if "血压" in before + text:  # wetext would say a fraction
        text = re.sub(r"(?<=\d\d)/(?=\d\d)", "，", text)
    text = re.sub(r"(?<=按)[*#]号?|[*#]号?(?=键)", lambda key: KEYS[key[0][0]], text)
    text = re.sub(rf"(?<=\d) ?({one_of(UNITS)})", lambda unit: UNITS[unit[1]], text)
    text = re.sub(r"(?<![\d.:/-])0(?=[1-9] ?[月日号])", "", text)
    text = re.sub(r"(?<![\d%℃A-Za-z点月日号年])[–−](?=\d)", "-", text)
    text = re.sub(r"(?<=\d),(?=\d{3}(?!\d))|(?<=\d) (?=\S)|(?<=[年月第]) (?=\d)", "", text)
    text = re.sub(r"(?<=\d)-(?=\d[\d.+*×÷-]*=)", "减", text)
    text = re.sub(r"(?<![\d-])(\d{4})[-–~](?=\d{4}[学年])", lambda year: year[1].translate(DIGITS) + "到", text)
    text = re.sub(r"(?<=到)\d{4}(?=学年)", lambda year: year[0].translate(DIGITS), text)
    # Between two short numbers a dash is a range; between more, or long ones, it is a date or a phone number.
    text = re.sub(r"(?<![\d.A-Za-z-])((?!0\d)[\d.:]{1,6}[%点月日号年℃]?)[-–~～](?=[\d.:]{1,6}(?![\d-]))", r"\1到", text)
    text = re.sub(r"(?<=\d)[*×÷+=<>](?=\d)", lambda sign: OPERATORS[sign[0]], text)
    return _SPAN.sub(_read_span, text)


def _is_plain(word: str) -> bool:
    return not _NOTATION.search(word) and not word.endswith("第")


CHINESE = Language([clause], r"\d|\d ?[年月]|第", _is_plain, ("是", "否"), adjoins=True)
