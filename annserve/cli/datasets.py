"""`annserve datasets`."""

from typing import Annotated

import typer

app = typer.Typer(help="List and download public data sets.", no_args_is_help=True, rich_markup_mode=None)


@app.command("list")
def list_known() -> None:
    """The names that `build` and `bench` take in place of a file."""
    from annserve.datasets import catalog

    for name, entry in catalog.CATALOG.items():
        state = "bundled" if entry.url is None else "here" if catalog.location(name).exists() else "to fetch"
        typer.echo(f"{name:<15}{state:<10}{entry.about}")


@app.command()
def fetch(name: Annotated[str, typer.Argument(help="A name from `annserve datasets list`.")]) -> None:
    """Download a set into datasets/ (or $ANNSERVE_DATASETS), check it, and print its path."""
    from annserve.datasets import catalog

    typer.echo(catalog.fetch(name))
