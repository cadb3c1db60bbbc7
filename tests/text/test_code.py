"""Inline code, in which every mark is said. The sentences and their readings were written by a model."""

import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from readings import read, said, table

from talkwire.text.words import Break


@pytest.mark.parametrize(
    ("text", "expected"),
    table(r"""
        Use `x**2`, `mid - 1` and `cd -` ⇒ Use x star star two, mid minus one and cd dash
        Match `^\d+$` or ^\D ⇒ Match caret backslash d plus dollar or caret backslash capital D
        Use `x === 5` or `a ?? b` ⇒ Use x triple equals five or a double question mark b
        Write `def f() -> int:` ⇒ Write def f parens arrow int colon
        Use `a[-1]` in `__init__` ⇒ Use a open bracket minus one close bracket in double underscore init double underscore
        Run `cd ..` with `2>&1` ⇒ Run cd dot dot with two greater than ampersand one
        Run `git add .` and `git branch -D old`. ⇒ Run git add dot and git branch dash capital D old.
        Run git add . first ⇒ Run git add dot first
        Pin `^4.17.0` and end with `\r\n` ⇒ Pin caret four dot seventeen dot zero and end with backslash r backslash n
        Use `*/5 * * * *` ⇒ Use star slash five star star star star
        Pass `*args` and `**kwargs`, *not* **`x`** ⇒ Pass star args and star star kwargs, not x
        Test `n % 2` at `50%` ⇒ Test n modulo two at fifty percent
        Keep `.env`, `~/.ssh` and `*.pyc` ⇒ Keep dot env, tilde slash dot ssh and star dot pyc
        Run `ls | wc` if `!done` ⇒ Run ls pipe wc if exclamation mark done
        Open `C:\Users` at `8080:80` ⇒ Open C colon backslash Users at eight zero eight zero colon eighty
        So `"5"` is not `(5,)` ⇒ So quote five quote is not open paren five comma close paren
        The (`my_app`'s) `x`-axis, `a`/`b` ⇒ The (my underscore app's) x-axis, a slash b
        Close `<div>` with `</div>` now ⇒ Close div with slash div now
        Your code is `4821`, in `a3f9c21` ⇒ Your code is four eight two one, in A three F nine C two one
        Use ``a`b`` or press Ctrl+[ ⇒ Use a backtick b or press Ctrl plus open bracket
        It isn`t 5%, and a ` is not 6%. ⇒ It isn't five percent, and a is not six percent.
        - `a.`⏎- `b`⏎ ⇒ a dot. b.
        | `a \| b` | `c;` |⏎ ⇒ a pipe b, c semicolon.
    """),
)
def test_code_is_said_mark_by_mark(text, expected):
    assert said(text) == expected


def test_a_mark_in_code_ends_no_sentence():
    words = read(["Run `git add .` Then `a ? b` And `x!`. Done"])
    assert [word.written for word in words if word.after == Break.SENTENCE] == ["`x!`."]


MARKS = sorted(set(string.punctuation) - set("`<>"))  # angle brackets around a name make a tag, whose name is said


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*MARKS, "a", "foo", "7", " "]), max_size=8), st.sampled_from(MARKS), st.data())
def test_no_mark_in_code_is_lost(parts, mark, data):
    at = data.draw(st.integers(0, len(parts)))
    marked, unmarked = (f"Use `q {''.join([*parts[:at], middle, *parts[at:]])} q` now" for middle in (mark, " "))
    assert said(marked) != said(unmarked)
    assert not set(said(marked)) & set(MARKS)
