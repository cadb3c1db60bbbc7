"""The tags that an LLM's text may hold, and what each means for speech."""

import html
from enum import Enum, auto
from typing import NamedTuple

import regex

MAX_PAUSE_SECONDS = 10.0
# By SSML's `strength`.
_PAUSES = {"none": 0.0, "x-weak": 0.1, "weak": 0.2, "medium": 0.4, "strong": 0.7, "x-strong": 1.2}

# By the name under which a model may be able to make them.
_SOUNDS = {
    "laughter": "laugh|laughs|laughter|laughing|chuckle|chuckles|giggles",
    "sigh": "sigh|sighs",
    "breath": "breath|gasp|gasps",
    "cough": "cough|coughs|clears throat",
}
_SOUND_OF = {f"[{cue}]": name for name, cues in _SOUNDS.items() for cue in cues.split("|")}
_CUES = "|".join([*_SOUNDS.values(), "whisper|whispers|whispering|excited|sarcastic|pause|short pause|long pause"])
_VALUE = r"""(?:"[^"\n<]{0,300}"|'[^'\n<]{0,300}'|[^\s"'<>]{1,100}?)"""
TAG = regex.compile(
    rf"""
      <details\ type="(?:reasoning|tool_calls|code_interpreter)"   # the rest of it may be too long for a tag
    | \x1b(?:\[[0-9;:?]{{0,40}}[@-~]|\][^\x07\x1b\n]{{0,300}}(?:\x07|\x1b\\)|\([0-9A-Z])   # a terminal's code
    | ◁/?think▷ | <function=[\w.-]{{1,80}}>
    | </?[a-z][\w:-]{{0,40}} (?:\ {{1,4}}[\w:-]{{1,40}}\ ?=\ ?{_VALUE}){{0,8}} \ {{0,4}}/?>
    | <[|｜][^\s<>]{{1,60}}[|｜]>                       # a chat model's control string
    | <</?SYS>> | <<[^\s<>|]{{1,12}}(?:\|[^\s<>|]{{1,12}}){{1,60}}>>   # phonemes
    | <<[a-z]{{0,2}}[æðŋθ\u0250-\u02ff][^\s<>|]{{0,3}}>>   # a word of one phoneme
    | <!--[^\n]{{0,300}}?-->
    | \[(?:/|END_)?TOOL_(?:CALLS|RESULTS?|REQUEST)\]
    | \[(?:/?INST|/?THINK|{_CUES.replace(" ", "[ ]")}|\^\w{{1,20}})\]
    | \[[ x]\](?=\ )                                   # a tick box
    | (?<=[.,\]])\[\d{{1,3}}\](?=[^(])                  # a citation
    | \]\( (?=[\w+-]{{0,100}}[/.:\#])                   # a link's target
      (?:[^\s()]|\([^\s()]{{0,100}}\)){{1,1000}}+ (?:\ "[^"\n]{{0,200}}")? \)
    """,
    regex.VERBOSE | regex.IGNORECASE,
)
# For a model that takes any few words in brackets as a direction. An index, as in list[int], and a link are none.
_CUE = regex.compile(r"\[(?!(?:INST|THINK)\])(?P<cue>\p{L}[\p{L}\p{M}\ ,'’-]{1,59})\]", regex.IGNORECASE)
TAG_OR_CUE = regex.compile(rf"{TAG.pattern} | (?<![a-z0-9_]) {_CUE.pattern} (?!\()", TAG.flags)

_ATTRIBUTE = regex.compile(r"""([\w:-]+) ?= ?(?|"([^"]*)"|'([^']*)'|([^"'\s]*))""")

# What models wrap a reply in. Inside a line, these are more likely placeholders.
_WRAPPERS = frozenset("answer response output final".split())
_PARAGRAPHS = frozenset("p hr h1 h2 h3 h4 h5 h6".split())
_PARTING = _PARAGRAPHS | frozenset("s br li ul ol div tr td th table blockquote pre details summary".split())
_SILENT = frozenset(
    "a b i u em strong code span sub sup small mark del kbd img speak voice prosody emphasis phoneme lang audio "
    "emotion speed volume laugh sigh think eos bos pad start_of_turn end_of_turn".split()
)


