"""SymphonyQG, from its authors' rabitqlib."""

import rabitqlib

from annserve.bench.methods.base import Filter, Ladder, Params, Peer, Searcher, rising
from annserve.metric import Metric


class SymphonyQg(Peer):
    min_dim = 64

    def default_settings(self) -> Params:
        return {"max_degree": 32, "nbits": 32, "ef_construction": 200}

    def build(self) -> None:
        self._index = rabitqlib.SymqgIndex(
            self.width,
            metric="ip" if self.task.metric is Metric.DOT else "l2",
            seed=self.task.seed,
            **self.settings,
        )
        self._index.add(self.adapted_rows(), num_threads=self.task.threads)

    def size(self) -> int:
        path = self.task.folder / "graph"
        self._index.save(path)
        return path.stat().st_size

    def ladders(self, k: int) -> list[Ladder]:
        return [[{"ef_search": breadth} for breadth in rising(k, self.rows)]]

    def searcher(self, k: int, params: Params, only: Filter | None = None) -> Searcher:
        search, breadth = self._index.search, params["ef_search"]
        return Searcher(
            lambda queries: search(queries, k, breadth, num_threads=1)[0],
            lambda query: search(query[None], k, breadth, num_threads=1)[0][0],
        )
