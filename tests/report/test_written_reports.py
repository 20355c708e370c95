import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from annserve.report import Axis, Chart, Heading, Items, Report, Series, Strong, Table, Text


def chart(title="Speed", label="clique"):
    series = Series(label, [0.5, 0.9, 1.0], [9e4, 3e4, 20], x_interval=([0.4, 0.8, 0.99], [0.6, 0.95, 1]))
    return Chart(title, Axis("recall", "recall"), Axis("queries a second", "log"), [series])


def test_the_page_needs_no_other_file_and_markdown_finds_its_charts(tmp_path):
    page = Report("Title", [Heading("Part"), chart()]).write(tmp_path / "new").read_text()

    assert "<svg" in page
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert "![Speed](speed.svg)" in (tmp_path / "new/report.md").read_text()
    drawn = set(ElementTree.parse(tmp_path / "new/speed.svg").getroot().itertext())
    assert {"clique", "0.99", "10,000"} <= drawn


def test_users_text_stays_text(tmp_path):
    text = "_<script>x</script> | $\\nope$ [a](b) *c*"
    blocks = [
        Heading(text),
        Text(text),
        Items([text]),
        Table([text], [[Strong(text)]], text),
        chart(text, text),
    ]
    page = Report(text, blocks, text).write(tmp_path).read_text()
    rendered = MarkdownIt().enable("table").render((tmp_path / "report.md").read_text())

    for html in (page, rendered):
        assert "<script" not in html
        assert "<strong>_&lt;script&gt;x&lt;/script&gt; | $\\nope$ [a](b) *c*</strong>" in html


def test_labels_are_set_left_and_numbers_right():
    table = Table(["method", "qps"], [["a", Strong("2")], ["b", "1"]])
    assert Report("T", [table]).markdown() == "# T\n\n| method | qps |\n|---|--:|\n| a | **2** |\n| b | 1 |\n"


def test_a_chart_with_nothing_to_draw_is_still_written(tmp_path):
    Report("T", [Chart("Empty", Axis("x", "recall"), Axis("y", "log"), [])]).write(tmp_path)
    assert "Empty" in (tmp_path / "empty.svg").read_text()


def test_mistakes_in_a_report_are_refused(tmp_path):
    with pytest.raises(ValueError, match="one cell for each"):
        Table(["a", "b"], [["1"]])
    with pytest.raises(ValueError, match="its own title"):
        Report("T", [chart(), chart()]).write(tmp_path)
