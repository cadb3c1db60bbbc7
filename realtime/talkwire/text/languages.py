"""Agent frameworks name a language by its ISO code, and models by its English name."""

import re
from collections.abc import Sequence

_NAMES = dict(
    pair.split(":")
    for pair in (
        "ar:arabic bg:bulgarian bn:bengali ca:catalan cs:czech cy:welsh da:danish de:german el:greek en:english "
        "es:spanish eu:basque fa:farsi fi:finnish fr:french gu:gujarati he:hebrew hi:hindi hr:croatian hu:hungarian "
        "id:indonesian is:icelandic it:italian ja:japanese ka:georgian kk:kazakh km:khmer kn:kannada ko:korean "
        "lb:luxembourgish lo:lao lv:latvian ml:malayalam mr:marathi ms:malay my:burmese nb:norwegian ne:nepali "
        "nl:dutch no:norwegian pa:punjabi pl:polish pt:portuguese ro:romanian ru:russian sk:slovak sl:slovenian "
        "sq:albanian sr:serbian sv:swedish sw:swahili ta:tamil te:telugu th:thai tl:tagalog tr:turkish uk:ukrainian "
        "ur:urdu vi:vietnamese zh:chinese"
    ).split()
)


def offered_language(code: str, offered: Sequence[str]) -> str | None:
    """The model's name for a code such as `en-US`, or for a name. None if it has no such language."""
    base = _base(code)
    return next((name for name in offered if _base(name) in (base, _NAMES.get(base))), None)


def _base(code: str) -> str:
    return re.split("[-_]", code.lower(), maxsplit=1)[0]
