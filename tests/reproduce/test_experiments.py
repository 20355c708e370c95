import gzip
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pooch
import pytest

from annserve import AnnserveError, reproduce
from annserve.report import Chart, Table
from annserve.reproduce import fashion


def blocks(report, kind):
    return [block for block in report.blocks if isinstance(block, kind)]


def curves(chart):
    return {series.label: np.array(series.y) for series in chart.series}


def command(*arguments, cwd, without_torch=False):
    hide = "import sys; sys.modules['torch'] = None; " if without_torch else ""
    program = [sys.executable, "-c", f"{hide}from annserve.cli import main; main()", "reproduce", *arguments]
    return subprocess.run(program, cwd=cwd, capture_output=True, text=True, check=False)


@pytest.fixture
def data(tmp_path):
    """Files in Fashion-MNIST's layout, of 4 × 4 images in which the label is the bright pixel."""
    labels = np.random.default_rng(0).integers(0, 10, 8_000).astype(np.uint8)
    images = (255 * np.eye(16, dtype=np.uint8))[labels].reshape(-1, 4, 4)
    (folder := tmp_path / "data").mkdir()
    for name, array in zip(fashion.FILES, [images, labels, images[:300], labels[:300]], strict=True):
        header = np.array([0x800 + array.ndim, *array.shape], ">u4")
        (folder / name).write_bytes(gzip.compress(header.tobytes() + array.tobytes()))
    return folder


def test_retrieval_orders_the_rules_and_follows_theory():
    erased, wrong, hopfield, density = map(curves, blocks(reproduce.run("retrieval"), Chart))
    at_20_000 = [erased[name][7] for name in ("Sum of max", "Sum of sum", "Willshaw, top 8")]
    assert at_20_000 == sorted(at_20_000)
    assert erased["Clique, one iteration"] == pytest.approx(erased["Closed form, one iteration"], abs=0.05)
    assert wrong["Sum of max"][3] < 0.05 < wrong["Boolean"][3]
    assert hopfield["Unstable"] == pytest.approx(hopfield["Closed form, unstable"], abs=0.1)
    assert density["Clique"] == pytest.approx(density["Closed form, clique"], abs=0.001)


def test_false_accepts_follow_theory():
    rates = curves(*blocks(reproduce.run("membership"), Chart))
    for clusters in (4, 6, 8):
        assert rates[f"c = {clusters}"] / rates[f"Closed form, c = {clusters}"] == pytest.approx(
            1.1, abs=0.35
        )


def test_cliques_hold_far_more_than_hopfield_in_the_same_bits():
    held = curves(*blocks(reproduce.run("capacity"), Chart))
    assert held["Clique"][4] > 20 * held["Hopfield"][3]  # ℓ = 256 and d = 790
    assert held["Clique, one iteration"] == pytest.approx(held["Closed form, one iteration"], rel=0.2)


def test_no_unicode_character_is_missed():
    _, answers = blocks(reproduce.run("records"), Table)
    assert [row[answers.columns.index("Missed")] for row in answers.rows] == ["0"] * 9


def test_the_command_writes_a_report_without_torch(tmp_path):
    done = command("published", cwd=tmp_path, without_torch=True)
    assert done.returncode == 0, done.stderr
    assert "agrees" in done.stdout
    for name in ("report.html", "report.md"):
        assert "52.32%" in (tmp_path / "reports" / "reproduce-published" / name).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["decisive"], "pip install '.[decisive]'"),
        (["retreival"], "retrieval"),
        (["--data", "."], "only the decisive"),
    ],
)
def test_a_mistake_is_one_line(tmp_path, arguments, cause):
    done = command(*arguments, cwd=tmp_path, without_torch=True)
    assert done.returncode == 1
    assert cause in done.stderr
    assert done.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_decisive_nets_learn_and_their_winners_are_stored(data):
    pytest.importorskip("torch", reason="DecisiveNets need the decisive extra")
    accuracy, _, messages = blocks(reproduce.run("decisive", data=data), Table)
    assert [row[0] for row in accuracy.rows] == ["1", "2", "4", "8", "16", "32"]
    assert min(float(row[1]) for row in accuracy.rows) > 80
    assert accuracy.rows[-1][5] == f"{16 * 256 + 256 * 266 // 32:,}"
    assert [row[2] for row in messages.rows] == ["100.0%"] * 3


def test_missing_and_damaged_images_are_named(data):
    path = data / "t10k-images-idx3-ubyte.gz"
    for content in (path.read_bytes()[:-9], b"<html>", gzip.compress(bytes(100))):
        path.write_bytes(content)
        with pytest.raises(AnnserveError, match=f"{path.name} is damaged"):
            fashion.load(data)
    path.unlink()
    with pytest.raises(AnnserveError, match=f"lacks {path.name}"):
        fashion.load(data)


def test_images_are_downloaded_checked_and_kept(data, tmp_path, monkeypatch):
    monkeypatch.setenv("ANNSERVE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(fashion, "DEBIAN_FOLDER", tmp_path / "absent")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=data)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(fashion, "ADDRESS", f"http://127.0.0.1:{server.server_port}/")
        with pytest.raises(AnnserveError, match="--data"):  # these are not the published files
            fashion.load()
        monkeypatch.setattr(fashion, "FILES", {name: pooch.file_hash(data / name) for name in fashion.FILES})
        fashion.load()
        server.shutdown()
    train, test = fashion.load()
    assert (train.images.shape, test.images.shape) == ((8_000, 16), (300, 16))
    assert np.array_equal(train.images.argmax(axis=1), train.labels)