class Action(Enum):
    """What is done with a tag."""

    DROP = auto()
    SPACE = auto()
    PART = auto()  # ends a sentence
    PAUSE = auto()
    SAY_AS = auto()  # its text is of the class `value`
    ALIAS = auto()  # `value` is said for its text
    PHONEMES = auto()  # the same, in IPA
    PHONEME_BLOCK = auto()  # `value` is IPA that stands in place of a word
    KEEP = auto()  # not a tag after all: <name>, List<String>


class Tag(NamedTuple):
    """What one tag means for speech."""

    action: Action
    closes: bool = False
    seconds: float = 0.0
    sound: str = ""
    value: str = ""
    cue: str = ""  # the words in its brackets


def parse_tag(text: str, begins_line: bool) -> Tag:
    if text.startswith(("]", "\x1b")):
        return Tag(Action.DROP)
    if text.startswith("<<") and text.upper() not in ("<<SYS>>", "<</SYS>>"):
        return Tag(Action.PHONEME_BLOCK, value=text[2:-2].replace("|", ""))
    if text.startswith("[") and "pause" in text.lower():
        return Tag(Action.PAUSE, seconds=_PAUSES["x-strong" if "long" in text.lower() else "medium"])
    if not (element := regex.fullmatch(r"<(/?)([a-z][\w:-]*)(.*?)(/?)>", text, regex.IGNORECASE)):
        cue = _CUE.fullmatch(text)
        return Tag(Action.SPACE, sound=_SOUND_OF.get(text.lower(), ""), cue=cue["cue"] if cue else "")
    closes, name, is_empty = bool(element[1]), element[2].lower(), bool(element[4])
    attributes = {key.lower(): value for key, value in _ATTRIBUTE.findall(element[3])}
    if name == "break" and not closes:
        return Tag(Action.PAUSE, seconds=_pause_seconds(attributes))
    if not is_empty and (hint := _hint(name, closes, attributes)):
        return hint
    if name in _PARTING:
        return Tag(Action.PART, value="paragraph" if name in _PARAGRAPHS else "")
    if (
        name in _SILENT
        or name.startswith("tts_")
        or closes
        or is_empty
        or attributes
        or (begins_line and name in _WRAPPERS)
    ):
        return Tag(Action.DROP)
    return Tag(Action.KEEP)


def _hint(name: str, closes: bool, attributes: dict[str, str]) -> Tag | None:
    """Return the tag if it is one that says how its text is spoken."""
    if name in ("spell", "sup"):
        return Tag(Action.SAY_AS, closes, value="characters" if name == "spell" else "power")
    if name == "say-as":
        kind = f"{attributes.get('interpret-as', '')} {attributes.get('format', '')}".lower().strip()
        return Tag(Action.SAY_AS, closes, value=kind if kind.startswith("date") else kind.partition(" ")[0])
    if name == "sub" and (closes or "alias" in attributes):
        return Tag(Action.ALIAS, closes, value=html.unescape(attributes.get("alias", "")))
    if name == "phoneme" and (closes or attributes.get("alphabet", "ipa").lower() == "ipa"):
        return Tag(Action.PHONEMES, closes, value=html.unescape(attributes.get("ph", "")))
    return None


def _pause_seconds(attributes: dict[str, str]) -> float:
    if time := regex.fullmatch(r"([0-9]*\.?[0-9]+)(ms|s)?", attributes.get("time", "").lower()):
        return min(float(time[1]) / (1000 if time[2] == "ms" else 1), MAX_PAUSE_SECONDS)
    return _PAUSES.get(attributes.get("strength", "").lower(), _PAUSES["medium"])
