"""Plain versions of what an index does, to compare it with."""

import multiprocessing
import operator
import time

import numpy as np

RANGES = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}

fork = multiprocessing.get_context("fork")


def points(rows, dim=4, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, dim)).astype(np.float32)


def contents(index):
    """Every item, as {id: (vector, metadata)}."""
    items = index.list(limit=len(index) + 1, include_vectors=True)
    assert len(items) == len(index)
    return {item["id"]: (item["vector"].tolist(), item["metadata"]) for item in items}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)


def in_child(function, *arguments):
    child = fork.Process(target=function, args=arguments, daemon=True)
    child.start()
    return child


def exit_code(child):
    child.join(60)
    return child.exitcode


def keeps(filter, record):
    """The filter language, a record at a time."""
    for key, operand in filter.items():
        if key == "$and":
            holds = all(keeps(inner, record) for inner in operand)
        elif key == "$or":
            holds = any(keeps(inner, record) for inner in operand)
        elif key == "$not":
            holds = not keeps(operand, record)
        else:
            holds = _passes(_reached(record, key.split(".")), operand)
        if not holds:
            return False
    return True


def _reached(value, path):
    """The values that a dotted name leads to. A list stands for itself and for its elements."""
    if isinstance(value, list):
        return ([] if path else [value]) + [found for element in value for found in _reached(element, path)]
    if not path:
        return [] if value is None else [value]
    return _reached(value.get(path[0]), path[1:]) if isinstance(value, dict) else []


def _passes(values, condition):
    if not isinstance(condition, dict):
        condition = {"$eq": condition}
    return all(_holds(values, name, operand) for name, operand in condition.items())


def _holds(values, name, operand):
    if name == "$not":
        return not _passes(values, operand)
    if name == "$exists":
        return bool(values) == operand
    if name in RANGES:
        return any(_kind(value) == _kind(operand) and RANGES[name](value, operand) for value in values)
    wanted = operand if name in ("$in", "$nin") else [operand]
    found = any(_kind(value) == _kind(other) and value == other for value in values for other in wanted)
    return found == (name in ("$eq", "$in"))


def _kind(value):
    return float if type(value) is int else type(value)
