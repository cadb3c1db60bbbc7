"""OpenAI's Realtime API, as text in and speech out. docs/integrations.md describes it."""

from talkwire.dialects.openai_realtime.socket import stream

__all__ = ["stream"]
