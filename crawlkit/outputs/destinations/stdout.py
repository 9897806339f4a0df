"""`-`: JSON lines on standard output. They cannot be taken back, so a crash may repeat a few."""

import os
import re
import select
import sys
from contextlib import suppress

import trio

from crawlkit.model.errors import StorageError
from crawlkit.model.events import ItemEmitted
from crawlkit.outputs.destinations.base import RowReader
from crawlkit.outputs.output import Output
from crawlkit.outputs.values import Item, to_json_lines
from crawlkit.spider.context import Context

# Control and text-direction characters that a terminal obeys, and that JSON does not escape.
_UNSAFE = re.compile("[\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")


class PipeClosed(StorageError):
    """The reader has gone, as `head` does when it has enough."""


class StdoutOutput(Output):
    """Prints the items, and saves its cursor after each batch."""

    @property
    def name(self) -> str:
        return "-"

    async def run(self, context: Context) -> None:
        if not context.job.incremental:
            context.position = max(context.position, context.job.first_seq)
        await self._print_items(context)

    async def export(self, context: Context, until: int) -> None:
        with suppress(PipeClosed):
            await self._print_items(context)

    async def export_rows(self, context: Context, rows: RowReader) -> None:
        """Print rows that are not the job's items."""
        with suppress(PipeClosed):
            async for batch in rows():
                await self._print(batch)

    async def _print_items(self, context: Context) -> None:
        async for batch in context.batches(ItemEmitted):
            await self._print([event.item for event in batch])
            context.position = batch[-1].seq
            await context.save()

    async def _print(self, items: list[Item]) -> None:
        try:
            # A reader that has stopped reading must not keep Ctrl-C from working.
            await trio.to_thread.run_sync(
                _write_stdout, to_json_lines(items), limiter=self.limiter, abandon_on_cancel=True
            )
        except BrokenPipeError:
            raise PipeClosed(
                "The program that read standard output has closed it."
                " Run the command again to go on from there."
            ) from None
        except OSError as error:
            raise StorageError(
                f"Cannot write to standard output: {error.strerror}."
                " Fix that, and run the command again."
            ) from error


def _write_stdout(data: bytes) -> None:
    stream = sys.stdout
    if stream is None:
        raise BrokenPipeError
    if stream.isatty():
        data = _UNSAFE.sub(lambda code: f"\\u{ord(code[0]):04x}", data.decode()).encode()
    if sys.stdout is not sys.__stdout__:  # A notebook, or `redirect_stdout`.
        stream.write(data.decode())
        stream.flush()
        return
    # Bypass the stream's buffer: an abandoned thread that held its lock would hang the exit.
    stream.flush()
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(stream.fileno(), rest) :]
        except BlockingIOError:
            select.select([], [stream], [])
