"""ElevenLabs' dialect, for its SDK and for stock Pipecat and LiveKit. docs/integrations.md describes it."""

from starlette.routing import BaseRoute, Route, WebSocketRoute

from talkwire.dialects.elevenlabs import http, socket, voices
from talkwire.dialects.elevenlabs.request import SPEECH_PATH
from talkwire.dialects.elevenlabs.voices import list_models

__all__ = ["ROUTES", "list_models"]

ROUTES: list[BaseRoute] = [
    Route(SPEECH_PATH, http.speech, methods=["POST"]),
    Route(f"{SPEECH_PATH}/stream", http.stream, methods=["POST"]),
    Route(f"{SPEECH_PATH}/with-timestamps", http.timed_speech, methods=["POST"]),
    Route(f"{SPEECH_PATH}/stream/with-timestamps", http.timed_stream, methods=["POST"]),
    WebSocketRoute(f"{SPEECH_PATH}/multi-stream-input", socket.multi_stream),
    WebSocketRoute(f"{SPEECH_PATH}/stream-input", socket.single_stream),
    Route("/v1/voices", voices.list_voices),
    Route("/v1/voices/{voice}", voices.get_voice),
    Route("/v2/voices", voices.search_voices),
]
