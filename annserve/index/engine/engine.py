"""One trained set of rows, plus those added since: choose a search, run it, and fall back on an exact one."""

import copy
from typing import Any, Self

import msgspec
import numpy as np

from annserve.errors import InvalidInputError
from annserve.index.aliases import Arrays, Mask
from annserve.index.engine.calibration import Calibration
from annserve.index.engine.clique import CliqueRoute
from annserve.index.engine.hybrid import HybridRoute
from annserve.index.engine.overflow import Overflow
from annserve.index.engine.route import Route, row_cost
from annserve.index.engine.selection import Search, Selection
from annserve.index.engine.shelf import SlotArrays
from annserve.index.engine.space import PointSpace, Settings
from annserve.index.engine.workspace import LARGEST_POOL, USUAL_POOL
from annserve.kernels.exact import ExactJob, search_exactly
from annserve.kernels.layout import GROUP, Scratch
from annserve.kernels.structs import Doubles, Floats, Longs
from annserve.threads import spans, spread, usable_cpus
from annserve.vectors import check_rows

ROUTES: dict[str, type[Route]] = {"clique": CliqueRoute, "hybrid": HybridRoute, "exact": Route}

_THE_ONLY_QUERY = np.zeros(1, np.int64)
_KEPT_SEARCHES = 256
_THREAD_COST = 5e5  # of starting a thread, in the rough nanoseconds of all costs
_LONGEST_CALL = 5e7  # Ctrl-C is heard between kernel calls


