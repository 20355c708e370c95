"""Progress of long jobs. It goes to stderr, and only while an application asks for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Advance = Callable[[int], None]

_shown = ContextVar("progress_shown", default=False)


@contextmanager
def shown(show: bool = True) -> Iterator[None]:
    """Show, or hide, the steps that begin inside this block."""
    token = _shown.set(show)
    try:
        yield
    finally:
        _shown.reset(token)


@contextmanager
def step(title: str, total: int | None = None) -> Iterator[Advance]:
    """One bar. Any thread may call the function that it yields with the amount just done."""
    if not _shown.get():
        yield lambda amount: None
        return

    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description:<28}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), redirect_stdout=False) as bars:
        task = bars.add_task(title, total=total)
        yield lambda amount: bars.advance(task, amount)
        bars.update(task, total=total or 1, completed=total or 1)
