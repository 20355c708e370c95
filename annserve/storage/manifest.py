"""What a version holds. The manifest vouches for the arrays, and its own checksum for itself."""

from typing import Annotated, Any, Literal

import msgspec
import xxhash

from annserve.errors import AnnserveError, DamagedIndexError
from annserve.storage.arrays import ArrayName, ArrayRecord

FORMAT = 1
VERSION_FOLDER = r"v\d+-[0-9a-f]{12}"

IdType = Literal["int64", "string"]


class Recipe(msgspec.Struct, frozen=True):
    """What the user asked for, which every compaction asks for again."""

    metric: str
    method: str
    target_recall: float
    seed: int
    memory_limit: int | None = None  # bytes; without one, it follows the machine


class Shard(msgspec.Struct, frozen=True):
    """An engine's settings, for the `rows` rows dealt to it. Its arrays' names begin with `shard_prefix`."""

    rows: int
    settings: dict[str, Any]


def shard_prefix(position: int) -> str:
    return f"shard{position}."


class Content(msgspec.Struct, frozen=True):
    dim: int
    id_type: IdType | None  # None until the index gets its first ids
    recipe: Recipe
    shards: list[Shard]
    lineage: str  # shared by a build and its compactions, whose writes are numbered in one series
    sequence: int  # the last write that the arrays include

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)


class Manifest(msgspec.Struct, frozen=True):
    version: int
    folder: Annotated[str, msgspec.Meta(pattern=f"^{VERSION_FOLDER}$")]
    created: str
    content: Content
    arrays: dict[ArrayName, ArrayRecord]


class _Envelope(msgspec.Struct):
    format: int
    xxh3: str
    manifest: msgspec.Raw


def encode(manifest: Manifest) -> bytes:
    text = msgspec.json.format(msgspec.json.encode(manifest), indent=1)
    return msgspec.json.encode(_Envelope(FORMAT, xxhash.xxh3_64_hexdigest(text), msgspec.Raw(text)))


def decode(text: bytes, source: str) -> Manifest:
    try:
        envelope = msgspec.json.decode(text, type=_Envelope)
        if envelope.format > FORMAT:
            raise AnnserveError(
                f"{source} has format {envelope.format}, and this release reads format {FORMAT}; "
                "upgrade annserve",
                code="newer_format",
            )
        if envelope.format != FORMAT or xxhash.xxh3_64_hexdigest(bytes(envelope.manifest)) != envelope.xxh3:
            raise DamagedIndexError(f"{source} is damaged: its checksum does not match")
        return msgspec.json.decode(envelope.manifest, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DamagedIndexError(f"{source} is damaged: {error}") from None
