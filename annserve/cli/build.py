"""`annserve build`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from annserve import api
from annserve.cli.options import DiscardWrites
from annserve.metric import Metric


def build(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="SOURCE...", help="Files, a folder, or a known name such as sift1m."),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The index's folder.", show_default="indexes/NAME")
    ] = None,
    metric: Annotated[Metric | None, typer.Option(show_default="the file's, else l2")] = None,
    target_recall: Annotated[float, typer.Option(help="The recall that searches get by default.")] = 0.95,
    queries: Annotated[
        Path | None, typer.Option(help="Example queries to measure recall on, in place of held-out rows.")
    ] = None,
    method: Annotated[str, typer.Option(help="clique, hybrid or exact.")] = "clique",
    vector_column: Annotated[str | None, typer.Option(help="Where a table has several candidates.")] = None,
    id_column: Annotated[str | None, typer.Option(help="Without one, ids are row numbers.")] = None,
    metadata: Annotated[
        Path | None, typer.Option(help="A file with a row of metadata for each vector.")
    ] = None,
    threads: Annotated[int | None, typer.Option(show_default="all usable CPUs")] = None,
    memory_limit: Annotated[
        str | None,
        typer.Option(
            envvar="ANNSERVE_MEMORY_LIMIT",
            help="Working memory, such as 2GB. Compactions keep to it too.",
            show_default="most of what is free",
        ),
    ] = None,
    shards: Annotated[int, typer.Option(help="Pieces that are built, and may be served, apart.")] = 1,
    ray: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Build the shards on Ray.", show_default="local processes"),
    ] = None,
    seed: int = 0,
    discard_writes: DiscardWrites = False,
) -> None:
    """Build an index from vectors, measure its recall, and publish it."""
    started, workers = time.monotonic(), None
    if ray is not None:
        from annserve.cluster import RayWorkers

        workers = RayWorkers(ray)
    index = api.build(
        sources,
        output,
        metric=metric,
        metadata=metadata,
        target_recall=target_recall,
        method=method,
        queries=queries,
        vector_column=vector_column,
        id_column=id_column,
        threads=threads,
        memory_limit=memory_limit,
        shards=shards,
        workers=workers,
        seed=seed,
        discard_writes=discard_writes,
    )
    info = index.info()
    print(
        f"built {output or Path('indexes', index.name)} in {time.monotonic() - started:.1f} s: "
        f"{info['rows']:,} × {info['dim']}, {info['metric']}, {info['bytes'] / 1e6:,.1f} MB"
    )
