import itertools
import pickle
import subprocess
import sys

import msgspec
import numpy as np
import pyarrow as pa
import pytest
import xxhash

import annserve
from annserve.build import shard
from annserve.errors import ConflictError, InvalidInputError, NotFoundError
from annserve.results import Hits, hit_lists
from tests.index.support import contents, points


def python(code):
    subprocess.run([sys.executable, "-c", code], check=True)


def test_importing_is_light_and_build_stays_the_function():
    python(
        "import sys, annserve, annserve.cli\n"
        "assert not {'numpy', 'numba', 'faiss', 'pyarrow'} & set(sys.modules)\n"
        "import annserve.build.job\n"
        "assert annserve.build is annserve.api.build"
    )


def test_searching_loads_no_library_that_only_building_needs(tmp_path):
    annserve.build(points(3), tmp_path, ids=list("abc"), metadata=[{"a": 1}] * 3)
    python(
        f"import sys, annserve\nindex = annserve.open({str(tmp_path)!r})\n"
        "assert index.search([0, 0, 0, 0], filter={'a': 1}).metadata == [{'a': 1}] * 3\n"
        "assert not {'faiss', 'h5py', 'pyarrow'} & set(sys.modules)"
    )


@pytest.mark.parametrize(("rows", "dim"), [(0, 3), (1, 1), (2, 97), (33, 1009), (255, 3)])
def test_tiny_sets_are_searched_exactly(tmp_path, rows, dim):
    vectors, query = points(rows, dim), points(1, dim, seed=1)[0]
    distances = np.linalg.norm(vectors.astype(float) - query, axis=1)
    hits = annserve.build(vectors, tmp_path).search(query, k=500)
    assert hits.ids.tolist() == np.argsort(distances).tolist()
    assert hits.distances == pytest.approx(np.sort(distances))


FORMS = {
    "float64": lambda x: x.astype(np.float64),
    "float16": lambda x: x.astype(np.float16),
    "Fortran order": np.asfortranarray,
    "big-endian": lambda x: x.astype(">f4"),
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "list": lambda x: x.tolist(),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_array_gives_the_same_hits_and_is_left_alone(tmp_path, form):
    plain = points(40).astype(np.float16).astype(np.float32)
    expected = annserve.build(plain, tmp_path / "plain", metric="cosine").search(plain)
    given = FORMS[form](plain)
    index = annserve.build(given[:30], tmp_path / "other", metric="cosine")
    index.upsert(range(30, 40), given[30:])
    assert np.array_equal(index.search(given).ids, expected.ids)
    assert np.array_equal(index.search(given[3]).distances, expected.distances[3])
    assert np.array_equal(given, plain)


@pytest.mark.parametrize(("count", "warned"), [(72, True), (73, False)])
def test_too_few_queries_to_prove_the_recall_get_a_warning(tmp_path, caplog, count, warned):
    vectors = points(3000, 8)
    index = annserve.build(vectors, tmp_path, queries=vectors[:count])
    assert ("72 queries are too few to prove a recall of 0.95" in caplog.text) == warned
    assert (index.info()["calibration"]["curves"]["1"][-1]["low"] < 0.95) == warned


@pytest.mark.parametrize("built", [0, 5])
@pytest.mark.parametrize("labelled", [False, True])
def test_an_export_joins_built_and_pending_items(tmp_path, built, labelled):
    metadata = [{"n": n} for n in range(built)] if labelled else None
    ids = [f"é{n}" for n in range(built)]
    if built:
        index = annserve.build(points(built, 2), tmp_path / "a", ids=ids, metadata=metadata)
    else:
        index = annserve.create(tmp_path / "a", 2)
    index.upsert(["é1", "new", ""], points(3, 2, seed=1), [{"n": "ü"}, None, {"m": [1.0]}])
    index.delete(["é2"])
    assert index.export(tmp_path / "a.parquet") == len(index)
    assert contents(annserve.build(tmp_path / "a.parquet", tmp_path / "b")) == contents(index)


def test_a_batch_of_no_queries_gives_no_hits(tmp_path):
    hits = annserve.build(points(5), tmp_path).search(np.empty((0, 4), np.float32), 3)
    assert (hits.ids.shape, hits.metadata, hit_lists(hits)) == ((0, 3), [], [])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"source": [[1, 2], [3, np.nan]]}, "row 1"),
        ({"source": [[1, 2], [0, 0]], "metric": "cosine"}, "row 1"),
        ({"ids": ["a", "a"]}, "row 0 and row 1"),
        ({"ids": ["a"]}, "ids"),
        ({"metadata": [{}]}, "metadata"),
        ({"metric": "hamming"}, "unknown metric"),
        ({"method": "magic"}, "magic"),
        ({"target_recall": 95}, "target_recall"),
        ({"threads": 0}, "threads"),
        ({"seed": -1}, "seed"),
        ({"queries": [[1, 2, 3]]}, "the queries: expected 2 values, got 3"),
        ({"source": "vectors.npy", "ids": [1, 2]}, "id_column"),
        ({"path": ""}, "path"),
    ],
    ids=str,
)
def test_bad_input_is_named_and_leaves_no_index(tmp_path, options, cause):
    with pytest.raises(InvalidInputError, match=cause):
        annserve.build(**{"source": [[1, 2], [3, 4]], "path": tmp_path / "index"} | options)
    assert not list(tmp_path.iterdir())


