"""Blocks as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable

from annserve.report.blocks import Block, Chart, Heading, Items, Strong, Table, Text

# An underscore inside a word, as in a parameter's name, is not markup.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<!\w)_|_(?!\w)|^[#+-](?=[#\s-])")


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def chart_file(chart: Chart) -> str:
    """Markdown cannot hold a picture, so each chart is a file beside it, named for its title."""
    return re.sub(r"[^a-z0-9]+", "-", chart.title.lower()).strip("-") + ".svg"


def render(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {escape(text)}"
        case Text(text):
            return escape(text)
        case Items(items):
            return "\n".join(f"- {escape(item)}" for item in items)
        case Chart(title=title, caption=caption):
            return f"![{escape(title)}]({chart_file(block)})\n\n{escape(caption)}".strip()
        case Table(columns, rows, caption, labels):
            rule = "|" + "---|" * labels + "--:|" * (len(columns) - labels)
            return "\n".join([escape(caption), "", _row(columns), rule, *map(_row, rows)]).strip()


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(f"**{escape(c)}**" if isinstance(c, Strong) else escape(c) for c in cells) + " |"
