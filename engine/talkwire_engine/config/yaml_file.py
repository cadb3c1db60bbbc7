"""Reads a YAML or JSON file as editors save it and as web pages hand it out."""

import json
import re
from pathlib import Path

from talkwire_engine.errors import SetupError

_ZERO_WIDTH = re.compile("[\u200b\u2060\ufeff]")
# White space that looks like a space, and that YAML takes for text. Between two letters it may be meant.
_ODD = "\u00a0\u2000-\u200a\u202f\u205f\u3000"
_ODD_SPACES = re.compile(rf"(?<!\w)[{_ODD}]|[{_ODD}](?!\w)")
_TAB_INDENT = re.compile(r" *\t\s*[^\s#]")


def read_yaml_text(path: Path, has_levels: bool = True) -> str:
    """Return the file's text with plain spaces. Tabs may indent it, unless its levels would depend on their width."""
    try:
        data = path.read_bytes()
        text = _ZERO_WIDTH.sub("", data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{path}, line {line}: this is not UTF-8; save the file in that encoding") from None
    if has_levels and not text.lstrip().startswith("{"):
        for number, line_text in enumerate(text.splitlines(), 1):
            if _TAB_INDENT.match(line_text):
                raise SetupError(f"{path}, line {number}: YAML is indented with spaces, and this line has a tab")
    return _ODD_SPACES.sub(" ", text).replace("\t", " ")


def not_valid(path: Path, error: Exception) -> SetupError:
    """Return the parser's complaint, which shows the line, as an error about this file."""
    return SetupError(f"{path} is not valid YAML or JSON: {error}".replace('"<unicode string>", ', ""))
