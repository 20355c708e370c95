"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from annserve.errors import InvalidInputError

IndexPath = Annotated[Path, typer.Argument(metavar="INDEX", help="An index's folder.")]
DiscardWrites = Annotated[
    bool, typer.Option("--discard-writes", help="Replace an index even if it has taken writes.")
]


def parsed_filter(filter: str | None) -> Any:
    import msgspec

    try:
        return None if filter is None else msgspec.json.decode(filter)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(
            f"""--filter is not JSON ({error}); quote it like this: '{{"colour": "red"}}'"""
        ) from None
