"""Cartesia's dialect, which stock Pipecat and LiveKit speak."""

from starlette.routing import BaseRoute

ROUTES: list[BaseRoute] = []
