import datetime

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from annserve import limits
from annserve.errors import InvalidInputError, LimitError
from annserve.index import filters
from annserve.index.fields import Fields
from tests.index.support import RANGES, keeps, points

# Few values, so that they meet: equal across types, or apart only beyond float64 or beyond a prefix.
ordered = st.sampled_from(
    [
        0,
        -0.0,
        1,
        1.0,
        1.5,
        -3,
        2**53,
        2**53 + 1,
        float(2**53),
        2**64 + 1,
        1e300,
        "",
        "1",
        "a",
        "a\0",
        '"',
        "é",
        "😀",
    ]
)
scalars = ordered | st.booleans()
names = st.sampled_from("ab")
values = st.recursive(
    scalars | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=2),
    max_leaves=4,
)
conditions = st.recursive(
    st.lists(
        st.tuples(st.sampled_from(["$eq", "$ne"]), scalars)
        | st.tuples(st.sampled_from(list(RANGES)), ordered)
        | st.tuples(st.sampled_from(["$in", "$nin"]), st.lists(scalars, max_size=3))
        | st.tuples(st.just("$exists"), st.booleans()),
        min_size=1,
        max_size=2,
    ).map(dict)
    | scalars,
    lambda inner: inner.map(lambda condition: {"$not": condition}),
    max_leaves=1,
)
any_filter = st.recursive(
    st.dictionaries(st.sampled_from(["a", "b", "a.b", "c"]), conditions, max_size=2),
    lambda inner: st.fixed_dictionaries(
        {},
        optional={"$not": inner, **dict.fromkeys(["$and", "$or"], st.lists(inner, min_size=1, max_size=2))},
    ),
    max_leaves=4,
)


def kept(filter, records):
    fields = Fields.of(map(msgspec.json.encode, records), len(records))
    return filters.parse(filters.canonical(filter))(fields).tolist()


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.dictionaries(names, values), max_size=10), st.lists(any_filter, min_size=1, max_size=3))
def test_filters_agree_with_a_naive_evaluator(records, some_filters):
    for filter in some_filters:
        assert kept(filter, records) == [keeps(filter, record) for record in records]


@pytest.mark.parametrize("layout", ["dense", "rare", "lists"])
def test_every_operator_agrees_on_every_pair_of_values(layout):
    every = [*ordered.elements, True, False]
    records = [{"a": [value, 7] if layout == "lists" else value} for value in every]
    records += [{}] * (100 if layout == "rare" else 1)
    conditions = [{name: value} for name in ("$eq", "$ne") for value in every]
    conditions += [{name: value} for name in RANGES for value in ordered.elements]
    conditions += [{name: every[start:]} for name in ("$in", "$nin") for start in range(len(every))]
    for filter in ({"a": condition} for condition in conditions):
        assert kept(filter, records) == [keeps(filter, record) for record in records], filter


@pytest.mark.parametrize(
    ("filter", "rows"),
    [
        ({"a": 1}, [0, 1, 6]),
        ({"a": True}, [2]),
        ({"a": "1"}, [3]),
        ({"a": {"$ne": 1}}, [2, 3, 4, 5, 7, 8]),
        ({"a": {"$nin": [1, "1"]}}, [2, 4, 5, 7, 8]),
        ({"a": {"$gte": 0}}, [0, 1, 6]),
        ({"a": {"$gt": 4, "$lt": 2}}, [6]),
        ({"a": {"$exists": False}}, [4, 5]),
        ({"a.b": 2}, [8]),
        ({"a": {"$in": []}}, []),
        ({}, list(range(9))),
    ],
    ids=str,
)
def test_the_stated_meanings(filter, rows):
    records = [{"a": 1}, {"a": 1.0}, {"a": True}, {"a": "1"}, {"a": None}, {}]
    records += [{"a": [5, 1]}, {"a": []}, {"a": {"b": 2}}]
    assert np.flatnonzero(kept(filter, records)).tolist() == rows


@pytest.mark.parametrize(
    ("filter", "cause"),
    [
        ({"a": {"$gtee": 1}}, r"did you mean \$gte"),
        ({"a": {"gte": 1}}, r"did you mean \$gte"),
        ({"$nor": [{}]}, "unknown operator"),
        ({"$gt": 1}, "needs a field"),
        ({"a": {"b": 1}}, r'"a\.b"'),
        ({"a": [1, 2]}, r"\$in"),
        ({"a": None}, r"\$exists"),
        ({"a": {"$ne": float("nan")}}, "NaN"),
        ({"a": {"$in": 1}}, "takes a list"),
        ({"a": {"$lt": True}}, "number or a string"),
        ({"a": {"$exists": 1}}, "true or false"),
        ({"a": {}}, "no condition"),
        ({"$or": []}, "one or more"),
        ({"$and": [3]}, "is an object"),
        ({"a": object()}, "not JSON"),
        ({"a": "\ud800"}, "not JSON"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_mistake_is_named(filter, cause):
    with pytest.raises(InvalidInputError, match=cause):
        kept(filter, [])


def test_filters_past_a_limit_are_refused():
    endless = {}
    endless["$not"] = endless
    wide = {"$or": [{"a": 1}] * (limits.FILTER_CONDITIONS + 1)}
    for filter in (endless, wide, {"a": {"$in": [1] * (limits.FILTER_VALUES + 1)}}):
        with pytest.raises(LimitError):
            kept(filter, [])


def test_a_value_finds_the_items_that_were_given_it(create):
    index, given = create(4), [np.float32(0.1), np.int64(3), np.True_, datetime.date(2020, 1, 2)]
    index.upsert(range(4), points(4), [{"a": value} for value in given])
    assert [[item["id"] for item in index.list({"a": value})] for value in given] == [[0], [1], [2], [3]]


def test_remembered_filters_tell_true_from_one_and_follow_writes(create):
    index = create(4)
    index.upsert([0, 1], points(2), [{"a": 1}, {"a": True}])
    for _ in range(2):
        assert [index.search(np.ones(4), filter={"a": a}).ids.tolist() for a in (1, True)] == [[0], [1]]
        assert sum(index.count({"a": a}) for a in range(100)) == 1  # more than are remembered
    index.set_metadata([0], [{"a": True}])
    assert (index.count({"a": 1}), index.count({"a": True})) == (0, 2)
