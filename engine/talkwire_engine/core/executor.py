"""Starts the engine's loop on a thread (`uni`) or in a child process (`mp`). Either way it is a socket away."""

import ctypes
import logging
import multiprocessing
import os
import queue
import signal
import socket
import sys
import threading
from logging.handlers import QueueHandler, QueueListener
from multiprocessing.process import BaseProcess
from pathlib import Path

from talkwire_engine.config.merge import DeployLayers
from talkwire_engine.core.loop import run_engine
from talkwire_engine.interface import Checkpoint

STOP_SECONDS = 5.0
MAX_WAITING_LINES = 1000
PR_SET_PDEATHSIG = 1


class Executor:
    """Make it on a thread that will last: on Linux a child dies with the thread that started it."""

    def __init__(self, checkpoint: Checkpoint, layers: DeployLayers) -> None:
        self.link, far_end = socket.socketpair()
        # So that the engine need not wait for the server to read a round's audio. The system may grant less.
        far_end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
        arguments = (far_end, checkpoint, layers)
        self._worker: threading.Thread | BaseProcess
        self._cpu_time: list[str] = []
        if layers.resolve().distributed_executor_backend == "uni":
            self._worker = threading.Thread(target=run_engine, args=arguments, name="engine", daemon=True)
            self._worker.start()
            self._task_id = self._worker.native_id
        else:
            # CUDA does not survive a fork.
            self._worker = multiprocessing.get_context("spawn").Process(target=_child, args=(os.getpid(), *arguments))
            with far_end:
                self._worker.start()
            self._task_id = self._worker.pid

    @property
    def is_alive(self) -> bool:
        return self._worker.is_alive()

    def has_worked(self) -> bool:
        """Whether the loop has run since the last call, or waits only for a core or a disk. Only Linux tells."""
        try:
            fields = Path(f"/proc/{self._task_id}/task/{self._task_id}/stat").read_text().rpartition(")")[2].split()
        except OSError:
            return True
        before, self._cpu_time = self._cpu_time, fields[11:13]
        return fields[0] in "RD" or self._cpu_time != before

    def kill(self) -> None:
        """A thread cannot be."""
        if isinstance(self._worker, BaseProcess):
            self._worker.kill()

    def join(self) -> None:
        """Wait for the engine to stop, which it does once `link` is closed."""
        self._worker.join(STOP_SECONDS)
        self.kill()
        self._worker.join(STOP_SECONDS)


def _child(server_id: int, link: socket.socket, checkpoint: Checkpoint, layers: DeployLayers) -> None:
    # A terminal or a service manager signals the whole group, but the server decides when to stop.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux":  # a loop that is hung or still loading would not notice that the server has gone
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != server_id:
            return
    # A log that nobody reads must not hold up the loop, so lines wait on a thread, and past so many are dropped.
    lines, logging.raiseExceptions = queue.Queue[logging.LogRecord](MAX_WAITING_LINES), False
    logging.getLogger("talkwire").addHandler(QueueHandler(lines))
    QueueListener(lines, logging.StreamHandler()).start()
    run_engine(link, checkpoint, layers)
