"""Documents of text, tables and charts, written as one self-contained HTML page and as Markdown."""

from annserve.report.blocks import Axis, Block, Chart, Heading, Items, Series, Strong, Table, Text
from annserve.report.document import Report

__all__ = ["Axis", "Block", "Chart", "Heading", "Items", "Report", "Series", "Strong", "Table", "Text"]
