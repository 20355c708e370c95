"""annserve beside SymphonyQG, the fastest peer, at equal recall and in one process.

    python benchmarks/headline.py DATA.hdf5... [--work FOLDER] [--keep-builds] [-o reports/headline]

Queries are drawn afresh from each file's rows, so that nothing was tuned on them. The peer is built at
several degrees and bit widths, and at each recall it is credited with the fastest. The settings on
either side of each recall are then timed again in turns, and the median counts.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from statistics import median

import rabitqlib
from racing import (
    EFFORTS,
    Scorer,
    Setting,
    around,
    best_of,
    fresh_split,
    in_a_batch,
    micros,
    one_by_one,
    race,
    ratio,
    survey,
    timed,
)

import annserve
from annserve import progress
from annserve.bench import machine
from annserve.bench.methods.base import rising
from annserve.report import Axis, Chart, Heading, Report, Series, Table, Text

QUERIES = {1: 10_000, 10: 10_000, 100: 1_000}
RECALLS = (0.6, 0.8, 0.9, 0.95, 0.99, 0.999)
ONE_BY_ONE = [(k, recall) for k in (1, 10) for recall in (0.95, 0.99)]
PEERS = "32x32,64x32,32x8,64x8,32x4"  # degree and bits
SIDES = ("clique", "centres", "SymphonyQG")


def build_peer(judge, work, degree, bits):
    """The sets' embeddings have unit length, so the peer's default, Euclidean, ranks them as cosine does."""
    peer = rabitqlib.SymqgIndex(judge.vectors.shape[1], max_degree=degree, nbits=bits, seed=1)
    _, seconds = timed(lambda: peer.add(judge.vectors, num_threads=2))
    peer.save(work / f"peer-{degree}-{bits}")
    return seconds


def build_both(judge, work):
    build = partial(annserve.build, metric=judge.metric, threads=2)
    build(judge.vectors[:5000], work / "index")  # compiling the kernels is not building
    index, ours = timed(lambda: build(judge.vectors, work / "index"))
    theirs = build_peer(judge, work, 32, 32)  # its defaults
    sizes = index.info()["bytes"], (work / "peer-32-32").stat().st_size
    return {"seconds": [ours, theirs], "bytes_a_row": [size / len(judge.vectors) for size in sizes]}


def own_ladder(index, k, memory):
    def at(effort):
        return lambda queries: index.search(queries, k, effort=effort, memory=memory, threads=1).ids

    return [Setting(f"effort {effort:.2g}", at(effort)) for effort in EFFORTS]


def peer_ladder(name, peer, k):
    def at(ef):
        return lambda queries: peer.search(
            queries if queries.ndim == 2 else queries[None], k, ef, num_threads=1
        )[0]

    return [Setting(name, at(ef)) for ef in rising(k, 2000, 1.35)]


def measure(path, work, variants, keep_builds):
    everything, builds = fresh_split(path, work), work / "builds.json"
    if not (keep_builds and builds.exists()):
        builds.write_text(json.dumps(build_both(everything, work)))
    peers = {}
    for degree, bits in (map(int, variant.split("x")) for variant in variants.split(",")):
        if not (work / f"peer-{degree}-{bits}").exists():
            build_peer(everything, work, degree, bits)
        peers[f"degree {degree}, {bits} bits"] = rabitqlib.SymqgIndex.load(work / f"peer-{degree}-{bits}")
    index = annserve.open(work / "index")
    found = {"builds": json.loads(builds.read_text()), "curves": {}, "batch": [], "single": []}
    for k, count in QUERIES.items():
        judge = everything.only(slice(count))
        climb = partial(survey, scorer=Scorer(judge, k), enough=RECALLS[-1], slowest=2.5e-4 * max(1, k / 25))
        sides = {name: climb(own_ladder(index, k, memory=name == "clique")) for name in SIDES[:2]}
        theirs = sides["SymphonyQG"] = []
        for name, peer in peers.items():
            theirs += climb(peer_ladder(name, peer, k), rivals=theirs)
        found["curves"][k] = {name: [best.point for best in best_of(own)] for name, own in sides.items()}
        for recall in RECALLS:
            near = {name: around(settings, recall) for name, settings in sides.items()}
            facts = {
                "k": k,
                "recall": recall,
                "peer": near["SymphonyQG"][-1].label if near["SymphonyQG"] else "",
            }
            found["batch"].append(facts | race(near, recall, in_a_batch(judge.queries)))
            if (k, recall) in ONE_BY_ONE:
                found["single"].append(facts | race(near, recall, one_by_one(judge.queries[:3000])))
    turns = [
        [timed(partial(index.search, everything.queries, threads=n))[1] for n in (1, 2)] for _ in range(15)
    ]
    return found | {"two_threads": median(one / two for one, two in turns)}


def speed_table(rows, caption):
    def cells(row):
        ratios = [ratio(row[name], row["clique"]) for name in ("SymphonyQG", "centres")]
        return [
            f"recall@{row['k']} {row['recall']}",
            row["peer"],
            *(micros(row[name]) for name in SIDES),
            *ratios,
        ]

    columns = [
        "",
        "the peer's best",
        *(f"{name} µs" for name in SIDES),
        "against the peer",
        "from the memory",
    ]
    return Table(columns, [cells(row) for row in rows], caption, labels=2)


def blocks(name, found):
    yield Heading(name)
    series = [
        Series(method, [recall for recall, _ in points], [1 / seconds for _, seconds in points])
        for method, points in found["curves"]["10"].items()
    ]
    axes = Axis("recall@10", "recall", 0.6, 0.9995), Axis("queries a second, one thread", "log")
    yield Chart(f"{name}: a batch", *axes, series)
    yield speed_table(found["batch"], "A batch")
    yield speed_table(found["single"], "One call a query")
    (ours, theirs), (our_size, their_size) = found["builds"]["seconds"], found["builds"]["bytes_a_row"]
    yield Text(
        f"Built on two cores in {ours:.1f} s, calibration included, against {theirs:.1f} s for the peer at "
        f"its defaults. {our_size:,.0f} bytes a row against {their_size:,.0f}. "
        f"Two threads search {found['two_threads']:.2f}× as fast as one."
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument(
        "--work", type=Path, default=Path("indexes/.headline"), help="keeps indexes and truth"
    )
    parser.add_argument(
        "--keep-builds", action="store_true", help="reuse the last run's builds and their times"
    )
    parser.add_argument("--peers", default=PEERS, help="the peer's builds, as degree x bits")
    parser.add_argument("-o", "--out", type=Path, default=Path("reports/headline"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for path in args.sets:
        with progress.shown(), progress.step(path.stem), progress.shown(False):
            found = measure(path, args.work / path.stem, args.peers, args.keep_builds)
        (args.out / f"{path.stem}.json").write_text(json.dumps(found))
    results = {path.stem: json.loads(path.read_text()) for path in sorted(args.out.glob("*.json"))}
    host = machine.describe(["rabitqlib"])
    opening = Text(
        f"{host.cpu}. " + ", ".join(f"{name} {version}" for name, version in host.versions.items())
    )
    body = [block for name, found in results.items() for block in blocks(name, found)]
    Report("annserve beside SymphonyQG", [opening, *body]).write(args.out)
    print((args.out / "report.md").read_text())


if __name__ == "__main__":
    main()
