"""A spreadsheet's last row may be its totals, which are no item."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from annserve.datasets.dataset import Block
from annserve.errors import InvalidInputError

_LABEL = re.compile(r"\s*(?:(?:grand |sub-?)?totals?|sum|average|mean)\s*:?\s*", re.IGNORECASE)
_ROUNDING = 0.01  # of the sums' length: cells are saved as they are shown
_FEWEST_ADDED = 3  # rows; the sum of fewer may well be an item


def without_totals(blocks: Iterable[Block]) -> Iterator[Block]:
    """Pass over a last row that is labelled as the sum of the others, and is. One sign alone is refused."""
    last, rows, sums = None, 0, np.zeros(())
    for block in blocks:
        if last is not None:
            yield last
        last, rows = block, rows + len(block.vectors)
        with np.errstate(invalid="ignore"):
            sums = sums + block.vectors.sum(axis=0, dtype=np.float64)
    if last is None:
        return
    vector, label = last.vectors[-1], _label(last) if rows > 1 else None
    with np.errstate(invalid="ignore"):
        adds_up = np.linalg.norm(sums - vector - vector) < _ROUNDING * np.linalg.norm(sums - vector)
    if label and adds_up:
        last = Block(*(None if column is None else column[:-1] for column in last))
    elif label or (adds_up and rows > _FEWEST_ADDED and len(vector) > 1):
        sign = f"is labelled {label!r}" if label else "is the sum of the others"
        raise InvalidInputError(
            f"row {rows - 1}: this last row {sign}, as a spreadsheet's totals would be. "
            "Remove it or, if it is an item, move it up"
        )
    yield last


def _label(block: Block) -> Any:
    """The last row's id, or else a cell of it, if that is a word such as "Total" and no category."""
    others = [] if block.metadata is None else block.metadata.columns
    for column in others if block.ids is None else [block.ids]:
        cell = column[-1].as_py()
        if isinstance(cell, str) and _LABEL.fullmatch(cell) and pc.sum(pc.equal(column, cell)).as_py() == 1:
            return cell
    return None
