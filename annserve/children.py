"""Our own modules, run as child processes."""

import os
import subprocess
import sys


def start(module: str, *arguments: str, stdin: int = subprocess.DEVNULL) -> "subprocess.Popen[str]":
    """The child imports from where this process does, and not from the working folder (-P)."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, map(str, sys.path)))},
        stdin=stdin,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    )


def failure(child: "subprocess.Popen[str]", errors: str) -> str | None:
    """Why a child that has ended failed, from the last line of its `errors`. None if it did not."""
    if child.returncode < 0:
        return f"ended by signal {-child.returncode}"
    said = errors.strip().rpartition("\n")[2].removeprefix("error: ")
    return (said or f"ended with status {child.returncode}") if child.returncode else None
