"""Choosing the shape of a clique search for the data, by the work that it counts at a high recall."""

import math

import msgspec

from annserve import progress
from annserve.build.calibrate import Examiner
from annserve.build.work import Training
from annserve.index.engine.plans import Shape

_RECALL = 0.975  # between the two that users ask for most
_ONSET_RECALL = 0.84  # below about this, centres alone were as fast on every set tried
_QUERIES = 400
_STEP = 2.0
_LEAST_CAUTION = 0.5  # with less, the highest recalls are out of reach
_WORTH_A_STEP = 0.97  # a smaller saving may be chance
_STEEPNESS = 0.35  # cost grows about as misses to minus this power


def best_shape(training: Training, examiner: Examiner, shape: Shape) -> Shape:
    """Move one setting at a time, for as long as that lowers the cost."""

    def cost(trial: Shape, to_beat: float) -> float:
        engine, before = training.engine(shape=msgspec.to_builtins(trial)), None
        for point in examiner.sweep(engine, 10, 1 / 8, 2, _QUERIES):
            excess = math.log((1 - point.recall + 1e-3) / (1 - _RECALL + 1e-3))
            if excess <= 0 or point.cost > to_beat:
                break
            before = excess, point.cost
        if excess <= 0 and before:  # the wanted recall lies between the last two
            return float(point.cost * (before[1] / point.cost) ** (excess / (excess - before[0])))
        return point.cost * math.exp(_STEEPNESS * max(excess, 0))

    with progress.step("Tuning"):
        best = cost(shape, math.inf)
        for name in ("contrast", "caution", "breadth", "contrast"):
            for factor in (1 / _STEP, _STEP):
                start = shape
                for _ in range(10):
                    trial = msgspec.structs.replace(shape, **{name: getattr(shape, name) * factor})
                    if trial.caution < _LEAST_CAUTION or (tried := cost(trial, best)) > best * _WORTH_A_STEP:
                        break
                    shape, best = trial, tried
                if shape != start:
                    break
        climb = examiner.sweep(training.engine(shape=msgspec.to_builtins(shape)), 10, 1 / 32, 1.15, _QUERIES)
        onset = next((point.level for point in climb if point.recall >= _ONSET_RECALL), 0.0)
    return msgspec.structs.replace(shape, onset=min(onset, 1.0))
