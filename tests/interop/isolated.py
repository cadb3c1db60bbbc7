"""Runs a command in a network namespace that has loopback alone: python isolated.py COMMAND...

Ray reaches outward, as agent frameworks can. Where no namespace can be made, the tests that start Ray are skipped.
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

SET_INTERFACE_FLAGS, UP = 0x8914, 1
UNSHARE = ["unshare", "--net", *["--map-root-user"] * bool(os.geteuid())]


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


if __name__ == "__main__":
    command = sys.argv[1:]
    if command[0] == "--inside":
        command.pop(0)
        with socket.socket() as control:
            fcntl.ioctl(control, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    elif shutil.which("unshare") and subprocess.call([*UNSHARE, "true"]) == 0:
        command = [*UNSHARE, sys.executable, __file__, "--inside", *command]
    without_proxies = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    os.execvpe(command[0], command, without_proxies | {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"})
