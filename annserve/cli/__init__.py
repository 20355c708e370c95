"""The command line: parse, call, print. Commands import what they need when they run, so --help is quick."""

import sys
from typing import Annotated

import typer

from annserve import progress
from annserve.cli import datasets, upkeep
from annserve.cli.bench import bench
from annserve.cli.build import build
from annserve.cli.demo import demo
from annserve.cli.node import node
from annserve.cli.reproduce import reproduce
from annserve.cli.search import search
from annserve.cli.serve import serve
from annserve.errors import AnnserveError

app = typer.Typer(
    help="Nearest-neighbour search on clique associative memories.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo)
app.command()(build)
app.command()(search)
app.command()(serve)
app.command()(node)
app.command()(bench)
for command in (upkeep.info, upkeep.verify, upkeep.compact, upkeep.export, upkeep.backup, upkeep.restore):
    app.command()(command)
app.add_typer(datasets.app, name="datasets")
app.command()(reproduce)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"annserve {version('annserve')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_show_version)
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        with progress.shown():
            app()
    except (AnnserveError, OSError) as error:
        sys.exit(f"error: {error}")
