"""Web and mail addresses."""

import re

# A bare domain must have a usual ending, or every "end.Start" would be one.
_LABEL = r"[A-Za-z0-9-]+"
_ENDINGS = "com|org|net|edu|gov|io|ai|dev|app|co|info|me|uk|de|fr|es|it|pt|br|cn|jp|ca|au|eu|tv|ly"
ADDRESS = (
    rf"(?<![A-Za-z0-9.+_-])(?:[A-Za-z0-9.+_-]+@{_LABEL}(?:\.{_LABEL})+"
    rf"|(?:(?:https?://|www\.){_LABEL}(?:\.{_LABEL})*|{_LABEL}(?:\.{_LABEL})*\.(?:{_ENDINGS})(?![A-Za-z0-9]))"
    r"(?::\d+)?(?:[/?#][!-~]*[A-Za-z0-9/]|/)?)"
)


def read_address(address: str, names: dict[str, str]) -> str:
    """Return the part of an address that a person would read out, with its marks replaced by `names`."""
    address = re.sub(r"^(?:https?://)?(?:www\.)?|[?#].*|/$", "", address).removesuffix("/")
    return " ".join(re.sub(r"[^A-Za-z0-9]", lambda mark: f" {names.get(mark[0], '')} ", address).split())
