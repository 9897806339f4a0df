"""What the commands that do not crawl share: opening their job, and a progress bar."""

import io
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import attrs
import trio

from crawlkit.cli.finding import SpiderSpec, command_for, find_job, remembered_spider
from crawlkit.cli.options import JobOptions
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.rows import JobState
from crawlkit.store.interfaces import JobReader
from crawlkit.store.lmdb.folder import Folder
from crawlkit.store.opening import JobLocation, is_remote, open_reader, open_writer
from crawlkit.store.reading import Advance, Progress, silent, state_of
from crawlkit.views.printer import SafePrinter

T = TypeVar("T")
# rich stops a bar's clock once it reaches its total, but each of our stages runs from 0 to 1.
_TOTAL = 1.0001


@attrs.frozen
class OpenJob:
    """A job that a command has opened, with a printer that knows the job's secrets."""

    location: JobLocation
    store: JobReader
    state: JobState  # As it was when the job was opened.
    printer: SafePrinter
    _options: JobOptions

    def note(self, *messages: str) -> None:
        """Print messages on stderr, after the data that was printed before them."""
        sys.stdout.flush()
        with suppress(OSError):
            for message in messages:
                print(self.printer.text(message), file=sys.stderr)

    def command(self, name: str, *words: str) -> str:
        """Spell another command for the same job. `words` are not quoted."""
        return " ".join([command_for(self._options, self.location, name), *words])

    def last_spider(
        self, *, settings: Mapping[str, str], plugins: Sequence[str] = ()
    ) -> SpiderSpec:
        """Describe the spider that the job was last run with, changed by what was typed now."""
        return remembered_spider(
            self._options, self.location, self.state.invocation, settings=settings, plugins=plugins
        )


def with_job(
    options: JobOptions, action: Callable[[OpenJob], Awaitable[T]], *, write: bool = False
) -> T:
    """Find and open the job, and run `action` on it. With `write`, it is locked as by a crawl."""
    location = find_job(options)
    if write and not is_remote(location.location):
        # Opening a folder for writing would create a job in it.
        Folder(Path(location.location).expanduser()).require()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Scraped text may be in any script, and the terminal's charset may not hold it.
        sys.stdout.reconfigure(errors="backslashreplace")

    async def run() -> T:
        open_store = open_writer if write else open_reader
        async with open_store(location) as store:
            state = await state_of(store)
            printer = SafePrinter(state.invocation.arguments)
            try:
                return await action(OpenJob(location, store, state, printer, options))
            except CrawlkitError as error:
                # Only the job knows the arguments that it was run with, so redact them here.
                error.args = (printer.hide(str(error)),)
                raise

    return trio.run(run)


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
