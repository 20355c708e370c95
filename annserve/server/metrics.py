"""Prometheus metrics. With several workers, any of them answers for all."""

from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

_BUCKETS = [5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60]

# Each gauge's help, and its value in an index's info.
_GAUGES: dict[str, tuple[str, Callable[[dict[str, Any]], float | None]]] = {
    "index_rows": ("Live rows.", lambda info: info["rows"]),
    "index_pending_rows": ("Rows written since the last compaction.", lambda info: info["pending"]),
    "index_deleted_rows": ("Rows deleted since the last compaction.", lambda info: info["deleted"]),
    "index_bytes": ("Size on disk.", lambda info: info["bytes"]),
    "index_version": ("The version being served.", lambda info: info["version"]),
    "index_compacting": ("1 while a compaction runs.", lambda info: info["compacting"]),
    "index_target_recall": ("The recall promised by default.", lambda info: info["target_recall"]),
}
_LIVE_RECALL = {
    "live_recall": ("Recall of a sample of real queries.", "estimate"),
    "live_recall_low": ("The low end of its 95% interval.", "low"),
    "live_recall_high": ("The high end of its 95% interval.", "high"),
    "live_recall_samples": ("The queries in that sample.", "samples"),
    "live_recall_below_target": ("1 when the whole interval is under the promised recall.", "below_target"),
}


class Metrics:
    def __init__(self, workers: int) -> None:
        self._registry = CollectorRegistry()
        shared = workers > 1
        if shared:
            multiprocess.MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        self._seconds = Histogram(
            "annserve_request_seconds",
            "Requests, by the time from their head to their answer.",
            ["route", "index", "status"],
            buckets=_BUCKETS,
            registry=None if shared else self._registry,
        )
        self._series: dict[tuple[str, str, int], Histogram] = {}  # a tenth of the cost of .labels()

    def observe(self, route: str, index: str, status: int, seconds: float) -> None:
        labels = (route, index, status)
        if (series := self._series.get(labels)) is None:
            series = self._series[labels] = self._seconds.labels(*labels)
        series.observe(seconds)

    def exposition(self, infos: list[dict[str, Any]]) -> bytes:
        return generate_latest(self._registry) + generate_latest(_IndexGauges(infos))


class _IndexGauges(Collector):
    """These come from the indexes' folders and the shared recall window, so every worker sees the same."""

    def __init__(self, infos: list[dict[str, Any]]) -> None:
        self._infos = infos

    def collect(self) -> Iterator[GaugeMetricFamily]:
        served = [info for info in self._infos if "rows" in info]
        for name, (text, read) in _GAUGES.items():
            yield _gauge(name, text, {info["name"]: read(info) for info in served})
        for name, (text, field) in _LIVE_RECALL.items():
            yield _gauge(
                name, text, {info["name"]: getattr(info["live_recall"], field, None) for info in served}
            )
        refused = {info["name"]: info["refused"] is not None for info in self._infos}
        yield _gauge("index_refused", "1 when an index, or its newest version, is not served.", refused)


def _gauge(name: str, text: str, values: dict[str, Any]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"annserve_{name}", text, labels=["index"])
    for index, value in values.items():
        if value is not None:
            gauge.add_metric([index], float(value))
    return gauge
