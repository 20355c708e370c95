"""Backup and restore, which are one operation: publish one folder's content in another."""

import uuid

from msgspec.structs import replace

from annserve.errors import ConflictError
from annserve.storage.folder import Folder


def copy_index(source: Folder, target: Folder, *, discard_writes: bool) -> None:
    """Copy the source, verified, as it was at one moment. Neither index has to stop."""
    if source.path.resolve() == target.path.resolve():
        raise ConflictError(f"cannot copy {source.path} onto itself; choose another folder")
    target.check_replaceable(discard_writes)
    content, arrays, writes = source.read(
        lambda version: (version.content, version.arrays(), version.log.read(version.content.sequence))
    )
    with target.draft(create=True) as draft:
        draft.add(arrays)
        draft.log.create(content.sequence)
        draft.log.append(writes, content.sequence)
        with target.locked():
            target.check_replaceable(discard_writes)
            # The two will number different writes alike, so they are no longer of one lineage.
            target.publish(draft, replace(content, lineage=uuid.uuid4().hex))
