"""Short-lived stand-ins for a key. Each is signed with its key, so any server that has the key can check it."""

import hmac
import re

from talkwire.service.caller import Grant

_TOKEN = re.compile(r"(tw\.([0-9]{1,15})\.(speak|voices))\.([0-9a-f]{64})")


def make_token(key: str, grant: Grant) -> str:
    claims = f"tw.{round(1000 * grant.expires_at)}.{'voices' if grant.voices else 'speak'}"
    return f"{claims}.{_signature(key, claims)}"


def read_token(key: str, token: str) -> Grant | None:
    """What the token grants, if this key made it."""
    parts = _TOKEN.fullmatch(token)
    if parts and hmac.compare_digest(parts[4], _signature(key, parts[1])):
        return Grant(int(parts[2]) / 1000, parts[3] == "voices")
    return None


def _signature(key: str, claims: str) -> str:
    return hmac.new(key.encode(), claims.encode(), "sha256").hexdigest()
