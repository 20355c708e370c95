"""The examples of the README and docs/, run in order in an empty folder a page, on small stand-in files.

Every `python` block and every line of an `sh` block runs, unless NOT_RUN says why it cannot. A comment after
a `print` is what it must print, unless it starts with "about".
"""

import itertools
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import typer
from markdown_it import MarkdownIt
from typer.testing import CliRunner

import annserve
from annserve.cli import app
from annserve.server.process import running

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

NOT_RUN = {
    "installs or tests": r"^(make|source|pip|uv|git|apt-get|pytest) ",
    "downloads": r"\b(sift1m|siftsmall|gist1m|fashion-mnist|glove-100|decisive)\b|\bexamples/",
    "needs Docker": r"\bdocker\b",
    "needs a cluster": r"--ray |annserve node|RAY_AUTH_TOKEN",
    "listens beyond loopback": r"--host ",
    "takes long": r"\b(benchmarks|scripts)/|\.hdf5\b|--http\b|annserve (demo|reproduce)\b",
    "belongs to another project": r"^python run\.py ",
}
# Given last, these win over a benchmark's own options.
SHORT_BENCHMARK = ["--methods", "exact", "--point-seconds", "0.004", "--max-queries", "40"]
USUAL_ADDRESS = re.compile(r"(http://)?(127\.0\.0\.1|localhost):8000")
SYNOPSIS = re.compile(r" \[[-A-Z]")


def examples(page):
    """The language and text of each Python block and each shell command."""
    for block in MarkdownIt().parse(page.read_text(encoding="utf-8")):
        if block.type == "fence" and block.info == "python":
            yield "python", block.content
        elif block.type == "fence" and (
            block.info in ("sh", "bash") or block.content.startswith("annserve ")
        ):
            lines = block.content.replace("\\\n", "").splitlines()
            yield from (
                ("sh", line) for line in lines if line.partition("#")[0] and not SYNOPSIS.search(line)
            )


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """A folder with the files that the docs speak of as the reader's own."""
    folder = tmp_path_factory.mktemp("stand-ins")
    vectors, queries = np.split(np.random.default_rng(0).normal(size=(420, 128)).astype("<f4"), [400])
    rows = np.arange(len(vectors))
    columns = {"id": [f"doc-{row}" for row in rows], "year": 2000 + rows % 25, "in_stock": rows % 2 == 0}
    table = pa.table(columns | {"embedding": list(vectors)})
    (folder / "parts").mkdir()
    for name in ("docs", "embeddings", "products"):
        pq.write_table(table, folder / f"{name}.parquet")
    for part in range(2):
        pq.write_table(table.slice(200 * part, 200), folder / f"parts/part-{part}.parquet")
    pyarrow.csv.write_csv(pa.table({"sku": columns["id"], "year": columns["year"]}), folder / "items.csv")
    np.save(folder / "vectors.npy", vectors)
    np.save(folder / "queries.npy", queries)
    (folder / "big.fbin").write_bytes(np.array(vectors.shape, "<i4").tobytes() + vectors.tobytes())
    truth = np.linalg.norm(queries[:, None] - vectors, axis=2).argsort()[:, :10].astype("<i4")
    for name, matrix in {"base.fvecs": vectors, "query.fvecs": queries, "groundtruth.ivecs": truth}.items():
        np.insert(matrix.view("<i4"), 0, matrix.shape[1], axis=1).tofile(folder / name)
    (folder / "key.txt").write_text("a-key-for-the-docs\n")
    annserve.build(vectors, folder / "indexes/sample").close()  # as `make demo` leaves one
    return folder


class Reader:
    """Follows one page. The server that a page expects on port 8000 gets a free port."""

    def __init__(self, servers, capsys):
        self.servers, self.capsys, self.url = servers, capsys, None

    def python(self, code):
        if "langchain" in code:
            pytest.importorskip("langchain_core")
        self.capsys.readouterr()
        exec(self.readdressed(code), {"__name__": "example"})
        printed = self.capsys.readouterr().out.splitlines()
        for promised in re.findall(r"^ *print\(.*\) +# (?!about)(.*)", code, re.MULTILINE):
            assert promised in printed

    def sh(self, line):
        runs = not any(re.search(pattern, line.partition(" #")[0]) for pattern in NOT_RUN.values())
        if re.match(r"(\w+=(\$\(.*\)|\S*) )*annserve ", line):
            self.annserve(line, runs)
        elif runs:
            line = self.readdressed(line).replace("curl ", "curl --fail-with-body --noproxy '*' ")
            subprocess.run(["bash", "-o", "pipefail", "-c", line], check=True, timeout=60)
        for named in re.findall(r"\b(?:benchmarks|examples|scripts)/[\w/.]+", line):
            assert (ROOT / named).exists()

    def annserve(self, line, runs):
        """The shell splits the words, but the command runs in this process, which saves a second each."""
        words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"], text=True).split("\0")[:-1]
        env = dict(word.split("=", 1) for word in itertools.takewhile("annserve".__ne__, words))
        name, *arguments = words[len(env) + 1 :]
        if not runs:  # its options must still exist
            typer.main.get_command(app).commands[name].make_context(name, arguments).close()
        elif name == "serve":
            self.url = self.servers.enter_context(running(*arguments, env=env)).url
        else:
            arguments += SHORT_BENCHMARK if name == "bench" else []
            result = CliRunner().invoke(app, [name, *arguments], env=env, catch_exceptions=False)
            assert result.exit_code == 0, result.output

    def readdressed(self, text):
        if USUAL_ADDRESS.search(text) and not self.url:
            self.sh("annserve serve indexes")
        return USUAL_ADDRESS.sub(lambda _: self.url, text)


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_the_examples_of_a_page_work(page, stand_ins, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "reader"))
    with ExitStack() as servers:
        reader = Reader(servers, capsys)
        for language, text in examples(page):
            try:
                getattr(reader, language)(text)
            except Exception as error:
                error.add_note(f"in this example of {page.name}:\n{text}")
                raise


@pytest.mark.parametrize(
    ("language", "text", "failure"),
    [
        ("python", "print(1 + 1)  # 3", AssertionError),
        ("sh", "annserve info indexes/missing", annserve.AnnserveError),
        ("sh", "annserve build sift1m --no-such-option", Exception),
        ("sh", "python benchmarks/missing.py", AssertionError),
        ("sh", "false | cat", subprocess.CalledProcessError),
    ],
)
def test_a_wrong_example_is_noticed(language, text, failure, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(failure, match="no-such-option" if failure is Exception else None):
        getattr(Reader(None, capsys), language)(text)
