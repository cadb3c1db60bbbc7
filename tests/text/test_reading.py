"""What reaches the model, for text as chat models write it."""

import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from readings import pop_all, read, said, table

from talkwire.text.dictionary import Dictionary, read_dictionary
from talkwire.text.reader import Reader
from talkwire.text.timing import Timeline
from talkwire.text.words import Break
from talkwire_engine.errors import SetupError

ENTRIES = {"SQL": "sequel", "nginx": "engine x", "new york": "the Big Apple", "C++": "see plus plus", "重庆": "虫庆"}


@pytest.mark.parametrize(
    ("text", "expected"),
    table(r"""
        This is **urgent** 🎉 ⇒ This is urgent
        _Very_ ***much*** ~~not~~ `so` __now__. ⇒ Very much not so now.
        # Title⏎⏎Text⏎## Next?⏎More ⇒ Title. Text Next? More
        Buy:⏎- milk⏎* two eggs⏎  + tea⏎• jam⏎ ⇒ Buy: milk. two eggs. tea. jam.
        1. Open it⏎2) Close it⏎ ⇒ 1, Open it. 2, Close it.
        - [x] done⏎- [ ] not yet⏎ ⇒ done. not yet.
        > Quoted⏎⏎---⏎After ⇒ Quoted After
        | Name | Age |⏎|---|:-:|⏎| Ann Lee | 30 |⏎ ⇒ Name, Age. Ann Lee, 30.
        See [the docs](https://x.org/a_(b) "Docs"), ![a cat](cat.png) and [2](http://a.b), done.[1][2] Next ⇒ See the docs, a cat and 2, done. Next
        Run:⏎```sh⏎rm -r <think>⏎```⏎Done. ⇒ Run: Done.
        Run: ```sh⏎ls⏎```⏎Done. ⇒ Run: Done.
        <think>plan first</think>Hello. ⇒ Hello.
        Hi. <tool_call>{"a": 1}</tool_call> Bye. <think>never closed ⇒ Hi. Bye.
        <think>Use `len`</think>Five. [THINK]plan[/THINK]Six. ⇒ Five. Six.
        <|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Hi. ⇒ Hi.
        ````md⏎```sh⏎ls ```⏎```⏎````⏎After. ⇒ After.
        Here:```python⏎print(1)⏎```. Then go on. ⇒ Here: Then go on.
        Use `<head><think>` or a <think> tag, not <output>. ⇒ Use head think or a think tag, not output.
        It returns [3] or <your name>【4:0†source】. ⇒ It returns [3] or your name.
        **Step one**⏎Cut 𝐁𝐨𝐥𝐝 onions ⇒ Step one. Cut Bold onions
        The `<think>` tag hides text. ⇒ The think tag hides text.
        <details type="tool_calls" arguments="{&quot;a&quot;: 1}">⏎<summary>Tool</summary>⏎</details>⏎Done. ⇒ Done.
        <details><summary>Thinking</summary>Hm.</details> Yes. <details><summary>Thinking of you</summary>Hi</details> ⇒ Yes. Thinking of you Hi
        <function_calls><invoke name="a">1</invoke></function_calls>One. ◁think▷Hm◁/think▷Two. <function=f>{}</function>Three. ⇒ One. Two. Three.
        <|begin_of_thought|>Hm<|end_of_thought|>One. <｜tool▁calls▁begin｜>f<｜tool▁calls▁end｜>Two. [TOOL_CALLS] [{"a": 1}] ⇒ One. Two.
        The <sub alias="World Health Organization">W H O</sub>'s <phoneme ph="dˈeɪtə">data</phoneme>, H<sub>2</sub>O, 10<sup>3</sup> ⇒ The World Health Organization's data, H2O, 10³
        Red <|im_end|> blue<tts_pad>[/INST]<｜end▁of▁sentence｜></s> ⇒ Red blue
        A <b>bold</b>, plain<br>line &amp; more<!-- note --> ⇒ A bold, plain line & more
        <emotion value="happy"/>Hi [laughs] <prosody rate=slow>there</prosody> <<ˈh|aɪ>> ⇒ Hi there
        Wait<break time="500ms"/>now <break time='1.5s' /> go <break/> on <break time="99s"/> ⇒ Wait [0.5]now [1.5]go [0.4]on [10.0]
        It is <spell>ab-12 x</spell>. ⇒ It is A, B, 1, 2, X.
        Fam👨‍👩‍👧ily 🇫🇷 1️⃣ ok👍🏽 :) :tada: ✔ ⇒ Fam ily 1 ok
        6 * 7, a < b, c > d, snake_case, a*b, 2**8, x[0], <name> ⇒ 6 * 7, a < b, c > d, snake_case, a*b, 2**8, x[0], name
        A \*star\* and \(x\) ⇒ A star and x
        这是**重点**，对吧？ ⇒ 这是重点，对吧？
        Il coûte 4,20 € le 3 mars à 15:30, soit 12 %. ⇒ Il coûte 4,20 € le 3 mars à 15:30, soit 12 %.
        It costs $4.20 on March 3. ⇒ It costs $4.20 on March 3.
    """),
)
@pytest.mark.parametrize("language", [None, "russian"])
def test_markup_goes_and_with_no_normaliser_notation_stays(text, expected, language):
    assert said(text, language) == expected


