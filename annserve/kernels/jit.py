"""How kernels are compiled, and where the compiled code is kept."""

import hashlib
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from annserve.cache import cache_root

Function = TypeVar("Function", bound=Callable[..., Any])

# No fast-math: every CPU must round alike to give the same hits. Kernels allocate nothing, so
# they need no reference counts either (_nrt).
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that only other kernels call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Compile a small function into each kernel that calls it."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


def merged(function: Function) -> Function:
    """Paste a function into its one caller before compiling.

    Numba optimises a kernel's callees again with it, so each level above a large kernel costs seconds.
    """
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))


def entry(function: Function) -> Function:
    """Compile a kernel that Python calls, on first use, and keep the result on disk."""
    folder = _cache_folder()
    # Numba reads this setting while it decorates. It is put back for the user's own Numba code.
    theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder or "")
    try:
        return cast(Function, numba.njit(cache=folder is not None, **_OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = theirs


@cache
def _cache_folder() -> Path | None:
    """A private folder named for the kernels' source and flags, or None if none can be made.

    Numba's own cache key misses both an edit to a callee in another file and the bounds-check flag.
    """
    digest = hashlib.sha256(repr(numba.config.BOUNDSCHECK).encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    folder = cache_root() / "kernels" / digest.hexdigest()[:16]
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return None
    # The cache holds pickles: whoever can write there can run code here.
    return folder if folder.stat().st_uid == os.getuid() and os.access(folder, os.W_OK) else None


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause, once, when a kernel is not in the cache."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith(__package__):
            self.said = True
            then = "they are kept for next time" if _cache_folder() else "set ANNSERVE_CACHE_DIR to keep them"
            print(f"annserve: compiling kernels for this CPU; {then}", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
