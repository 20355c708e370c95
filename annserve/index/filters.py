"""The filter language of docs/filters.md: from a filter to a function that marks the rows it keeps."""

import difflib
from collections.abc import Callable
from typing import Any, NoReturn

import msgspec
import numpy as np

from annserve import json_text, limits
from annserve.errors import InvalidInputError, LimitError
from annserve.index.aliases import Mask
from annserve.index.arguments import metadata_texts
from annserve.index.fields import Fields, Value

Filter = dict[str, Any]
Test = Callable[[Fields], Mask]  # the caller may change the mask that it gets

_RANGES = {"$gt": (True, False), "$gte": (True, True), "$lt": (False, False), "$lte": (False, True)}
_ON_A_FIELD = ("$eq", "$ne", *_RANGES, "$in", "$nin", "$exists", "$not")
_ON_FILTERS = ("$and", "$or", "$not")


def matching(metadata: Any, filter: Any) -> Mask:
    """The rows of a dataset's metadata table that a filter keeps, with no index."""
    test, texts = parse(canonical(filter)), metadata_texts(metadata)
    return test(Fields.of(texts, len(texts)))


def canonical(filter: Any) -> bytes:
    """The filter as JSON. Unlike Python's values, that tells true from 1, so it can be a cache key."""
    try:
        return json_text.encode(filter)
    except RecursionError:
        _too_deep()
    except (TypeError, ValueError) as error:
        _refuse(f"the filter is not JSON: {error}")


def parse(text: bytes) -> Test:
    try:
        filter = msgspec.json.decode(text)
    except RecursionError:
        _too_deep()
    except msgspec.DecodeError as error:
        _refuse(f"the filter is not JSON: {error}")
    return _Parser().filter(filter, depth=1)


class _Parser:
    def __init__(self) -> None:
        self._conditions = 0
        self._values = 0

    def filter(self, filter: Any, depth: int) -> Test:
        if not isinstance(filter, dict):
            _refuse(f'a filter is an object such as {{"year": {{"$gte": 2020}}}}, not {_shown(filter)}')
        if depth > limits.FILTER_DEPTH:
            _too_deep()
        if not filter:
            self._count()
        return _all([self._entry(key, operand, depth) for key, operand in filter.items()])

    def _entry(self, key: str, operand: Any, depth: int) -> Test:
        if not key.startswith("$"):
            return self._field(key, operand, depth)
        if key not in _ON_FILTERS:
            if key in _ON_A_FIELD:
                _refuse(f'{key} needs a field: {{"field": {{"{key}": ...}}}}')
            _unknown(key, _ON_FILTERS)
        if key == "$not":
            return _not(self.filter(operand, depth + 1))
        if not isinstance(operand, list) or not operand:
            _refuse(f"{key} takes a list of one or more filters, not {_shown(operand)}")
        tests = [self.filter(filter, depth + 1) for filter in operand]
        return _all(tests) if key == "$and" else _combined(tests, np.logical_or)

    def _field(self, name: str, operand: Any, depth: int) -> Test:
        if depth > limits.FILTER_DEPTH:
            _too_deep()
        if not isinstance(operand, dict):
            return self._condition(name, "$eq", operand, depth)
        if not operand:
            _refuse(f"{_shown(name)} is given no condition")
        return _all([self._condition(name, operator, value, depth) for operator, value in operand.items()])

    def _condition(self, name: str, operator: str, operand: Any, depth: int) -> Test:
        if operator == "$not":
            return _not(self._field(name, operand, depth + 1))
        if operator not in _ON_A_FIELD:
            if operator.startswith("$") or f"${operator}" in _ON_A_FIELD:
                _unknown(operator, _ON_A_FIELD)
            _refuse(f"{_shown(operator)} is no operator; a nested field is {_shown(f'{name}.{operator}')}")
        self._count()
        if operator == "$exists":
            if not isinstance(operand, bool):
                _refuse(f"$exists takes true or false, not {_shown(operand)}")
            return _negated_if(not operand, lambda fields: fields[name].present())
        if operator in _RANGES:
            if type(operand) not in (int, float, str):
                _refuse(f"{operator} takes a finite number or a string, not {_shown(operand)}")
            above, inclusive = _RANGES[operator]
            return lambda fields: fields[name].beyond(operand, above=above, inclusive=inclusive)
        if operator in ("$eq", "$ne"):
            operand = [operand]
        elif not isinstance(operand, list):
            _refuse(f"{operator} takes a list, not {_shown(operand)}")
        values = self._checked(name, operand)
        return _negated_if(operator in ("$ne", "$nin"), lambda fields: fields[name].among(values))

    def _checked(self, name: str, values: list[Any]) -> list[Value]:
        self._values += len(values)
        if self._values > limits.FILTER_VALUES:
            raise LimitError(
                f"the filter is past the limit of {limits.FILTER_VALUES:,} values", field="filter"
            )
        for value in values:
            if value is None:
                _refuse(f"null, NaN and infinity equal nothing; test {_shown(name)} with $exists")
            if isinstance(value, list | dict):
                _refuse(f"{_shown(name)} is compared with {_shown(value)}; give one value, or several to $in")
        return values

    def _count(self) -> None:
        self._conditions += 1
        if self._conditions > limits.FILTER_CONDITIONS:
            raise LimitError(
                f"the filter is past the limit of {limits.FILTER_CONDITIONS:,} conditions; $in is one",
                field="filter",
            )


def _all(tests: list[Test]) -> Test:
    if not tests:
        return lambda fields: np.ones(fields.count, np.bool_)
    return _combined(tests, np.logical_and)


def _combined(tests: list[Test], operation: np.ufunc) -> Test:
    def test(fields: Fields) -> Mask:
        mask = tests[0](fields)
        for other in tests[1:]:
            operation(mask, other(fields), out=mask)
        return mask

    return test


def _not(test: Test) -> Test:
    return lambda fields: ~test(fields)


def _negated_if(negated: bool, test: Test) -> Test:
    return _not(test) if negated else test


def _shown(value: Any) -> str:
    if isinstance(value, list | dict):
        return {list: "a list", dict: "an object"}[type(value)] if value else str(value)
    return msgspec.json.encode(value).decode()[:60]


def _unknown(operator: str, known: tuple[str, ...]) -> NoReturn:
    close = difflib.get_close_matches(operator[:60], known, n=1, cutoff=0.75)
    hint = f"did you mean {close[0]}?" if close else f"here it can be {' '.join(known)}"
    _refuse(f"unknown operator {_shown(operator)}; {hint}")


def _too_deep() -> NoReturn:
    raise LimitError(
        f"the filter is nested past the limit of {limits.FILTER_DEPTH}", field="filter"
    ) from None


def _refuse(message: str) -> NoReturn:
    raise InvalidInputError(message, code="invalid_filter", field="filter") from None
