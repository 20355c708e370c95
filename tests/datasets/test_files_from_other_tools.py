from pathlib import Path

import numpy as np
import pytest

from annserve import AnnserveError, datasets

SAMPLES = Path(__file__).parents[3] / "shared" / "samples"
pytestmark = pytest.mark.skipif(
    not SAMPLES.is_dir(), reason="other tools' files are not in ../shared/samples"
)


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("siftsmall_base.fvecs", (10_000, 128), "f4"),
        ("siftsmall_learn_256pts.fbin", (256, 128), "f4"),
        ("test.bvecs", (1000, 128), "u1"),
        ("embeddings.npz", (1067, 384), "f4"),
        ("no_attrs.hdf5", (600, 16), "f4"),
        ("test_vectors_1000x128.json", (1000, 128), "f4"),
        ("test_queries_100x128.csv", (100, 128), "f4"),
        ("create_final_entities.parquet", (217, 1536), "f4"),
    ],
)
def test_each_file_has_its_known_shape(name, shape, dtype):
    data = datasets.read(SAMPLES / name)
    assert (data.vectors.shape, data.vectors.dtype, data.metric) == (shape, dtype, "l2")


def test_text_values_equal_numpys():
    path = SAMPLES / "test_queries_100x128.csv"
    np.testing.assert_array_equal(datasets.read_queries(path), np.loadtxt(path, np.float32, delimiter=","))


def test_siftsmall_agrees_with_its_published_truth():
    base = datasets.read(SAMPLES / "siftsmall_base.fvecs").vectors
    queries = datasets.read_queries(SAMPLES / "siftsmall_query.fvecs")
    truth = datasets.read_truth(SAMPLES / "siftsmall_groundtruth.ivecs")
    for query, rows in zip(queries, truth, strict=True):
        distances = ((base - query) ** 2).sum(axis=1)
        assert distances[rows].tolist() == np.sort(distances)[:100].tolist()


def test_decoy_columns_become_metadata():
    data = datasets.read(SAMPLES / "create_final_entities.parquet")
    first = datasets.records(data.metadata[:1])[0]
    assert data.ids[0].as_py() == "b45241d70f0e43fca764df95b2b81f77"
    assert (first["name"], first["graph_embedding"], len(first["text_unit_ids"])) == ("ALEX MERCER", None, 10)


def test_a_file_with_no_vectors_says_what_it_holds():
    with pytest.raises(AnnserveError, match=r"no_vectors\.hdf5.*neighbors_filter_1 \(100, 600\)"):
        datasets.read(SAMPLES / "no_vectors.hdf5")
