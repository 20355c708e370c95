"""Blocks from one source after another, checked and joined into one matrix with its ids and metadata."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from annserve.datasets import text
from annserve.datasets.cell_types import typed
from annserve.datasets.dataset import Block, Content
from annserve.datasets.formats import naming
from annserve.datasets.matrices import Vecs
from annserve.datasets.metadata import stacked
from annserve.datasets.spool import IN_MEMORY_BYTES, Spool, stored_type
from annserve.errors import InvalidInputError
from annserve.metric import Metric
from annserve.threads import chunks
from annserve.vectors import check_dimension, check_rows

Watch = Callable[[int, int], None]  # is told the rows read so far, and the bytes of their ids and metadata


class _Labels(NamedTuple):
    """What a block says of its rows, besides their vectors."""

    start: int
    rows: int
    ids: pa.Array | None
    metadata: pa.Table | None
    untyped: bool


class Gathering:
    def __init__(self, metric: Metric, watch: Watch | None = None) -> None:
        self.rows = 0
        self._watch, self._label_bytes = watch, 0
        self._metric = metric
        self._paths: list[Path | None] = []
        self._starts: list[int] = []
        self._labels: list[_Labels] = []
        self._spool: Spool | None = None
        self._borrowed: NDArray[Any] | None = None

    def place(self, row: int) -> str:
        source = bisect_right(self._starts, row) - 1
        path = self._paths[source]
        return f"{path}, " * (path is not None) + f"row {row - self._starts[source]}"

    def _place_after(self, start: int, row: int) -> str:
        return self.place(start + row)

    def add(self, path: Path | None, content: Content, *, alone: bool = False) -> None:
        """`alone` promises that no other source follows, so a ready matrix need not be copied."""
        whole = alone and isinstance(content.blocks, list) and len(content.blocks) == 1
        for block in self.add_labels(path, content):
            with naming(path):
                self._check_shape(block.vectors)
            if self._spool is not None:
                self._add_vectors(path, block.vectors, self._spool, whole)

    def add_labels(self, path: Path | None, content: Content) -> Iterator[Block]:
        """Take in each block's ids and metadata, and pass the block on."""
        self._paths.append(path)
        self._starts.append(self.rows)
        with naming(path):
            for block in content.blocks:
                yield block
                rows = block.vectors.shape[0]
                self._labels.append(_Labels(self.rows, rows, block.ids, block.metadata, content.untyped))
                self.rows += rows
                if self._watch:
                    self._label_bytes += sum(part.nbytes for part in (block.ids, block.metadata) if part)
                    self._watch(self.rows, self._label_bytes)

    def vectors(self) -> NDArray[Any]:
        if self._borrowed is not None:
            return self._borrowed
        if self._spool is None:
            raise InvalidInputError(f"{self._paths[0] or 'the table'}: there are no rows")
        return self._spool.finish()

    def ids(self) -> pa.Array | None:
        runs: list[tuple[int, pa.Array | None]] = []
        for (untyped, _), group in groupby(
            self._filled(), lambda b: (b.untyped, b.ids is None or b.ids.type)
        ):
            blocks = list(group)
            ids = None if blocks[0].ids is None else pa.concat_arrays([block.ids for block in blocks])
            runs.append((blocks[0].start, text.typed_ids(ids) if untyped and ids is not None else ids))
        kinds = [
            "no ids" if ids is None else "integer ids" if ids.type == pa.int64() else "string ids"
            for _, ids in runs
        ]
        for (start, _), kind in zip(runs, kinds, strict=True):
            if kind != kinds[0]:
                raise InvalidInputError(
                    f"{self.place(start)}: {kind} here, but {kinds[0]} before", field="id"
                )
        return None if not runs or runs[0][1] is None else pa.concat_arrays([ids for _, ids in runs])

    def metadata(self) -> pa.Table | None:
        tables, lengths = [], []
        runs = groupby(self._filled(), lambda b: (b.untyped, b.metadata is None or b.metadata.schema))
        for (untyped, _), group in runs:
            blocks = list(group)
            table = (
                None if blocks[0].metadata is None else pa.concat_tables(block.metadata for block in blocks)
            )
            if untyped and table is not None:
                table = typed(table, partial(self._place_after, blocks[0].start))
            tables.append(table)
            lengths.append(sum(block.rows for block in blocks))
        return stacked(tables, lengths)

    def _filled(self) -> list[_Labels]:
        return [block for block in self._labels if block.rows] or self._labels[:1]

    def _check_shape(self, matrix: Any) -> None:
        if len(matrix.shape) != 2 or matrix.dtype.kind not in "fiub":
            raise InvalidInputError(
                f"expected a matrix of numbers, a vector a row; got {matrix.dtype} of shape {matrix.shape}",
                field="vector",
            )
        check_dimension(matrix.shape[1], self._spool.dim if self._spool else None)
        self._spool = self._spool or Spool(matrix.shape[1], stored_type(matrix.dtype))

    def _add_vectors(self, path: Path | None, matrix: Any, spool: Spool, whole: bool) -> None:
        if whole and _is_ready(matrix, mapped=path is not None):
            with naming(path):
                rows = matrix[:]
            # A small file is copied even so, which leaves the user free to overwrite it.
            self._borrowed = rows if path is None or rows.nbytes > IN_MEMORY_BYTES else np.array(rows)
            self._check(self._borrowed, 0)
            return
        for span in chunks(matrix.shape[0], spool.dim):
            with naming(path), np.errstate(over="ignore"):
                rows = np.ascontiguousarray(matrix[span], stored_type(matrix.dtype))
            self._check(rows, span.start)
            spool.append(rows)

    def _check(self, rows: NDArray[Any], offset: int) -> None:
        check_rows(np.asarray(rows), self._metric, lambda row: self.place(self.rows + offset + row))


def _is_ready(matrix: Any, *, mapped: bool) -> bool:
    """Whether a slice of it needs no converting. A file's rows may lie apart, and at any address."""
    if not isinstance(matrix, np.ndarray | Vecs) or matrix.dtype != stored_type(matrix.dtype):
        return False
    return isinstance(matrix, Vecs) or (matrix.flags.c_contiguous and (mapped or matrix.flags.aligned))
