"""The app as Ray Serve replicas. deploy/ray_serve.yaml names these, and docs/scaling.md explains it."""

from collections.abc import Callable
from typing import Any, cast

import uvicorn
from ray import serve
from ray.serve.config import AutoscalingContext
from starlette.applications import Starlette
from starlette.types import ASGIApp, Receive, Scope, Send

from talkwire.config import Config
from talkwire.launch import create_app
from talkwire.server.uvicorn_server import SOCKET_OPTIONS, DrainingServer


class Replica:
    """One whole server inside a Ray Serve replica."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._app = create_app(**options)
        uvicorn.Server = self._server  # type: ignore[misc, assignment]

    def _server(self, config: uvicorn.Config) -> DrainingServer:
        """Stands in for the uvicorn that Ray starts once the model has loaded, for which it has no settings.

        That one would cut live turns when it is scaled away, compress audio, refuse large clips, and drop a socket
        that LiveKit has pooled for 40 s.
        """
        make_app = cast(Callable[[], ASGIApp], config.app)
        vars(config).update(SOCKET_OPTIONS, app=lambda: _reading_on_demand(make_app()))
        server = DrainingServer(config)
        server.service = self._app.state.service
        return server

    def __serve_build_asgi_app__(self) -> Starlette:
        return self._app

    async def check_health(self) -> None:
        if not self._app.state.service.healthy:
            raise RuntimeError("the speech engine has stopped")

    async def record_autoscaling_stats(self) -> dict[str, float]:
        return {"turns": len(self._app.state.service.turns)}


def _reading_on_demand(ray_app: ASGIApp) -> ASGIApp:
    """To notice a client's leaving, Ray reads all that it sends into a queue with no bound. This header stops that."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        scope["headers"] = [*scope["headers"], (b"x-request-disconnect-disabled", b"?1")]
        await ray_app(scope, receive, send)

    return app


def build(args: dict[str, Any]) -> serve.Application:
    """`args` are the flags of `talkwire serve`."""
    # A replica cannot see where Ray listens, so unless told it asks for a key. Ray's `send` may never wait.
    options = {"host": "0.0.0.0", "pace_audio": True} | args
    Config.checked(options)  # once here, rather than in each replica
    application: serve.Application = serve.deployment(serve.ingress()(Replica), name="talkwire").bind(options)
    return application


def scale_on_turns(context: AutoscalingContext) -> tuple[float, dict[str, Any]]:
    """Ray's own policy counts sockets, and a conversation's socket is idle for most of its life."""
    turns = (context.aggregated_metrics or {}).get("turns")
    if not (turns and context.config):
        return context.target_num_replicas, {}
    return sum(turns.values()) / context.config.target_ongoing_requests, {}
