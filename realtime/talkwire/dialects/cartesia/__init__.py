"""Cartesia's dialect, which stock Pipecat and LiveKit speak. docs/integrations.md describes it."""

from starlette.routing import BaseRoute, Route, WebSocketRoute

from talkwire.dialects.cartesia import http, socket, voices

ROUTES: list[BaseRoute] = [
    WebSocketRoute("/tts/websocket", socket.stream),
    Route("/tts/bytes", http.speech, methods=["POST"]),
    Route("/tts/sse", http.events, methods=["POST"]),
    Route("/voices", voices.list_voices),
    Route("/voices/{voice}", voices.get_voice),
]
