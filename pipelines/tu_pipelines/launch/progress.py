"""A progress display for long work on a terminal."""

import contextlib
import sys
from collections.abc import Iterator

from tu_transforms.beam import counting


@contextlib.contextmanager
def progress(activity: str, *, shown: bool = True) -> Iterator[None]:
    """Show how many records this process has read."""
    if not (shown and sys.stderr.isatty()):
        yield
        return
    from rich import console, live, progress

    bar = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn(activity),
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,} records"),
        progress.TimeElapsedColumn(),
    )
    task, before = bar.add_task("", total=None), counting.counted("read")

    def render() -> console.RenderableType:
        bar.update(task, completed=counting.counted("read") - before)
        return bar.get_renderable()

    with live.Live(console=console.Console(stderr=True), get_renderable=render, transient=True):
        yield
