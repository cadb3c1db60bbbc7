"""A streaming speech server for voice agents, and its client."""

from talkwire.client import FLUSH, Chunk, Client, Speech, TalkwireError, Word, connect

__all__ = ["FLUSH", "Chunk", "Client", "Speech", "TalkwireError", "Word", "connect"]
