"""Our own modules, run as child processes."""

import os
import subprocess
import sys


def command(module: str, *arguments: str) -> list[str]:
    """With -P, a file in the working folder cannot stand in for a module that the child imports."""
    return [sys.executable, "-P", "-m", module, *arguments]


def environment() -> dict[str, str]:
    """Has the child import from where this process does."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, map(str, sys.path)))}


def start(module: str, *arguments: str, stdin: int = subprocess.DEVNULL) -> "subprocess.Popen[str]":
    return subprocess.Popen(
        command(module, *arguments),
        env=environment(),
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
