"""Time `datasets.read` on each format, beside the library that would read the same file alone.

python benchmarks/reading.py [--rows 50000] [--dim 128]

Uncompressed matrices and Parquet get ten times the rows. The library's side ends with a matrix in memory,
and checks nothing. Figures are the best of three turns each, with the file in the page cache.
"""

import argparse
import gzip
import tempfile
from pathlib import Path

import h5py
import msgspec
import numpy as np
import pyarrow as pa
from items import seconds
from pyarrow import csv, json, parquet

from annserve import datasets


def from_lists(column):
    return (
        column.combine_chunks().flatten().to_numpy().astype(np.float32, copy=False).reshape(len(column), -1)
    )


def from_columns(table, first):
    return np.array([column.to_numpy() for column in table.columns[first:]], np.float32).T.copy()


def from_texts(column):
    return np.array([msgspec.json.decode(cell) for cell in column.to_pylist()], np.float32)


def gzipped(path):
    (packed := path.with_name(f"{path.name}.gz")).write_bytes(gzip.compress(path.read_bytes(), 1))
    return packed


def contests(folder, rows, dim):
    """Each file once it is written, with its library's name and way of reading it."""
    big = np.random.default_rng(0).standard_normal((10 * rows, dim), np.float32)
    np.save(path := folder / "a.npy", big)
    yield path, "numpy.load", np.load
    np.savez(path := folder / "a.npz", vectors=big)
    yield path, "numpy.load", lambda path: np.load(path)["vectors"]
    np.savez_compressed(path := folder / "compressed.npz", vectors=big[:rows])
    yield path, "numpy.load", lambda path: np.load(path)["vectors"]
    with h5py.File(path := folder / "a.hdf5", "w") as file:
        file["train"] = big
    yield path, "h5py", lambda path: h5py.File(path)["train"][:]
    (path := folder / "a.fbin").write_bytes(np.array(big.shape, "<u4").tobytes() + big.tobytes())
    yield path, "numpy.fromfile", lambda path: np.fromfile(path, "<f4", offset=8).reshape(-1, dim)
    np.insert(big.view("<i4"), 0, dim, axis=1).tofile(path := folder / "a.fvecs")
    yield path, "numpy.fromfile", lambda path: np.fromfile(path, "<f4").reshape(-1, dim + 1)[:, 1:].copy()
    whole = (big * 20 + 128).astype("u1")
    (path := folder / "a.u8bin").write_bytes(np.array(big.shape, "<u4").tobytes() + whole.tobytes())
    yield path, "numpy.fromfile", lambda path: np.fromfile(path, "u1", offset=8).reshape(-1, dim)
    np.insert(whole, [0] * 4, np.array([dim], "<i4").view("u1"), axis=1).tofile(path := folder / "a.bvecs")
    yield path, "numpy.fromfile", lambda path: np.fromfile(path, "u1").reshape(-1, dim + 4)[:, 4:].copy()

    labels = {"id": [f"doc-{i}" for i in range(len(big))], "year": np.arange(len(big)) % 30 + 1990}
    table = pa.table(labels | {"vector": pa.FixedSizeListArray.from_arrays(big.ravel(), dim)})
    parquet.write_table(table, path := folder / "a.parquet")
    yield path, "pyarrow.parquet", lambda path: from_lists(parquet.read_table(path)["vector"])

    small, labels = big[:rows].astype(np.float64).round(6), table[:rows].drop_columns("vector").to_pydict()
    wide = pa.table(labels | {f"v{i}": small[:, i] for i in range(dim)})
    csv.write_csv(wide, path := folder / "columns.csv")
    yield path, "pyarrow.csv", lambda path: from_columns(csv.read_csv(path), 2)
    yield gzipped(path), "pyarrow.csv", lambda path: from_columns(csv.read_csv(path), 2)
    csv.write_csv(wide, path := folder / "columns.tsv", csv.WriteOptions(delimiter="\t"))
    tabs = csv.ParseOptions(delimiter="\t")
    yield path, "pyarrow.csv", lambda path: from_columns(csv.read_csv(path, parse_options=tabs), 2)
    lists = [msgspec.json.encode(row).decode() for row in small.tolist()]
    csv.write_csv(pa.table(labels | {"vector": lists}), path := folder / "lists.csv")
    yield path, "pyarrow.csv, msgspec", lambda path: from_texts(csv.read_csv(path)["vector"])
    items = pa.table(labels | {"vector": small.tolist()}).to_pylist()
    (path := folder / "a.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(items))
    yield path, "pyarrow.json", lambda path: from_lists(json.read_json(path)["vector"])
    yield gzipped(path), "pyarrow.json", lambda path: from_lists(json.read_json(path)["vector"])
    (path := folder / "a.json").write_bytes(msgspec.json.encode(items))
    yield (
        path,
        "msgspec",
        lambda path: np.array([item["vector"] for item in msgspec.json.decode(path.read_bytes())], "f4"),
    )
    plain = csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
    csv.write_csv(wide.drop_columns("year"), path := folder / "glove.txt", plain)
    options = (
        csv.ReadOptions(autogenerate_column_names=True),
        csv.ParseOptions(delimiter=" ", quote_char=False),
    )
    yield path, "pyarrow.csv", lambda path: from_columns(csv.read_csv(path, *options), 1)


def timings(rows, dim):
    """For each file: its name, its library, its size, and the seconds of annserve and of the library."""
    with tempfile.TemporaryDirectory() as folder:
        for path, name, library in contests(Path(folder), rows, dim):
            np.testing.assert_allclose(datasets.read(path).vectors[-99:], library(path)[-99:], rtol=1e-6)
            turns = [(seconds(datasets.read, path), seconds(library, path)) for _ in range(3)]
            yield path.name.removeprefix("a."), name, path.stat().st_size, *np.min(turns, 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--dim", type=int, default=128)
    options = parser.parse_args()
    print("| File | MB | annserve, s | Library, s | Ratio | Library |\n|---|---|---|---|---|---|")
    for name, library, size, ours, theirs in timings(options.rows, options.dim):
        print(f"| {name} | {size / 1e6:.0f} | {ours:.3f} | {theirs:.3f} | {ours / theirs:.2f} | {library} |")
