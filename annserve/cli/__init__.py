"""The command line: parse, call, print. Commands import what they need when they run, so --help is quick."""

import sys

import typer

from annserve import progress
from annserve.cli.reproduce import reproduce
from annserve.errors import AnnserveError

app = typer.Typer(
    help="Nearest-neighbour search on clique associative memories.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.callback()(lambda: None)  # keeps the commands named, however few they are
app.command()(reproduce)


def main() -> None:
    try:
        with progress.shown():
            app()
    except (AnnserveError, OSError) as error:
        sys.exit(f"error: {error}")
