"""Starts the engine's loop on a thread (`uni`) or in a child process (`mp`). Either way it is a socket away."""

import ctypes
import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
from multiprocessing.process import BaseProcess

import psutil

from talkwire_engine.config.merge import DeployLayers
from talkwire_engine.core.log_queue import QueuedStderr
from talkwire_engine.core.loop import run_engine
from talkwire_engine.interface import Checkpoint

STOP_SECONDS = 5.0
PR_SET_PDEATHSIG = 1


class Executor:
    """One run of the engine. Make it on a thread that will last: on Linux a child dies with the one that started it."""

    def __init__(self, checkpoint: Checkpoint, layers: DeployLayers, listener: socket.socket | None = None) -> None:
        self.link, far_end = socket.socketpair()
        arguments = (far_end, checkpoint, layers, listener)
        self._worker: threading.Thread | BaseProcess
        self._cpu_seconds = 0.0
        if layers.resolve().distributed_executor_backend == "uni":
            self._worker = threading.Thread(target=run_engine, args=arguments, name="engine", daemon=True)
            self._worker.start()
            self._thread_id = self._worker.native_id
        else:
            # CUDA does not survive a fork.
            self._worker = multiprocessing.get_context("spawn").Process(target=_child, args=(os.getpid(), *arguments))
            with far_end:
                self._worker.start()
            self._thread_id = self._worker.pid

    @property
    def is_alive(self) -> bool:
        return self._worker.is_alive()

    def has_worked(self) -> bool:
        """Whether the loop has run since the last call, or waits only for a core or a disk. Only Linux tells."""
        if sys.platform != "linux":
            return True
        try:
            task = psutil.Process(self._thread_id)  # on Linux a thread has an id of the same kind as a process
            [thread] = [each for each in task.threads() if each.id == self._thread_id]
            is_runnable = task.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
        except (psutil.Error, ValueError):
            return True
        before, self._cpu_seconds = self._cpu_seconds, thread.user_time + thread.system_time
        return is_runnable or self._cpu_seconds != before

    def kill(self) -> None:
        """Kill the child process. Does nothing for a thread."""
        if isinstance(self._worker, BaseProcess):
            self._worker.kill()

    def join(self) -> None:
        """Wait for the engine to stop, which it does once `link` is closed."""
        self._worker.join(STOP_SECONDS)
        self.kill()
        self._worker.join(STOP_SECONDS)


def follow_parent(parent_id: int) -> bool:
    """Make this child process stop only when its parent says so, or dies. Returns whether the parent still lives."""
    # A terminal or a service manager signals the whole group, but the parent decides when to stop.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux":  # a child that is hung or still loading would not notice that its parent has gone
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        return os.getppid() == parent_id
    return True


def _child(
    server_id: int, link: socket.socket, checkpoint: Checkpoint, layers: DeployLayers, listener: socket.socket | None
) -> None:
    if follow_parent(server_id):
        logging.getLogger("talkwire").addHandler(QueuedStderr())
        gc.set_threshold(200_000)  # until `tune_gc`: collections are a tenth of the time that importing torch takes
        run_engine(link, checkpoint, layers, listener)