def test_terminal_codes_are_silent():
    assert said("\x1b[1;32mAll \x1b]8;;http://a.b\x1b\\tests\x1b]8;;\x07 pa\x1b[0mssed.\x1b[2K") == "All tests passed."


def test_phonemes_reach_only_a_model_that_takes_them():
    text, sounds = 'Say <phoneme alphabet="ipa" ph="təmˈɑːtəʊ">tomato</phoneme>, not ⟦this⟧.', {"phonemes": "⟦{}⟧"}
    assert said(text, sounds=sounds) == "Say ⟦təmˈɑːtəʊ⟧, not this."
    assert said(text.replace("ipa", "x-sampa"), sounds=sounds) == said(text) == "Say tomato, not this."


def test_a_dictionary_matches_untidy_text():
    assert said("O’Neil's cafe\u0301, ＳＱＬ", entries={"O'Neil": "oh neel", "café": "caffay", "SQL": "sequel"}) == (
        "oh neel's caffay, sequel"
    )


def test_invisible_characters():
    assert said("\ufeffso\u00adft\u200b \x00wa\u200dre\u202e") == "soft ware"
    assert said("می\u200cخواهم") == "می\u200cخواهم"  # Persian spells with this one


@pytest.mark.parametrize(
    ("text", "expected"),
    table("""
        It costs $4.20. ⇒ It costs four dollars and twenty cents.
        $1, $0.99, £3.01 or 5 € ⇒ one dollar, ninety nine cents, three pounds and one penny or five euros
        $1,250, $4.5 million, $50k ⇒ one thousand two hundred and fifty dollars, four point five million dollars, fifty thousand dollars
        $5-$10, $20/month, -$3 ⇒ five to ten dollars, twenty dollars per month, minus three dollars
        March 3, 2026 or the 1st May ⇒ March third, twenty twenty six or the first of May
        May I come on 2026-03-01? ⇒ May I come on the first of March twenty twenty six?
        In 1066, the 1980s, 1990-1995 ⇒ In ten sixty six, the nineteen eighties, nineteen ninety to nineteen ninety five
        1234 items, in her 30s, a 30s wait ⇒ one thousand two hundred and thirty four items, in her thirties, a thirty second wait
        At 3:30 p.m. or 9am-5pm or 10:00 ⇒ At three thirty PM or nine AM to five PM or ten o'clock
        1 kg, 5 m, 100 km/h, -4 °F ⇒ one kilogram, five meters, one hundred kilometers per hour, minus four degrees Fahrenheit
        Up 12.5%, or 10-15 % ⇒ Up twelve point five percent, or ten to fifteen percent
        The 22nd, #1, 2 1/2 cups, 24/7, 9/10 ⇒ The twenty second, number one, two and a half cups, twenty four seven, nine out of ten
        Call (555) 123-4567. ⇒ Call five five five, one two three, four five six seven.
        +44 20 7946 0958 ⇒ plus four four, two zero, seven nine four six, zero nine five eight
        Mail ann.lee@example.org. ⇒ Mail ann dot lee at example dot org.
        (https://www.example.org/a/b?x=1) ⇒ (example dot org slash a slash b)
        Version 3.11.7 of MP3 ⇒ Version three point eleven point seven of MP three
        Set max_wait to 6 * 7. ⇒ Set max_wait to six times seven.
        a < b, and 5 - 3 = 2 ⇒ a is less than b, and five minus three equals two
        It weighs approx. 4.75 kilos, i.e. too much. ⇒ It weighs approximately four point seven five kilos, that is too much.
        5 m/s, 10 MB/s, 5 mg/kg, $5/GB ⇒ five meters per second, ten megabytes per second, five milligrams per kilogram, five dollars per gigabyte
        $10 / month, (a + b) / 2, and/or ⇒ ten dollars per month, (a plus b) divided by two, and or
        What is 10 - 3? x - y, 10-3=7 ⇒ What is ten minus three? x minus y, ten minus three equals seven
        $100 - $20 = $80 ⇒ one hundred dollars minus twenty dollars equals eighty dollars
        March 3-5, 5 - 10 days, $50k-$80k ⇒ March third to fifth, five to ten days, fifty thousand dollars to eighty thousand dollars
        9:00 AM–5:00 PM, 10°C-20°C ⇒ nine AM to five PM, ten degrees Celsius to twenty degrees Celsius
        Step 1 - 5 tips, COVID-19 ⇒ Step one, five tips, COVID-nineteen
        750-1250 words, +1.250 ⇒ seven hundred and fifty to one thousand two hundred and fifty words, plus one point two five zero
        Call 911 in 1000 cities (1879–1955) ⇒ Call nine one one in one thousand cities (eighteen seventy nine to nineteen fifty five)
        1h 30m, 1,000th, 10 000 km, $5 Million ⇒ one hour thirty minutes, one thousandth, ten thousand kilometers, five million dollars
        Solve $2x + 1$ or \\(\\frac{1}{2} \\times \\sqrt{16}\\) for $5. ⇒ Solve two x plus one or one half times the square root of sixteen for five dollars.
        | SSO | ❌ | ✅ |⏎ ⇒ SSO, no, yes.
        Best month: 3⏎March was good. ⇒ Best month: three March was good.
        Open Settings > General, <https://a.com> ⇒ Open Settings , General, a dot com
        She said "no", on Main St. ⇒ She said "no", on Main Street.
    """),
)
def test_english(text, expected):
    assert said(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    table("""
        我有2个苹果，花了￥1,250。 ⇒ 我有两个苹果，花了一千二百五十元。
        2026 年 3 月 2 日下午2点 ⇒ 二零二六年三月二日下午两点
        第2名在14:05到达 ⇒ 第二名在十四点零五分到达
        12.5%的人，气温-5℃，重5kg ⇒ 百分之十二点五的人，气温负五摄氏度，重五千克
        电话13812345678 ⇒ 电话幺三八幺二三四五六七八
        发到ann@example.org吧 ⇒ 发到ann 艾特 example 点 org吧
        ¥100万，$20亿，¥99.00 ⇒ 一百万元，二十亿美元，九十九元
        睡7-9小时，涨10%~20%，10-3=7 ⇒ 睡七到九小时，涨百分之十到百分之二十，十减三等于七
        距今5000年，2023-2024学年 ⇒ 距今五千年，二零二三到二零二四学年
        6*7=42 ⇒ 六乘七等于四十二
        雨停了。我们出发吧！ ⇒ 雨停了。我们出发吧！
    """),
)
def test_chinese(text, expected):
    assert said(text, "chinese") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    table("""
        SQL's in (SQL), not sql or MySQL. ⇒ sequel's in (sequel), not sql or MySQL.
        **Nginx** and C++, ⇒ engine x and see plus plus,
        A new car in New York, new new york ⇒ A new car in the Big Apple, new the Big Apple
        我在重庆工作 ⇒ 我在虫庆工作
    """),
)
def test_a_dictionary(text, expected):
    assert said(text, entries=ENTRIES) == expected


