"""The commands that look after an index: info, verify, compact, export, backup and restore."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from annserve import api
from annserve.cli.options import DiscardWrites, IndexPath


def info(index: IndexPath, as_json: Annotated[bool, typer.Option("--json")] = False) -> None:
    """Show what an index holds and the recall measured on it."""
    facts = api.open(index).info()
    print(json.dumps(facts) if as_json else "\n".join(_lines(facts)))


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    calibration = facts.pop("calibration", None)
    for name, value in facts.items():
        if value is not None and value is not False:
            yield f"{name.replace('_', ' '):<15}{f'{value:,}' if type(value) is int else value}"
    if not calibration:
        yield f"{'recall':<15}1: every search is exact"
        return
    yield ""
    yield f"Recall measured on {calibration['queries']} (count: {calibration['count']:,}),"
    yield f"with {calibration['confidence']:.0%} confidence intervals:"
    for k, curve in calibration["curves"].items():
        yield f"\n  {'effort':>8}  recall@{k}"
        for point in curve:
            yield "  {effort:8.2f}  {recall:.4f}  ({low:.4f} to {high:.4f})".format(**point)


def verify(index: IndexPath) -> None:
    """Check every byte of an index's arrays and pending writes against its checksum."""
    facts = api.open(index).info()
    print(f"{index} is sound: version {facts['version']}, {facts['rows']:,} rows, {facts['bytes']:,} bytes")


def compact(
    index: IndexPath,
    if_due: Annotated[
        bool, typer.Option("--if-due", help="Only while enough rows are pending or deleted to be worth it.")
    ] = False,
    threads: Annotated[int | None, typer.Option(show_default="all usable CPUs")] = None,
) -> None:
    """Fold pending writes into a new version. Searches and writes go on meanwhile."""
    opened = api.open(index, auto_compact=False)
    if not opened.compact(if_due=if_due, threads=threads):
        print(f"{index} needs no compaction")
        return
    while if_due and opened.compact(if_due=True, threads=threads):  # for the writes that came meanwhile
        pass
    print(f"compacted {index}: version {opened.version}, {len(opened):,} rows")


def export(
    index: IndexPath, file: Annotated[Path, typer.Argument(help="The Parquet file to write.")]
) -> None:
    """Write ids, vectors and metadata to a Parquet file that build reads back."""
    print(f"wrote {api.open(index).export(file):,} rows to {file}")


def backup(
    index: IndexPath,
    folder: Annotated[Path, typer.Argument(help="Where the copy goes.")],
    discard_writes: DiscardWrites = False,
) -> None:
    """Copy a live index, with its pending writes, as it is at one moment."""
    api.restore(index, folder, discard_writes=discard_writes)
    print(f"copied {index} to {folder}")


def restore(
    folder: Annotated[Path, typer.Argument(help="A backup.")],
    index: IndexPath,
    discard_writes: DiscardWrites = False,
) -> None:
    """Publish a backup as an index's next version. Servers follow it by themselves."""
    api.restore(folder, index, discard_writes=discard_writes)
    print(f"restored {index} from {folder}")
