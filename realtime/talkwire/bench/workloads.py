"""The workloads that `talkwire bench --workload` names. Each turn is 75 frames, which for Qwen3-TTS is 6 s."""

from typing import Any, NamedTuple

from talkwire.bench.load import SENTENCES
from talkwire.bench.requests import CartesiaTarget, HttpTarget, Target, WebSocketTarget

PHONE_REPLY = "Sure, I can help with that. Your **total** is $42.50, and it ships on March 3rd. Is there anything else?"
FRAMES = 75
_PLAIN = {"ignore_eos": True, "max_new_tokens": FRAMES}
_PHONE = {"response_format": "mulaw", "sample_rate": 8000, "language": "English", "max_new_tokens": FRAMES}


class Workload(NamedTuple):
    """A way of asking for speech, with its settings and texts."""

    kind: type[Target]
    settings: dict[str, Any]
    texts: tuple[str, ...] = SENTENCES

    def target(self, url: str, api_key: str | None = None, more: dict[str, Any] | None = None) -> Target:
        return self.kind(url, api_key, self.settings | (more or {}))


WORKLOADS = {
    # A voice agent's: a socket for each call, text at an LLM's pace, word times, and nothing switched off.
    "phone": Workload(WebSocketTarget, _PHONE, (PHONE_REPLY,)),
    # The same call through Cartesia's dialect, which has no limit on frames.
    "cartesia": Workload(CartesiaTarget, {"sample_rate": 16_000}, (PHONE_REPLY,)),
    # The least work for a server, and so the one by which servers are compared.
    "plain": Workload(HttpTarget, _PLAIN),
    "mp3": Workload(HttpTarget, _PLAIN | {"response_format": "mp3"}),
    "opus": Workload(HttpTarget, _PLAIN | {"response_format": "opus"}),
    "speed": Workload(HttpTarget, _PLAIN | {"speed": 1.1}),
}