def test_a_requests_entries_go_over_the_servers():
    assert Dictionary({"a": "mine"}, Dictionary({"a": "theirs", "b b": "too"})).apply("a b b") == "mine too"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_dictionary_file_is_all_text(tmp_path, encoding):
    (tmp_path / "d.yaml").write_text("# mine\r\nNO: nitric oxide\r\n1.10: one ten\r\ncafé: 'null'\r\n", encoding)
    assert read_dictionary(tmp_path / "d.yaml").apply("NO 1.10 café") == "nitric oxide one ten null"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: b\na: c", "line 2: 'a' already has"),
        ("a: [b]", "line 1"),
        ('{"a": null}', "no pronunciation"),
        ("a,b", "must be a map"),
        ("a:", "a: String"),
    ],
)
def test_a_bad_dictionary_file_is_named(tmp_path, content, message):
    (tmp_path / "d.yaml").write_text(content)
    with pytest.raises(SetupError, match=f"d.yaml.*{message}"):
        read_dictionary(tmp_path / "d.yaml")


@pytest.mark.parametrize(
    ("so_far", "given_out"),
    [
        ("The **big** dog ", "The big dog "),
        ("See [the docs", "See the "),
        ("It is 5 ", "It is "),
        ("It is 5 now ", "It is five now "),
        ("It is 5. ", "It is five. "),
        ("If a < b ", "If a is less than b "),
        ("If a <b then c", "If a less than b then "),
        ("Go <break time=", "Go "),
        ("Sure, ", "Sure, "),
        ("I ", "I "),
        ("May ", "May "),
        ("Ask Dr. ", "Ask Dr "),
        ("It is $42.50, ", "It is forty two dollars and fifty cents, "),
        ("On March 3rd. ", "On March third. "),
        ("At 350 5th ", "At "),
        ("In new ", "In "),
        ("In new cars ", "In new cars "),
    ],
)
def test_only_what_is_in_doubt_is_held(so_far, given_out):
    reader = Reader(True, "english", Dictionary(ENTRIES))
    reader.add(so_far)
    assert "".join(word.text for word in pop_all(reader)) == given_out


