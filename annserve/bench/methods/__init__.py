"""The contestants. A method's library is imported only in the process that runs it."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from annserve.bench.methods.base import Method


class Entry(NamedTuple):
    where: str  # module:class, in this package
    package: str  # the distribution whose code is measured
    summary: str

    def load(self) -> "type[Method]":
        method: type[Method] = resolve_name(f"{__name__}.{self.where}")
        return method


METHODS = {
    "clique": Entry("own:Clique", "annserve", "a clique memory chooses the parts to scan"),
    "centres": Entry("own:Centres", "annserve", "the clique index with its memory off"),
    "hybrid": Entry(
        "own:Hybrid", "annserve", "the 2018 paper's method, reconstructed: a dense memory a part"
    ),
    "exact": Entry("own:Exact", "annserve", "a scan of every row"),
    "kd-tree": Entry("flann:KdForest", "opencv-python-headless", "FLANN's randomised kd-tree forest"),
    "kmeans-tree": Entry("flann:KmeansTree", "opencv-python-headless", "FLANN's k-means tree"),
    "ann": Entry("ann:BoundedKdTree", "scipy", "SciPy's kd-tree with an error bound, standing in for ANN"),
    "lsh": Entry("lsh:Lsh", "faiss-cpu", "multi-probe hash tables on random hyperplanes, reranked exactly"),
    "faiss-pq": Entry("faiss_indexes:Pq", "faiss-cpu", "a fast scan of all product codes, reranked exactly"),
    "faiss-ivfpq": Entry("faiss_indexes:IvfPq", "faiss-cpu", "inverted lists, fast scan, reranked exactly"),
    "faiss-hnsw": Entry("faiss_indexes:Hnsw", "faiss-cpu", "a layered graph over the full vectors"),
    "scann": Entry("scann_tree:Scann", "scann", "ScaNN: a tree, asymmetric hashing, reranked exactly"),
    "symphonyqg": Entry("symphonyqg:SymphonyQg", "rabitqlib", "SymphonyQG: a graph with RaBitQ codes"),
}
OWN = tuple(name for name, entry in METHODS.items() if entry.package == "annserve")
DEFAULTS = ("clique", "centres", "hybrid", "exact", "kd-tree", "lsh", "faiss-hnsw")
