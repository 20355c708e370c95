"""The ways to measure distance. Lower is nearer in all of them."""

from enum import StrEnum
from typing import NoReturn

from annserve.errors import InvalidInputError


class Metric(StrEnum):
    L2 = "l2"  # Euclidean, not squared
    COSINE = "cosine"  # 1 − cosine
    DOT = "dot"  # minus the dot product

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise InvalidInputError(f"unknown metric {value!r}; use l2, cosine or dot", field="metric")
