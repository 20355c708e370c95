"""Timing at equal recall: survey each contestant's settings, then race those around a recall in turns."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import numpy as np

from annserve import datasets
from annserve.bench import truth
from annserve.bench.curve import cost_at, frontier
from annserve.bench.recall import Judge
from annserve.confidence import SLACK

TURNS, TURN_SECONDS = 5, 0.15
EFFORTS = (0.02 * 1.3 ** np.arange(40)).tolist()
SPLIT_SEED = 2027


@dataclass(eq=False)
class Setting:
    label: str
    search: Callable  # queries -> rows
    recall: float = 0.0
    seconds: float = 0.0  # a query

    @property
    def point(self):
        return self.recall, self.seconds


def timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def fresh_split(path, work, k=100):
    """The file's rows and queries dealt again, so that nothing was tuned on the queries."""
    data = datasets.read(path)
    rows = np.concatenate([data.vectors, data.queries]).astype(np.float32)
    rows = rows[np.random.default_rng(SPLIT_SEED).permutation(len(rows))]
    vectors, queries = rows[len(data.queries) :], rows[: len(data.queries)]
    work.mkdir(parents=True, exist_ok=True)
    if not (work / "reach.npy").exists():
        np.save(work / "reach.npy", Judge.of(vectors, queries, k, data.metric).reach)
    return Judge(vectors, queries, data.metric, np.load(work / "reach.npy"))


class Scorer:
    """Recall@k of many answers to the same queries. A row found to be a hit is not measured again."""

    def __init__(self, judge, k):
        self.judge, self._reach = judge, judge.reach[:, k - 1, None]
        self._hits = np.zeros(0, np.int64)

    def recall(self, rows):
        judge = self.judge
        pairs = np.where(rows < 0, -1, rows + np.arange(len(rows))[:, None] * len(judge.vectors))
        known = np.isin(pairs, self._hits, kind="sort")
        measured = truth.distances(judge.vectors, judge.queries, np.where(known, -1, rows), judge.metric)
        new = measured <= self._reach + SLACK * abs(self._reach)
        self._hits = np.union1d(self._hits, pairs[new])
        return len(np.unique(pairs[known | new])) / rows.size


def survey(ladder, scorer, enough, slowest, rivals=()):
    """Time each setting once, until recall is `enough`, stalls, or a query takes `slowest` seconds.

    A ladder that is well behind the `rivals` at a high recall is given up too.
    """
    done = []
    for setting in ladder:
        rows, seconds = timed(lambda: setting.search(scorer.judge.queries))  # noqa: B023
        setting.recall, setting.seconds = scorer.recall(rows.astype(np.int64)), seconds / len(rows)
        done.append(setting)
        earlier = [other for other in done if other.seconds < setting.seconds / 2.5]
        stalled = earlier and 1 - setting.recall > 0.9 * (1 - earlier[-1].recall) and setting.recall > 0.5
        rival = cost_at([other.point for other in rivals], setting.recall)
        beaten = rival and setting.recall > 0.9 and setting.seconds > 1.3 * rival.cost
        if setting.recall >= enough or setting.seconds > slowest or stalled or beaten:
            break
    return done


def best_of(settings):
    return [settings[place] for place in frontier([setting.point for setting in settings])]


def around(settings, recall):
    """The best settings on either side of a recall, or none if it is not reached."""
    below = [setting for setting in best_of(settings) if setting.recall < recall]
    above = [setting for setting in best_of(settings) if setting.recall >= recall]
    return below[-1:] + above[:1] if above else []


def race(sides, recall, run):
    """Each side's microseconds a query at a recall: the median of turns in which all sides run."""
    seconds = {setting: [] for settings in sides.values() for setting in settings}
    for _ in range(TURNS):
        for setting, turns in seconds.items():
            turns.append(run(setting))
    readings = {
        name: cost_at([(setting.recall, median(seconds[setting])) for setting in settings], recall)
        for name, settings in sides.items()
    }
    return {name: reading.cost * 1e6 if reading else None for name, reading in readings.items()}


def in_a_batch(queries):
    def run(setting):
        batch = _for_a_turn(queries, setting)
        return timed(lambda: setting.search(batch))[1] / len(batch)

    return run


def one_by_one(queries):
    def run(setting):
        singles, search = list(_for_a_turn(queries, setting)), setting.search
        began = time.perf_counter()
        for query in singles:
            search(query)
        return (time.perf_counter() - began) / len(singles)

    return run


def _for_a_turn(queries, setting):
    """A slow setting answers fewer of the queries."""
    return queries[: max(100, int(TURN_SECONDS / (setting.seconds or 1e-9)))]


def micros(value):
    return f"{value:,.1f}" if value else "not reached"


def ratio(slower, faster):
    return f"{slower / faster:.1f}×" if slower and faster else ""
