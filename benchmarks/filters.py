"""Filtered search beside faiss with an id selector, and the recall promise under each filter.

    python benchmarks/filters.py photo-sift-128-euclidean.hdf5 [--work FOLDER] [--promise-only]

The rows get three metadata fields. Filters keep a share of them at random, or those nearest to one row.
annserve is timed as users call it, with recall=0.95; faiss is read at exactly 0.95, at its best settings.
"""

import argparse
from functools import partial
from pathlib import Path

import faiss
import numpy as np
import pyarrow as pa
from racing import EFFORTS, Scorer, Setting, around, in_a_batch, micros, race, ratio, survey

import annserve
from annserve import datasets
from annserve.bench import truth
from annserve.bench.methods import METHODS
from annserve.bench.methods.base import Filter, Task
from annserve.bench.recall import Judge
from annserve.report import Table, markdown

SHARES = (0.5, 0.1, 0.01, 0.0001)
PEERS = {"faiss-hnsw": {"factory": "HNSW32", "efConstruction": 100}, "faiss-ivfpq": {}}
KS, RECALLS = (1, 10, 100), (0.9, 0.95, 0.99)
RACED_QUERIES, PROMISED_QUERIES = 300, 2000


def fields(vectors):
    rng, rows = np.random.default_rng(0), len(vectors)
    remoteness = np.argsort(np.argsort(((vectors - vectors[0]) ** 2).sum(1))) / rows
    return {
        "lot": rng.permutation(rows) / rows,
        "remoteness": remoteness,
        "year": rng.integers(1925, 2025, rows),
    }


def filters(columns):
    for field, kind in (("lot", "at random"), ("remoteness", "a region")):
        for share in SHARES:
            expression = {field: {"$lt": share}, "year": {"$gte": 1925}}
            yield f"{share * 100:g}%, {kind}", Filter(expression, columns[field] < share)


def kept_peer(name, judge, work):
    task = Task(judge.vectors, judge.metric, work, threads=2, overrides=PEERS[name])
    method, saved = METHODS[name].load()(task), work / name
    if not saved.exists():
        method.build()
        faiss.write_index(method._index, str(saved))
    method._index = faiss.read_index(str(saved))
    return method


def against_faiss(index, everything, columns, work):
    peers = {name: kept_peer(name, everything, work) for name in PEERS}
    flat = faiss.IndexFlatL2(everything.vectors.shape[1])
    flat.add(everything.vectors)
    queries, rows = everything.queries[:RACED_QUERIES], []
    for label, only in filters(columns):
        judge = Judge.of(everything.vectors, queries, 10, everything.metric, only.allowed)
        selector = faiss.IDSelectorBitmap(np.packbits(only.allowed, bitorder="little"))
        scan = partial(flat.search, k=10, params=faiss.SearchParameters(sel=selector))
        ladders = {
            "annserve": [
                [
                    Setting(
                        "", lambda q, f=only.expression: index.search(q, recall=0.95, filter=f, threads=1).ids
                    )
                ]
            ],
            **{name: peer_ladders(peer, only) for name, peer in peers.items()},
            # A scan of half the rows takes many times what the other two do, and would take minutes to time.
            "faiss-flat": [[Setting("", lambda q, scan=scan: scan(q)[1])]]
            if only.allowed.mean() < 0.05
            else [],
        }
        sides = {
            name: around(
                [step for ladder in own for step in survey(ladder, Scorer(judge, 10), 0.95, 2e-3)], 0.95
            )
            for name, own in ladders.items()
        }
        times = race(sides, 0.95, in_a_batch(queries))
        best = min(filter(None, [*times.values()][1:]), default=None)
        cells = [micros(time) if ladders[name] else "not run" for name, time in times.items()]
        rows.append([label, f"{sides['annserve'][-1].recall:.3f}", *cells, ratio(best, times["annserve"])])
    header = ["rows kept", "our recall", *(f"{name} µs" for name in ladders), "against the best"]
    return Table(header, rows, "A batch at recall@10 0.95, one thread")


def peer_ladders(peer, only):
    def at(params):
        return lambda queries: peer.searcher(10, params, only).many(queries)

    return [[Setting("", at(params)) for params in ladder] for ladder in peer.ladders(10)[:4]]


def promise(index, everything, columns):
    rows = []
    for label, only in [("all", None), *filters(columns)]:
        judge, where = everything, only.expression if only else None
        if only:
            judge = Judge.of(
                judge.vectors, judge.queries[:PROMISED_QUERIES], max(KS), judge.metric, only.allowed
            )
        cells = []
        for k in KS:
            own = judge.only(slice(PROMISED_QUERIES if k == 100 else None))
            found = (
                own.recall(index.search(own.queries, k, recall=r, filter=where).ids, k).value for r in RECALLS
            )
            cells.append(
                ", ".join(f"{(1 - value) / (1 - r):.2f}" for value, r in zip(found, RECALLS, strict=True))
            )
        rows.append([label, *cells])
    return Table(
        ["rows kept", *(f"k = {k}" for k in KS)], rows, "Misses over 1 − R, for R of 0.9, 0.95 and 0.99"
    )


def price_of_the_promise(index, everything):
    cells = []
    for k in KS:
        judge = everything.only(slice(PROMISED_QUERIES if k == 100 else None))

        def setting(k=k, **knob):
            return Setting("", lambda queries: index.search(queries, k, threads=1, **knob).ids)

        fixed, ratios = (
            survey([setting(effort=effort) for effort in EFFORTS[5:]], Scorer(judge, k), max(RECALLS), 1),
            [],
        )
        for recall in RECALLS:
            promised = setting(recall=recall)
            promised.recall = recall
            times = race(
                {"promised": [promised], "best": around(fixed, recall)}, recall, in_a_batch(judge.queries)
            )
            ratios.append(f"{times['promised'] / times['best']:.2f}")
        cells.append(", ".join(ratios))
    return Table(
        [f"k = {k}" for k in KS],
        [cells],
        "Time of recall=R over that of the best effort in hindsight",
        labels=0,
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("indexes/.filters"), help="keeps the indexes")
    parser.add_argument("--promise-only", action="store_true", help="leave faiss out")
    args = parser.parse_args()
    work = args.work / args.data.stem
    work.mkdir(parents=True, exist_ok=True)
    data = datasets.read(args.data)
    vectors = np.array(data.vectors, np.float32)
    reach = np.sort(truth.distances(vectors, data.queries, np.asarray(data.truth, np.int64), data.metric))
    judge = Judge(vectors, data.queries, data.metric, reach)
    columns = fields(judge.vectors)
    index = annserve.build(
        judge.vectors, work / "with-fields", metric=judge.metric, metadata=pa.table(columns)
    )
    tables = [promise(index, judge, columns), price_of_the_promise(index, judge)]
    if not args.promise_only:
        tables.append(against_faiss(index, judge, columns, work))
    print(*map(markdown.render, tables), sep="\n\n")


if __name__ == "__main__":
    main()
