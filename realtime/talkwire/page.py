"""Serves the demo page."""

from starlette.routing import BaseRoute

ROUTES: list[BaseRoute] = []
