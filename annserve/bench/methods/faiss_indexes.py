"""faiss's product codes, inverted lists and graph."""

import math
from abc import abstractmethod
from typing import Any

import faiss
import numpy as np

from annserve.bench.methods.base import Filter, Ladder, Params, Peer, Searcher, Vectors, rerank_counts, rising
from annserve.metric import Metric
from annserve.threads import spans

_BATCH = 512  # queries a call: the fast scan is a quarter slower with thousands at once


def stored_size(index: Any, write: Any = faiss.write_index) -> int:
    sizes: list[int] = []

    def count(chunk: bytes) -> int:
        sizes.append(len(chunk))
        return len(chunk)

    write(index, faiss.PyCallbackIOWriter(count))
    return sum(sizes)


class _Faiss(Peer):
    @abstractmethod
    def _parameters(self, params: Params, selector: Any) -> Any:
        """`params` as faiss takes them."""

    def _empty(self) -> Any:
        metric = faiss.METRIC_INNER_PRODUCT if self.task.metric is Metric.DOT else faiss.METRIC_L2
        return faiss.index_factory(self.width, self.settings["factory"], metric)

    def build(self) -> None:
        faiss.omp_set_num_threads(self.task.threads)
        rows, self._index = self.adapted_rows(), self._empty()
        count = min(self.rows, max(100_000, 128 * math.isqrt(self.rows)))
        self._index.train(rows[np.random.default_rng(self.task.seed).choice(self.rows, count, replace=False)])
        self._index.add(rows)

    def size(self) -> int:
        return stored_size(self._index)

    def searcher(self, k: int, params: Params, only: Filter | None = None) -> Searcher:
        faiss.omp_set_num_threads(1)
        # faiss keeps only a pointer to the selector.
        self._selector = only and faiss.IDSelectorBitmap(np.packbits(only.allowed, bitorder="little"))
        search, parameters = self._index.search, self._parameters(params, self._selector)

        def many(queries: Vectors) -> Any:
            batches = spans(len(queries), _BATCH)
            return np.vstack([search(queries[span], k, params=parameters)[1] for span in batches])

        return Searcher(many, lambda query: search(query[None], k, params=parameters)[1][0])


class Pq(_Faiss):
    dim_step = 2

    def default_settings(self) -> Params:
        return {"factory": f"PQ{self.width // 2}x4fs,RFlat"}

    def ladders(self, k: int) -> list[Ladder]:
        return [[{"k_factor": factor} for factor in rising(1, self.rows / k, 2)]]

    def _parameters(self, params: Params, selector: Any) -> Any:
        return faiss.IndexRefineSearchParameters(k_factor=params["k_factor"])


class IvfPq(_Faiss):
    can_filter = True
    dim_step = 4

    def default_settings(self) -> Params:
        lists = max(1, min(2 ** round(math.log2(2 * math.sqrt(self.rows))), self.rows // 39))
        codes = self.width // (2 if self.width <= 256 else 4)
        return {"factory": f"IVF{lists},PQ{codes}x4fs,RFlat"}

    def ladders(self, k: int) -> list[Ladder]:
        probes = rising(1, faiss.extract_index_ivf(self._index).nlist, 1.6)
        return [[{"nprobe": n, "k_factor": -(-count // k)} for n in probes] for count in rerank_counts(k)]

    def _parameters(self, params: Params, selector: Any) -> Any:
        self._lists = faiss.SearchParametersIVF(nprobe=params["nprobe"], sel=selector)
        return faiss.IndexRefineSearchParameters(k_factor=params["k_factor"], base_index_params=self._lists)


class Hnsw(_Faiss):
    can_filter = True

    def default_settings(self) -> Params:
        return {"factory": "HNSW16", "efConstruction": 200}

    def _empty(self) -> Any:
        index = super()._empty()
        index.hnsw.efConstruction = self.settings["efConstruction"]
        return index

    def ladders(self, k: int) -> list[Ladder]:
        return [[{"efSearch": breadth} for breadth in rising(max(2, k // 2), self.rows)]]

    def _parameters(self, params: Params, selector: Any) -> Any:
        return faiss.SearchParametersHNSW(efSearch=params["efSearch"], sel=selector)
