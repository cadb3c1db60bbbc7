"""`talkwire say`, with what a long text needs: several turns, and subtitles."""

from talkwire.cli.say.command import say

__all__ = ["say"]
