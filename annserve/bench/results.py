"""What a benchmark is asked to do and what it found. results.json holds `Results`."""

from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from annserve.atomic import replacing
from annserve.metric import Metric

Record = TypeVar("Record")


class Settings(Struct, kw_only=True, frozen=True):
    ks: tuple[int, ...] = (1, 10)
    filter: dict[str, Any] | None = None
    max_queries: int = 10_000
    point_seconds: float = 2.0
    seed: int = 0


class Data(Struct, kw_only=True):
    name: str
    rows: int
    dim: int
    metric: Metric
    checksum: str  # SHA-256 of the indexed vectors, then the queries, as little-endian float32
    held_out: bool  # the queries were taken out of the rows
    tuning_queries: int
    queries: int
    truth_checked: bool  # the data came with ground truth, and it agrees with ours
    matching_rows: int | None = None  # of the filter


class Machine(Struct, kw_only=True):
    cpu: str
    threads: int
    memory_bytes: int
    system: str
    versions: dict[str, str]


class Run(Struct, kw_only=True):
    """One method at one setting, on one thread. `qps` is in batches; other times are a call a query."""

    method: str
    k: int
    params: dict[str, Any]
    recall: float
    recall_low: float
    recall_high: float
    queries: int
    qps: float
    single_qps: float
    p50_ms: float
    p95_ms: float
    p99_ms: float
    parts: float | None = None  # opened, on average


class Outcome(Struct, kw_only=True):
    """How a method fared. One that did not finish keeps the runs that it made."""

    method: str
    status: Literal["finished", "missing", "crashed", "timed out"] = "crashed"
    detail: str = ""
    started: str = ""
    settings: dict[str, Any] = {}
    build_seconds: float | None = None
    peak_bytes: int | None = None
    index_bytes: int | None = None


class Load(Struct, kw_only=True):
    """The server at one arrival rate. Times run from the moment that a request was due."""

    method: str
    k: int
    rate: float
    achieved: float
    requests: int
    errors: int
    kept_up: bool
    recall: float
    p50_ms: float
    p95_ms: float
    p99_ms: float


class Results(Struct, kw_only=True):
    format: Literal[1] = 1
    data: Data
    settings: Settings
    machine: Machine
    methods: list[Outcome]
    runs: list[Run]
    filtered_runs: list[Run]
    http: list[Load] = []


def save(record: object, path: Path) -> None:
    """Whole or not at all, since a run may be stopped at any moment."""
    with replacing(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(record), indent=1))


def load(kind: type[Record], path: Path) -> Record:
    return msgspec.json.decode(path.read_bytes(), type=kind)
