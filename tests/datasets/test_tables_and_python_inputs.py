import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import annserve
from annserve import AnnserveError, datasets
from annserve.metric import Metric
from annserve.vectors import as_vectors

ROWS = np.arange(1, 13, dtype=np.float32).reshape(4, 3)


@pytest.mark.parametrize(
    "values",
    [
        ROWS.astype("f8"),
        ROWS.astype("f2"),
        ROWS.astype(">f4"),
        np.asfortranarray(ROWS),
        np.repeat(ROWS, 2, axis=1)[:, ::2],
        ROWS.tolist(),
        list(ROWS),
        pa.array(ROWS.tolist()),
        pa.table({"e": ROWS.tolist()}),
        pa.table({"e": pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS)}),
        pa.record_batch({f"d{i}": ROWS[:, i] for i in range(3)}),
        {"e": ROWS},
        [{"vector": row} for row in ROWS],
    ],
)
def test_whatever_converts_gives_the_same_rows(values):
    vectors = datasets.from_memory(values).vectors
    assert (vectors.tolist(), vectors.dtype, vectors.flags.c_contiguous) == (ROWS.tolist(), np.float32, True)


def test_a_ready_array_is_neither_copied_nor_changed():
    rows = ROWS.copy()
    assert np.shares_memory(datasets.from_memory(rows, metric="cosine").vectors, rows)
    assert (rows.tolist(), rows.flags.writeable) == (ROWS.tolist(), True)
    assert datasets.from_memory(rows[:0], [], []).vectors.shape == (0, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 2], [3]],), "row 1: expected 2 values, got 1"),
        (([["1", "2"]],), "not text"),
        (([1, 2],), "matrix"),
        ((np.ones((1, 16_385)),), "limit of 16,384"),
        ((ROWS, [1, 2, 3]), "3 ids for 4 vectors"),
        ((ROWS, [1, 2, 3, 2]), "2 is used twice: row 1 and row 3"),
        ((ROWS, [1, 2, 3, "4"]), "row 3: ids are all integers or all strings"),
        ((ROWS, [1, 2, 3, True]), "row 3: the id True"),
        ((ROWS, np.arange(4.0)), "neither an integer nor a string"),
        ((ROWS, np.array([1, 2, 3, 2**63], np.uint64)), "row 3: .*int64"),
        ((ROWS, "abcd"), "a list or an array"),
        ((ROWS, None, [{}] * 3), "3 rows of metadata for 4 vectors"),
        ((ROWS, None, [{}, {}, {}, "x"]), "row 3: the metadata is not a JSON object"),
        ((ROWS, None, [{}, {}, {"a": "x" * 2**16}, {}]), "row 2: .* limit of 65,536"),
        ((ROWS, None, pa.table({"a": [[], ["x" * 999] * 99, None, []]})), "row 1: .* limit of 65,536"),
    ],
)
def test_bad_input_is_refused_with_the_cause(arguments, message):
    with pytest.raises(AnnserveError, match=message):
        datasets.from_memory(*arguments)


def test_a_query_of_another_dimension_has_its_own_code():
    with pytest.raises(AnnserveError, match="expected 128 values, got 127") as refusal:
        as_vectors(np.ones(127), 128)
    assert refusal.value.code == "dimension_mismatch"


@pytest.mark.parametrize("ids", [[2**53, 2**53 + 1, -1, np.int8(0)], ["007", "7", "", "é"]])
def test_ids_are_kept_as_given(ids):
    assert datasets.from_memory(ROWS, ids).ids.to_pylist() == ids


def test_typed_columns_become_json_values():
    moment = dt.datetime(2024, 1, 2, 3, 4, 5)
    columns = {
        "price": pa.array([0.1], pa.float32()),
        "nan": [np.nan],
        "cost": [Decimal("1.50")],
        "kind": pa.array(["x"]).dictionary_encode(),
        "day": [moment.date()],
        "at": pa.array([moment], pa.timestamp("ns", "UTC")),
        "nested": [{"tags": ["a"], "n": 1}],
    }
    expected = {"price": 0.1, "nan": None, "cost": 1.5, "kind": "x", "day": "2024-01-02"}
    expected |= {"at": "2024-01-02T03:04:05Z", "nested": {"tags": ["a"], "n": 1}}
    assert datasets.records(datasets.from_memory(ROWS[:1], None, columns).metadata) == [expected]
    with_bytes = datasets.from_memory(ROWS[:1], None, columns | {"raw": [b"hi"]})
    assert datasets.records(with_bytes.metadata) == [expected | {"raw": "aGk="}]


def test_a_faulty_embedding_is_not_passed_over_for_another_list(tmp_path):
    pq.write_table(pa.table({"embedding": [[0.5], [0.5, 1]], "box": [[0.5], [1.5]]}), tmp_path / "a.parquet")
    with pytest.raises(AnnserveError, match="'embedding', 'box'"):
        datasets.read(tmp_path / "a.parquet")
    with pytest.raises(AnnserveError, match=r"a\.parquet, row 1: expected 1 values, got 2"):
        datasets.read(tmp_path / "a.parquet", vector_column="embedding")


@pytest.mark.parametrize("ids", [["1", "2", "007", "4"], [2**53, 2**53 + 1, 0, -5]])
def test_an_export_reads_back_the_same(tmp_path, ids):
    texts = ['{"id":1,"vector":[1.0]}', '{"metadata":{"a":1.0}}', '{"a":null}', "{}"]
    batches = [(pa.array(ids[span]), ROWS[span], pa.array(texts[span])) for span in (slice(2), slice(2, 4))]
    datasets.write_parquet(tmp_path / "a.parquet", batches, Metric.DOT)
    data = datasets.read(tmp_path / "a.parquet")
    assert (data.ids.to_pylist(), data.vectors.tolist(), data.metric) == (ids, ROWS.tolist(), "dot")
    assert datasets.json_texts(data.metadata).to_pylist() == texts


def test_an_empty_export_keeps_its_dimension(tmp_path):
    annserve.create(tmp_path / "index", 3).export(tmp_path / "a.parquet")
    assert datasets.read(tmp_path / "a.parquet").vectors.shape == (0, 3)


def test_a_failed_export_leaves_the_old_file(write):
    path = write("a.parquet", "old")

    def batches():
        yield pa.array([1]), ROWS[:1], pa.array(["{}"])
        raise AnnserveError("a shard is gone")

    with pytest.raises(AnnserveError, match="gone"):
        datasets.write_parquet(path, batches(), Metric.L2)
    assert (list(path.parent.iterdir()), path.read_text()) == ([path], "old")
