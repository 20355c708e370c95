import json
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

import annserve
from annserve import cli
from tests.index.support import contents, points

SAMPLES = Path(__file__).parents[3] / "shared" / "samples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with three rows and two queries; returns its output, or raises its exit."""
    monkeypatch.chdir(tmp_path)
    rows = [("a", [0, 0], 1999), ("007", [3, 4], 2020), ("c", [6, 8], 2024)]
    lines = (json.dumps({"id": id, "vector": vector, "year": year}) for id, vector, year in rows)
    Path("docs.jsonl").write_text("\n".join(lines))
    np.save("queries.npy", [[0, 0], [6, 8]])

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["annserve", *map(str, arguments)])
        capsys.readouterr()
        try:
            cli.main()
        except SystemExit as exit:
            if exit.code:
                raise
        return capsys.readouterr().out

    return run


def results(output):
    return [json.loads(line)["results"] for line in output.splitlines()]


def test_two_commands_lead_from_a_file_to_filtered_hits(run):
    assert "built indexes/docs" in run("build", "docs.jsonl")
    output = run("search", "indexes/docs", "queries.npy", "-k", 1, "--filter", '{"year": {"$gte": 2020}}')
    assert results(output) == [
        [{"id": "007", "distance": 5, "metadata": {"year": 2020}}],
        [{"id": "c", "distance": 0, "metadata": {"year": 2024}}],
    ]
    assert list(json.loads(output.splitlines()[0])) == ["results", "took_ms"]


@pytest.mark.parametrize(("source", "id", "nearest"), [("docs.jsonl", "007", "a"), ("queries.npy", "1", 0)])
def test_search_by_id_takes_the_index_s_id_type(run, source, id, nearest):
    run("build", source, "-o", "index")
    ((hit,),) = results(run("search", "index", "--id", id, "-k", 1, "--include-vectors"))
    assert (hit["id"], hit["vector"]) == (nearest, [0, 0])


def test_search_takes_the_column_that_its_error_asks_for(run):
    run("build", "docs.jsonl")
    Path("two.jsonl").write_text('{"title_vec": [0, 0], "body_vec": [6, 8]}')
    with pytest.raises(SystemExit, match="--vector-column"):
        run("search", "indexes/docs", "two.jsonl")
    assert (
        results(run("search", "indexes/docs", "two.jsonl", "--vector-column", "body_vec"))[0][0]["id"] == "c"
    )


def test_info_verify_compact_export_backup_and_restore(run):
    run("build", "docs.jsonl", "-o", "index", "--metric", "dot", "--target-recall", 0.99)
    index = annserve.open("index")
    index.upsert("d", [1, 1])
    info = json.loads(run("info", "index", "--json"))
    assert (info["rows"], info["pending"], info["metric"], info["target_recall"]) == (4, 1, "dot", 0.99)
    assert ["rows", "4"] in [line.split() for line in run("info", "index").splitlines()]
    assert "is sound" in run("verify", "index")
    assert "no compaction" in run("compact", "index", "--if-due")
    assert "version 2" in run("compact", "index")
    assert "4 rows" in run("export", "index", "all.parquet")
    run("backup", "index", "saved")
    expected = contents(index)
    for command in (("build", "all.parquet", "-o", "index"), ("restore", "saved", "index")):
        index.delete("a")
        with pytest.raises(SystemExit, match="--discard-writes"):
            run(*command)
        run(*command, "--discard-writes")
        assert contents(index) == expected


def test_info_shows_the_curve_and_what_it_was_measured_on(run):
    np.save("many.npy", points(20_000, 8))
    np.save("examples.npy", points(500, 8, seed=1))
    run("build", "many.npy", "--queries", "examples.npy")
    calibration = json.loads(run("info", "indexes/many", "--json"))["calibration"]
    text = run("info", "indexes/many")
    assert calibration["count"] == 500
    assert calibration["queries"] in text
    assert f"{calibration['curves']['10'][0]['low']:.4f}" in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("search", "nowhere", "queries.npy"), "no index at"),
        (("search", "index"), "file of queries or --id"),
        (("search", "index", "wide.npy"), "expected 2 values, got 3"),
        (("search", "index", "nan.npy"), r"nan\.npy, row 1"),
        (("search", "index", "queries.npy", "-k", 0), "k must be"),
        (("search", "index", "queries.npy", "--recall", 95), "recall must be"),
        (("search", "index", "queries.npy", "--filter", "{year: 1}"), "not JSON"),
        (("search", "index", "--id", "z"), "no item has the id 'z'"),
        (("build", "nan.npy"), r"nan\.npy, row 1"),
        (("build", "absent.npy"), r"absent\.npy"),
        (("build", "docs.jsonl", "-o", "."), "not an index"),
        (("export", "index", "docs.jsonl"), "Parquet"),
    ],
    ids=lambda value: " ".join(map(str, value)) if isinstance(value, tuple) else "",
)
def test_a_mistake_is_one_line_and_a_failing_exit(run, arguments, cause):
    run("build", "docs.jsonl", "-o", "index")
    np.save("wide.npy", np.ones((1, 3)))
    np.save("nan.npy", [[1, 1], [1, np.nan]])
    with pytest.raises(SystemExit, match=f"^error: .*{cause}.*$"):
        run(*arguments)


def test_verify_names_the_damaged_file(run):
    run("build", "docs.jsonl", "-o", "index")
    next(Path("index").glob("*/ids.data.bin")).write_bytes(b"b007c")
    with pytest.raises(SystemExit, match=r"ids\.data\.bin is damaged"):
        run("verify", "index")


@pytest.mark.parametrize("command", ["build", "bench"])
def test_an_index_given_as_data_is_sent_to_export(run, command):
    run("build", "docs.jsonl", "-o", "index")
    with pytest.raises(SystemExit, match=r"index is an index, not data.*annserve export"):
        run(command, "index")


def test_the_version_is_shown(run):
    assert run("--version") == f"annserve {version('annserve')}\n"


@pytest.mark.skipif(not SAMPLES.exists(), reason="the sample files are not beside the checkout")
def test_siftsmall_matches_its_published_ground_truth(run):
    def read(name, dtype, width):
        return np.fromfile(SAMPLES / f"siftsmall_{name}", dtype).reshape(-1, width + 1)[:, 1:]

    base, queries = read("base.fvecs", "<f4", 128), read("query.fvecs", "<f4", 128)
    truth = np.linalg.norm(
        base[read("groundtruth.ivecs", "<i4", 100)] - queries[:, None].astype(float), axis=2
    )
    run("build", SAMPLES / "siftsmall_base.fvecs", "-o", "sift")

    def distances(*options):
        found = results(run("search", "sift", SAMPLES / "siftsmall_query.fvecs", *options))
        return np.array([[hit["distance"] for hit in hits] for hits in found])

    assert distances("-k", 100, "--exact") == pytest.approx(truth)
    assert (distances() <= truth[:, 9:10] * (1 + 1e-6)).mean() >= 1 - 1.2 * 0.05
