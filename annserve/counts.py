"""The check of an argument that is a whole number."""

from numbers import Integral
from typing import Any

from annserve.errors import InvalidInputError, LimitError


def as_count(value: Any, name: str, most: int | None = None, least: int = 1) -> int:
    allowed = f"from {least} to {most:,}" if most else f"of {least} or more"
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InvalidInputError(f"{name} must be a whole number {allowed}, not {value!r:.40}", field=name)
    if most and int(value) > most:
        raise LimitError(f"{name} is past the limit of {most:,}", field=name)
    return int(value)