def test_an_interrupted_rebuild_leaves_the_old_index(tmp_path, monkeypatch):
    annserve.build(points(3), tmp_path)
    before = sorted(tmp_path.rglob("*"))

    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(shard, "train", interrupt)
    with pytest.raises(KeyboardInterrupt):
        annserve.build(points(5), tmp_path)
    assert sorted(tmp_path.rglob("*")) == before


def test_what_is_not_an_index_is_never_replaced_or_dropped(tmp_path):
    file = tmp_path / "thesis.txt"
    file.write_text("years of work")
    for path in (tmp_path, file):
        with pytest.raises(ConflictError):
            annserve.build(points(3), path, discard_writes=True)
        with pytest.raises(ConflictError):
            annserve.create(path, 4)
        for call in (annserve.open, annserve.drop):
            with pytest.raises(NotFoundError, match="no index"):
                call(path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["years of work"]


def test_two_arrays_built_without_a_path_do_not_replace_each_other(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = annserve.build(points(3)), annserve.build(points(5))
    assert [(index.name, len(index)) for index in (first, second)] == [("vectors", 3), ("vectors-2", 5)]


def test_create_refuses_an_existing_index(tmp_path):
    annserve.create(tmp_path, 4)
    with pytest.raises(ConflictError, match="already exists"):
        annserve.create(tmp_path, 8)
    assert annserve.open(tmp_path).dim == 4


def test_string_ids_that_share_a_hash_stay_apart(tmp_path):
    first = {}
    for id in map(str, itertools.count()):
        if (twin := first.setdefault(xxhash.xxh3_64_intdigest(id.encode()) >> 32, id)) != id:
            break
    assert annserve.build(points(1), tmp_path, ids=[twin]).get([id]) == []
    index = annserve.build([[1], [2]], tmp_path, ids=[twin, id])
    assert [item["vector"].tolist() for item in index.get([id, twin])] == [[2], [1]]


def test_a_table_s_other_columns_become_metadata(tmp_path):
    table = pa.table({"id": ["007", "8"], "vector": [[1.0, 0.0], [0.0, 1.0]], "year": [1999, 2020]})
    hits = annserve.build(table, tmp_path).search([1, 0], filter={"year": {"$lt": 2000}})
    assert (hits.ids.tolist(), hits.metadata) == (["007"], [{"year": 1999}])


@pytest.mark.parametrize("ids", [["007", "1", "2", "3"], [2**53 + 1, 5, -1, 3]])
@pytest.mark.parametrize("emptied", [False, True])
def test_building_from_an_export_gives_the_same_content(tmp_path, ids, emptied):
    records = [{"a": 1, "id": "x"}, {"a": "one", "vector": [1.0, None]}, {"a": None, "b": {"c": 1.0}}]
    index = annserve.build(points(3), tmp_path / "a", ids=ids[:3], metadata=records, metric="cosine")
    index.upsert(ids[3:], points(1, seed=1))
    index.delete(ids if emptied else ids[1:2])
    assert index.export(tmp_path / "all.parquet") == len(index)
    again = annserve.build(tmp_path / "all.parquet", tmp_path / "b")
    assert repr(contents(again)) == repr(contents(index))
    assert (again.metric, again.dim) == ("cosine", 4)


def test_explain_tells_how_many_rows_were_compared(tmp_path):
    index = annserve.build(points(20), tmp_path, metadata=[{"a": row % 2} for row in range(20)])
    assert index.explain(np.ones(4))["measured"] == 20
    assert index.explain(np.ones(4), filter={"a": 1})["measured"] == 10


def test_hits_can_be_sliced_pickled_and_written_as_json(tmp_path):
    index = annserve.build([[0], [1], [5]], tmp_path, ids=list("abc"), metadata=[{"n": 0}, None, {"n": 5}])
    hits = index.search([[0], [5]], k=2)
    for same in (hits, pickle.loads(pickle.dumps(hits))):
        assert same[1].ids.tolist() == ["c", "b"]
        assert same[1:].metadata == [[{"n": 5}, {}]]
    assert msgspec.json.decode(
        msgspec.json.encode(hit_lists(hits, max_distance=1, include_vectors=True))
    ) == [
        [
            {"id": "a", "distance": 0, "metadata": {"n": 0}, "vector": [0]},
            {"id": "b", "distance": 1, "metadata": {}, "vector": [1]},
        ],
        [{"id": "c", "distance": 0, "metadata": {"n": 5}, "vector": [5]}],
    ]
    assert Hits.of([2**53 + 1], [0.5]).ids.tolist() == [2**53 + 1]
