import json

import numpy as np
import pytest

from annserve import AnnserveError, datasets
from annserve.datasets import text

VECTORS = [[0.5, 1.5], [-2.25, 3.0], [4.0, 5.5]]
IDS = ["a", "b", "c"]
WIDE = "id,v0,v1\na,0.5,1.5\nb,-2.25,3\nc,4,5.5\n"
LINES = "".join(json.dumps({"id": i, "vector": v}) + "\n" for i, v in zip(IDS, VECTORS, strict=True))
GLOVE = "a 0.5 1.5\nb -2.25 3\nc 4 5.5\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", WIDE),
        ("a.csv.gz", WIDE),
        ("A.CSV", "\ufeff" + WIDE.replace("\n", "\r\n")),
        ("a.tsv", WIDE.replace(",", "\t")),
        ("a.txt", WIDE.replace(",", "\t")),
        ("a.csv", WIDE.replace(",", ", ")),
        ("a.csv", "sep=;\n" + WIDE.replace(",", ";").replace(".", ",")),
        ("a.csv", "My vectors,,\n,,\n" + WIDE + ",,\n\n"),
        ("a.csv", "# made today\n" + WIDE.replace("\n", ",,\n")),
        ("a.csv", WIDE + "Total,2.25,10\n"),
        ("a.csv", WIDE + ",,\nGrand total:,2.3,10.0\n"),
        ("a.csv", WIDE.partition("\n")[2]),
        ("a.csv", WIDE.replace("id,v0,v1", ",0,1")),
        ("a.csv", WIDE.replace("v0,v1", "x,y")),
        ("a.csv", "id,v10,v9\na,1.5,0.5\nb,3,-2.25\nc,5.5,4\n"),
        ("a.csv", 'id,e\na,"[0.5, 1.5]"\nb,"[-2.25,3]"\nc,"[ 4, 5.5 ]"'),
        ("a.csv", ',id,e\n0,a,"[ 0.5\n  1.5]"\n1,b,[-2.25  3.  ]\n2,c,[4.  5.5]\n'),
        ("a.tsv", "a\t0.5,1.5\nb\t-2.25,3\nc\t4,5.5\n"),
        ("a.jsonl", LINES),
        ("a.json.gz", "\ufeff" + LINES.replace("\n", "\r\n\r\n")),
        ("a.json", json.dumps([json.loads(line) for line in LINES.splitlines()], indent=2)),
        ("a.txt", GLOVE),
        ("a.vec.gz", "3 2\n" + GLOVE.replace("\n", " \n")),
    ],
)
def test_the_same_rows_however_they_were_saved(write, name, content):
    data = datasets.read(write(name, content))
    assert (data.vectors.tolist(), data.ids.to_pylist(), data.metadata) == (VECTORS, IDS, None)


@pytest.mark.parametrize(("name", "delimiter"), [("a.txt", " "), ("a.csv", ","), ("a.tsv", "\t")])
def test_a_bare_matrix_keeps_its_first_row_and_column(tmp_path, name, delimiter):
    np.savetxt(tmp_path / name, VECTORS, delimiter=delimiter)
    data = datasets.read(tmp_path / name)
    assert (data.vectors.tolist(), data.ids) == (VECTORS, None)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", WIDE + "d,1,oops\n", r"a\.csv, row 3: 'oops' is not a number"),
        ("a.csv", WIDE + "d,1,\n", "row 3: value 1 .* missing"),
        ("a.csv", WIDE + "d,1,1e39\n", "row 3: .*float32"),
        ("a.csv", WIDE + "d,1\n", "line 5: expected 3 cells, got 2"),
        ("a.csv", WIDE + ",1,2\n", "row 3: the id is missing"),
        ("a.csv", WIDE + "b,1,2\n", r"'b' is used twice: .*a\.csv, row 1 and .*a\.csv, row 3"),
        ("a.csv", WIDE + "Average,0.75,3.33\n", "row 3: this last row is labelled 'Average'"),
        ("a.csv", "v0,v1\n1,2\n3,4\n5,7\n9,13\n", "row 3: this last row is the sum of the others"),
        ("a.csv", 'e,price\n[1],950\n[2],"1,200"\n[4],7\n', "row 1: 'price' is '1,200'"),
        ("a.csv", WIDE.encode("utf-16"), "UTF-8"),
        ("a.csv", "", "no rows"),
        ("a.csv", 'v0,v1\n"0,125",1\n"1.234,5",2\n', "row 0: '0,125' is not a number"),
        ("a.tsv", "v0\tv1\n0,5\t1\n", "row 0: '0,5' is not a number"),
        ("a.csv", "id,v0,v1\n", "no rows"),
        ("a.csv", "id,v,v\na,1,2\n", "two columns are named 'v'"),
        ("a.csv", "oops,0.5\n1.5,2.5\n1.5,2.5\n", "row 0: 'oops'"),
        ("a.csv", "0,1\n3,4\n", "header or a vector"),
        ("a.csv", "1,0.5,0.5\n2,1.5,0.5\n3,2.5,0.5\n", "--id-column column1"),
        ("a.csv", "height,width,label\n0.5,1.5,1\n", "--vector-column.*'height', 'width', 'label'"),
        ("a.csv", "e\n[0.1 ... 0.9]\n", "shortened"),
        ("a.tsv", 'e\ttitle\n[1,2]\t"open\n[3,4]\tb\n[5,6]\tc\n', "line 2: a quote is not closed"),
        ("a.jsonl", LINES + '{"id": "d", "vector": [1]}', "row 3: expected 2 values, got 1"),
        ("a.jsonl", LINES + '{"id": "d"}', "row 3: the vector is missing"),
        ("a.jsonl", LINES + '{"id": "d", "vector": [1, null]}', "row 3: 'null' is not a number"),
        ("a.jsonl", LINES + '{"id": "d", "vector": [1, NaN]}', "line 4: .*NaN"),
        ("a.jsonl", LINES + '{"id": "d", "vec', "line 4"),
        ("a.jsonl", LINES + '{"id": 4, "vector": [1, 2]}', "row 3: ids are all integers or all strings"),
        ("a.jsonl", '{"title_vec": [0.5], "body_vec": [1.5]}', "--vector-column: 'title_vec', 'body_vec'"),
        ("a.jsonl", '{"doc_id": 1, "user_id": 2, "v": [1.5]}', "--id-column.*'doc_id', 'user_id'"),
        ("a.txt", GLOVE + "d 1\n", "row 3: expected 2 values, got 1"),
        ("a.txt", GLOVE + "d 1 2 3\n", "row 3: expected 2 values, got 3"),
        ("a.vec", "4 2\n" + GLOVE, "states 4 rows, but 3"),
    ],
)
def test_a_faulty_or_ambiguous_file_is_refused_with_the_cause(write, name, content, message):
    with pytest.raises(AnnserveError, match=message) as refusal:
        datasets.read(write(name, content))
    assert name in str(refusal.value)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (["9007199254740992", "9007199254740993"], [2**53, 2**53 + 1]),
        (["7", "007"], ["7", "007"]),
        (["1", "1.0", "1e3", "NA"], ["1", "1.0", "1e3", "NA"]),
        (["1", "0x10"], ["1", "0x10"]),
        (["1", str(2**63)], ["1", str(2**63)]),
    ],
)
def test_text_ids_are_integers_only_if_all_print_back_the_same(write, typed, expected):
    parts = [write(f"{n}.csv", f"id,v0,v1\n{id},1,2\n") for n, id in enumerate(typed)]
    assert datasets.read(parts).ids.to_pylist() == expected


