"""What every index does, local or remote. Subclass it beside a fixture `create(dim, metric)`."""

import json

import numpy as np
import pytest

from annserve import limits
from annserve.errors import InvalidInputError, LimitError, NotFoundError
from tests.index.support import contents, points

LINE = np.array([[i, 0] for i in range(10)], np.float32)  # item i is at distance i from the origin
ORIGIN = [0, 0]


def ids_of(items):
    return [item["id"] for item in items]


class IndexContract:
    @pytest.fixture(params=["pending", "compacted"])
    def settle(self, request):
        """Each test that takes this runs on pending writes and on built rows."""
        return (lambda index: index.compact()) if request.param == "compacted" else (lambda index: None)

    @pytest.fixture
    def line(self, create, settle):
        index = create(2)
        index.upsert(list(range(10)), LINE, [{"n": i, "odd": i % 2 == 1} for i in range(10)])
        settle(index)
        return index

    def test_an_empty_index_answers_with_nothing(self, create):
        index = create(3)
        assert len(index) == index.count() == index.count({"a": 1}) == 0
        assert index.search([1, 2, 3]).ids.shape == (0,)
        assert index.search(np.ones((2, 3))).distances.shape == (2, 0)
        assert index.search(np.ones((2, 3))).metadata == [[], []]
        assert index.get(["a"]) == index.list() == []
        assert index.delete([1]) == index.upsert([], []) == 0

    def test_an_empty_index_works_from_its_first_row(self, create):
        index = create(2)
        assert index.upsert(["a"], [[3, 4]]) == 1
        hits = index.search(ORIGIN)
        assert (hits.ids.tolist(), hits.distances.tolist(), hits.metadata) == (["a"], [5.0], [{}])

    def test_hits_are_nested_as_the_queries_are(self, line):
        one, many = line.search(ORIGIN, k=2), line.search([ORIGIN, [9, 0]], k=2)
        assert one.ids.tolist() == [0, 1]
        assert one.metadata == [{"n": 0, "odd": False}, {"n": 1, "odd": True}]
        assert many.ids.tolist() == [[0, 1], [9, 8]]
        assert many.distances.tolist() == [[0, 1], [0, 1]]
        assert [[record["n"] for record in row] for row in many.metadata] == [[0, 1], [9, 8]]

    def test_a_search_returns_no_more_than_matches(self, line):
        assert line.search(ORIGIN, k=500).ids.tolist() == list(range(10))
        assert line.search(ORIGIN, k=500, filter={"odd": True}).ids.tolist() == [1, 3, 5, 7, 9]
        assert line.search([ORIGIN], filter={"n": 99}).ids.shape == (1, 0)

    @pytest.mark.parametrize(("metric", "distance"), [("l2", 20**0.5), ("cosine", 0.4), ("dot", -3.0)])
    def test_distances_are_lower_is_better_and_vectors_stay_as_given(self, create, settle, metric, distance):
        index = create(2, metric)
        index.upsert([1], [[3, 4]])
        settle(index)
        assert index.search([1, 0]).distances.tolist() == [pytest.approx(distance)]
        (item,) = index.get([1])
        assert item["vector"].dtype == np.float32
        assert item["vector"].tolist() == [3, 4]

    @pytest.mark.parametrize(
        "ids", [[2**53, 2**53 + 1, -(2**63), 2**63 - 1, -1], ["007", "7", "", "índice 索引", "a\0", "a"]]
    )
    def test_ids_come_back_as_given(self, create, settle, ids):
        index = create(2)
        index.upsert(ids, LINE[: len(ids)])
        settle(index)
        assert index.search(ORIGIN).ids.tolist() == ids
        assert ids_of(index.get(ids[::-1])) == ids[::-1]
        assert ids_of(index.list()) == sorted(ids)

    def test_metadata_comes_back_as_given(self, create, settle):
        records = [
            {"z": 1, "a": 1.0, "yes": True, "none": None, "big": 2**63 + 1, "text": '<b>"é\n'},
            {"z": "1", "list": [1, "a", [None]], "nested": {"a": {"b": []}}, "": {}},
            {},
        ]
        index = create(2)
        index.upsert([0, 1, 2], LINE[:3], records)
        settle(index)
        assert json.dumps(index.search(ORIGIN).metadata) == json.dumps(records)
        assert json.dumps([item["metadata"] for item in index.get([0, 1, 2])]) == json.dumps(records)

    def test_an_upsert_replaces_the_whole_item(self, line):
        line.upsert([0], [[20, 0]])
        assert len(line) == 10
        assert line.search(ORIGIN, k=99).ids.tolist() == [*range(1, 10), 0]
        assert contents(line)[0] == ([20, 0], {})
        assert line.count({"n": 0}) == 0

    def test_a_fraction_written_beside_integers_is_kept(self, line, settle):
        line.upsert([10], [[0.25, -1000.5]])
        settle(line)
        assert contents(line)[10][0] == [0.25, -1000.5]

    def test_set_metadata_keeps_the_vector(self, line):
        assert line.set_metadata([3], [{"new": 1}]) == 1
        assert contents(line)[3] == ([3, 0], {"new": 1})
        assert line.search(ORIGIN, filter={"new": 1}).ids.tolist() == [3]
        assert line.count({"n": 3}) == 0

    def test_set_metadata_of_an_unknown_id_changes_nothing(self, line):
        before = contents(line)
        with pytest.raises(NotFoundError, match="77"):
            line.set_metadata([3, 77], [{}, {}])
        assert contents(line) == before

    def test_get_and_delete_pass_over_unknown_ids(self, line):
        assert ids_of(line.get([7, 99, 2, -5])) == [7, 2]
        assert line.delete([7, 99, 7]) == 1
        assert ids_of(line.get([7, 2])) == [2]

    def test_a_deleted_item_stays_gone_until_it_is_written_again(self, line):
        line.delete([0, 1])
        assert line.search(ORIGIN, k=1).ids.tolist() == [2]
        line.compact()
        assert line.search(ORIGIN, k=1).ids.tolist() == [2]
        line.upsert([1], [[1, 0]])
        assert line.search(ORIGIN, k=2).ids.tolist() == [1, 2]

    def test_delete_by_filter_takes_what_matches_now(self, line):
        assert line.delete(filter={"odd": True}) == 5
        line.upsert([11], [[11, 0]], [{"odd": True}])
        assert ids_of(line.list()) == [0, 2, 4, 6, 8, 11]

    def test_delete_needs_ids_or_a_filter(self, line):
        for arguments in ({}, {"ids": [1], "filter": {"n": 2}}):
            with pytest.raises(InvalidInputError):
                line.delete(**arguments)
        assert len(line) == 10

    def test_other_ids_never_shift_as_everything_is_deleted(self, create, settle):
        index, vectors = create(4), points(400)
        index.upsert(list(range(400)), vectors)
        settle(index)
        nearest = np.argsort(np.linalg.norm(vectors.astype(float) - vectors[0], axis=1)).tolist()
        for gone in (200, 300, 396, 400):
            index.delete(nearest[:gone])
            assert index.search(vectors[0]).ids.tolist() == nearest[gone : gone + 10]
        index.compact()
        assert len(index) == 0
        with pytest.raises(InvalidInputError, match="integers"):
            index.upsert(["a"], vectors[:1])

    def test_pages_follow_each_other_across_writes_and_compaction(self, line):
        first = line.list({"odd": False}, limit=2)
        line.upsert([-1, 5], LINE[:2], [{"odd": False}] * 2)
        second = line.list({"odd": False}, limit=2, after=first[-1]["id"])
        line.delete([5])
        line.compact()
        third = line.list({"odd": False}, limit=9, after=second[-1]["id"])
        assert [ids_of(page) for page in (first, second, third)] == [[0, 2], [4, 5], [6, 8]]
        assert first[0] == {"id": 0, "metadata": {"n": 0, "odd": False}}

    def test_search_by_id_leaves_the_item_out(self, line):
        assert line.search_id(9, k=2).ids.tolist() == [8, 7]
        assert line.search_id(9, k=2, filter={"odd": False}).ids.tolist() == [8, 6]
        assert len(line.search_id(9, k=limits.K).ids) == 9
        with pytest.raises(NotFoundError, match="99"):
            line.search_id(99)

    @pytest.mark.parametrize(
        ("ids", "vectors", "metadata", "cause"),
        [
            ([1, 2], [[1, 1], [1, np.nan]], None, "NaN|finite"),
            ([1, 2], [[1, 1], [1, 1e39]], None, "float32|finite"),
            ([1, 2], [[1, 1], [0, 0]], None, "zero"),
            ([1, 2], [[1, 1, 1], [1, 1, 1]], None, "expected 2 values, got 3"),
            ([1, 2], [[1, 1]], None, "2"),
            ([1, 1], [[1, 1], [1, 2]], None, "twice"),
            ([1, "b"], [[1, 1], [1, 2]], None, "all integers or all strings"),
            (["a"], [[1, 1]], None, "integers"),
            ([2**63], [[1, 1]], None, "int64"),
            ([1.5], [[1, 1]], None, "1.5"),
            ([1, 2], [[1, 1], [1, 2]], [{}], "metadata"),
            ([1, 2], [[1, 1], [1, 2]], [{}, [1]], "metadata"),
            ([1, 2], [[1, 1], [1, 2]], [{}, {"a": "x" * limits.METADATA_BYTES}], "limit"),
            ([1], [[1, 1]], [json.loads('{"a":' * 65 + "1" + "}" * 65)], "limit"),
        ],
    )
    def test_a_bad_batch_stores_nothing(self, create, ids, vectors, metadata, cause):
        index = create(2, "cosine")
        index.upsert([1], [[3, 4]])
        with pytest.raises(InvalidInputError, match=cause):
            index.upsert(ids, vectors, metadata)
        assert contents(index) == {1: ([3, 4], {})}

    @pytest.mark.parametrize(
        "options",
        [
            *({"k": k} for k in (0, -1, 1e17, True, "3", limits.K + 1)),
            *({"recall": recall} for recall in (0, 95, True)),
            *({"effort": effort} for effort in (0, -1)),
            {"recall": 0.9, "effort": 1},
            {"filter": {"n": {"$regex": "a"}}},
            {"filter": "n = 1"},
        ],
        ids=str,
    )
    def test_a_bad_search_names_the_argument(self, create, options):
        with pytest.raises(InvalidInputError) as raised:
            create(2).search(ORIGIN, **options)
        assert raised.value.field in options

    @pytest.mark.parametrize(
        "query", [[1, 2, 3], [1, np.nan], [1, 1e39], [0, 0], [[[1, 2]]], "ab", []], ids=str
    )
    def test_a_bad_query_is_refused(self, create, query):
        index = create(2, "cosine")
        index.upsert([1], [[3, 4]])
        with pytest.raises(InvalidInputError):
            index.search(query)

    def test_a_filter_too_deep_is_refused(self, create):
        index, filter = create(2), {"a": 1}
        for _ in range(limits.FILTER_DEPTH - 1):
            filter = {"$not": filter}
        assert index.count(filter) == 0
        with pytest.raises(LimitError, match="32"):
            index.count({"$not": filter})

    def test_info_counts_the_writes(self, line):
        line.compact()
        before = line.info()
        line.upsert([0, 10], LINE[:2])
        line.delete([1])
        info = line.info()
        assert (info["rows"], info["dim"], info["metric"], info["id_type"]) == (10, 2, "l2", "int64")
        assert (before["pending"], before["deleted"], info["pending"], info["deleted"]) == (0, 0, 2, 2)
        line.compact()
        assert (line.info()["version"], line.info()["pending"]) == (before["version"] + 1, 0)

    def test_a_dropped_index_is_gone(self, line):
        line.drop()
        for call in (len, lambda index: index.search(ORIGIN), lambda index: index.upsert([1], [ORIGIN])):
            with pytest.raises(NotFoundError):
                call(line)
