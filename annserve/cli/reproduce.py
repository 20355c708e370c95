"""`annserve reproduce`."""

from pathlib import Path
from typing import Annotated

import typer


def reproduce(
    experiment: Annotated[
        str | None,
        typer.Argument(
            help="published, retrieval, membership, capacity, records, decisive or all.",
            show_default="all but decisive",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="The report's folder.", show_default="reports/reproduce[-EXPERIMENT]"
        ),
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same figures.", min=0)] = 0,
    data: Annotated[
        Path | None, typer.Option(help="A folder with Fashion-MNIST's four .gz files, for decisive.")
    ] = None,
) -> None:
    """Run the papers' experiments on associative memories, and report our figures beside theirs.

    decisive trains DecisiveNets. It needs the decisive extra, and downloads Fashion-MNIST unless --data is
    given or Debian's dataset-fashion-mnist is installed.
    """
    from annserve.report import Table
    from annserve.report.terminal import show
    from annserve.reproduce import run

    report = run(experiment, seed=seed, data=data)
    show(*(block for block in report.blocks if isinstance(block, Table) and not block.folded))
    page = report.write(output or Path("reports", f"reproduce-{experiment}" if experiment else "reproduce"))
    typer.echo(f"Wrote {page}")
