"""What reading gives, and what each format hands over on the way."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from annserve.metric import Metric


@dataclass(frozen=True, eq=False)
class Dataset:
    """Checked rows, ready to be indexed.

    `vectors` is (n, d), float32, uint8 or int8, finite, and under cosine free of zero rows. It may be
    memory-mapped or the caller's own array, so it is only ever read. It is C-contiguous and aligned, unless
    it maps a large file whose rows lie apart (fvecs) or at an odd address (npz).

    `ids` is None where the ids are the row numbers, else an int64 or large_string array with no null
    and no repeat.

    `metadata` is None or a table with a row for each vector, in one of two forms. A source with typed
    columns keeps them, reduced to JSON's types: null, bool, int64, float64, large_string, and lists and
    structs of those. Where rows may differ in keys and types (JSON Lines, dicts, files that disagree),
    the table has the single column `JSON_COLUMN`, with the text of one JSON object a row, so that 1 stays
    apart from 1.0 and an absent key from a null. `records` and `json_texts` read either form.

    `queries` (m, d) and `truth` (m, k), the rows nearest to each query, come with benchmark sets. The
    truth is as the file states it, and unchecked.
    """

    name: str
    vectors: NDArray[Any]
    ids: pa.Array | None = None
    metadata: pa.Table | None = None
    metric: Metric = Metric.L2
    queries: NDArray[np.float32] | None = None
    truth: NDArray[np.int64] | None = None


class Block(NamedTuple):
    """Consecutive rows of one source, not yet checked."""

    vectors: Any  # (n, d) numbers: an array, or something that reads one when it is sliced
    ids: pa.Array | None = None
    metadata: pa.Table | None = None


class Content(NamedTuple):
    """One source. Its blocks are read as they are asked for."""

    blocks: Iterable[Block]
    metric: str | None = None  # as the source words it
    queries: Any = None
    truth: Any = None
    untyped: bool = False  # ids and metadata are text, whose types only whole columns can show
