"""What the reading commands share: the job opened beside any crawl, and their hints."""

import io
import sys
from argparse import Namespace
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import attrs
import trio

from crawlkit.cli.finding import command_for, find_job
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.rows import JobState
from crawlkit.store.folder import Folder
from crawlkit.store.interfaces import JobReader
from crawlkit.store.opening import JobLocation, is_remote, open_reader, open_writer
from crawlkit.views.printer import SafePrinter
from crawlkit.views.runs import state_of

T = TypeVar("T")


@attrs.frozen
class View:
    options: Namespace
    address: JobLocation
    store: JobReader
    job: JobState
    screen: SafePrinter

    def tell(self, message: str) -> None:
        """On stderr, after the data that came before it."""
        sys.stdout.flush()
        with suppress(OSError):
            print(self.screen.text(message), file=sys.stderr)

    def command(self, name: str, *rest: str) -> str:
        """Another command for the same job."""
        return " ".join([command_for(self.options, self.address, name), *rest])


def view(options: Namespace, show: Callable[[View], Awaitable[T]], *, write: bool = False) -> T:
    """With `write`, the job is locked as by a crawl."""
    address = find_job(options)
    if write and not is_remote(address.location):
        Folder(Path(address.location).expanduser()).require()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Scraped text may be in any script, and the terminal's charset may not hold it.
        sys.stdout.reconfigure(errors="backslashreplace")

    async def main() -> T:
        opening = open_writer if write else open_reader
        async with opening(address) as store:
            job = await state_of(store)
            screen = SafePrinter(job.invocation.arguments)
            try:
                return await show(View(options, address, store, job, screen))
            except CrawlkitError as error:
                error.args = (screen.hide(str(error)),)
                raise

    return trio.run(main)
