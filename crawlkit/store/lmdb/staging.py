"""A folder job's replacement: new files beside the old ones, renamed into place."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from crawlkit.model.events import Compacted, Event
from crawlkit.model.rows import FORMAT
from crawlkit.model.schema import Pair, number_key
from crawlkit.store.interfaces import StagedJob
from crawlkit.store.lmdb.checkpoint import PREFIXES, SOURCE_KEY, source_label
from crawlkit.store.lmdb.folder import Folder, staged_path
from crawlkit.store.lmdb.log import (
    BASE_KEY,
    CURSORS,
    EVENTS,
    FORMAT_KEY,
    ID_KEY,
    PACKED_KEY,
    PAGES,
    Log,
    new_log_id,
)
from crawlkit.store.packing import open_packer
from crawlkit.store.scratch import BulkFile


class StagedDiskJob(StagedJob):
    """The log's rename is the commit. Tables name their log, so a mismatched pair is never used."""

    def __init__(
        self, folder: Folder, old: Log, swap: Callable[[Sequence[Path]], None], *, with_log: bool
    ) -> None:
        self._folder = folder
        self._old = old
        self._swap = swap
        self._paths = [folder.log, folder.tables] if with_log else [folder.tables]
        self._files: dict[Path, BulkFile] = {}
        self._closing = ExitStack()
        self._closing.callback(folder.delete_staged_files)

    def begin(self) -> None:
        """Create the new files, with their labels and the job's cursors."""
        for path in self._paths:
            self._files[path] = BulkFile(staged_path(path))
            self._closing.callback(self._files[path].close)
        self._packer = self._closing.enter_context(open_packer(self._folder.path))
        log_id = self._old.id
        if log := self._files.get(self._folder.log):
            log_id = new_log_id()
            log.put(FORMAT_KEY, b"%d" % FORMAT)
            log.put(ID_KEY, log_id)
            for key, cursor in self._old.cursor_rows():
                log.put(CURSORS + key, cursor)
        self._files[self._folder.tables].put(SOURCE_KEY, source_label(log_id))

    async def add_events(self, events: Sequence[Event]) -> None:
        log = self._files[self._folder.log]
        for event in events:
            if isinstance(event, Compacted):
                log.put(BASE_KEY, b"%d" % (event.seq - 1))
        for last, record in self._packer.records(events):
            log.put(EVENTS + number_key(last), record)
        log.put(PACKED_KEY, b"%d" % events[-1].seq)

    async def keep_pages(self, keys: Sequence[bytes]) -> int:
        log, kept = self._files[self._folder.log], 0
        for key in keys:
            if (body := self._old.page(key)) is not None:
                log.put(PAGES + key, body)
                kept += 1
        return kept

    async def add_rows(self, table: str, rows: Sequence[Pair]) -> None:
        tables, prefix = self._files[self._folder.tables], PREFIXES[table]
        # Rows that come in order share pages, so only their bytes count.
        tables.reserve(2 * sum(len(key) + len(value) + 16 for key, value in rows))
        tables.lmdb_txn.cursor().putmulti((prefix + key, value) for key, value in rows)

    async def publish(self) -> None:
        for path, file in self._files.items():
            file.finish()
            with staged_path(path).open("rb+") as written:
                os.fsync(written.fileno())
        self._swap(self._paths)

    def close(self) -> None:
        """Delete the new files, unless they have been published."""
        self._closing.close()
