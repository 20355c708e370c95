"""The hybrid method's side of an engine: how many parts and anchors a level of work opens."""

import math
from typing import Any

import numpy as np

from annserve.alignment import aligned
from annserve.index.aliases import Arrays
from annserve.index.engine.route import Route, row_cost
from annserve.index.engine.selection import Search, Selection
from annserve.index.engine.space import PointSpace, Settings
from annserve.index.engine.workspace import LARGEST_POOL
from annserve.kernels.hybrid import BATCH, MEMORIES, NEURONS, HybridJob, HybridScratch, search_hybrid
from annserve.kernels.layout import MEASURED, Scratch
from annserve.kernels.structs import Longs

_LEAST_SHARE = 0.4  # of the rows: a filter that keeps fewer gets an exact search of its matches


class HybridRoute(Route):
    parts = MEMORIES

    def __init__(self, space: PointSpace, arrays: Arrays, settings: Settings) -> None:
        self._space, self._arrays = space, arrays
        self.anchors = len(arrays["first_slots"]) - 1

    def new_scratch(self, pool: int) -> Scratch:
        common, anchors = super().new_scratch(pool), self.anchors + 64  # vector stores run past the end
        scratch = HybridScratch(
            **vars(common),
            cue=aligned(NEURONS, np.float32),
            misfits=aligned(MEMORIES, np.float32),
            chosen_parts=aligned(MEMORIES, np.uint32),
            seen_anchors=aligned(anchors, np.uint32),
            anchor_distances=aligned(anchors, np.float32),
            anchor_masks=aligned(anchors, np.uint32),
            nearest_anchors=aligned(anchors + 64, np.uint32),
            batch=aligned(BATCH, np.uint32),
            batch_distances=aligned(BATCH, np.float32),
        )
        scratch.keep(common)
        return scratch

    def search(
        self, selection: Selection, k: int, level: float, miss: float, cost: float, memory: bool
    ) -> Search | None:
        """Under a filter the hits lie farther out, so the search is wider.

        A query goes to an exact search if the filter hides too many of its nearest rows even for that.
        """
        share, arrays = selection.share, self._arrays
        wider = 1 + 6 * (1 - share)
        if share < _LEAST_SHARE:
            return None
        needed = 3 * k / share / len(arrays["rows"])  # the share of all rows that surely fills k places
        anchors = max(32 * level * wider, needed * self.anchors)
        hidden = min(2 * k + 2, LARGEST_POOL) if share < 1 else 0
        job = HybridJob(
            space=self._space.packed,
            scope=selection.scope,
            k=k,
            **{name: arrays[name] for name in ("axes", "weights", "first_anchors", "first_slots")},
            parts=math.ceil(min(max(0.45 * anchors**0.7, needed * MEMORIES), MEMORIES)),
            anchors=math.ceil(min(anchors, self.anchors)),
            too_many_hidden=hidden,
        )
        return Search(search_hybrid, job, k, max(k, hidden), cost * wider)

    def cost(self, work: Longs) -> float:
        return float(work[MEASURED] * 1.5 * row_cost(self._space))

    def rounds(self, scratch: Scratch) -> list[dict[str, Any]]:
        assert isinstance(scratch, HybridScratch)
        parts = scratch.chosen_parts[: scratch.current("opened")].tolist()
        return [{"cause": "woken", "parts": parts, "measured": scratch.current("measured")}]