MARKUP = [*"*_`#|->[]()<>!\\&.,:;$%/\"'\n\r\t=+", "**", "```", "](http://a.b)", "<b>", "<|x|>", "🎉", "\u200b", "。"]
NOTATION = ["1", "20", "1999", "4.5", "March", "pm", "kg", "th", "@", "a.com", "年", "第", "€", "°", "½", "٣", "²"]
NOTATION += [
    "0",
    "05",
    "-",
    "–",
    "I",
    "IV",
    "Dr.",
    "St",
    "Mon",
    "x",
    "m",
    "s",
    "in",
    "h",
    "USD",
    "code",
    "'",
    "⁻",
    "\u202f",
]
HIDING = [
    '<sub alias="a 1">',
    "</sub>",
    '<say-as interpret-as="date">',
    "<sup>",
    "\x1b[0m",
    "<think>",
    "</think>",
    "<spell>",
    "</spell>",
    '<break time="1s"/>',
    "<thi",
    "new york",
    "x" * 150,
]
anything = st.sampled_from([*MARKUP, *NOTATION, *HIDING, " ", " ", " ", "word"]) | st.characters(codec="utf-8")
languages = st.sampled_from([None, "english", "english", "chinese", "german", "french", "spanish"])


@settings(max_examples=500)
@given(st.lists(anything, max_size=40), st.data(), languages)
def test_nothing_raises_and_the_cuts_do_not_matter(parts, data, language):
    text = "".join(parts)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=8)))
    pieces = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    words = read([text], language, ENTRIES)
    assert read(pieces, language, ENTRIES) == read(list(text), language, ENTRIES) == words
    rest = text
    timeline = Timeline(1)
    timeline.add(words)
    timed = timeline.due(0, math.inf, 0, is_last=True)
    assert all(text[: word.text_end].endswith(word.text) for word in timed)
    assert [word.text_end for word in timed] == sorted({word.text_end for word in timed})
    for written in " ".join(word.written for word in words).split():  # the client's own words, in order
        assert written in rest
        rest = rest.partition(written)[2]


clutter = (
    st.lists(st.sampled_from([*MARKUP, *NOTATION]), max_size=4).map("".join).filter(lambda text: "```" not in text)
)


@settings(max_examples=300)
@given(st.lists(st.tuples(clutter, st.sampled_from(["apple", "Berry", "cherry"])), max_size=10), languages)
def test_no_plain_word_is_lost(pairs, language):
    spoken = said(" ".join(part for pair in pairs for part in pair) + " ", language)
    assert re.findall("apple|Berry|cherry", spoken) == [word for _, word in pairs]


def test_a_german_ordinal_ends_no_sentence():
    words = read(["Am 3. Oktober ist z. B. Feiertag. Gut"], "german")
    assert [word.text for word in words if word.after == Break.SENTENCE] == ["Feiertag. "]


def test_no_before_a_number_is_read_as_number_unless_it_is_a_sentence():
    assert said("She is ranked No. 5 now.") == "She is ranked number five now."
    assert said("Is it? No. 5 came.") == "Is it? No. five came."
    assert [word.after for word in read(["He said No. Then he left"])].count(Break.SENTENCE) == 1


@pytest.mark.parametrize("sentence", ["မင်္ဂလာပါ။", "សួស្តី។", "Τι κάνεις;", "วันนี้อากาศดีมากเราไปเดินเล่นกัน"])
def test_sentences_end_in_other_scripts_too(sentence):
    assert [word.after for word in read([f"{sentence} " * 3], None)].count(Break.SENTENCE) == 3
