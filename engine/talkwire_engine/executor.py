"""Starts the engine's loop on a thread (`uni`) or in a child process (`mp`). Either way it is a socket away."""

import multiprocessing
import signal
import socket
import threading
from multiprocessing.process import BaseProcess

from talkwire_engine.config import DeployLayers
from talkwire_engine.loop import run_engine
from talkwire_engine.model import Checkpoint

STOP_SECONDS = 5.0


class Executor:
    def __init__(self, checkpoint: Checkpoint, layers: DeployLayers) -> None:
        self.link, far_end = socket.socketpair()
        # So that the engine need not wait for the server to read a round's audio. The system may grant less.
        far_end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
        arguments = (far_end, checkpoint, layers)
        self._worker: threading.Thread | BaseProcess
        if layers.resolve().distributed_executor_backend == "uni":
            self._worker = threading.Thread(target=run_engine, args=arguments, name="engine", daemon=True)
            self._worker.start()
        else:
            # CUDA does not survive a fork.
            self._worker = multiprocessing.get_context("spawn").Process(target=run_engine, args=arguments, daemon=True)
            # Ctrl-C reaches the whole group, but the server decides when to stop. A child inherits what is ignored.
            handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
            try:
                self._worker.start()
            finally:
                signal.signal(signal.SIGINT, handler)
            far_end.close()

    def join(self) -> None:
        """Wait for the engine to stop, which it does once `link` is closed."""
        self._worker.join(STOP_SECONDS)
        if isinstance(self._worker, BaseProcess):
            self._worker.kill()
            self._worker.join()
