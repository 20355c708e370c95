"""ScaNN: partitions, asymmetric hashing of two dimensions a block, and an exact reordering."""

import math

import scann

from annserve.bench.methods.base import Filter, Ladder, Params, Peer, Searcher, rerank_counts, rising
from annserve.metric import Metric


class Scann(Peer):
    def default_settings(self) -> Params:
        return {"leaves": math.isqrt(self.rows), "dimensions_per_block": 2}

    def build(self) -> None:
        metric = self.task.metric
        measure = "squared_l2" if metric is Metric.L2 else "dot_product"
        # The usual anisotropic threshold is for rows of length 1.
        threshold = 0.2 if metric is Metric.COSINE else math.nan
        self._index = (
            scann.scann_ops_pybind.builder(self.adapted_rows(), 10, measure)
            .tree(
                self.settings["leaves"],
                1,
                training_sample_size=250_000,
                spherical=metric is Metric.COSINE,
                quantize_centroids=True,
            )
            .score_ah(self.settings["dimensions_per_block"], anisotropic_quantization_threshold=threshold)
            .reorder(100)
            .set_n_training_threads(self.task.threads)
            .build()
        )

    def size(self) -> int:
        self._index.serialize(str(self.task.folder))
        return sum(file.stat().st_size for file in self.task.folder.iterdir())

    def ladders(self, k: int) -> list[Ladder]:
        leaves = rising(1, self.settings["leaves"], 1.6)
        return [[{"leaves_to_search": n, "reorder": count} for n in leaves] for count in rerank_counts(k)]

    def searcher(self, k: int, params: Params, only: Filter | None = None) -> Searcher:
        index, reorder, leaves = self._index, params["reorder"], params["leaves_to_search"]
        return Searcher(
            lambda queries: index.search_batched(queries, k, reorder, leaves)[0],
            lambda query: index.search(query, k, reorder, leaves)[0],
        )
