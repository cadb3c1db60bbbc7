"""Chinese notation in words. wetext reads it; the rules here cover what it gets wrong."""

import re

from talkwire.text.notation.spans import ADDRESS, Language, normalise, read_address

HAN = r"[\u4e00-\u9fff]"
ADDRESS_MARKS = {".": "点", "/": "斜杠", "@": "艾特", "_": "下划线", "-": "杠", "+": "加", ":": "冒号"}
OPERATORS = {"*": "乘", "×": "乘", "÷": "除以", "+": "加", "=": "等于", "<": "小于", ">": "大于"}
CURRENCIES = {"¥": "元", "$": "美元", "€": "欧元", "£": "英镑"}
DIGITS = str.maketrans("0123456789", "零一二三四五六七八九")
FULL_WIDTH = str.maketrans("０１２３４５６７８９％￥", "0123456789%¥")

_SPAN = re.compile(
    rf"第?(?:(?<![A-Za-z\d])-)?[¥$€£]?[0-9](?:[0-9A-Za-z年月日号%°℃]|[.:/~-](?=[0-9A-Za-z])){{0,40}}{HAN}?"
)
# wetext says 两 in ordinals and dates, and 二 for two o'clock and two years.
_TWOS = [(r"(?<=第)两|两(?=[日号月])|(?<=月)两", "二"), (r"^二(?=[点年]$)", "两")]


def _read_span(match: re.Match[str]) -> str:
    span = match[0]
    if money := re.fullmatch(r"(-?)([¥$€£])([\d.]+?)((?<=\.\d)0|\.00)?([万亿])?(\D*)", span):
        rest = money[6].removeprefix("元")
        return f"{normalise(money[1] + money[3] + (money[5] or ''), 'zh')}{CURRENCIES[money[2]]}{rest}"
    if re.fullmatch(r"(?:[3-9]\d{3}|1000|\d{3})年\D?", span):  # so many years, not a date
        return normalise(span.replace("年", "个"), "zh").replace("个", "年", 1)
    if re.fullmatch(rf"\d+(?:\.\d+){{2,}}{HAN}?", span):
        return span.replace(".", "点").translate(DIGITS)
    words = normalise(span, "zh")
    for pattern, two in _TWOS:
        words = re.sub(pattern, two, words)
    return words


def read(span: str, previous: str) -> str:
    if span.strip() in OPERATORS and previous[-1:].isalnum():
        return span.replace(span.strip(), OPERATORS[span.strip()])
    text = re.sub(ADDRESS, lambda address: read_address(address[0], ADDRESS_MARKS), span.translate(FULL_WIDTH))
    text = re.sub(r"(?<=\d),(?=\d{3}(?!\d))|(?<=\d) (?=\S)|(?<=[年月第]) (?=\d)", "", text)
    text = re.sub(r"(?<=\d)-(?=\d[\d.+*×÷-]*=)", "减", text)
    text = re.sub(r"(?<![\d-])(\d{4})[-–~](?=\d{4}[学年])", lambda year: year[1].translate(DIGITS) + "到", text)
    text = re.sub(r"(?<=到)\d{4}(?=学年)", lambda year: year[0].translate(DIGITS), text)
    # Between two short numbers a dash is a range; between more, or long ones, it is a date or a phone number.
    text = re.sub(r"(?<![\d.A-Za-z-])((?!0\d)[\d.:]{1,6}[%点月日号年℃]?)[-–~～](?=[\d.:]{1,6}(?![\d-]))", r"\1到", text)
    text = re.sub(r"(?<=\d)[*×÷+=<>](?=\d)", lambda sign: OPERATORS[sign[0]], text)
    return _SPAN.sub(_read_span, text)


# Chat models often put spaces around numbers: 2026 年 3 月.
CHINESE = Language(
    read,
    [
        (re.compile(r"\d$"), re.compile(rf"{HAN}|[%°℃]|(?:kg|km|cm|mm|ml|m|g)\b")),
        (re.compile(r"(?:\d ?[年月]|第)$"), re.compile(r"\d")),
    ],
    ("是", "否"),
)
