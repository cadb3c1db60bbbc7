"""The Wyoming protocol, for Home Assistant. It is plain TCP with no keys. docs/integrations.md describes it."""

from talkwire.dialects.wyoming.server import serving_wyoming

__all__ = ["serving_wyoming"]
