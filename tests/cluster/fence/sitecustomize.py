"""Loaded by every Python process of the test cluster: a call to another host is stopped, and noted."""

import sys
from pathlib import Path


def fence(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in (None, "127.0.0.1", "::1", "localhost"):
        with (Path.home() / "outside").open("a") as notes:
            notes.write(f"{host}\n")
        raise PermissionError(host)


sys.addaudithook(fence)
