"""A whole report, and its two written forms."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from annserve.report import markdown
from annserve.report.blocks import Block, Chart, Strong


@dataclass(frozen=True)
class Report:
    title: str
    blocks: Sequence[Block]
    subtitle: str = ""

    def write(self, folder: str | Path) -> Path:
        """Write report.html, which needs no other file, and report.md with its charts. Returns the page."""
        from annserve.report.charts import svg  # matplotlib takes a second to import

        charts = [block for block in self.blocks if isinstance(block, Chart)]
        pictures = {markdown.chart_file(chart): svg(chart) for chart in charts}
        if len(pictures) < len(charts):
            raise ValueError("each chart in a report needs its own title")

        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        files = pictures | {"report.md": self.markdown(), "report.html": self._html(pictures)}
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
        return folder / "report.html"

    def markdown(self) -> str:
        head = [f"# {markdown.escape(self.title)}", markdown.escape(self.subtitle)]
        return "\n\n".join(filter(None, [*head, *map(markdown.render, self.blocks)])) + "\n"

    def _html(self, pictures: dict[str, str]) -> str:
        pages = jinja2.Environment(
            loader=jinja2.PackageLoader("annserve.report", "."),
            autoescape=True,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        pages.filters["kind"] = lambda block: type(block).__name__
        pages.filters["picture"] = lambda chart: pictures[markdown.chart_file(chart)]
        pages.tests["strong"] = lambda cell: isinstance(cell, Strong)
        return pages.get_template("page.html").render(report=self)
