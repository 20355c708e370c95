"""Time each feature, through each interface that has it, at three sizes, beside its floor or its peer.

    python benchmarks/features.py [PART...] [--rows 2000 20000 200000]

The parts are files, build, search, wide, items, http, cli, memories and reports. A cell is our time and its
ratio to what stands beside it, so a ratio that climbs along a line is a cost that grows too fast.
"""

import argparse
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import closing
from functools import cache, cached_property, partial
from itertools import count
from pathlib import Path

import faiss
import items
import memories
import msgspec
import numpy as np
import pyarrow as pa
import reading
import serving
import xxhash
from items import names, seconds
from matplotlib.figure import Figure
from pyarrow import parquet
from threadpoolctl import threadpool_limits

import annserve
from annserve import datasets, report
from annserve.memories import CliqueNetwork, Rule
from annserve.reproduce.simulate import random_messages, spoiled
from annserve.server.process import running

DIM, QUERIES = 96, 1000
WIDE_ROWS, WIDE_DIMS = 10_000, (384, 1536, 3072)
TURNS, PATIENCE = 7, 0.3  # a contest ends after this many turns or seconds


def made_up(rows, dim, seed):
    """Points of 200 clusters in 24 dimensions, mapped linearly to `dim`, with a tenth as much noise added."""
    shape, chance = np.random.default_rng(0), np.random.default_rng(seed)
    centres, mapping = shape.normal(size=(200, 24)), shape.normal(size=(24, dim)) / 48**0.5
    points = centres[chance.integers(0, 200, rows)] + chance.normal(size=(rows, 24))
    return points.astype("f4") @ mapping.astype("f4") + chance.standard_normal((rows, dim), "f4") / 10


def race(*calls):
    """Each call's median seconds, after a turn to warm up. It gets the turn's number, to vary its input."""
    times = []
    os.sync()  # or an earlier contest's files would be written during this one
    while len(times) < TURNS and np.sum(times[1:]) < PATIENCE:
        times.append([seconds(call, len(times)) for call in calls])
    return [statistics.median(own[1:]) for own in zip(*times, strict=True)]


def flat(vectors, metric="l2"):
    index = faiss.IndexFlat(
        vectors.shape[1], faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT
    )
    index.add(vectors / np.linalg.norm(vectors, axis=1, keepdims=True) if metric == "cosine" else vectors)
    return index


def sync(*paths):
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())


def python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


class Case:
    """Made-up items, and their indexes, each built when it is first needed."""

    def __init__(self, folder, rows, dim):
        self.folder, self.rows, self.dim = folder, rows, dim
        self.vectors, self.queries = made_up(rows, dim, 1), made_up(QUERIES, dim, 2)
        self.ids, self.fields = names(range(rows)), items.fields(rows)
        self.build_seconds, self._serial = {}, count()

    def path(self, suffix=""):
        return self.folder / f"{next(self._serial)}{suffix}"

    def bare(self, metric="l2"):
        return self._index(metric, metric=metric)

    def full(self):
        return self._index("full", ids=self.ids, metadata=self.fields)

    def _index(self, name, **options):
        if name not in self.build_seconds:
            build = partial(annserve.build, self.vectors, self.folder / name, **options)
            self.build_seconds[name] = seconds(build)
        return annserve.open(self.folder / name)

    def copy(self):
        self.full().backup(path := self.path())
        return annserve.open(path, auto_compact=False)

    @cached_property
    def table(self):
        vectors = pa.FixedSizeListArray.from_arrays(self.vectors.ravel(), self.dim)
        return pa.table({"id": self.ids, "vector": vectors, **self.fields.to_pydict()})

    def calls(self, size):
        """For each method that works on `size` items, its arguments at every turn."""
        old = [names(range(turn * size, (turn + 1) * size)) for turn in range(TURNS)]
        new = [names(range(self.rows + turn * size, self.rows + (turn + 1) * size)) for turn in range(TURNS)]
        records = self.fields[:size].to_pylist()
        return {
            "get": [{"ids": ids} for ids in old],
            "list": [{"limit": size, "after": f"doc-{turn}"} for turn in range(TURNS)],
            "upsert": [{"ids": ids, "vectors": self.queries[:size], "metadata": records} for ids in new],
            "set_metadata": [{"ids": ids, "metadata": records} for ids in old],
            "delete": [{"ids": ids} for ids in new],
        }


