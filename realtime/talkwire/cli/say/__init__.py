"""`talkwire say`, with what a long text needs: several turns, and subtitles."""

from talkwire.cli.say.command import SAMPLE_RATE, say

__all__ = ["SAMPLE_RATE", "say"]
