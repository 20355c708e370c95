"""A kd-tree with an error bound ε. SciPy's stands in for Arya and Mount's ANN library."""

import pickle

from scipy.spatial import cKDTree

from annserve.bench.methods.base import Filter, Ladder, Params, Peer, Searcher


class BoundedKdTree(Peer):
    has_dot = False

    def default_settings(self) -> Params:
        return {"leafsize": 16, "balanced_tree": False}  # the sliding midpoint rule

    def build(self) -> None:
        self._tree = cKDTree(self.adapted_rows(), **self.settings)

    def size(self) -> int:
        arrays: list[pickle.PickleBuffer] = []  # counted without being copied
        rest = pickle.dumps(self._tree, protocol=5, buffer_callback=arrays.append)
        return len(rest) + sum(array.raw().nbytes for array in arrays)

    def ladders(self, k: int) -> list[Ladder]:
        return [[{"eps": eps} for eps in (24, 16, 12, 9, 7, 5.5, 4.5, 3.7, 3, 2.5, 2, 1.6, 1.2, 0.8, 0.4, 0)]]

    def searcher(self, k: int, params: Params, only: Filter | None = None) -> Searcher:
        search, ranks, eps = self._tree.query, list(range(1, k + 1)), params["eps"]
        return Searcher(
            lambda queries: search(queries, ranks, eps)[1], lambda query: search(query, ranks, eps)[1]
        )
