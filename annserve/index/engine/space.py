"""The space of *points*, in which every metric is a squared Euclidean distance of about unit size.

    l2      point = (x − centre) · gain
    cosine  the same, of x at unit length
    dot     the same, of x / reach, with the query at unit length. The row also gets a *lift* of
            1 − |x / reach|², so that |query − point|² + lift = 2 − 2 query · x / reach.

Points are centred and scaled in float64, so data far from the origin or of extreme size loses nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from annserve.index.aliases import Arrays
from annserve.kernels.layout import COSINE, DOT, HORIZON, L2, Space
from annserve.kernels.structs import Doubles, Floats
from annserve.metric import Metric

Settings: TypeAlias = Mapping[str, Any]

_KERNEL_METRICS = {Metric.L2: L2, Metric.COSINE: COSINE, Metric.DOT: DOT}


def padded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def squares(rows: NDArray[Any]) -> NDArray[Any]:
    """Each row's squared length."""
    return products(rows, rows)


def products(x: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.einsum("ij,ij->i", x, y))


@dataclass(frozen=True)
class PointSpace:
    metric: Metric
    dim: int
    centre: Doubles  # padded to `width`, as is the next
    byte_origin: Doubles  # every built vector is this plus int8; empty if not
    gain: float
    reach: float

    @classmethod
    def load(cls, arrays: Arrays, settings: Settings) -> Self:
        metric, dim = Metric(settings["metric"]), settings["dim"]
        return cls(metric, dim, arrays["centre"], arrays["byte_origin"], settings["gain"], settings["reach"])

    @classmethod
    def identity(cls, dim: int) -> Self:
        """The space in which vectors are their own points."""
        return cls(Metric.L2, dim, np.zeros(padded(dim, 64)), np.zeros(0), gain=1.0, reach=1.0)

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"centre": self.centre, "byte_origin": self.byte_origin}

    @property
    def settings(self) -> dict[str, Any]:
        return {"metric": self.metric.value, "dim": self.dim, "gain": self.gain, "reach": self.reach}

    @property
    def width(self) -> int:
        return padded(self.dim, 64)

    @property
    def lossless(self) -> bool:
        """Whether the built rows' sketches are their true vectors, which then are not stored again."""
        return self.metric is Metric.L2 and len(self.byte_origin) > 0

    @property
    def sketch_origin(self) -> Doubles:
        return self.byte_origin if self.lossless else self.centre

    @cached_property
    def packed(self) -> Space:
        return Space(
            metric=_KERNEL_METRICS[self.metric],
            dim=self.dim,
            width=self.width,
            gain=self.gain,
            centre=self.centre,
            sketch_origin=self.sketch_origin,
        )

    def points(self, vectors: NDArray[Any]) -> tuple[Floats, Floats]:
        """Rows as points, padded with zeros to `width`, and their lifts."""
        x, lifts = vectors.astype(np.float64), np.zeros(len(vectors))
        if self.metric is Metric.COSINE:
            x /= np.sqrt(squares(x))[:, None]
        elif self.metric is Metric.DOT:
            x /= self.reach
            lifts = np.maximum((1 - squares(x)) * self.gain**2, -(HORIZON**2))
        x -= self.centre[: self.dim]
        gains = np.minimum(self.gain, HORIZON / np.maximum(np.sqrt(squares(x)), 1e-200))
        points = np.zeros((len(x), self.width), np.float32)
        np.multiply(x, gains[:, None], out=points[:, : self.dim], casting="same_kind")
        return points, lifts.astype(np.float32)

    def lifted_norms(self, points: Floats) -> Doubles:
        """|point|² + lift under dot product, without the two squares, which cancel for a long row."""
        centre = self.centre * self.gain
        return np.asarray(self.gain**2 - centre @ centre - 2 * np.einsum("ij,j->i", points, centre))
