"""`-`: JSON lines on standard output. They cannot be taken back, so a crash may repeat a few."""

import os
import re
import select
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import trio

from crawlkit.model.errors import StorageError
from crawlkit.model.events import ItemEmitted
from crawlkit.outputs.destinations.base import ItemReader
from crawlkit.outputs.formats.json import JsonLinesFormat
from crawlkit.outputs.output import Output
from crawlkit.outputs.values import Item, to_json_lines
from crawlkit.spider.context import Context
from crawlkit.supervision.supervisor import current_supervision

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
        context.takes_items_as_they_come = True
        if not context.job.incremental:
            context.position = max(context.position, context.job.first_seq)
        # If a callback crashes the process, the same command restarts it. That must print nothing
        # twice, so our place is also kept in the supervisor's memory, which is free to update.
        supervision = current_supervision()
        if supervision:
            context.position = max(context.position, supervision.printed_seq)
        async for batch in context.batches(ItemEmitted):
            printed = 0
            for lines in _group_lines([event.item for event in batch]):
                await _print(b"".join(lines))
                printed += len(lines)
                if supervision:
                    supervision.printed_seq = batch[printed - 1].seq
            context.position = batch[-1].seq
            await context.save()

    async def export(self, context: Context, until: int) -> None:
        rows = partial(JsonLinesFormat().read_log, context, context.position, until)
        await self.export_rows(context, rows)

    async def export_rows(self, context: Context, rows: ItemReader) -> None:
        """Print rows once. It is no fault if the reader leaves early."""
        with suppress(PipeClosed):
            async for batch in rows():
                await _print(to_json_lines(batch))


def _group_lines(items: list[Item]) -> Iterator[list[bytes]]:
    """Yield the items' lines in groups that a pipe takes in one write. A long line is alone."""
    group: list[bytes] = []
    size = 0
    for line in to_json_lines(items).splitlines(keepends=True):
        if group and size + len(line) > select.PIPE_BUF:
            yield group
            group, size = [], 0
        group.append(line)
        size += len(line)
    yield group


async def _print(data: bytes) -> None:
    try:
        await _write_stdout(data)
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


async def _write_stdout(data: bytes) -> None:
    """Write without blocking, so that a reader that has stopped does not hold up the crawl.

    No other task runs between the last write and the return.
    """
    stream = sys.stdout
    if stream is None:
        raise BrokenPipeError
    if stream.isatty():
        data = _UNSAFE.sub(lambda code: f"\\u{ord(code[0]):04x}", data.decode()).encode()
    is_replaced = stream is not sys.__stdout__  # By a notebook, or by `redirect_stdout`.
    if is_replaced:
        stream.write(data.decode())
        stream.flush()
        return
    stream.flush()  # What the spider has printed comes first.
    rest = memoryview(data)
    while rest:
        # A regular file is always ready, and trio cannot wait for one.
        _, ready, _ = select.select([], [stream], [], 0)
        if not ready:
            await trio.lowlevel.wait_writable(stream)
        # Other programs share the descriptor, so it is left in blocking mode. A pipe that is ready
        # has room for PIPE_BUF bytes.
        with suppress(BlockingIOError):
            rest = rest[os.write(stream.fileno(), rest[: select.PIPE_BUF]) :]
