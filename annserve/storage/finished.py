"""Shards that are built but not yet published. They outlive a stopped build, so the next one can go on.

One appears whole, by a rename, under a name that is a digest of all that it was built from. Any process on
any machine may therefore build it, any number of times.
"""

import errno
import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import xxhash
from numpy.typing import NDArray

from annserve.errors import DamagedIndexError
from annserve.storage import disk
from annserve.storage.arrays import ArrayName, ArrayRecord, array_file, read_array, write_array
from annserve.storage.folder import Draft
from annserve.storage.manifest import shard_prefix


class _Record(msgspec.Struct):
    settings: dict[str, Any]
    arrays: dict[ArrayName, ArrayRecord]


class FinishedShard:
    def __init__(self, index_folder: Path, digest: str) -> None:
        self._path = index_folder / f"shard-{digest}"

    def save(self, arrays: Mapping[str, NDArray[Any]], settings: dict[str, Any], workshop: Path) -> None:
        """What is half written stays in `workshop`, a folder inside the draft."""
        attempt = workshop / uuid.uuid4().hex
        attempt.mkdir()
        records = {name: write_array(attempt, name, array) for name, array in arrays.items()}
        text = msgspec.json.encode(_Record(settings, records))
        disk.write_file(attempt / f"{xxhash.xxh3_64_hexdigest(text)}.json", [text])
        try:
            attempt.rename(self._path)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # else another attempt was first
                raise

    def add_to(self, draft: Draft, number: int) -> dict[str, Any] | None:
        """Verify the shard, link it into the draft and return its settings. None if it has to be built."""
        try:
            record = self._verified()
        except DamagedIndexError:
            shutil.rmtree(self._path)
            return None
        if record is None:
            return None
        for name, array in record.arrays.items():
            os.link(array_file(self._path, name), array_file(draft.path, shard_prefix(number) + name))
            draft.arrays[shard_prefix(number) + name] = array
        return record.settings

    def _verified(self) -> _Record | None:
        if not self._path.exists():
            return None
        for file in self._path.glob("*.json"):
            if xxhash.xxh3_64_hexdigest(text := file.read_bytes()) == file.stem:
                record = msgspec.json.decode(text, type=_Record)
                for name, array in record.arrays.items():
                    read_array(self._path, name, array)
                return record
        raise DamagedIndexError(f"{self._path} has no sound record")
