"""Many items' ids and metadata as Arrow arrays, with no Python object for each built row."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from annserve.index.aliases import Rows
from annserve.index.ids import StringIds
from annserve.index.items import Items
from annserve.index.strings import Strings
from annserve.results import NO_METADATA
from annserve.wire import plain_column


def id_column(items: Items, rows: Rows) -> pa.Array:
    """int64 or large_string."""
    if items.id_type != "string":
        return plain_column(items.ids_at(rows))
    built = items.built_ids.strings if isinstance(items.built_ids, StringIds) else None
    return _texts(items, rows, built, items.pending.ids)


def metadata_column(items: Items, rows: Rows) -> pa.Array:
    """JSON, as large_string."""
    return _texts(items, rows, items.built_metadata, items.pending.metadata)


def _texts(items: Items, rows: Rows, built: Strings | None, pending: list[Any]) -> pa.Array:
    late = rows >= items.built
    if built is None:
        texts = pa.repeat(pa.scalar(NO_METADATA, pa.large_string()), len(rows))
    else:
        texts = built.to_arrow().take(pc.if_else(late, None, plain_column(rows)))
    if not late.any():
        return texts
    written = [pending[position] for position in (rows[late] - items.built).tolist()]
    return pc.replace_with_mask(texts, late, pa.array(written, pa.large_string()))
