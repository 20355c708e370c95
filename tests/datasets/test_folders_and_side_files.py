import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from annserve import AnnserveError, datasets


def test_parts_are_read_in_natural_order(write, tmp_path):
    in_shell_order = [write(f"part-{n}.csv", f"{n},0.5\n") for n in (1, 10, 2)]
    write("_SUCCESS", "")
    write("README.txt", "Three parts")
    for sources in (tmp_path, in_shell_order):
        assert datasets.read(sources).vectors[:, 0].tolist() == [1, 2, 10]


def test_other_files_keep_the_order_given(write):
    assert datasets.read([write("b.csv", "2,0.5"), write("a.csv", "1,0.5")]).vectors[:, 0].tolist() == [2, 1]


def test_a_folder_with_base_queries_and_truth_is_one_set(tmp_path):
    for role, rows in {
        "base": [[1.0], [2.0]],
        "query": [[3.0]],
        "groundtruth": [[1]],
        "learn": [[9.0]],
    }.items():
        np.save(tmp_path / f"tiny_{role}.npy", rows)
    data = datasets.read(tmp_path)
    assert (data.vectors.tolist(), data.queries.tolist(), data.truth.tolist()) == ([[1], [2]], [[3]], [[1]])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ('{"id": 2, "v": [1, 2, 3]}', r"2\.jsonl, row 0: expected 2 values, got 3"),
        ('{"id": 1, "v": [1, 2]}', r"1\.jsonl, row 0 and .*2\.jsonl, row 0"),
        ('{"id": "b", "v": [1, 2]}', r"2\.jsonl, row 0: string ids here, but integer ids before"),
    ],
)
def test_parts_that_disagree_are_named(write, second, message):
    with pytest.raises(AnnserveError, match=message):
        datasets.read([write("1.jsonl", '{"id": 1, "v": [1, 2]}'), write("2.jsonl", second)])


def test_parts_with_other_columns_keep_their_own_values(tmp_path):
    pq.write_table(pa.table({"v": [[0.5]], "n": [1]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"v": [[1.5]], "n": [1.0], "x": ["y"]}), tmp_path / "2.parquet")
    texts = datasets.json_texts(datasets.read(tmp_path).metadata)
    assert texts.to_pylist() == ['{"n":1}', '{"n":1.0,"x":"y"}']


@pytest.mark.parametrize(
    ("name", "content"),
    [("m.csv", "sku,n\n007,1\n8,2\n"), ("m.jsonl", '{"sku": "007", "n": 1}\n{"sku": "8", "n": 2}')],
)
def test_a_side_file_gives_a_bare_matrix_ids_and_metadata(write, tmp_path, name, content):
    np.save(tmp_path / "a.npy", np.eye(2))
    data = datasets.read(tmp_path, metadata=write(name, content), id_column="sku")
    assert (data.ids.to_pylist(), datasets.records(data.metadata)) == (["007", "8"], [{"n": 1}, {"n": 2}])
    np.save(tmp_path / "a.npy", np.eye(3))
    with pytest.raises(AnnserveError, match=f"{name}: there are 2 rows of metadata for 3 vectors"):
        datasets.read(tmp_path / "a.npy", metadata=tmp_path / name)


def test_a_side_file_joins_by_id_where_both_have_ids(write):
    vectors = write("a.csv", "id,v,own\na,[1],x\nb,[2],y\n")
    data = datasets.read(vectors, metadata=write("m.csv", "id,n\nc,3\nb,2\na,1\n"))
    assert datasets.records(data.metadata) == [{"own": "x", "n": 1}, {"own": "y", "n": 2}]
    with pytest.raises(AnnserveError, match=r"row 1: .*m\.csv has no row with the id 'b'"):
        datasets.read(vectors, metadata=write("m.csv", "id,n\na,1\nc,3\n"))
