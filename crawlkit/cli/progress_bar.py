"""A progress bar for the commands that go through a whole job in stages."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from crawlkit.store.reading import Advance, Progress, silent

# rich stops a bar's clock once it reaches its total, but each of our stages runs from 0 to 1.
_TOTAL = 1.0001


@contextmanager
def progress_bar(*, wanted: bool = True) -> Iterator[Progress]:
    """Show a bar on stderr, if that is a terminal, and remove it at the end."""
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
        task = bar.add_task("", total=_TOTAL)

        def stage(name: str) -> Advance:
            return lambda done: bar.update(task, description=name, completed=done)

        yield stage
