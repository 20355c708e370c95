from itertools import combinations, product

import numpy as np
import pyarrow as pa
import pytest

from annserve import AnnserveError
from annserve.memories import RecordMemory

BOOKS = [
    {"author": "Austen", "title": "Emma", "year": 1815},
    {"author": "Austen", "title": "Persuasion", "year": 1817},
    {"author": "Scott", "title": "Rob Roy", "year": 1817},
]


def random_table(rng):
    values = rng.integers(0, [3, 11, 7, 5], (25, 4)).tolist()
    return [dict(zip("abcd", row, strict=True)) for row in values]


def fits(record, known):
    return known.items() <= record.items()


def test_a_record_is_completed_from_any_of_its_fields():
    memory = RecordMemory.of(BOOKS)
    assert memory.complete({"title": "Emma"}) == BOOKS[:1]
    assert memory.complete({"year": 1817}) == BOOKS[1:]
    assert memory.complete({}) == BOOKS
    assert memory.complete({"author": "Scott", "year": 1815}) == memory.complete({"author": "Eliot"}) == []
    assert BOOKS[0] in memory
    assert {"author": "Scott", "title": "Emma"} not in memory
    assert (len(memory), memory.bits, memory.table_bits, memory.density) == (3, 6 + 4 + 6, 3 * 4, 9 / 16)


@pytest.mark.parametrize("seed", range(5))
def test_the_candidates_are_the_records_whose_every_pair_was_stored(seed):
    table = random_table(np.random.default_rng(seed))
    pairs = {pair for row in table for pair in combinations(row.items(), 2)}
    possible = product(*({(name, row[name]) for row in table} for name in "abcd"))
    cliques = {record for record in possible if pairs.issuperset(combinations(record, 2))}
    memory = RecordMemory.of(table)
    for known in [{}, {"b": table[0]["b"]}, {"d": table[1]["d"], "a": table[2]["a"]}]:
        found = [tuple(record.items()) for record in memory.complete(known)]
        assert sorted(found) == sorted(record for record in cliques if fits(dict(record), known))


@pytest.mark.parametrize("neurons", [2, 3, 5, 4096])
def test_no_stored_record_is_missed_however_the_fields_are_split(neurons):
    table = random_table(np.random.default_rng(neurons))
    memory = RecordMemory({"a": 3, "b": 40, "c": 9, "d": 5}, neurons)
    memory.store(table[:10])
    memory.store(iter(table[10:]))
    for row, given in product(table, ["a", "b", "db", "abcd"]):
        known = {name: row[name] for name in given}
        candidates = memory.complete(known)
        assert row in candidates
        assert all(fits(candidate, known) for candidate in candidates)


def test_tables_come_in_several_forms():
    arrow = pa.Table.from_pylist(BOOKS)
    for table in (arrow, arrow.to_pydict(), [dict(reversed(BOOKS[0].items())), *BOOKS[1:]]):
        assert RecordMemory.of(table).complete({"year": np.int64(1817)}) == BOOKS[1:]


def test_values_keep_their_types_through_a_file(tmp_path):
    values = [1, True, "1", "007", None, 2.5, 2**53, 2**53 + 1, "索引"]
    RecordMemory.of([{"row": row, "value": value} for row, value in enumerate(values)]).save(tmp_path / "m")
    memory = RecordMemory.load(tmp_path / "m")
    for row, value in enumerate(values):
        assert repr(memory.complete({"value": value})) == repr([{"row": row, "value": value}])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"author": "Eliot", "title": "Romola"}, "row 1 has the fields"),
        ({"author": "Eliot", "title": ["Romola"], "year": 1863}, "'title' holds"),
        ({"author": "Eliot", "title": "Romola", "year": float("nan")}, "'year' holds nan"),
        ({"author": "Eliot", "title": "Romola", "year": 1863}, "'year' would have 2 distinct values"),
        (["Eliot", "Romola", 1863], "must be a dict"),
    ],
)
def test_a_bad_row_stores_nothing(row, cause):
    memory = RecordMemory({"author": 9, "title": 9, "year": 1})
    with pytest.raises(AnnserveError, match=cause):
        memory.store([BOOKS[0], row])
    assert (len(memory), memory.complete({})) == (0, [])
    memory.store(BOOKS[1:])
    assert memory.complete({}) == BOOKS[1:]


def test_a_bad_query_is_named():
    memory = RecordMemory.of(BOOKS)
    with pytest.raises(AnnserveError, match="did you mean 'author'"):
        memory.complete({"autor": "Scott"})
    with pytest.raises(AnnserveError, match="more than 2 records"):
        memory.complete({}, limit=2)
