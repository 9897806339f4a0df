"""`-`: JSON lines on standard output. They cannot be taken back, so a crash may repeat a few."""

import os
import re
import select
import sys
from contextlib import suppress

import trio

from crawlkit.model.errors import StorageError
from crawlkit.model.events import ItemEmitted
from crawlkit.outputs.cells import to_json
from crawlkit.outputs.output import Output
from crawlkit.spider.context import Context

# JSON escapes the other codes that a terminal obeys.
_UNSAFE = re.compile("[\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")


class PipeClosed(StorageError):
    """The reader has gone, as `head` does when it has enough."""


class StdoutOutput(Output):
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

    async def _print_items(self, context: Context) -> None:
        async for batch in context.batches(ItemEmitted):
            data = b"".join(to_json(event.item) + b"\n" for event in batch)
            try:
                # A reader that has stopped reading must not keep Ctrl-C from working.
                await trio.to_thread.run_sync(
                    _print, data, limiter=self.limiter, abandon_on_cancel=True
                )
            except BrokenPipeError:
                raise PipeClosed(
                    "The program that read standard output has closed it."
                    " Run the command again to go on from there."
                ) from None
            except OSError as error:
                raise StorageError(
                    f"Cannot write to standard output: {error.strerror}."
                    " Mend that, and run the command again."
                ) from error
            context.position = batch[-1].seq
            await context.save()


def _print(data: bytes) -> None:
    stream = sys.stdout
    if stream is None:
        raise BrokenPipeError
    if stream.isatty():
        data = _UNSAFE.sub(lambda code: f"\\u{ord(code[0]):04x}", data.decode()).encode()
    if sys.stdout is not sys.__stdout__:  # A notebook, or `redirect_stdout`.
        stream.write(data.decode())
        stream.flush()
        return
    # Past the stream's buffer: an abandoned thread that held its lock would hang the exit.
    stream.flush()
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(stream.fileno(), rest) :]
        except BlockingIOError:
            select.select([], [stream], [])
