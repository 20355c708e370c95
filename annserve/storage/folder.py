"""An index's folder, and how versions are published in it.

The manifest names the one live version, and replacing it is the only step that publishes. Everything that
it names is on disk before that step, so a crash at any point leaves the old version or the new one, plus
leftovers that the next writer removes. Writes, publishes and removals hold the folder's lock; readers take
none, and start again if the manifest changes under them.
"""

import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import NDArray

from annserve.errors import AnnserveError, ConflictError, DamagedIndexError, NotFoundError
from annserve.storage import disk, manifest
from annserve.storage.arrays import ArrayRecord, write_array
from annserve.storage.log import Log
from annserve.storage.manifest import Content, Manifest
from annserve.storage.version import LOG, Version, ring

Result = TypeVar("Result")

MANIFEST = "annserve.json"
# A manifest on its way in or out. With it, version folders without a manifest are leftovers, not damage.
_STAGED = "annserve.json.staged"
_VERSION = re.compile(manifest.VERSION_FOLDER)
_DRAFT = re.compile(r"draft-[0-9a-f]{12}")
_FINISHED_SHARD = re.compile(r"shard-[0-9a-f]{32}")
_SYSTEM_LITTER = ("lost+found", ".DS_Store")


class Draft:
    """A version that is being written. Other processes may write arrays into `path` and add the records."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.arrays: dict[str, ArrayRecord] = {}
        self.log = Log(path / LOG)

    def add(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        for name, array in arrays.items():
            self.arrays[name] = write_array(self.path, name, array)


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        # Absolute, so that chdir cannot move it. Links stay, since one may be pointed at another index.
        self.path = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100

    def holds_index(self) -> bool:
        """Whether an index is here, sound or damaged."""
        if not self.path.is_dir():
            return False
        names = self._names()
        return MANIFEST in names or (_STAGED not in names and any(map(_VERSION.fullmatch, names)))

    def current(self) -> Version:
        path = self.path / MANIFEST
        try:
            return Version(self.path, manifest.decode(path.read_bytes(), str(path)))
        except (FileNotFoundError, NotADirectoryError):
            if not self.holds_index():
                raise self._not_found() from None
            if path.exists():  # published just now
                return self.current()
            raise DamagedIndexError(f"{path} is missing") from None
        except (PermissionError, IsADirectoryError) as error:
            raise disk.unreadable(path, error) from None

    def has_replaced(self, version: Version) -> bool:
        """Whether files that seem to be missing from `version` were merely pruned."""
        try:
            return self.current().path != version.path
        except AnnserveError:
            return True

    def read(self, reader: Callable[[Version], Result]) -> Result:
        """`reader` of the live version, again if that is replaced meanwhile."""
        while True:
            version = self.current()
            try:
                return reader(version)
            except AnnserveError:
                if not self.has_replaced(version):
                    raise

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer."""
        with ExitStack() as stack, disk.writing_to(self.path):
            try:
                stack.enter_context(disk.locked(self.path))
            except (FileNotFoundError, NotADirectoryError):
                raise self._not_found() from None
            yield

    @contextmanager
    def draft(self, *, create: bool = False) -> Iterator[Draft]:
        """A new version's folder. Unless it is published inside this block, nothing of it stays."""
        with disk.writing_to(self.path), ExitStack() as stack:
            made = []
            if create:
                self.check_usable()
                made = [path for path in (self.path, *self.path.parents) if not path.exists()]
                self.path.mkdir(parents=True, exist_ok=True)
            stack.callback(self._clean_up, remove_if_empty=bool(made))
            for path in made:
                disk.sync_folder(path.parent)
            with self.locked():
                self.prune()
                draft = Draft(self.path / f"draft-{secrets.token_hex(6)}")
                draft.path.mkdir()
                stack.enter_context(disk.locked(draft.path))  # tells `prune` that its writer is alive
            try:
                yield draft
            except (OSError, AnnserveError):
                if draft.path.exists() or self._names():
                    raise
                raise self._not_found() from None  # it was dropped, drafts and all

    def publish(self, draft: Draft, content: Content) -> None:
        """Make the draft the live version. The caller holds the lock."""
        numbers = [int(path.name[1:].partition("-")[0]) for path in self._folders(_VERSION)]
        number = max(numbers, default=0) + 1
        name = draft.path.name.replace("draft", f"v{number}")
        created = datetime.now(UTC).isoformat(timespec="seconds")
        text = manifest.encode(Manifest(number, name, created, content, draft.arrays))
        ring(draft.path)
        disk.sync_folder(draft.path)
        disk.write_file(self.path / _STAGED, [text])
        draft.path.rename(self.path / name)
        disk.sync_folder(self.path)
        (self.path / _STAGED).replace(self.path / MANIFEST)
        self.ring()
        disk.sync_folder(self.path)
        if not any(map(disk.is_locked, self._folders(_DRAFT))):  # else another build may be making them
            for path in self._folders(_FINISHED_SHARD):
                shutil.rmtree(path, ignore_errors=True)

    def ring(self) -> None:
        """Tell every reader to look."""
        for path in self._folders(_VERSION):
            ring(path)

    def prune(self) -> None:
        """Remove all but the live version and the drafts in progress. The caller holds the lock."""
        try:
            live = self.current().path
        except NotFoundError:
            live = None
        except AnnserveError:
            return  # whatever is here may be needed for a repair
        unused = [path for path in self._folders(_VERSION) if path != live]
        if unused:
            # A publisher may have died just after its swap, so finish its work before the old version goes.
            self.ring()
            disk.sync_folder(self.path)
        for path in unused + [path for path in self._folders(_DRAFT) if not disk.is_locked(path)]:
            shutil.rmtree(path, ignore_errors=True)  # what resists is tried again next time
        if live or not self._folders(_VERSION):
            (self.path / _STAGED).unlink(missing_ok=True)

    def drop(self) -> None:
        """Remove the index, and its folder unless the user keeps other files there."""
        with self.locked():
            if not self.holds_index():
                raise self._not_found()
            (self.path / MANIFEST).touch()
            (self.path / MANIFEST).replace(self.path / _STAGED)
            self.prune()
            for path in self._folders(_DRAFT) + self._folders(_FINISHED_SHARD):
                shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                self.path.rmdir()

    def check_usable(self) -> None:
        """Refuse a path that holds anything but an index or the leftovers of one."""
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise ConflictError(f"{self.path} is a file; an index needs a folder")
        ours = (_STAGED, *_SYSTEM_LITTER)
        if not self.holds_index() and any(
            name not in ours and not any(own.fullmatch(name) for own in (_VERSION, _DRAFT, _FINISHED_SHARD))
            for name in self._names()
        ):
            raise ConflictError(f"{self.path} is not empty and is not an index; choose another folder")

    def check_replaceable(self, discard_writes: bool) -> None:
        """Refuse to replace writes that were acknowledged, compacted since or not, unless told to."""
        self.check_usable()
        if discard_writes:
            return
        try:
            if not self.read(lambda version: version.content.sequence or len(version.log.read(0))):
                return
            cause = f"{self.path} holds writes made since it was built"
        except NotFoundError:
            return
        except DamagedIndexError as error:
            cause = f"{error}, so the index may hold writes made since it was built"
        raise ConflictError(
            f"{cause}, which replacing it would lose; choose another folder, or say --discard-writes "
            "(discard_writes=True in Python)",
            code="holds_writes",
        )

    def _clean_up(self, *, remove_if_empty: bool) -> None:
        with suppress(AnnserveError, OSError), self.locked():  # what stays is left to the next writer
            self.prune()
            if remove_if_empty and not self._names():
                self.path.rmdir()

    def _names(self) -> list[str]:
        try:
            return os.listdir(self.path)  # noqa: PTH208
        except FileNotFoundError:
            return []

    def _folders(self, pattern: re.Pattern[str]) -> list[Path]:
        return [self.path / name for name in self._names() if pattern.fullmatch(name)]

    def _not_found(self) -> NotFoundError:
        return NotFoundError(f"there is no index at {self.path}", code="index_not_found")