def test_csv_metadata_takes_a_type_only_where_nothing_is_lost(write):
    content = (
        "e,n,price,zip,ok,serial,note\n[1],1,1.50,01234,TRUE,12345678901234567890,NA\n[2],,2,99,false,1,x\n"
    )
    assert datasets.json_texts(datasets.read(write("a.csv", content)).metadata).to_pylist() == [
        '{"n":1,"price":1.5,"zip":"01234","ok":true,"serial":"12345678901234567890","note":"NA"}',
        '{"n":null,"price":2.0,"zip":"99","ok":false,"serial":"1","note":"x"}',
    ]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["unknown", "2020", "n/a", "1999", ""], ["unknown", 2020, None, 1999, None]),
        (["1,5", "-", "2", "-", "ask, later", "3"], [1.5, "-", 2.0, "-", "ask, later", 3.0]),
        (["true", "?", "FALSE"], [True, "?", False]),
        (["Dune", "1984", "Emma"], ["Dune", "1984", "Emma"]),
        (["12", "34", "56", "007", "none"], ["12", "34", "56", "007", "none"]),
    ],
)
def test_a_stray_word_does_not_turn_a_column_of_numbers_into_text(write, cells, expected):
    content = "v0;v1;a\n" + "".join(f"1;{row};{cell}\n" for row, cell in enumerate(cells))
    found = datasets.records(datasets.read(write("a.csv", content)).metadata)
    assert repr(found) == repr([{"a": value} for value in expected])


def test_totals_leave_the_other_ids_integers_and_a_category_of_that_name_is_kept(write):
    data = datasets.read(write("a.csv", "id,v0,v1,n\n7,1,2,5\n8,3,4,6\nTotal,4,6,11\n"))
    assert (data.ids.to_pylist(), datasets.records(data.metadata)) == ([7, 8], [{"n": 5}, {"n": 6}])
    assert len(datasets.read(write("b.csv", "v0,v1,kind\n1,2,Total\n3,4,Men\n5,1,Total\n")).vectors) == 3


def test_json_metadata_comes_back_as_given(write):
    given = ['{"a":1,"tags":[1,2]}', '{"a":1.0,"b":null}', '{"a":"1","c":{"d":[18446744073709551617]}}', "{}"]
    lines = [json.dumps({"id": str(i), "embedding": [0.5, i]} | json.loads(m)) for i, m in enumerate(given)]
    data = datasets.read(write("a.jsonl", "\n".join(lines)))
    assert datasets.json_texts(data.metadata).to_pylist() == given
    assert data.ids.to_pylist() == ["0", "1", "2", "3"]


def test_glove_words_may_be_punctuation_numbers_or_hold_spaces(write):
    words = [",", '"', "007", ". . .", "nan"]
    assert datasets.read(write("a.txt", "".join(f"{w} 0.5 1\n" for w in words))).ids.to_pylist() == words


@pytest.mark.parametrize(
    ("name", "head", "line"),
    [
        ("a.csv", "id,v0,v1\n", "w{0},{0},{1}\n"),
        ("a.jsonl", "", '{{"id": "w{0}", "v": [{0}, {1}]}}\n'),
        ("a.txt", "", "w{0} {0} {1}\n"),
    ],
)
def test_rows_keep_their_order_and_numbers_across_chunks(write, monkeypatch, name, head, line):
    monkeypatch.setattr(text, "CHUNK_BYTES", 2**13)
    content = head + "".join(line.format(i, 0.5) for i in range(20_000))
    data = datasets.read(write(name, content))
    assert data.vectors[:, 0].tolist() == list(range(20_000))
    assert data.ids.to_pylist() == [f"w{i}" for i in range(20_000)]
    with pytest.raises(AnnserveError, match="row 20000: 'true'"):
        datasets.read(write(name, content + line.format(20_000, "true")))
