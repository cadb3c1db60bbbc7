"""Takes out the stretches of text that are not for the listener: reasoning, tool calls and blocks of code.

A mistake here silences the rest of a turn, so a stretch opens only on a sure sign.
"""

import re

from talkwire.text.markup.scanner import Token
from talkwire.text.words import Break

_NAMES = "think|thinking|thought|reasoning|reflection|scratchpad|tool_call|tool_response"
_OPENS = re.compile(rf"<({_NAMES})(?: [^>]*[^/>])?>|\[(think)\]|<\|(channel)\|>", re.IGNORECASE)
_FENCE = re.compile(r"(.*[:.])?(```+|~~~+)[\w+#.-]*")
_ROLE_STARTS = ("<|im_start|>", "<|start|>", "<|start_header_id|>", "<start_of_turn>")


class Hider:
    """Drops the tokens inside code fences and reasoning blocks."""

    def __init__(self) -> None:
        self._tag: str | None = None  # the name of the one that is open
        self._fence: str | None = None
        self._fence_began_on_this_line = False
        self._in_backticks = False
        self._line_is_new = True
        self._previous = ""

    def feed(self, token: Token) -> Token:
        """The token, or what is left of it."""
        raw, ends_line = token.text.strip(), token.text.endswith(("\n", "\r"))
        if self._fence:
            kept = self._in_fence(token, raw, self._fence)
        elif self._tag:
            ends_channel = self._tag == "channel" and (self._previous, raw) == ("final", "<|message|>")
            if ends_channel or raw.lower().replace(" ", "") in (f"</{self._tag}>", f"[/{self._tag}]"):
                self._tag = None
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
                return token._replace(is_quoted=self._in_backticks or bool(_OPENS.fullmatch(raw)))
            if opening := _OPENS.fullmatch(raw):
                self._tag = opening[opening.lastindex or 0].lower()
                return Token(" ")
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
