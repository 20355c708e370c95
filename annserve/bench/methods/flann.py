"""FLANN's two trees, from OpenCV."""

from typing import ClassVar

import cv2

from annserve.bench.methods.base import Filter, Ladder, Params, Peer, Searcher, rising


class _Flann(Peer):
    has_dot = False
    algorithm: ClassVar[int]  # FLANN's number for it

    def build(self) -> None:
        cv2.setRNGSeed(self.task.seed)
        self._rows = self.adapted_rows()
        self._index = cv2.flann.Index(self._rows, {"algorithm": self.algorithm, **self.settings})

    def size(self) -> int:
        path = self.task.folder / "trees"
        self._index.save(str(path))
        return path.stat().st_size + self._rows.nbytes

    def ladders(self, k: int) -> list[Ladder]:
        return [[{"checks": checks} for checks in rising(max(k, 16), self.rows, 1.8)]]

    def searcher(self, k: int, params: Params, only: Filter | None = None) -> Searcher:
        search = self._index.knnSearch
        return Searcher(
            lambda queries: search(queries, k, params=params)[0],
            lambda query: search(query[None], k, params=params)[0][0],
        )


class KdForest(_Flann):
    algorithm = 1

    def default_settings(self) -> Params:
        return {"trees": 16}


class KmeansTree(_Flann):
    algorithm = 2

    def default_settings(self) -> Params:
        return {"branching": 32, "iterations": 7}
