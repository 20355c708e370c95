"""What ids, metadata, filters and writes cost on a large index.

    python benchmarks/items.py photo-sift-128-euclidean.hdf5 FOLDER [--method exact]

The indexes are built in FOLDER once and kept. Every figure is a median, and no input is used twice.
"""

import argparse
import shutil
import statistics
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

import annserve
from annserve import datasets
from annserve.bench.recall import Judge

chance = np.random.default_rng(0)


def seconds(function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def median(function, inputs):
    return statistics.median(seconds(function, given) for given in inputs)


def duration(taken):
    scale, unit = (1e6, "µs") if taken < 0.9995e-3 else (1e3, "ms") if taken < 0.9995 else (1, "s")
    return f"{taken * scale:.3g} {unit}"


def show(what, taken):
    print(f"{what:<70}{duration(taken):>10}", flush=True)


def names(numbers):
    return [f"doc-{number * 2654435761 % 2**32:08x}" for number in numbers]  # distinct, and in no order


def fields(rows):
    columns = {"shop": np.char.add("shop", chance.integers(0, 100, rows).astype(str))}
    return pa.table(
        columns | {"year": chance.integers(1925, 2025, rows), "price": chance.random(rows).round(6)}
    )


def latecomers(rows):
    return np.random.default_rng(1).random(rows) < 0.05 / 1.05


def build(vectors, folder, method):
    items = {"ids": names(range(len(vectors))), "metadata": fields(len(vectors))}
    for name, options in {"bare": {}, "named": {"ids": items["ids"]}, "full": items}.items():
        if not (folder / name).exists():
            started = time.perf_counter()
            annserve.build(vectors, folder / name, method=method if name == "full" else "exact", **options)
            show(f"build, {name}", time.perf_counter() - started)
    if not (folder / "most").exists():
        early = np.flatnonzero(~latecomers(len(vectors)))
        annserve.build(vectors[early], folder / "most", ids=early, method=method)


def time_opening(folder):
    annserve.open(folder / "full")
    for name, what in {
        "bare": "row numbers",
        "named": "string ids",
        "full": "string ids and metadata",
    }.items():
        show(f"open with {what}", median(annserve.open, [folder / name] * 5))


def time_wrapping(vectors, folder):
    """On a tiny index, where the engine's own time hides least."""
    index = annserve.build(vectors[:16], folder / "tiny")
    engine, queries = index.snapshot().engine, list(vectors[:2000].astype(np.float32))

    def through(search):
        return seconds(lambda: [search(query, 10) and None for query in queries]) / len(queries)

    extra = statistics.median(through(index.search) - through(engine.search) for _ in range(41))
    show("index.search(q, 10), beyond the engine's search", extra)


def time_reads(index, queries):
    snapshot, rows = index.snapshot(), len(index)

    def random_hits():  # rows that no cache holds
        return (annserve.Hits(snapshot, chance.integers(0, rows, 10), np.zeros(10)) for _ in range(2000))

    show("ids of ten hits", median(lambda hits: hits.ids, random_hits()))
    show("ids and metadata of ten hits", median(lambda hits: (hits.ids, hits.metadata), random_hits()))
    show("get one id", median(index.get, names(range(500))))
    show("get 1,000 ids", median(index.get, [names(range(i, i + 1000)) for i in range(1000, 9000, 1000)]))
    show("list 100 after an id", median(lambda id: index.list(after=id), names(range(100))))
    shapes = {
        "50%, a range": lambda i: {"price": {"$lt": 0.5 + i * 1e-4}},
        "10%, ten values": lambda i: {"shop": {"$in": [f"shop{i + j}" for j in range(10)]}},
        "1%, one value": lambda i: {"year": 1925 + i},
        "0.01%, two values": lambda i: {"year": 1925 + i, "shop": "shop7"},
        "three fields": lambda i: {
            "year": {"$gte": 1950 + i, "$lt": 2010},
            "shop": {"$ne": "shop1"},
            "price": {"$gt": 0.2},
        },
    }
    for what, shape in shapes.items():
        show(
            f"a new filter, with the engine's selection: {what}",
            median(snapshot._selection, map(shape, range(20))),
        )
    show("a filter seen before", median(snapshot._selection, [shape(0)] * 100))
    show("search", median(index.search, queries))


def writable(folder, name):
    shutil.rmtree(folder / "written", ignore_errors=True)
    annserve.restore(folder / name, folder / "written")
    return annserve.open(folder / "written", auto_compact=False)


def time_search_under_writes(dataset, folder, queries):
    """The pending rows are real ones that the build never saw. The states take turns on one thread."""
    vectors, late = dataset.vectors, latecomers(len(dataset.vectors))
    states = {"as built": (annserve.open(folder / "most").snapshot(), ~late)}
    gone = ~late & (chance.random(len(late)) < 0.05)
    (index := writable(folder, "most")).delete(np.flatnonzero(gone))
    states["5% deleted"] = index.snapshot(), ~late & ~gone
    (index := writable(folder, "most")).upsert(np.flatnonzero(late), vectors[late])
    states["5% pending"] = index.snapshot(), None
    index.delete(np.flatnonzero(gone))
    states["5% pending and 5% deleted"] = index.snapshot(), ~gone

    def one_by_one(snapshot):
        for query in queries:
            snapshot.search(query)

    ways = {"in a batch": lambda snapshot: snapshot.search(queries, threads=1), "one by one": one_by_one}
    times = [
        [[seconds(way, state) for way in ways.values()] for state, _ in states.values()] for _ in range(9)
    ]
    rates = len(queries) / np.median(times, axis=0)
    for (name, (snapshot, live)), own in zip(states.items(), rates, strict=True):
        recall = Judge.of(vectors, queries, 10, snapshot.metric, live).recall(
            snapshot.search(queries).ids, 10
        )
        speeds = zip(ways, own, own / rates[0], strict=True)
        print(f"{name}: recall@10 {recall.value:.3f} ({recall.low:.3f} to {recall.high:.3f})", end="")
        print("".join(f"; {way} {rate:,.0f} a second, {share:.0%}" for way, rate, share in speeds))


def time_writes(vectors, folder, queries):
    index = writable(folder, "full")
    reader = annserve.open(index.path, auto_compact=False)
    rows, size = len(index), 1000
    batches = [
        (names(range(rows + i, rows + i + size)), vectors[i : i + size] + 0.5, fields(size).to_pylist())
        for i in range(0, rows // 20, size)
    ]
    times = [(seconds(index.upsert, *batch), seconds(reader.snapshot)) for batch in batches]
    writing, following = zip(*times, strict=True)
    show("upsert 1,000 new items with metadata", statistics.median(writing))
    print(f"  {len(batches) * size / sum(writing):,.0f} rows a second over {len(batches) * size:,} rows")
    show("  another handle catching up with them", statistics.median(following))
    show("open with 5% pending", median(annserve.open, [index.path] * 3))
    show("the first filter with 5% pending", seconds(index.count, {"year": 2000}))
    print("With 5% pending:")
    time_reads(index, queries)
    show("upsert one item", median(lambda id: index.upsert(id, vectors[0]), names(range(50))))
    show("delete one item", median(index.delete, names(range(50, 100))))
    show("delete 1% by filter", median(lambda year: index.delete(filter={"year": year}), range(2000, 2005)))
    show("back up", seconds(lambda: index.backup(folder / "backup", discard_writes=True)))
    show("export", seconds(index.export, folder / "all.parquet"))
    annserve.drop(folder / "backup")
    index.drop()
    (folder / "all.parquet").unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--method", default="clique", help="exact needs no training")
    parser.add_argument("--build-only", action="store_true")
    options = parser.parse_args()
    dataset = datasets.read(options.dataset)
    build(dataset.vectors, options.folder, options.method)
    if options.build_only:
        return
    queries = dataset.queries[: 10 if options.method == "exact" else 1000]
    time_opening(options.folder)
    time_wrapping(dataset.vectors, options.folder)
    time_reads(annserve.open(options.folder / "full"), queries)
    time_search_under_writes(dataset, options.folder, queries)
    time_writes(dataset.vectors, options.folder, queries)


if __name__ == "__main__":
    main()
