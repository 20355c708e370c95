"""Locality-sensitive hashing: real hash tables, where faiss's IndexLSH would scan every code.

A table's key is the side that a vector lies on of a few random hyperplanes through the mean. A
query looks in its own bucket of each table and in those `flips` bits away. What it finds there is
ranked by all the tables' bits together, and the best `rerank` are measured exactly.
"""

import math

import faiss
import numpy as np
from numpy.typing import NDArray

from annserve.bench.methods.base import Filter, Ladder, Params, Peer, Searcher, Vectors, rising
from annserve.bench.methods.faiss_indexes import stored_size
from annserve.threads import spans


class Lsh(Peer):
    has_dot = False

    def default_settings(self) -> Params:
        return {"tables": 32, "bits": max(2, round(math.log2(self.rows)) - 2)}

    def build(self) -> None:
        tables, bits = self.settings["tables"], self.settings["bits"]
        self._rows, count = self.adapted_rows(), -(-tables * bits // 8) * 8
        # Hyperplanes at right angles tell more apart than independent ones.
        draws = np.random.default_rng(self.task.seed).normal(
            size=(-(-count // self.width), *[self.width] * 2)
        )
        self._planes = np.hstack(list(np.linalg.qr(draws).Q))[:, :count].astype(np.float32)
        self._mean = self._rows.mean(0, dtype=np.float64).astype(np.float32)
        self._tables = faiss.IndexBinaryMultiHash(count, tables, bits)
        self._tables.add(np.vstack([self._hash(self._rows[span]) for span in spans(self.rows, 8192)]))

    def _hash(self, vectors: Vectors) -> NDArray[np.uint8]:
        return np.packbits((vectors - self._mean) @ self._planes > 0, axis=1, bitorder="little")

    def size(self) -> int:
        return stored_size(self._tables, faiss.write_index_binary) + self._rows.nbytes + self._planes.nbytes

    def ladders(self, k: int) -> list[Ladder]:
        most = self.settings["tables"]
        return [
            [
                {"flips": flips, "tables": tables, "rerank": (k + 10) * (2 + tables * 3**flips // 4)}
                for tables in rising(max(1, most // share), most, 1.6)
            ]
            for flips, share in enumerate((4, 8, 4, 1))
        ]

    def searcher(self, k: int, params: Params, only: Filter | None = None) -> Searcher:
        faiss.omp_set_num_threads(1)
        self._tables.nhash, self._tables.nflip = params["tables"], min(params["flips"], self.settings["bits"])
        rerank, pointer, rows = params["rerank"], faiss.swig_ptr, faiss.swig_ptr(self._rows)

        def many(queries: Vectors) -> NDArray[np.int64]:
            found = self._tables.search(self._hash(queries), rerank)[1]
            lengths = np.full(found.shape, np.inf, np.float32)
            faiss.fvec_L2sqr_by_idx(
                pointer(lengths), pointer(queries), rows, pointer(found), self.width, len(queries), rerank
            )
            return np.take_along_axis(found, lengths.argsort(1)[:, :k], 1)

        return Searcher(many, lambda query: many(query[None])[0])
