"""The web server around the dialects: routes, keys, limits on requests, and uvicorn."""

from talkwire.server.uvicorn_server import SOCKET_OPTIONS, DrainingServer

__all__ = ["SOCKET_OPTIONS", "DrainingServer"]
