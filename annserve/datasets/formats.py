"""Which reader takes which file. A new format is a function that returns `Content`, named here."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from annserve.datasets import delimited, json_lines, matrices, parquet, words
from annserve.datasets.columns import Columns
from annserve.datasets.dataset import Content
from annserve.errors import AnnserveError, InvalidInputError

_TEXT = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".txt", ".vec")
SUFFIXES = (".parquet", ".pq", *_TEXT, ".npy", ".npz", ".hdf5", ".h5", *matrices.VECS, *matrices.BINS)


def suffix_of(path: Path) -> str:
    """The suffix that names the format. A text format may be gzipped."""
    inner = Path(path.stem).suffix.lower()
    return inner if path.suffix.lower() == ".gz" and inner in _TEXT else path.suffix.lower()


def open_file(path: Path, columns: Columns) -> Content:
    suffix = suffix_of(path)
    if suffix not in SUFFIXES:
        raise InvalidInputError(f"unknown format; use one of {' '.join(SUFFIXES)}, or .gz of a text format")
    if not path.is_file():
        raise InvalidInputError("no such file" if not path.exists() else "this is not a regular file")
    if suffix in (".parquet", ".pq"):
        return parquet.read_parquet(path, columns)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return json_lines.read_json(path, columns)
    if suffix in (".txt", ".vec") and columns.with_vectors and words.holds_words(path):
        return words.read_words(path)
    if suffix in _TEXT:
        return delimited.read_delimited(path, columns)
    if not columns.with_vectors:
        raise InvalidInputError("metadata comes as Parquet, CSV, TSV or JSON Lines")
    if suffix in (".npz", ".hdf5", ".h5"):
        container = matrices.read_npz if suffix == ".npz" else matrices.read_hdf5
        return container(
            path,
            columns.vector_column,
            None if columns.id_optional else columns.id_column,
            columns.for_queries,
        )
    if suffix == ".npy":
        return matrices.read_npy(path)
    return matrices.read_vecs(path) if suffix in matrices.VECS else matrices.read_bin(path)


@contextmanager
def naming(path: Path | None) -> Iterator[None]:
    """Whatever goes wrong while reading this file is an error that names it."""
    if path is None:
        yield
        return
    try:
        yield
    except AnnserveError as error:
        joint = ", " if str(error).startswith(("row ", "line ")) else ": "
        raise type(error)(f"{path}{joint}{error}", code=error.code, field=error.field) from None
    except (ValueError, OSError, EOFError, pa.ArrowException, zipfile.BadZipFile, zlib.error) as error:
        if isinstance(error, UnicodeError) or "invalid utf8" in str(error).lower():
            raise InvalidInputError(f"{path}: the text is not UTF-8; save it in that encoding") from None
        cause = str(error).partition("\n")[0][:200]
        raise InvalidInputError(f"{path}: cannot be read as {suffix_of(path)}: {cause}") from error
