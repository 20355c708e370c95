"""The record memory on a real table: the Unicode Character Database that ships with Python."""

import sys
import unicodedata
from collections import Counter
from statistics import mean

from numpy.random import Generator

from annserve import progress
from annserve.memories import RecordMemory
from annserve.memories.records import Record
from annserve.report import Block, Heading, Table, Text

_PROPERTIES = ("category", "bidi", "combining", "width", "mirrored", "word")
_QUERIES = {
    "all but the category": ("code", *_PROPERTIES[1:]),
    "the code": ("code",),
    "word and category": ("word", "category"),
}
_LAYOUTS = {"A neuron a value": 2**16, "4,096 (the default)": 4096, "256": 256}
_PROBES = 200


def characters() -> list[Record]:
    """A row for each named character, but for the ideographs and syllables that are named by a formula."""
    named = ((chr(code), unicodedata.name(chr(code), "")) for code in range(sys.maxunicode + 1))
    return [
        {
            "code": ord(character),
            "category": unicodedata.category(character),
            "bidi": unicodedata.bidirectional(character),
            "combining": unicodedata.combining(character),
            "width": unicodedata.east_asian_width(character),
            "mirrored": bool(unicodedata.mirrored(character)),
            "word": name.split()[0],
        }
        for character, name in named
        if name and not name.startswith(("CJK UNIFIED", "HANGUL SYLLABLE", "TANGUT IDEOGRAPH"))
    ]


def run(rng: Generator) -> list[Block]:
    table = characters()
    probes = [table[row] for row in rng.choice(len(table), _PROBES, replace=False)]
    sizes, answers = [], []
    with progress.step("Records", len(_LAYOUTS)) as advance:
        for layout, neurons in _LAYOUTS.items():
            memory = RecordMemory.of(table, neurons)
            ours, plain = memory.bits / len(table), memory.table_bits / len(table)
            sizes.append(
                [layout, f"{ours:,.1f}", f"{plain:.0f}", f"{ours / plain:.2f}×", f"{memory.density:.3f}"]
            )
            answers += [[layout, name, *_tally(memory, table, probes, q)] for name, q in _QUERIES.items()]
            advance(1)
    return [
        Heading("The record memory"),
        Text(
            f"A reconstruction of Jarollahi and others' search engine (2014), on {len(table):,} characters "
            f"of the Unicode Character Database {unicodedata.unidata_version} (© Unicode, Inc.), from "
            "Python's unicodedata. The fields are the code point, the general category, the bidirectional "
            "and combining classes, the East Asian width, mirroring, and the first word of the name."
        ),
        Table(
            ("Most neurons a cluster", "Bits a record", "Plain table", "Ratio", "Density"),
            sizes,
            "The plain table packs each field into whole bits. Both also need the lists of distinct values, "
            "which are counted in neither.",
        ),
        Table(
            ("Most neurons a cluster", "Given", "Stored matches", "Missed", "False candidates"),
            answers,
            f"{_PROBES} queries made from stored rows. Matches and false candidates are means a query; "
            "misses are totals.",
            labels=2,
        ),
        Text(
            "Published: 13.6× less memory and 89% less energy than a content-addressable memory, in "
            "hardware. Verdict: not comparable. Software shows the function and counts the bits, and on this "
            "table the bits saved are paid for in false candidates."
        ),
    ]


def _tally(
    memory: RecordMemory, table: list[Record], probes: list[Record], given: tuple[str, ...]
) -> list[str]:
    """Stored matches, misses and false candidates, against a look-up in the table itself."""
    by_code = {row["code"]: row for row in table}
    matches = Counter(tuple(row[field] for field in given) for row in table)
    expected, missed, false = [], 0, []
    for probe in probes:
        known = {field: probe[field] for field in given}
        candidates = memory.complete(known)
        true = sum(by_code[candidate["code"]] == candidate for candidate in candidates)
        expected.append(matches[tuple(known.values())])
        missed += expected[-1] - true
        false.append(len(candidates) - true)
    return [f"{mean(expected):,.1f}", str(missed), f"{mean(false):,.1f}"]
