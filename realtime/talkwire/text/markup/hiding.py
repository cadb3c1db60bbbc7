"""Takes out the stretches of text that are not for the listener: reasoning, tool calls and blocks of code.

A mistake here silences the rest of a turn, so a stretch opens only on a sure sign.
"""

import re

from talkwire.text.markup.scanner import Token
from talkwire.text.words import Break

_NAMES = (
    "think|thinking|thought|thoughts|reasoning|reflection|scratchpad|inner_monologue|seed:think|seed:tool_call"
    "|tool_calls?|tool_response|tool_results?|tool_use|tool_code|tool_outputs?|function_calls?|function_results?"
    "|function_response|minimax:tool_call|code_interpreter"
)
_ELEMENT = re.compile(rf"<({_NAMES})(?: [^>]*[^/>])?>|<(function)=.*>", re.IGNORECASE)
_DETAILS = re.compile(r"<details [^>]*type=.?(?:reasoning|tool_calls|code_interpreter).*", re.IGNORECASE)
_REASONING_TITLE = re.compile(r"(?:Thinking|Thoughts?|Reasoning)[.…]*")
# Other marks that open a stretch, and those that close it.
_CLOSERS = {
    "[think]": ("[/think]",),
    "◁think▷": ("◁/think▷",),
    "<|channel|>": ("final<|message|>",),
    "<|begin_of_thought|>": ("<|end_of_thought|>",),
    "<|start_thinking|>": ("<|end_thinking|>",),
    "<|start_action|>": ("<|end_action|>",),
    "<|python_tag|>": ("<|eom_id|>", "<|eot_id|>"),
    "<|tool_call|>": ("<|/tool_call|>", "<|end|>"),
    "<|tool_call_start|>": ("<|tool_call_end|>",),
    "<|tool_calls_section_begin|>": ("<|tool_calls_section_end|>",),
    "<｜tool▁calls▁begin｜>": ("<｜tool▁calls▁end｜>",),
    "<｜tool▁outputs▁begin｜>": ("<｜tool▁outputs▁end｜>",),
    "[tool_calls]": ("[/tool_calls]", "</s>"),
    "[tool_results]": ("[/tool_results]",),
    "[tool_request]": ("[end_tool_request]",),
    "[tool_result]": ("[end_tool_result]", "[/tool_result]"),
}
_FENCE = re.compile(r"(.*[:.])?(```+|~~~+)[\w+#.-]*")
_ROLE_STARTS = ("<|im_start|>", "<|start|>", "<|start_header_id|>", "<start_of_turn>")


class Hider:
    """Drops the tokens inside code fences and reasoning blocks."""

    def __init__(self) -> None:
        self._closers: tuple[str, ...] = ()  # of the stretch that is open
        self._opener = ""  # a tag that opens such a stretch
        self._fence: str | None = None
        self._fence_began_on_this_line = False
        self._in_backticks = False
        self._line_is_new = True
        self._previous = ""

    @property
    def reopening(self) -> str:
        """Text that would put a new turn inside the stretch that is open, if there is one."""
        return f"{self._fence}\n" if self._fence else self._opener if self._closers else ""

    def feed(self, token: Token) -> Token:
        """The token, or what is left of it."""
        raw = token.text.strip()
        if raw.isalpha() and token.text[-1] == " " and not (self._fence or self._closers or self._previous[:1] == "<"):
            self._line_is_new, self._previous = False, raw  # the usual case, in short
            return token
        ends_line = token.text.endswith(("\n", "\r"))
        if self._fence:
            kept = self._in_fence(token, raw, self._fence)
        elif self._closers:
            if token.is_tag and (
                raw.lower().replace(" ", "") in self._closers or self._previous + raw in self._closers
            ):
                self._closers = ()
            kept = Token("", after=token.after)
        else:
            kept = self._in_the_open(token, raw, ends_line)
        self._line_is_new = ends_line or (self._line_is_new and (not raw or raw == ">" or token.is_tag))
        if ends_line:
            self._in_backticks = self._fence_began_on_this_line = False
        self._previous = raw
        return kept

    def _in_the_open(self, token: Token, raw: str, ends_line: bool) -> Token:
        if token.is_tag:
            if self._in_backticks or self._previous in ("a", "an", "the", "The"):
                return token._replace(is_quoted=self._in_backticks or bool(_closers_of(raw)))
            if closers := _closers_of(raw):
                self._closers, self._opener = closers, raw
                return Token(" ")
        elif self._previous == "<summary>" and _REASONING_TITLE.fullmatch(token.text):
            self._closers, self._opener = ("</details>",), '<details type="reasoning">'
            return Token(" ", after=token.after)
        elif self._previous in _ROLE_STARTS and raw in ("assistant", "model", "user", "system"):
            return Token(" ", after=token.after)
        elif "`" in raw or "~~~" in raw:
            fence = _FENCE.fullmatch(raw)
            if fence and not self._in_backticks and (ends_line or (self._line_is_new and not fence[1])):
                self._fence, self._fence_began_on_this_line = fence[2], True
                return Token(f" {fence[1] or ''}\n", after=token.after or Break.SENTENCE, start=token.places[0] - 1)
            self._in_backticks ^= len(re.findall("`+", raw)) % 2 == 1
        return token

    def _in_fence(self, token: Token, raw: str, fence: str) -> Token:
        if self._line_is_new and raw.startswith(fence) and not raw.lstrip(fence[0])[:1].isalnum():
            self._fence = None
            rest = token.text.lstrip().lstrip(fence[0]).lstrip(".,;:")
            return Token(rest, after=token.after, start=token.start + len(token.text) - len(rest))
        if self._fence_began_on_this_line and fence in raw:
            self._fence = None
        return Token("", after=token.after)


def _closers_of(tag: str) -> tuple[str, ...]:
    """Return the tags that close the stretch which this one opens. Most tags open none."""
    if element := _ELEMENT.fullmatch(tag):
        return (f"</{(element[1] or element[2]).lower()}>",)
    return ("</details>",) if _DETAILS.fullmatch(tag) else _CLOSERS.get(tag.lower(), ())
