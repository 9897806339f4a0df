"""Files that grow as the crawl goes: append, fsync, and only then move the mark."""

import zlib
from abc import abstractmethod
from contextlib import suppress
from typing import BinaryIO

from msgspec.structs import replace

from crawlkit.model.events import ItemEmitted
from crawlkit.outputs.cells import Item
from crawlkit.outputs.file import FileOutput, Source
from crawlkit.outputs.marks import Layout, Mark


class AppendingOutput(FileOutput):
    """A format defines `encode`, and may have an `opening` and an `ending`."""

    opening = b""

    @abstractmethod
    def encode(self, items: list[Item], layout: Layout, *, first: bool) -> bytes:
        """The bytes for some more items. It may set keys of `layout`, and runs in a thread."""

    async def tidy(self, *, last: bool) -> None:
        """Called after each append, and when the loop has ended."""

    def write(self, file: BinaryIO, source: Source) -> Layout:
        layout: Layout = {}
        file.write(self.opening)
        for number, items in enumerate(source()):
            file.write(self.encode(items, layout, first=number == 0))
        file.write(self.ending)
        return layout

    async def follow(self) -> None:
        if not self.outdated:
            await self._announce_appends()
        async for batch in self.context.batches(ItemEmitted):
            await self.verify(self.context.position)
            if self.outdated or not self.mark.items:
                # The first items come by a rename, so a torn tail always follows known bytes.
                await self.rewrite(max(batch[-1].seq, self.mark.through))
                await self._announce_appends()
            elif events := [event for event in batch if event.seq > self.mark.through]:
                await self._announce_appends()
                self.remember(await self.on_disk(self._append, self.mark, events))
                await self.tidy(last=False)
        await self.verify(self.context.position)
        await self.tidy(last=True)

    async def _announce_appends(self) -> None:
        if not self.mark.appending:
            await self.record(replace(self.mark, appending=True))

    def _append(self, mark: Mark, events: list[ItemEmitted]) -> Mark:
        layout = dict(mark.layout)
        data = self.encode([event.item for event in events], layout, first=False)
        try:
            stamp = self.place.write_from(mark.length, data + self.ending)
        except OSError:
            # A full disk should leave a file that can be read.
            with suppress(OSError):
                self.place.write_from(mark.length, self.ending)
            raise
        return replace(
            mark,
            through=events[-1].seq,
            items=mark.items + len(events),
            length=mark.length + len(data),
            checksum=zlib.crc32(data, mark.checksum),
            stamp=stamp,
            layout=layout,
        )
