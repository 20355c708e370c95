"""`annserve search`."""

import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from annserve import api
from annserve.cli.options import IndexPath, parsed_filter
from annserve.errors import InvalidInputError

_HITS_AT_ONCE = 100_000


def search(
    index: IndexPath,
    queries: Annotated[
        Path | None, typer.Argument(help="A file of vectors, in any format that build reads.")
    ] = None,
    k: Annotated[int, typer.Option("-k", help="Hits a query.")] = 10,
    recall: Annotated[float | None, typer.Option(show_default="the index's target")] = None,
    effort: Annotated[float | None, typer.Option(help="In place of --recall; 1.0 is the default.")] = None,
    filter: Annotated[
        str | None, typer.Option(metavar="JSON", help='Such as {"year": {"$gte": 2020}}.')
    ] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Compare every matching row.")] = False,
    id: Annotated[
        str | None, typer.Option("--id", help="Search near this stored item, in place of QUERIES.")
    ] = None,
    vector_column: Annotated[str | None, typer.Option(help="Where QUERIES has several candidates.")] = None,
    include_vectors: Annotated[bool, typer.Option("--include-vectors")] = False,
    threads: Annotated[int | None, typer.Option(show_default="all usable CPUs")] = None,
) -> None:
    """Print the nearest items as one line of JSON a query, in the shape that HTTP gives."""
    import msgspec

    from annserve import limits
    from annserve.counts import as_count
    from annserve.results import hit_lists
    from annserve.threads import spans
    from annserve.vectors import as_vectors, check_rows

    def print_lines(lists: list[Any], started: float) -> None:
        took = round((time.perf_counter() - started) * 1000 / len(lists), 4)
        lines = ({"results": results, "took_ms": took} for results in lists)
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(lines))

    if (queries is None) == (id is None):
        raise InvalidInputError("give either a file of queries or --id")
    options: dict[str, Any] = {
        "recall": recall,
        "effort": effort,
        "filter": parsed_filter(filter),
        "exact": exact,
    }
    k = as_count(k, "k", limits.K)
    snapshot = api.open(index).snapshot()
    if queries is None:
        started = time.perf_counter()
        hits = snapshot.search_id(_typed(str(id), snapshot.items.id_type), k, **options)
        print_lines([hit_lists(hits, include_vectors=include_vectors)], started)
        return

    from annserve import datasets

    vectors = as_vectors(datasets.read_queries(queries, vector_column=vector_column), snapshot.dim)
    check_rows(vectors, snapshot.metric, lambda row: f"{queries}, row {row}")  # before any line is printed
    for span in spans(len(vectors), max(1, _HITS_AT_ONCE // (k * (snapshot.dim if include_vectors else 1)))):
        started = time.perf_counter()
        hits = snapshot.search(vectors[span], k, threads=threads, **options)
        print_lines(hit_lists(hits, include_vectors=include_vectors), started)


def _typed(id: str, id_type: str | None) -> int | str:
    return int(id) if id_type == "int64" and id.removeprefix("-").isdecimal() and len(id) < 30 else id
