import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import pytest

import annserve
from annserve import AnnserveError, datasets, threads
from annserve.datasets import gathering, spool

ROWS = np.random.default_rng(0).integers(1, 100, (50, 7))


def vecs(rows):
    return b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in rows)


def binary(rows):
    return np.array(rows.shape, "<u4").tobytes() + rows.tobytes()


@pytest.mark.parametrize(
    ("suffix", "layout", "dtype", "kept"),
    [
        ("fvecs", vecs, "f4", "f4"),
        ("ivecs", vecs, "i4", "f4"),
        ("bvecs", vecs, "u1", "u1"),
        ("fbin", binary, "f4", "f4"),
        ("u8bin", binary, "u1", "u1"),
        ("i8bin", binary, "i1", "i1"),
    ],
)
def test_raw_layouts_are_read_and_refused_when_cut_short(write, suffix, layout, dtype, kept):
    data = layout(ROWS.astype(dtype))
    vectors = datasets.read(write(f"a.{suffix}", data)).vectors
    assert (vectors.tolist(), vectors.dtype, vectors.flags.c_contiguous) == (ROWS.tolist(), kept, True)
    for length in (0, 3, len(data) - 1):
        with pytest.raises(AnnserveError, match=f"cut.{suffix}"):
            datasets.read(write(f"cut.{suffix}", data[:length]))


def test_a_vecs_row_of_another_length_is_named(write):
    rows = [*ROWS[:3].astype("f4"), np.ones(8, "f4"), *ROWS[:3].astype("f4")]
    with pytest.raises(AnnserveError, match=r"a\.fvecs, row 3 states 8"):
        datasets.read(write("a.fvecs", vecs(rows)))


@pytest.mark.parametrize("dtype", ["f2", "f8", ">f4", "i8"])
@pytest.mark.parametrize("order", "CF")
def test_numpy_files_of_any_type_and_order(tmp_path, dtype, order):
    rows = ROWS.astype(dtype, order=order)
    np.save(tmp_path / "a.npy", rows)
    np.savez_compressed(tmp_path / "a.npz", embeddings=rows, ids=[f"d{i}" for i in range(50)])
    assert datasets.read(tmp_path / "a.npy").vectors.tolist() == ROWS.tolist()
    packed = datasets.read(tmp_path / "a.npz")
    assert (packed.vectors.tolist(), packed.ids[49].as_py()) == (ROWS.tolist(), "d49")


def test_two_matrices_in_one_file_are_listed(tmp_path):
    np.savez(tmp_path / "a.npz", images=ROWS, texts=ROWS + 1)
    with pytest.raises(AnnserveError, match=r"--vector-column.*images.*texts"):
        datasets.read(tmp_path / "a.npz")
    assert datasets.read(tmp_path / "a.npz", vector_column="texts").vectors.tolist() == (ROWS + 1).tolist()


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[1], [1, 2]], object))
    with pytest.raises(AnnserveError, match="pickled"):
        datasets.read(tmp_path / "a.npy")


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_benchmark_set_brings_its_metric_queries_and_truth(tmp_path, compression):
    path = tmp_path / "set.hdf5"
    with h5py.File(path, "w") as file:
        file.create_dataset("train", data=ROWS.astype("f8"), compression=compression)
        file["test"], file["neighbors"], file.attrs["distance"] = ROWS[:2], [[0], [1]], "angular"
    data = datasets.read(path)
    assert (data.metric, data.vectors.tolist(), data.truth.tolist()) == ("cosine", ROWS.tolist(), [[0], [1]])
    assert data.queries.tolist() == datasets.read_queries(path).tolist() == ROWS[:2].tolist()
    assert datasets.read(path, metric="dot").metric == "dot"


def test_a_metric_that_we_lack_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["train"], file.attrs["distance"] = ROWS, "hamming"
    with pytest.raises(AnnserveError, match="hamming"):
        datasets.read(tmp_path / "a.h5")


def test_big_ann_truth_is_read_with_or_without_distances(write):
    ids = binary(ROWS.astype("i4"))
    assert datasets.read_truth(write("a.ibin", ids)).tolist() == ROWS.tolist()
    assert datasets.read_truth(write("b.bin", ids + ROWS.astype("f4").tobytes())).tolist() == ROWS.tolist()


@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "NaN"), (np.inf, "inf"), (1e39, "float32"), (0, "zero")]
)
def test_a_last_row_with_no_distance_is_named(tmp_path, value, cause):
    rows = np.ones((10_000, 128))
    np.save(tmp_path / "part-1.npy", rows[:5])
    rows[-1] = value
    np.save(tmp_path / "part-2.npy", rows)
    with pytest.raises(AnnserveError, match=rf"part-2\.npy, row 9999: .*{cause}"):
        datasets.read(tmp_path, metric="cosine")


@pytest.mark.parametrize("suffix", ["npy", "npz", "hdf5", "parquet", "jsonl", "csv.gz", "vec", "xlsx"])
def test_a_file_that_is_something_else_is_named(tmp_path, suffix):
    (tmp_path / f"junk.{suffix}").write_bytes(np.random.default_rng(0).bytes(999))
    with pytest.raises(AnnserveError, match=f"junk.{suffix}"):
        datasets.read(tmp_path / f"junk.{suffix}")


def test_large_inputs_are_mapped_and_never_held(tmp_path, monkeypatch):
    for module in (spool, gathering):
        monkeypatch.setattr(module, "IN_MEMORY_BYTES", 2**20)
    monkeypatch.setattr(threads.chunks, "__defaults__", (2**16,))
    rows = np.random.default_rng(0).integers(0, 255, (40_000, 128), np.uint8)
    np.save(tmp_path / "1.npy", rows)
    np.save(tmp_path / "2.npy", rows + np.float16(0.5))
    assert datasets.read(tmp_path / "1.npy").vectors.filename == tmp_path / "1.npy"
    tracemalloc.start()
    both = datasets.read(tmp_path).vectors
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < both.nbytes / 10
    np.testing.assert_array_equal(both, np.concatenate([rows, rows + 0.5]))


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize("name", ["a.fvecs", "a.npz"])
def test_rows_that_lie_apart_or_unaligned_are_built_from_in_place(tmp_path, monkeypatch, name, shards):
    monkeypatch.setattr(gathering, "IN_MEMORY_BYTES", 0)
    rows = np.random.default_rng(0).standard_normal((2500, 12), np.float32)
    np.insert(rows.view("<i4"), 0, 12, axis=1).tofile(tmp_path / "a.fvecs")
    np.savez(tmp_path / "a.npz", vectors=rows)
    flags = datasets.read(tmp_path / name).vectors.flags
    assert not (flags.c_contiguous and flags.aligned)
    index = annserve.build(tmp_path / name, tmp_path / "index", shards=shards)
    hits = index.search(rows[::50], 1, exact=True)
    assert hits.ids.ravel().tolist() == list(range(0, 2500, 50))
    np.testing.assert_array_equal(hits.vectors[:, 0], rows[::50])


def test_a_changed_byte_in_an_npz_is_noticed(tmp_path):
    np.savez(path := tmp_path / "a.npz", vectors=np.ones((1000, 12), np.float32))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(AnnserveError, match=r"a\.npz.*checksum"):
        datasets.read(path)


def test_importing_loads_no_format_library():
    libraries = {"h5py", "pandas", "pooch", "pyarrow.parquet"}
    code = f"import sys, annserve.datasets; print({libraries} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
