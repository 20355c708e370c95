"""GloVe and word2vec text: a word and its numbers on each line. word2vec starts with "rows dimension"."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from annserve.datasets import text
from annserve.datasets.columns import SAMPLE_ROWS
from annserve.datasets.dataset import Block, Content
from annserve.datasets.pipeline import converted
from annserve.errors import InvalidInputError
from annserve.vectors import Place


def holds_words(path: Path) -> bool:
    """Whether a text file is in this format, and not a bare matrix or a table."""
    lines = _head(path)
    if _header(lines):
        return True
    if not lines or not all(re.fullmatch(text.NUMBER, cell) for cell in lines[0][1:][-2:] or [""]):
        return False
    if not all(re.fullmatch(text.NUMBER, line[0] or "0") for line in lines):
        return "\t" not in lines[0][0] and not re.fullmatch(rf"{text.NUMBER}[,;]", lines[0][0])
    # Graph embeddings have numbers for words.
    numbered = len({line[0] for line in lines if line[0].isdigit()}) == len(lines) > 2
    if numbered and all("." in cell for line in lines for cell in line[1:]):
        raise InvalidInputError(
            'the first number of each line could be an id or a dimension; add a first line "ROWS DIMENSION" '
            "if it is an id, or name the file .csv if it is a dimension"
        )
    return False


def read_words(path: Path) -> Content:
    return Content(_blocks(path))


def _head(path: Path) -> list[list[str]]:
    with text.opened(path) as file:
        return [line.rstrip().split(" ") for line in islice(file, SAMPLE_ROWS) if line.strip()]


def _header(lines: list[list[str]]) -> tuple[int, int] | None:
    if len(lines) > 1 and len(lines[0]) == 2 and all(cell.isdecimal() for cell in lines[0]):
        rows, dim = map(int, lines[0])
        if len(lines[1]) != 2 or (dim == 1 and not re.fullmatch(text.NUMBER, lines[1][0])):
            return rows, dim
    return None


def _blocks(path: Path) -> Iterator[Block]:
    head = _head(path)
    header = _header(head)
    dim = header[1] if header else len(head[0]) - 1
    rows = 0
    for block in converted(partial(_block, dim), _lines(path, skip=int(header is not None))):
        rows += len(block.vectors)
        yield block
    if header and rows != header[0]:
        raise InvalidInputError(f"line 1 states {header[0]:,} rows, but {rows:,} follow it")


def _lines(path: Path, skip: int) -> Iterator[pa.Array]:
    for chunk in text.line_chunks(path):
        lines = pc.ascii_rtrim(pa.array(chunk.split(b"\n"), pa.binary()).cast(pa.string()), " \t\r")
        yield lines.filter(pc.not_equal(lines, ""))[skip:]
        skip = 0


def _block(dim: int, lines: pa.Array, place: Place) -> Block:
    cells = pc.split_pattern(lines, " ")
    lengths = pc.list_value_length(cells).to_numpy()
    if (lengths != dim + 1).any():
        cells = pc.split_pattern(
            lines, " ", max_splits=dim, reverse=True
        )  # some of GloVe's words hold spaces
        surplus = pc.match_substring_regex(pc.list_element(cells, 0), rf" {text.NUMBER}$")
        if len(wrong := np.flatnonzero((lengths <= dim) | np.asarray(surplus))):
            raise InvalidInputError(
                f"{place(int(wrong[0]))}: expected {dim} values, got {lengths[wrong[0]] - 1}",
                code="dimension_mismatch",
            )
    is_number = np.tile(np.arange(dim + 1) > 0, len(lines))
    values = text.floats(cells.flatten().filter(is_number), lambda value: place(value // dim))
    return Block(values.reshape(-1, dim), pc.list_element(cells, 0).cast(pa.large_string()))
