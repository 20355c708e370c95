"""`annserve demo`."""

import json
import shlex
from pathlib import Path

from annserve.cli.bench import summarise

POINT_SECONDS = 0.4
_INDEX, _REPORT = Path("indexes", "sample"), Path("reports", "sample")


def demo() -> None:
    """Build, benchmark and query the bundled sample of SIFT descriptors. Nothing is downloaded."""
    import urllib3

    import annserve
    from annserve import datasets
    from annserve.bench.results import Settings
    from annserve.bench.run import benchmark
    from annserve.server.process import running

    sample = datasets.read(["sample"])
    rows, dim = sample.vectors.shape
    if _INDEX.exists():  # it may hold the user's own writes by now
        print(f"1. {_INDEX} exists, and is left as it is", flush=True)
    else:
        print(f"1. Building {_INDEX} from {rows:,} SIFT descriptors of {dim} dimensions", flush=True)
        annserve.build(sample.vectors, _INDEX, metadata=sample.metadata)

    print("\n2. Measuring against a kd-tree forest and LSH", flush=True)
    found = benchmark(sample, ["clique", "kd-tree", "lsh"], Settings(point_seconds=POINT_SECONDS), _REPORT)
    summarise(found, _REPORT)

    route = f"/indexes/{_INDEX.name}/search"
    query = (sample.vectors if sample.queries is None else sample.queries)[0]
    print(f"\n3. Asking a server for a descriptor's nearest neighbours: POST {route}", flush=True)
    with running(_INDEX, "--read-only") as server:
        answer = urllib3.request(
            "POST", server.url + route, json={"vector": query.tolist(), "k": 3}, timeout=180
        )
    if answer.status != 200:
        raise annserve.AnnserveError(f"{_INDEX} refused the query: {answer.json()['error']['message']}")
    print(answer.data.decode())

    body = shlex.quote(json.dumps({"id": 0, "k": 3}))
    print(
        f"\nTo serve it yourself, with a dashboard at http://127.0.0.1:8000:\n  annserve serve {_INDEX}\n"
        f"  curl http://127.0.0.1:8000{route} -H 'Content-Type: application/json' -d {body}"
    )
