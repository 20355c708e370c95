"""CSV and TSV. Every cell is read as text, so that no guess at a type can change an id."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from annserve.datasets import text
from annserve.datasets.columns import SAMPLE_ROWS, Columns
from annserve.datasets.dataset import Content
from annserve.datasets.totals import without_totals
from annserve.errors import InvalidInputError

_COMMA_DECIMAL = r"-?\d+(?:,\d+)?(?:[eE][+-]?\d+)?$"


class _Dialect(NamedTuple):
    delimiter: str
    width: int
    preamble: int  # lines of titles and comments above the table


def read_delimited(path: Path, columns: Columns) -> Content:
    return Content(without_totals(columns.blocks(_tables(path, columns))), untyped=True)


def _tables(path: Path, columns: Columns) -> Iterator[pa.Table]:
    dialect = _dialect(path)
    names: dict[int, str] | None = None
    for table in _cells(path, dialect):
        if names is None:
            first = [column[0].as_py() or "" for column in table.columns]
            padded = dialect.width > 1 and all(cell[:1] in ("", " ") for cell in first[1:]) and any(first[1:])
            if not columns.with_vectors or _is_header([cell.strip() for cell in first], table[1:SAMPLE_ROWS]):
                titles, table = [cell.strip().removeprefix("# ") for cell in first], table[1:]
            else:
                titles = _name_columns(table[:SAMPLE_ROWS], columns)
            # A spreadsheet may save empty columns beside the table.
            names = {i: name for i, name in enumerate(titles) if name or table[i].null_count < len(table)}
            commas = [i for i in names if dialect.delimiter == ";" and _has_comma_decimals(table[i])]
        if stray := [i for i in range(dialect.width) if i not in names and table[i].null_count < len(table)]:
            raise InvalidInputError(
                f"column {stray[0] + 1} starts empty and unnamed, but has values further on"
            )
        cells = {i: pc.utf8_trim_whitespace(table[i]) if padded else table[i] for i in names}
        cells |= {i: _with_points(cells[i]) for i in commas}
        if len(table):
            yield pa.table(list(cells.values()), list(names.values()))


def _dialect(path: Path) -> _Dialect:
    with text.opened(path) as file:
        head = file.read(2**16) + "".join(file.readline() for _ in range(3))
    bare = re.sub(r'(?<![^,;\t|\n])"(?:[^"]|"")*+(?:"|\Z)', "x", head)  # quoted cells hold no delimiters
    lines = re.sub(r"\[[\d\s,.eE+-]*\]", "x", bare).split("\n")[:20]
    filled = [line for line in lines if line.strip()]

    def evenness(delimiter: str) -> tuple[int, int]:
        """How many lines have the commonest count of this delimiter, and that count."""
        counts = Counter(line.count(delimiter) for line in filled if delimiter in line)
        count, times = counts.most_common(1)[0] if counts else (0, 0)
        return times, count

    delimiter = max("\t;,|", key=lambda delimiter: evenness(delimiter)[0])
    times, count = evenness(delimiter)
    width = count + 1 if 2 * times >= len(filled) or times > 1 else 1
    preamble = 0
    for line in lines[:-1]:
        first, *others = line.split(delimiter)
        title = (
            width > 1 and not "".join(others).strip() and not re.match(rf"{text.NUMBER}$|{text.LIST}", first)
        )
        if line.strip() and not title and not (line.startswith(("#", "sep=")) and len(others) + 1 != width):
            width = len(others) + 1  # the header's, so that a row which differs is the one named
            break
        preamble += 1
    return _Dialect(delimiter, width, preamble)


def _cells(path: Path, dialect: _Dialect) -> Iterator[pa.Table]:
    """The rows that are not empty, the header among them."""
    from pyarrow import csv as arrow_csv

    names = [str(i) for i in range(dialect.width)]
    uneven: list[Any] = []

    def on_uneven(row: Any) -> str:
        if not row.text.strip(f" \t\x1a{dialect.delimiter}"):
            return "skip"
        uneven.append(row)
        return "error"

    quotes_checked = False
    try:
        with text.opened(path) as file:
            if not any(line.strip() for line in file):
                return
        reader = arrow_csv.open_csv(
            pa.input_stream(path, compression="gzip" if path.suffix.lower() == ".gz" else None),
            arrow_csv.ReadOptions(
                column_names=names,
                skip_rows=dialect.preamble,
                block_size=max(
                    2 * text.CHUNK_BYTES, 2**14 * min(dialect.width, 2**11)
                ),  # enough rows a column
                use_threads=False,  # which also makes Arrow count the lines for an error
            ),
            arrow_csv.ParseOptions(
                delimiter=dialect.delimiter, newlines_in_values=True, invalid_row_handler=on_uneven
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
        for batch in reader:
            if all(column.null_count for column in batch.columns):
                present = pc.is_valid(batch[0])
                for column in batch.columns[1:]:
                    present = pc.or_(present, pc.is_valid(column))
                batch = batch.filter(present)
            if not quotes_checked and _may_have_swallowed_rows(batch[-1], dialect):
                _check_quotes(path, dialect)
                quotes_checked = True
            if len(batch):
                yield pa.table(batch)
    except pa.ArrowInvalid:
        if not uneven:
            raise
        row = uneven[0]
        raise InvalidInputError(
            f"line {row.number}: expected {row.expected_columns} cells, got {row.actual_columns}, in "
            f"{row.text[:40]!r}. A cell that holds {dialect.delimiter!r} needs quotes around it"
        ) from None


def _may_have_swallowed_rows(last_column: pa.Array, dialect: _Dialect) -> bool:
    """Arrow lets a quote that never closes run on, which in the last column goes unnoticed."""
    data = last_column.buffers()[2]
    if data is None or b"\n" not in data.to_pybytes():
        return False
    pattern = rf"\n[^\n]*(?:\d[\]\"]*[{dialect.delimiter}]|[{dialect.delimiter}][\[\"]*-?\d)"
    return bool(pc.any(pc.match_substring_regex(last_column, pattern)).as_py())


def _check_quotes(path: Path, dialect: _Dialect) -> None:
    limit, line = csv.field_size_limit(2**30), 0
    try:
        with text.opened(path) as file:
            rows = csv.reader(file, delimiter=dialect.delimiter, strict=True)
            for _ in rows:
                line = rows.line_num
    except csv.Error:
        raise InvalidInputError(
            f'line {line + 1}: a quote is not closed; inside quotes, write " as ""'
        ) from None
    finally:
        csv.field_size_limit(limit)


def _is_header(first: list[str], below: pa.Table) -> bool:
    numbers = [cell for cell in first if re.fullmatch(text.NUMBER, cell)]
    if any(re.match(text.LIST, cell) for cell in first) or not all(cell.isdigit() for cell in numbers):
        return False
    if not numbers:
        return True
    names_over_numbers = sum(
        not cell.isdigit() and text.share_matching(column, rf"{text.NUMBER}\s*$|{text.LIST}") > 0.5
        for cell, column in zip(first, below.columns, strict=True)
    )
    if numbers != [str(i) for i in range(len(numbers))] or len(numbers) < 2:
        return names_over_numbers >= len(numbers)
    # 0,1,2,… is what pandas writes above a matrix.
    fractions = any(text.share_matching(column, r"[+-]?\d*\.") for column in below.columns)
    if fractions or names_over_numbers or len(numbers) >= 8:
        return True
    raise InvalidInputError(
        f"line 1: {','.join(numbers)} could be a header or a vector; start the file with names such as v0,v1"
    )


def _name_columns(sample: pa.Table, columns: Columns) -> list[str]:
    """Names for a file with no header: column1, column2, … A first column of text is the ids."""
    names = [f"column{i + 1}" * (column.null_count < len(sample)) for i, column in enumerate(sample.columns)]
    if columns.settled and columns.id_name == "id" != columns.id_column:
        return ["id", *names[1:]]
    if columns.id_column is not None or len(names) == 1:
        return names
    listed = [text.share_matching(column, text.LIST) > 0.5 for column in sample.columns]
    coded = text.share_matching(sample[0], rf"{text.NUMBER}\s*$") < 0.5 or text.share_matching(
        sample[0], r"0\d"
    )
    if not listed[0] and (coded or any(listed)):
        return ["id", *names[1:]]
    whole = [text.share_matching(column, rf"{text.WHOLE}\s*$") == 1 for column in sample.columns]
    if columns.vector_column is None and not columns.settled and len(sample) > 2 and not any(whole[1:-1]):
        for end in (0, -1):
            if whole[end] and len(names) > 2 and pc.count_distinct(sample[end]).as_py() > 1:
                raise InvalidInputError(
                    f"there is no header, and only {names[end]} holds whole numbers, as ids or labels would. "
                    f"Add a header, or say --id-column {names[end]}, or --vector-column '*' to keep it"
                )
    return names


def _has_comma_decimals(column: pa.ChunkedArray) -> bool:
    """Where the decimal mark is a comma, spreadsheets put semicolons between cells."""
    numbers = text.share_matching(column, _COMMA_DECIMAL)
    return numbers == 1 or 0 < numbers == text.share_matching(column, r"-?\d")  # beside words such as n/a


def _with_points(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Decimal commas become points, and other commas stay."""
    replaced = pc.replace_substring(column, ",", ".")
    try:
        replaced.cast(pa.float32())  # several times quicker than a pattern
    except pa.ArrowInvalid:
        return pc.if_else(pc.match_substring_regex(column, rf"^\s*{_COMMA_DECIMAL}"), replaced, column)
    return replaced
