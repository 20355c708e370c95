"""Time each feature, through each interface that has it, at three sizes, beside its floor or its peer.

    python benchmarks/features.py [PART...] [--rows 2000 20000 200000]

The parts are files, build, search, wide, items, http, cli, memories and reports. A cell is our time and its
ratio to what stands beside it, so a ratio that climbs along a line is a cost that grows too fast.
"""

import argparse
import shutil
import sqlite3
import tempfile
from collections import defaultdict
from contextlib import closing
from functools import cache, partial
from pathlib import Path

import faiss
import items
import memories
import msgspec
import numpy as np
import reading
import xxhash
from cases import DIM, KINDS, TURNS, Case, flat, race, sync, turns
from interfaces import time_cli, time_http
from items import seconds
from matplotlib.figure import Figure
from pyarrow import parquet
from threadpoolctl import threadpool_limits

import annserve
from annserve import report
from annserve.memories import CliqueNetwork, Rule
from annserve.reproduce.simulate import random_messages, spoiled

WIDE_ROWS, WIDE_DIMS = 10_000, (384, 1536, 3072)


# Each part yields the feature, what stands beside it, and the seconds of both.


def time_files(case):
    for name, library, _, *times in reading.timings(case.rows // 10, case.dim):
        yield f"Read {name}", library, *times


def time_build(case):
    def inverted_file():
        lists = int(case.rows**0.5)
        index = faiss.index_factory(case.dim, f"IVF{lists},PQ{case.dim // 2}x4fs,RFlat")
        index.train(case.vectors)
        index.add(case.vectors)
        faiss.write_index(index, str(file := case.path()))
        sync(file)

    def checksum(turn):
        return [xxhash.xxh3_64_digest(file.read_bytes()) for file in files]

    def copy_files(turn):
        sync(*(shutil.copy(file, copy) for file, copy in zip(files, copies, strict=True)))

    def write_table(turn):
        parquet.write_table(table, file := case.path(), use_dictionary=False)
        sync(file)

    index, table, built = case.full(), case.table, case.build_seconds
    files = [file for file in index.path.rglob("*") if file.is_file()]
    backup, copies = case.path(), [case.path() for _ in files]
    for kind in KINDS:
        case.bare(kind)
    yield "Build", "faiss IVF-PQ fast scan", built["l2"], seconds(inverted_file)
    for kind in list(KINDS)[1:]:
        yield f"Build, {kind}", "the build above", built[kind], built["l2"]
    yield "Build, with ids and metadata", "the build above", built["full"], built["l2"]
    yield "Open and verify", "read and hash the files", *race(lambda _: annserve.open(index.path), checksum)
    yield "Back up", "copy and sync the files", *race(lambda _: index.backup(backup), copy_files)
    yield "Export", "pyarrow.parquet", *race(lambda _: index.export(case.path(".parquet")), write_table)
    written = case.written()
    yield (
        "Open, 5% pending",
        "read and hash the files",
        *race(lambda _: annserve.open(written.path), checksum),
    )
    yield "Compact, 5% replaced", "a build of the same items", seconds(written.compact), built["full"]


def time_search(case):
    def ours(index, size=100, **options):
        return lambda turn: index.search(queries(size, turn), threads=1, **options).ids

    def theirs(index, size=100, k=10):
        return lambda turn: index.search(queries(size, turn), k)

    def queries(size, turn):
        return case.queries[turn * size : (turn + 1) * size]

    index, full = case.bare(), case.full()
    others = {metric: case.bare(metric) for metric in ("cosine", "dot")}
    hybrid, sharded, written = case.bare("`hybrid`"), case.bare("2 shards"), case.written()
    with threadpool_limits(1):
        for metric, own in ({"l2": index} | others).items():
            peer = flat(case.vectors, metric)
            yield f"Exact, {metric}", "faiss flat", *race(ours(own, exact=True), theirs(peer))
        peer = flat(case.vectors)
        yield "Exact, one query", "faiss flat", *race(ours(index, 1, exact=True), theirs(peer, 1))
        for k in (100, 1000, 10_000):
            k_and_rows = min(k, case.rows)
            yield f"k = {k:,}", "faiss flat", *race(ours(index, 20, k=k), theirs(peer, 20, k_and_rows))
        yield "`hybrid`", "faiss flat", *race(ours(hybrid), theirs(peer))
        for share in (0.5, 0.01):
            matches = flat(case.vectors[case.fields["price"].to_numpy() < share])
            filtered = ours(full, filter={"price": {"$lt": share}})
            yield (
                f"A filter that keeps {share:.0%}",
                "faiss flat on the matches",
                *race(filtered, theirs(matches)),
            )
        variants = {metric.title(): ours(own) for metric, own in others.items()} | {
            "`recall=0.99`": ours(index, recall=0.99),
            "`effort=2`": ours(index, effort=2),
            "`memory=False`": ours(index, memory=False),
            "2 shards": ours(sharded),
            "5% replaced": ours(written),
        }
        for name, variant in variants.items():
            yield name, "the default search", *race(variant, lambda turn: ours(index)(turn + 1))
        by_vector = turns(full, "search", [{"queries": vector} for vector in case.vectors[-TURNS:]])
        yield (
            "`search_id`",
            "one search",
            *race(turns(full, "search_id", [{"id": id} for id in case.ids[:TURNS]]), by_vector),
        )
        yield "`explain`", "one search", *race(lambda turn: full.explain(case.vectors[turn + 9]), by_vector)


def time_wide(case):
    def searches(size, **options):
        spans = [slice(turn * size, (turn + 1) * size) for turn in range(TURNS)]
        return race(
            lambda turn: index.search(case.queries[spans[turn]], threads=1, **options),
            lambda turn: peer.search(case.queries[spans[turn]], 10),
        )

    index, peer = case.bare(), flat(case.vectors)
    with threadpool_limits(1):
        yield "Search", "faiss flat", *searches(100)
        yield "Exact", "faiss flat", *searches(100, exact=True)
        yield "Exact, one query", "faiss flat", *searches(1, exact=True)
    clustering = faiss.Kmeans(case.dim, int(case.rows**0.5), niter=10)
    yield "Build", "faiss k-means alone", case.build_seconds["l2"], seconds(clustering.train, case.vectors)
    new = [{"ids": np.arange(100) + case.rows + 100 * t, "vectors": case.queries[:100]} for t in range(TURNS)]
    index.backup(written := case.path())
    with closing(Table(case.path())) as table:
        both = annserve.open(written), table
        yield "`upsert` of 100", "SQLite", *race(*(turns(one, "upsert", new) for one in both))


class Table:
    """The same items in SQLite, as durably and by the same methods, but with no way to search them."""

    def __init__(self, path):
        self._database = sqlite3.connect(path)
        self._database.executescript(
            "PRAGMA synchronous = EXTRA; CREATE TABLE items (id PRIMARY KEY, vector BLOB, metadata TEXT)"
        )
        self.close = self._database.close

    def get(self, ids):
        query = f"SELECT * FROM items WHERE id IN ({','.join('?' * len(ids))})"
        rows = self._database.execute(query, ids)
        return [(id, np.frombuffer(vector, "f4"), msgspec.json.decode(text)) for id, vector, text in rows]

    def list(self, limit, after):
        query = "SELECT id, metadata FROM items WHERE id > ? ORDER BY id LIMIT ?"
        return [(id, msgspec.json.decode(text)) for id, text in self._database.execute(query, (after, limit))]

    def upsert(self, ids, vectors, metadata=None):
        texts = map(msgspec.json.encode, metadata or [{}] * len(ids))
        self._write("REPLACE INTO items VALUES (?, ?, ?)", map(str, ids), map(bytes, vectors), texts)

    def set_metadata(self, ids, metadata):
        self._write("UPDATE items SET metadata = ? WHERE id = ?", map(msgspec.json.encode, metadata), ids)

    def delete(self, ids):
        self._write("DELETE FROM items WHERE id = ?", ids)

    def _write(self, statement, *columns):
        with self._database:
            self._database.executemany(statement, zip(*columns, strict=True))


def time_items(case):
    index, years = case.copy(), case.fields["year"].to_numpy()
    new_filter = race(
        lambda turn: index.count({"year": {"$gt": 1950 + turn}}),
        lambda turn: np.count_nonzero(years > 1950 + turn),
    )
    yield "`count` with a new filter", "NumPy on the bare column", *new_filter
    with closing(Table(case.path())) as table:
        table.upsert(case.ids, case.vectors, case.fields.to_pylist())
        for size in (1, 250):
            for method, arguments in case.calls(size).items():
                both = (turns(one, method, arguments) for one in (index, table))
                yield f"`{method}` of {size}", "SQLite", *race(*both)

    def write(turn):
        index.upsert(case.ids[-1 - turn], case.queries[turn])

    def write_and_search(turn):
        write(TURNS + turn)
        index.search(case.queries[turn])

    yield "Replace 1, then search", "the write alone", *race(write_and_search, write)
    years = [{"year": 1950 + turn} for turn in range(2 * TURNS)]
    doomed = [[item["id"] for item in index.list(year, case.rows)] for year in years[TURNS:]]
    by_filter = race(lambda turn: index.delete(filter=years[turn]), lambda turn: index.delete(doomed[turn]))
    yield "`delete` of 1% by filter", "by id", *by_filter


def time_memories(case):
    chance = np.random.default_rng(0)
    both = CliqueNetwork(memories.CLUSTERS, memories.NEURONS), memories.NumpyNetwork()
    messages = random_messages(both[0], case.rows, chance)
    cues = spoiled(both[0], messages[: case.rows // 200], chance, erased=4)
    jobs = {"Store": ("store", messages, {}), "Membership": ("contains", messages, {})}
    jobs |= {f"Recall one in 200, {rule}": ("recall", cues, {"rule": rule}) for rule in Rule}
    with threadpool_limits(1):
        for what, (method, batch, options) in jobs.items():
            calls = [partial(getattr(network, method), batch, **options) for network in both]
            yield what, "batched NumPy", *np.divide(memories.race(calls, 1), 1000)


def time_reports(case):
    def draw(turn):
        figure = Figure()
        figure.add_subplot().plot(x, x**2, marker="o")
        figure.savefig(case.path(".svg"))

    x = np.linspace(0, 1, case.rows // 100)
    chart = report.Chart("Squares", report.Axis("x"), report.Axis("y"), [report.Series("x²", x, x**2)])
    table = report.Table(["x", "y"], [[f"{value:.3f}", f"{value**2:.3f}"] for value in x])
    page = report.Report("Squares", [chart, table])
    yield (
        "Write a chart and its table",
        "matplotlib, the chart alone",
        *race(lambda _: page.write(case.path()), draw),
    )


_IN_ORDER = (
    time_files,
    time_build,
    time_search,
    time_wide,
    time_items,
    time_http,
    time_cli,
    time_memories,
    time_reports,
)
PARTS = {part.__name__.removeprefix("time_"): part for part in _IN_ORDER}


def print_table(title, part, cases):
    lines = defaultdict(list)
    for case in cases.values():
        for feature, beside, ours, theirs in part(case):
            lines[feature, beside].append(f"{items.duration(ours)}, {ours / theirs:.2f}×")
    print(f"\n| {title} | Beside | {' | '.join(cases)} |\n|---|---|{'---|' * len(cases)}")
    for labels, cells in lines.items():
        print(f"| {' | '.join([*labels, *cells])} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--rows", nargs="+", type=int, default=[2_000, 20_000, 200_000])
    options = parser.parse_args()
    if not set(options.parts) <= set(PARTS) or min(options.rows) < 2000:
        parser.error(f"the parts are {', '.join(PARTS)}, and the fewest rows 2000")
    with tempfile.TemporaryDirectory() as folder:

        @cache
        def case(rows, dim):
            return Case(Path(tempfile.mkdtemp(dir=folder)), rows, dim)

        warm = case(3000, 16)  # loads the kernels and the libraries
        warm.bare("`hybrid`")
        warm.copy().upsert(warm.ids, warm.vectors)
        for name in options.parts or PARTS:
            if name == "wide":
                cases = {f"{dim:,} dimensions": case(WIDE_ROWS, dim) for dim in WIDE_DIMS}
            else:
                cases = {f"{rows:,} rows": case(rows, DIM) for rows in options.rows}
            print_table(name, PARTS[name], cases)


if __name__ == "__main__":
    main()
