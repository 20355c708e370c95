"""Saving a memory: one .npz file that holds its array and a JSON header. No pickle is written or read."""

import json
import os
import zipfile
import zlib
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from annserve.atomic import replacing
from annserve.errors import AnnserveError, InvalidInputError, NotFoundError

FORMAT = 1


class DamagedMemoryError(AnnserveError):
    code = "damaged_memory"


class Saved(ABC):
    """A memory that is its constructor's arguments, a count and an array."""

    KIND: ClassVar[str]  # the name in files, which must outlive any renaming of the class
    stored: int

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the memory to exactly this path. An older file there is replaced whole or not at all."""
        path = Path(path)
        header = {"format": FORMAT, "kind": self.KIND, "stored": self.stored, **self._header()}
        text = np.frombuffer(json.dumps(header).encode(), np.uint8)
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            np.savez(file, header=text, connections=self._connections())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The memory that `save` wrote. It can go on storing."""
        path = Path(path)
        if not path.is_file():
            raise NotFoundError(f"there is no file {path}", field="path")
        with path.open("rb") as file:
            try:
                header, connections = _read(file)
                if header["format"] > FORMAT:
                    problem = f"has format {header['format']}; upgrade annserve to read it"
                elif header["kind"] != cls.KIND:
                    problem = f"holds a {header['kind']} memory, not a {cls.KIND} memory"
                else:
                    memory = cls(**header["settings"])
                    memory._restore(header, connections)
                    memory.stored = int(header["stored"])
                    return memory
            except _DAMAGE as error:
                raise DamagedMemoryError(f"{path} is damaged, or is not a saved memory ({error})") from error
        raise InvalidInputError(f"{path} {problem}", field="path")

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self._header()["settings"].items())
        return f"<{type(self).__name__}({settings}), {self.stored:,} stored>"

    @abstractmethod
    def _header(self) -> dict[str, Any]:
        """The constructor's arguments under "settings", and anything else that `_restore` needs."""

    @abstractmethod
    def _connections(self) -> NDArray[Any]: ...

    @abstractmethod
    def _restore(self, header: dict[str, Any], connections: NDArray[Any]) -> None:
        """Fill an empty memory, or raise ValueError."""


# What zipfile, zlib, NumPy and json raise on bytes that are not what they should be.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    LookupError,
    TypeError,
    ValueError,
)


def _read(file: Any) -> tuple[dict[str, Any], NDArray[Any]]:
    with zipfile.ZipFile(file) as archive:
        # Checksums come first: NumPy trusts an array's header, and may stop reading before the checksum.
        if damaged := archive.testzip():
            raise ValueError(f"the checksum of {damaged} is wrong")
        header, connections = (
            np.lib.format.read_array(archive.open(name), allow_pickle=False)
            for name in ("header.npy", "connections.npy")
        )
    return json.loads(header.tobytes()), connections


def check_like(connections: NDArray[Any], expected: NDArray[Any]) -> None:
    if (connections.shape, connections.dtype) != (expected.shape, expected.dtype):
        raise ValueError("its connections do not match its settings")
