"""The tags that an LLM's text may hold, and what each means for speech."""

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
      </?[a-z][\w:-]{{0,40}} (?:\ {{1,4}}[\w:-]{{1,40}}\ ?=\ ?{_VALUE}){{0,8}} \ {{0,4}}/?>
    | <[|｜][^\s<>]{{1,60}}[|｜]>                       # a chat model's control string
    | <</?SYS>> | <<[^\s<>|]{{1,12}}(?:\|[^\s<>|]{{1,12}}){{1,60}}>>   # phonemes
    | <!--[^\n]{{0,300}}?-->
    | \[(?:/?INST|/?THINK|{_CUES.replace(" ", "[ ]")}|\^\w{{1,20}})\]
    | \[[ x]\](?=\ )                                   # a tick box
    | (?<=[.,\]])\[\d{{1,3}}\](?=[^(])                  # a citation
    | \]\( (?=[\w+-]{{0,100}}[/.:\#])                   # a link's target
      (?:[^\s()]|\([^\s()]{{0,100}}\)){{1,1000}}+ (?:\ "[^"\n]{{0,200}}")? \)
    """,
    regex.VERBOSE | regex.IGNORECASE,
)

# What models wrap a reply in. Inside a line, these are more likely placeholders.
_WRAPPERS = frozenset("answer response output final".split())
_PARTING = frozenset("p s br hr li ul ol div tr td th table blockquote pre h1 h2 h3 h4 h5 h6".split())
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
    SPELL = auto()
    KEEP = auto()  # not a tag after all: <name>, List<String>


class Tag(NamedTuple):
    """What one tag means for speech."""

    action: Action
    closes: bool = False
    seconds: float = 0.0
    sound: str = ""


def parse_tag(text: str, begins_line: bool) -> Tag:
    if text.startswith("]"):
        return Tag(Action.DROP)
    if text.startswith("[") and "pause" in text.lower():
        return Tag(Action.PAUSE, seconds=_PAUSES["x-strong" if "long" in text.lower() else "medium"])
    if not (element := regex.fullmatch(r"<(/?)([a-z][\w:-]*)(.*?)(/?)>", text.lower())):
        return Tag(Action.SPACE, sound=_SOUND_OF.get(text.lower(), ""))
    closes, name, is_empty = bool(element[1]), element[2], bool(element[4])
    attributes = dict(regex.findall(r"""([\w:-]+) ?= ?["']?([^"'\s]*)""", element[3]))
    if name == "break" and not closes:
        return Tag(Action.PAUSE, seconds=_pause_seconds(attributes))
    spells = attributes.get("interpret-as") in ("characters", "spell-out", "digits")
    if not is_empty and (name == "spell" or (name == "say-as" and (closes or spells))):
        return Tag(Action.SPELL, closes)
    if name in _PARTING:
        return Tag(Action.PART)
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


def _pause_seconds(attributes: dict[str, str]) -> float:
    if time := regex.fullmatch(r"([0-9]*\.?[0-9]+)(ms|s)?", attributes.get("time", "")):
        return min(float(time[1]) / (1000 if time[2] == "ms" else 1), MAX_PAUSE_SECONDS)
    return _PAUSES.get(attributes.get("strength", ""), _PAUSES["medium"])