class Engine:
    """Immutable, and safe to share between threads."""

    def __init__(self, arrays: Arrays, settings: Settings) -> None:
        space = PointSpace.load(arrays, settings)
        self.metric, self.dim, self.rows = space.metric, space.dim, len(arrays["rows"])
        self.route = ROUTES[settings["route"]](space, arrays, settings)
        self._space, self._settings = space, settings
        self._calibration = msgspec.convert(settings["calibration"], Calibration | None, str_keys=True)
        self._built = SlotArrays(
            space, *(arrays[name] for name in ("records", "vectors", "rows", "codes", "heads"))
        )
        self._added = Overflow(space, self.rows, self.route.anchors, arrays["codes"].shape[1])
        self._everything = self.select(None)
        self._idle: tuple[list[Scratch], list[Scratch]] = [], []  # of the usual size, and of the largest

    def search(
        self,
        queries: Floats,
        k: int,
        recall: float | None = None,
        effort: float | None = None,
        exact: bool = False,
        selection: Selection | None = None,
        threads: int | None = None,
        memory: bool = True,
    ) -> tuple[Longs, Doubles]:
        """Rows and distances, nearest first and ties by row: (m,) for a (dim,) query, (n, m) for (n, dim)."""
        selection = selection or self._everything
        asked = k, recall, effort, exact, memory
        search = selection.searches.get(asked) or self._choose(selection, *asked)
        if not queries.flags.carray:
            queries = queries.copy()  # a read-only array would compile the kernels again
        if queries.ndim == 1 and search.k:
            rows, distances = np.empty(search.k, np.int64), np.empty(search.k)
            left = self._run(search, queries, _THE_ONLY_QUERY, rows, distances)
        else:
            shape = (*queries.shape[:-1], search.k)
            rows, distances = np.empty(shape, np.int64), np.empty(shape)
            order = (
                self.route.order(queries) if search.kernel is not search_exactly else np.arange(len(queries))
            )
            left = self._run_all(search, queries, order, rows, distances, threads) if search.k else 1
        if left:
            self._finish(selection, queries, rows, distances, threads)
        return rows, distances

    def _finish(
        self, selection: Selection, queries: Floats, rows: Longs, distances: Doubles, threads: int | None
    ) -> None:
        """Refuse a query that is invalid, and answer exactly those that the route gave up on."""
        check_rows(
            np.atleast_2d(queries),
            self.metric,
            "query {}".format if queries.ndim == 2 else lambda _: "the query",
        )
        if k := rows.shape[-1]:
            left = np.flatnonzero(rows.ravel()[::k] < 0)
            self._run_all(self._exactly(selection, k), queries, left, rows, distances, threads)

    def _run_all(
        self,
        search: Search,
        queries: Floats,
        order: Longs,
        rows: Longs,
        distances: Doubles,
        threads: int | None,
    ) -> int:
        cost, flat = len(order) * search.cost, (queries.ravel(), rows.ravel(), distances.ravel())
        threads = 1 if cost < 2 * _THREAD_COST else min(threads or usable_cpus(), int(cost / _THREAD_COST))
        pieces = max(cost / _LONGEST_CALL, 1 if threads == 1 else 4 * threads)
        size = max(1, min(GROUP, len(order) // threads), int(-(-len(order) // pieces)))
        return sum(
            spread(
                lambda span: self._run(search, flat[0], order[span], *flat[1:]),
                spans(len(order), size),
                threads,
            )
        )

    def _run(self, search: Search, queries: Floats, numbers: Longs, rows: Longs, distances: Doubles) -> int:
        scratch = self._borrow(search)
        left = search.kernel(search.job.address, scratch.address, queries, numbers, rows, distances)
        self._idle[search.pool > USUAL_POOL].append(scratch)
        return left

    def _borrow(self, search: Search) -> Scratch:
        try:
            return self._idle[search.pool > USUAL_POOL].pop()
        except IndexError:
            return self.route.new_scratch(USUAL_POOL if search.pool <= USUAL_POOL else LARGEST_POOL)

    def _choose(
        self,
        selection: Selection,
        k: int,
        recall: float | None,
        effort: float | None,
        exact: bool,
        memory: bool,
    ) -> Search:
        if recall is not None and not memory:
            raise InvalidInputError(
                "recall was measured with the memory on; give effort instead", field="recall"
            )
        found, level = min(k, selection.count), None if exact else self._level(k, recall, effort)
        search = None
        if level is not None and found:
            miss = (1 - (recall or self._settings["target_recall"])) / (effort or 1) + 1e-9
            cost = self._calibration.cost(k, level) if self._calibration else 2e3 * k**0.5
            search = self.route.search(selection, found, level, min(miss, 0.5), cost, memory)
        exactly = self._exactly(selection, found)
        # The build measures the route itself: an exact search in its place would record a false recall.
        if search is None or (self._calibration and search.cost > exactly.cost):
            search = exactly
        if len(selection.searches) >= _KEPT_SEARCHES:
            selection.searches.clear()
        selection.searches[k, recall, effort, exact, memory] = search
        return search

    def _level(self, k: int, recall: float | None, effort: float | None) -> float | None:
        """None stands for an exact search: a recall that was not measured cannot be promised otherwise."""
        calibration, target = self._calibration, self._settings["target_recall"]
        if calibration is None:
            return effort  # as the build asks, before there is a curve
        level = calibration.level(k, recall or target)
        if effort is None or (level is None and effort >= 1):
            return level
        return max(calibration.default_level(k, target) * effort, 1e-6)

    def _exactly(self, selection: Selection, k: int) -> Search:
        job = ExactJob(space=self._space.packed, scope=selection.scope, k=k)
        return Search(search_exactly, job, k, k, 1e3 + selection.count * row_cost(self._space))

    def select(self, mask: Mask | None, *, scattered: bool = False) -> Selection:
        """Prepare one flag a row for any number of searches of this engine."""
        return Selection(self._built, self._added, self.route.anchors, mask, scattered=scattered)

    def extended(self, vectors: Floats) -> Self:
        """An engine that also holds `vectors`, as the next rows. This one stays as it is."""
        other = copy.copy(self)
        other._added = self._added.extended(vectors, self.route.coder)
        other.rows += len(vectors)
        other._everything = other.select(None)
        return other

    def vectors(self, rows: Longs) -> Floats:
        if not len(self._added):
            return self._built.read(self._built.slots[rows])
        found, built = np.empty((len(rows), self.dim), np.float32), len(self._built.rows)
        is_built = rows < built
        found[is_built] = self._built.read(self._built.slots[rows[is_built]])
        found[~is_built] = self._added.stored.read(self._added.slots[rows[~is_built] - built])
        return found

    def explain(
        self,
        query: Floats,
        k: int,
        recall: float | None = None,
        effort: float | None = None,
        selection: Selection | None = None,
        memory: bool = True,
    ) -> dict[str, Any]:
        """The built parts that a search opens, round by round. An exact search has no rounds."""
        selection = selection or self._everything
        asked = k, recall, effort, False, memory
        search = selection.searches.get(asked) or self._choose(selection, *asked)
        account = {"parts": self.route.parts, "measured": selection.count, "rounds": []}
        if search.kernel is not search_exactly:
            scratch, answer = self._borrow(search), (np.empty(search.k, np.int64), np.empty(search.k))
            if not search.kernel(search.job.address, scratch.address, query.copy(), _THE_ONLY_QUERY, *answer):
                rounds = self.route.rounds(scratch)
                parts = sum(len(one["parts"]) for one in rounds)
                account = {"parts": parts, "measured": scratch.current("measured"), "rounds": rounds}
            self._idle[search.pool > USUAL_POOL].append(scratch)
        return account

    def work_done(self) -> float:
        """The cost of all approximate searches so far. Unlike their time, it is the same in every run."""
        return sum(self.route.cost(scratch.work) for idle in self._idle for scratch in idle)

    def describe(self) -> dict[str, Any]:
        target = self._settings["target_recall"]
        return {
            "method": self._settings["method"],
            "target_recall": target,
            "anchors": self.route.anchors,
            "parts": self.route.parts,
            "calibration": self._calibration.describe(target) if self._calibration else None,
        }
