"""Runs pytest in a network namespace that has only loopback, where Linux allows one.

The libraries for several hosts and for the cloud contact addresses of their own by default. Their
tests run only in such a namespace.
"""

import ctypes
import fcntl
import os
import pathlib
import socket
import struct
import sys

_NEW_USER, _NEW_NETWORK = 0x10000000, 0x40000000
_SET_FLAGS, _UP = 0x8914, 1


def isolate():
    libc, user, group = ctypes.CDLL(None), os.getuid(), os.getgid()
    if libc.unshare(_NEW_NETWORK):
        if libc.unshare(_NEW_USER | _NEW_NETWORK):
            return
        for name, line in {
            "setgroups": "deny",
            "uid_map": f"{user} {user} 1",
            "gid_map": f"{group} {group} 1",
        }.items():
            pathlib.Path("/proc/self", name).write_text(line)
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    os.environ["JAXSPEECH_TESTS_ISOLATED"] = "1"


if __name__ == "__main__":
    if sys.platform == "linux":
        isolate()
    os.execv(sys.executable, [sys.executable, "-m", "pytest", *sys.argv[1:]])
