"""Which names a stored voice may have."""

import re
import unicodedata

MAX_NAME_CHARACTERS = 100
# Controls, line breaks, lone surrogates, and the marks that reverse the text after them. Other invisible characters
# are a part of real names: Persian's half-space, the joiners of Indic scripts and of emoji, and Thai's word break.
_FORBIDDEN = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def checked_name(name: str) -> str:
    """Return the name, or raise `ValueError` with what is wrong in plain words."""
    if len(name) > MAX_NAME_CHARACTERS:
        raise ValueError(f"it may have at most {MAX_NAME_CHARACTERS} characters")
    if "/" in name or "\\" in name:
        raise ValueError("it cannot have a slash or a backslash")
    if forbidden := _FORBIDDEN.search(name):
        raise ValueError(f"it cannot have the control character U+{ord(forbidden[0]):04X}; type it again")
    if all(unicodedata.category(each) in ("Cf", "Mn", "Zs") for each in name):
        raise ValueError("it needs a character that can be seen")
    return name