def turns(index, method, arguments):
    """A call for `race`. Hits are read whole, since a server has to send them whole."""

    def call(turn):
        answer = getattr(index, method)(**arguments[turn])
        return (answer.ids, answer.metadata_json()) if isinstance(answer, annserve.Hits) else answer

    return call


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
    for metric in ("l2", "cosine", "dot"):
        case.bare(metric)
    yield "Build", "faiss IVF-PQ fast scan", built["l2"], seconds(inverted_file)
    for name, what in {"cosine": "cosine", "dot": "dot", "full": "with ids and metadata"}.items():
        yield f"Build, {what}", "the build above", built[name], built["l2"]
    yield "Open and verify", "read and hash the files", *race(lambda _: annserve.open(index.path), checksum)
    yield "Back up", "copy and sync the files", *race(lambda _: index.backup(backup), copy_files)
    yield "Export", "pyarrow.parquet", *race(lambda _: index.export(case.path(".parquet")), write_table)
    written = case.copy()
    written.upsert(case.ids[::20], case.vectors[::20] + 1)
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
    with threadpool_limits(1):
        for metric, own in ({"l2": index} | others).items():
            peer = flat(case.vectors, metric)
            yield f"Exact, {metric}", "faiss flat", *race(ours(own, exact=True), theirs(peer))
        peer = flat(case.vectors)
        yield "Exact, one query", "faiss flat", *race(ours(index, 1, exact=True), theirs(peer, 1))
        for k in (100, 1000, 10_000):
            k_and_rows = min(k, case.rows)
            yield f"k = {k:,}", "faiss flat", *race(ours(index, 20, k=k), theirs(peer, 20, k_and_rows))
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


def time_http(case):
    """Beside the same call in process, plus one request that does nothing, plus the JSON's own cost."""
    batches = {size: np.resize(case.queries, (TURNS, size, case.dim)) for size in (10, 100, 1000)}
    jobs = {
        "search": ("search", [{"queries": query} for query in case.queries]),
        **{f"search of {n:,}": ("search", [{"queries": q} for q in many]) for n, many in batches.items()},
        "count": ("count", [{"filter": {"year": 1950 + turn}} for turn in range(TURNS)]),
        **{f"{method} of 100": (method, arguments) for method, arguments in case.calls(100).items()},
    }
    local, served = case.copy(), case.folder / "served"
    for name in ("json", "client"):
        local.backup(served / name, discard_writes=True)
    with running(served, log=subprocess.DEVNULL) as server, annserve.Client(server.url) as client:
        remote, call = client.index("client"), serving.caller(server.url)

        def post(requests, answers, turn):
            answers.append(call(*requests[turn]))

        for what, (method, arguments) in jobs.items():
            requests, answers = [as_request(method, **given) for given in arguments[:TURNS]], []
            as_json, by_client, in_process, nothing = race(
                partial(post, requests, answers),
                turns(remote, method, arguments),
                turns(local, method, arguments),
                lambda _: call("/healthz"),
            )
            answer = msgspec.json.decode(answers[0])
            coding = seconds(msgspec.json.decode, requests[0][1]) + seconds(msgspec.json.encode, answer)
            yield f"JSON: {what}", "in process, a request, msgspec", as_json, in_process + nothing + coding
            yield f"Client: {what}", "in process, a request", by_client, in_process + nothing


def as_request(method, **given):
    if method == "search":
        queries = given["queries"]
        method, given = (
            ("search", {"vector": queries}) if queries.ndim == 1 else ("search/batch", {"vectors": queries})
        )
    elif method == "upsert":
        rows = zip(*given.values(), strict=True)
        given = {"items": [dict(zip(("id", "vector", "metadata"), row, strict=True)) for row in rows]}
    return f"/indexes/json/{method}", msgspec.json.encode(given, enc_hook=np.ndarray.tolist)


def time_cli(case):
    """Beside the same call in a warm process, plus starting Python with the libraries that it needs."""
    index, written = case.full(), case.copy()
    written.upsert(case.ids[::20], case.vectors[::20] + 1)
    parquet.write_table(case.table, source := case.path(".parquet"))
    np.save(queries := case.path(".npy"), case.queries)
    opened, built = partial(annserve.open, index.path), case.build_seconds["full"]
    jobs = {
        "build": ([source, "-o", case.path()], built + seconds(datasets.read, source)),
        "search": ([index.path, queries], seconds(lambda: opened().search(case.queries).metadata)),
        "verify": ([index.path], seconds(opened)),
        "export": ([index.path, case.path(".parquet")], seconds(opened().export, case.path(".parquet"))),
        "backup": ([index.path, case.path()], seconds(index.backup, case.path())),
        "compact": ([written.path], built),
    }
    start = min(seconds(python, "-c", "import numpy, numba, pyarrow.compute, typer") for _ in range(2))
    for command, (arguments, call) in jobs.items():
        taken = seconds(python, "-m", "annserve", command, *arguments)
        yield f"`{command}`", "in process, and the imports", taken, call + start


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


PARTS = {name.removeprefix("time_"): part for name, part in globals().items() if name.startswith("time_")}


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
        warm.copy().upsert(warm.ids, warm.vectors)
        for name in options.parts or PARTS:
            if name == "wide":
                cases = {f"{dim:,} dimensions": case(WIDE_ROWS, dim) for dim in WIDE_DIMS}
            else:
                cases = {f"{rows:,} rows": case(rows, DIM) for rows in options.rows}
            print_table(name, PARTS[name], cases)


if __name__ == "__main__":
    main()
