"""The parts of features.py that go through HTTP, the client and the command line."""

import subprocess
import sys
from functools import partial

import msgspec
import numpy as np
import serving
from cases import TURNS, race, turns
from items import seconds
from pyarrow import parquet

import annserve
from annserve import datasets
from annserve.server.process import running

# What Numba does before it loads its first kernel from the cache, however small that is.
_NUMBAS_START = "numba.core.registry.cpu_target.target_context.refresh()"


def time_http(case):
    """Beside the same call in process, plus one request that does nothing, plus the JSON's own cost."""
    batches = {size: np.resize(case.queries, (TURNS, size, case.dim)) for size in (10, 100, 1000)}
    jobs = {
        "search": ("search", [{"queries": query} for query in case.queries]),
        **{f"search of {n:,}": ("search", [{"queries": q} for q in many]) for n, many in batches.items()},
        "filtered search": (
            "search",
            [{"queries": query, "filter": {"year": 1990}} for query in case.queries],
        ),
        "exact search": ("search", [{"queries": query, "exact": True} for query in case.queries]),
        "search of k = 1,000": ("search", [{"queries": query, "k": 1000} for query in case.queries]),
        "search by id": ("search_id", [{"id": id} for id in case.ids[:TURNS]]),
        "explain": ("explain", [{"query": query} for query in case.queries]),
        "info": ("info", [{}] * TURNS),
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
            coding = seconds(msgspec.json.decode, requests[0][1] or b"{}") + seconds(
                msgspec.json.encode, answer
            )
            yield f"JSON: {what}", "in process, a request, msgspec", as_json, in_process + nothing + coding
            yield f"Client: {what}", "in process, a request", by_client, in_process + nothing
        yield "Client: compact", "in process", seconds(remote.compact), seconds(local.compact)


def as_request(method, **given):
    if method == "info":
        return "/indexes/json", None
    if method == "search":
        queries = given.pop("queries")
        method, name = ("search", "vector") if queries.ndim == 1 else ("search/batch", "vectors")
        given[name] = queries
    elif method == "search_id":
        method = "search"
    elif method == "explain":
        given = {"vector": given["query"]}
    elif method == "upsert":
        rows = zip(*given.values(), strict=True)
        given = {"items": [dict(zip(("id", "vector", "metadata"), row, strict=True)) for row in rows]}
    return f"/indexes/json/{method}", msgspec.json.encode(given, enc_hook=np.ndarray.tolist)


def time_cli(case):
    """Beside the same call in a warm process, plus starting Python with the libraries that it needs."""
    index, written = case.full(), case.written()
    parquet.write_table(case.table, source := case.path(".parquet"))
    np.save(queries := case.path(".npy"), case.queries)
    opened, built = partial(annserve.open, index.path), case.build_seconds["full"]
    jobs = {
        "build": ([source, "-o", case.path()], built + seconds(datasets.read, source)),
        "search": ([index.path, queries], seconds(lambda: opened().search(case.queries).metadata)),
        "info": ([index.path], seconds(lambda: opened().info())),
        "verify": ([index.path], seconds(opened)),
        "export": ([index.path, case.path(".parquet")], seconds(opened().export, case.path(".parquet"))),
        "backup": ([index.path, case.path()], seconds(index.backup, case.path())),
        "compact": ([written.path], built),
    }
    imports = "import numpy, numba, pyarrow.compute, typer"
    bare, with_kernels = (
        min(seconds(python, "-c", code) for _ in range(3))
        for code in (imports, f"{imports}; {_NUMBAS_START}")
    )
    for command, (arguments, call) in jobs.items():
        taken = seconds(python, "-m", "annserve", command, *arguments)
        start = with_kernels if command in ("build", "search", "compact") else bare
        yield f"`{command}`", "in process, and starting", taken, call + start


def python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
