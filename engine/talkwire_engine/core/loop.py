"""The one loop that owns the device: it takes the front ends' commands, runs rounds of work, and sends back audio."""

import itertools
import os
import selectors
import socket
import struct
import time
from contextlib import closing, suppress
from typing import Any

from talkwire_engine.config.merge import DeployLayers
from talkwire_engine.config.schema import Deploy
from talkwire_engine.core.clips import ClipStore
from talkwire_engine.core.connection import Connection
from talkwire_engine.core.gc_tuning import tune_gc
from talkwire_engine.core.runner import make_runner
from talkwire_engine.core.scheduler import Scheduler
from talkwire_engine.errors import SetupError
from talkwire_engine.interface import Checkpoint, Stages
from talkwire_engine.messages import CannotStart, ClipEncoded, EncodeClip, EvictClip, Loading, Ping, Ready, pack

REPORT_SECONDS = 0.05  # a front end with no turn of its own still hears of the load so often


def run_engine(
    link: socket.socket, checkpoint: Checkpoint, layers: DeployLayers, listener: socket.socket | None = None
) -> None:
    """Load the model, then serve until the other end of `link` is closed. Further front ends come by `listener`."""
    with link, suppress(ConnectionError):  # the server may go while the model is loading
        try:
            platform = checkpoint.platform(layers.resolve())
            deploy = layers.resolve(platform)
            stages = checkpoint.load(deploy, lambda *progress: link.sendall(pack([Loading(*progress)])))
        except SetupError as error:
            link.sendall(pack([CannotStart(str(error))]))
            return
        tune_gc()
        with closing(Engine(stages, deploy, platform, listener)) as engine:
            engine.serve(link)


class Engine:
    """A loaded model with its scheduler, its clips and its connections. A closed connection loses all that it had."""

    def __init__(self, stages: Stages, deploy: Deploy, platform: str, listener: socket.socket | None) -> None:
        cached_clips = min(deploy.talker.max_cached_voices, stages.max_cached_clips)
        self._ready = Ready(deploy, stages.summary, stages.uses_graphs, stages.max_turns, platform, cached_clips)
        self._scheduler = Scheduler(stages, deploy)
        self._runner = make_runner(self._scheduler, stages, time.monotonic, self._send_events)
        self._clips = ClipStore(stages.cloner)
        self._listener = listener
        self._numbers = itertools.count()
        self._connections: dict[int, Connection] = {}
        self._report_at: float | None = None  # when all front ends are next told the load; None if nothing has changed
        # Not `select`, which cannot watch the high descriptor that a restart under load gets.
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._clips.wakeup, selectors.EVENT_READ)
        if listener:
            self._selector.register(listener, selectors.EVENT_READ)

    def serve(self, link: socket.socket) -> None:
        """Serve until `link` is closed. It raises only if the device is lost."""
        owner = self._connect(link)
        timeout: float | None = None
        while True:
            self._read_input(timeout)
            if owner.number not in self._connections:
                return
            plan = self._runner.run_round()
            self._clips.evict_unused(self._scheduler.segments.values())
            now, has_worked = time.monotonic(), bool(plan.chunks or plan.steps)
            if self._report_at is not None and now >= self._report_at:
                self._report_at = None
                for number in self._connections:
                    self._send(number, [])
            if has_worked:
                self._note_change()
            wake_at = now if has_worked else min(filter(None, [plan.wake_at, self._report_at]), default=None)
            timeout = None if wake_at is None else max(wake_at - now, 0)

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()
        self._selector.close()
        self._clips.close()

    def _read_input(self, timeout: float | None) -> None:
        for key, _ in self._selector.select(timeout):
            if isinstance(connection := key.data, Connection):
                self._read_commands(connection)
            elif self._listener and key.fileobj is self._listener:
                self._accept(self._listener)
            else:
                for number, answer in self._clips.take_answers():
                    self._connections[number].send([answer])

    def _read_commands(self, connection: Connection) -> None:
        if (commands := connection.receive()) is None:
            self._disconnect(connection)
            return
        for command in commands:
            match command:
                case Ping():
                    self._send(connection.number, [])
                case EncodeClip():
                    if not self._clips.hold(connection.number, command):
                        connection.send([ClipEncoded(command.number, None)])
                case EvictClip():
                    self._clips.release(connection.number, command.number)
                case _:
                    self._scheduler.apply(command, connection.number)
                    self._note_change()

    def _accept(self, listener: socket.socket) -> None:
        """Messages are unpickled, so only a process of the server's own user may connect."""
        link, _ = listener.accept()
        _, user, _ = struct.unpack("3i", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i")))
        if user == os.getuid():
            self._connect(link)
        else:
            link.close()

    def _connect(self, link: socket.socket) -> Connection:
        connection = Connection(next(self._numbers), link)
        self._connections[connection.number] = connection
        self._selector.register(link, selectors.EVENT_READ, connection)
        connection.send([self._ready])
        return connection

    def _disconnect(self, connection: Connection) -> None:
        del self._connections[connection.number]
        self._selector.unregister(connection.socket)
        connection.close()
        self._scheduler.drop_connection(connection.number)
        self._clips.drop_connection(connection.number)
        self._note_change()

    def _note_change(self) -> None:
        if self._report_at is None:
            self._report_at = time.monotonic() + REPORT_SECONDS

    def _send_events(self) -> None:
        for number, events in self._scheduler.take_events().items():
            if events:
                self._send(number, events)

    def _send(self, number: int, events: list[Any]) -> None:
        """Send events with a report of the engine's load."""
        self._connections[number].send([*events, self._scheduler.load(time.monotonic())])
