"""Reads from the flags who may use the server."""

import ipaddress
import os
import re
from dataclasses import dataclass

from talkwire.config import Config
from talkwire_engine.errors import SetupError


@dataclass(frozen=True)
class Access:
    """The keys, pages and host names that the server accepts."""

    keys: tuple[str, ...] = ()  # with none, none is asked for
    loopback: bool = True  # whether the server listens there only
    allowed_origins: tuple[str, ...] = ()
    allowed_hosts: tuple[str, ...] = ()


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def read_access(config: Config) -> Access:
    keys = [key.strip() for key in config.api_key or filter(None, [os.environ.get("TALKWIRE_API_KEY")])]
    if path := config.api_key_file:
        try:
            lines = [re.sub(r"(^|\s)#.*", "", line).strip() for line in path.read_text("utf-8-sig").splitlines()]
        except (OSError, UnicodeError) as error:
            raise SetupError(f"cannot read {path}: {getattr(error, 'strerror', 'it is not UTF-8')}") from None
        if not (listed := list(filter(None, lines))):
            raise SetupError(f"{path} holds no key")
        keys += listed
    if not all(keys):  # such as an unset variable in a script, which must not leave the server open
        raise SetupError("a key in --api-key or TALKWIRE_API_KEY is empty")
    if config.no_auth and keys:
        raise SetupError("--no-auth contradicts the key in --api-key, --api-key-file or TALKWIRE_API_KEY")
    return Access(tuple(keys), is_loopback(config.host), config.allowed_origins, config.allowed_hosts)
