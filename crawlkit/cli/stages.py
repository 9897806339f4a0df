"""A progress bar for the commands that go through a whole job in stages."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from crawlkit.store.scanning import Advance, Progress, silent


@contextmanager
def progress_bar(*, wanted: bool = True) -> Iterator[Progress]:
    """One line on a terminal's stderr, gone at the end."""
    if not (wanted and sys.stderr.isatty()):
        yield silent
        return
    from rich import console, progress

    with progress.Progress(
        progress.TextColumn("{task.description:15}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        queued = bar.add_task("", total=1.0001)  # Its clock stops at the total.

        def stage(name: str) -> Advance:
            return lambda done: bar.update(queued, description=name, completed=done)

        yield stage
