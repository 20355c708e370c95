"""Blocks for a terminal."""

from rich import box, console, table, text

from annserve.report.blocks import Items, Strong, Table, Text


def show(*blocks: Text | Items | Table) -> None:
    """Print to stdout. A figure is never cut short to fit."""
    screen = console.Console(markup=False, highlight=False, emoji=False)
    for block in blocks:
        if isinstance(block, Table):
            grid = table.Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
            for place, name in enumerate(block.columns):
                # A heading of two words takes two lines, which keeps the table narrow.
                grid.add_column(
                    "\n".join(name.rsplit(" ", 1)), justify="left" if place < block.labels else "right"
                )
            for row in block.rows:
                grid.add_row(
                    *(text.Text(cell, "bold green" if isinstance(cell, Strong) else "") for cell in row)
                )
            screen.print(block.caption, soft_wrap=True)
            console.Console(markup=False, width=1_000).print(grid)
        else:
            for line in block.items if isinstance(block, Items) else [block.text]:
                screen.print(line, soft_wrap=True)
