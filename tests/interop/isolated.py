"""Runs a command in a network namespace that has loopback alone: python isolated.py COMMAND...

Ray, and agent frameworks with their defaults, reach outward. The models that tests need are fetched beforehand.
"""

import fcntl
import os
import socket
import struct
import sys

SET_INTERFACE_FLAGS, UP = 0x8914, 1


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def fetch_models():
    from talkwire.cli.serve import DEFAULT_MODEL
    from talkwire.hearing import load_whisper
    from talkwire_engine.models.registry import find_model

    find_model(DEFAULT_MODEL)
    load_whisper()


if __name__ == "__main__":
    if sys.argv[1] != "--inside":
        fetch_models()
        os.execvp(
            "unshare", ["unshare", "--net", "--map-root-user", sys.executable, __file__, "--inside", *sys.argv[1:]]
        )
    with socket.socket() as control:
        fcntl.ioctl(control, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    without_proxies = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    os.execvpe(sys.argv[2], sys.argv[2:], without_proxies | {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"})
