"""The clique method's side of an engine: its router, and the jobs that it makes of a level."""

import math
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from annserve.index.aliases import Arrays
from annserve.index.engine import plans
from annserve.index.engine.coder import Anchors, Coder, RoundedRows
from annserve.index.engine.route import Route, row_cost
from annserve.index.engine.selection import Search, Selection
from annserve.index.engine.shelf import packed_blocks
from annserve.index.engine.space import PointSpace, Settings
from annserve.index.engine.workspace import new_scratch
from annserve.kernels.layout import (
    CENTRE_BLOCKS,
    LOG_ROUNDS,
    MEASURED,
    PARTS,
    ROUNDS,
    VOTERS,
    Job,
    Router,
    Scratch,
)
from annserve.kernels.search import search
from annserve.kernels.structs import Floats, Longs

_LANDMARKS = 128
_ORDERED_BYTES = 16 << 20  # of codes: fewer stay in cache whatever the order of the queries
# The allowance for noise where the calibration does not reach: rows far from the query, and rows that
# the codebook never saw.
_WARY_SIGMAS, _OVERFLOW_SIGMAS = 1.3, 3.0
_SPARSE = 0.3  # a filter that keeps less than this share seldom leaves the calibrated search enough voters
_LARGEST_WARY_POOL = 1000


class CliqueRoute(Route):
    def __init__(self, space: PointSpace, arrays: Arrays, settings: Settings) -> None:
        self._space, self._arrays = space, arrays
        self._shape = msgspec.convert(settings["shape"], plans.Shape)
        self._anchors = RoundedRows.load(arrays, "anchors")
        self.anchors, self.parts = len(self._anchors), len(arrays["heads"])
        subspaces, span, _ = arrays["codebook"].shape
        self._router = Router(
            anchors=self._anchors.packed(arrays["anchor_lifts"]),
            axes=RoundedRows.load(arrays, "axes").packed(),
            codebook=arrays["codebook"],
            subspaces=subspaces,
            span=span,
            noise=settings["noise"],
            centres=packed_blocks(arrays["centre_codes"], arrays["centre_heads"]),
            first_centres=np.searchsorted(arrays["centre_heads"][:, 0], np.arange(self.anchors + 1)).astype(
                np.uint32
            ),
            part_count=self.parts,
        )

    @cached_property
    def coder(self) -> Coder:
        return Coder(self._arrays)

    def new_scratch(self, pool: int) -> Scratch:
        router = self._router
        return new_scratch(
            self._space.width,
            len(router.anchors.norms),
            axes=len(router.axes.norms),
            parts=self.parts,
            centre_blocks=len(router.centres.heads),
            pool=pool,
        )

    def search(
        self, selection: Selection, k: int, level: float, miss: float, cost: float, memory: bool
    ) -> Search | None:
        """A filter thins out the voters, which more work makes up for while it keeps most rows nearby.

        Queries near which it keeps fewer go by the wary plan. That follows enough rows for a share
        `miss` of them to show.
        """
        plan_for, share = plans.remembering if memory else plans.by_centres, selection.share
        exact_cost = selection.count * row_cost(self._space)
        sparse = share < _SPARSE
        cost *= 3 * (share + 1e-9) ** -0.15 if sparse else 1 / share
        pool = min(max(k, min(math.ceil(0.6 / miss), _LARGEST_WARY_POOL)), selection.count)
        broader = msgspec.structs.replace(
            self._shape, breadth=self._shape.breadth * max(share, 0.05) ** -0.35
        )
        job = Job(
            space=self._space.packed,
            router=self._router,
            scope=selection.scope,
            k=k,
            plan=plan_for(self._shape, k, level / max(share, 0.5) ** 1.5),
            wary=plan_for(broader, pool, level, _WARY_SIGMAS),
            overflow=plan_for(self._shape, k, level, _OVERFLOW_SIGMAS),
            hidden_share=1.0 if selection.scattered else 0.0 if sparse else min(1.25 - share, 0.6),
            tolerance=int(1.5 + pool * miss),
            budget=int(exact_cost / self._block_cost),
        )
        return Search(search, job, k, pool, cost)

    @property
    def _block_cost(self) -> float:
        return 6 + 0.017 * self._router.centres.size

    def cost(self, work: Longs) -> float:
        blocks = (work[PARTS] + 0.8 * work[CENTRE_BLOCKS]) * self._block_cost
        return float(
            blocks + work[MEASURED] * 2 * row_cost(self._space) + 12 * work[VOTERS] + 300 * work[ROUNDS]
        )

    def order(self, queries: Floats) -> Longs:
        """Queries near one another go together, and find each other's parts in the cache."""
        if len(queries) < 2 * self.anchors or self._arrays["codes"].nbytes < _ORDERED_BYTES:
            return super().order(queries)
        return np.argsort(self._landmarks.nearest(queries).astype(np.uint8), kind="stable")

    @cached_property
    def _landmarks(self) -> Anchors:
        return Anchors(self._anchors[:: math.ceil(self.anchors / _LANDMARKS)], self._space)

    def rounds(self, scratch: Scratch) -> list[dict[str, Any]]:
        log = scratch.log.reshape(-1, 3)[: min(scratch.current("rounds"), LOG_ROUNDS)].tolist()
        return [
            {
                "cause": "woken" if woken else "fired",
                "parts": scratch.parts[start:stop].tolist(),
                "measured": measured - measured_before,
            }
            for (woken, stop, measured), (_, start, measured_before) in zip(
                log, [[0, 0, 0], *log], strict=False
            )
        ]
