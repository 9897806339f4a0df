"""A job in a folder, opened by its one writer or by any number of readers."""

import os
import shutil
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import lmdb
import trio

from crawlkit.model.errors import StorageError
from crawlkit.model.pages import CROSS_RUN, run_prefix
from crawlkit.rules.apply import apply
from crawlkit.rules.transaction import Transaction
from crawlkit.store.checkpoint import CHECKPOINT_EVENTS, DAMAGE, Checkpoint, LmdbRows, derives_from
from crawlkit.store.drafting import StagedDiskJob
from crawlkit.store.environment import Environment, storage_error
from crawlkit.store.folder import Folder
from crawlkit.store.interfaces import Maintenance, StagedJob, T, Worker
from crawlkit.store.local import LocalReader, LocalWriter, Records
from crawlkit.store.log import Log
from crawlkit.store.overlay import Overlay
from crawlkit.store.reading import recent_rate

_CHECKPOINT_SECONDS = 5.0


class DiskStore(LocalReader):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.folder = Folder(path.absolute())
        self._resources = ExitStack()
        self._files = self._resources.enter_context(ExitStack())
        try:
            with self._plain_errors():
                self._open()
        except BaseException:
            self._resources.close()
            raise

    def _open(self) -> None:
        self.log = Log(self.folder.log)
        self._files.callback(self.log.close)
        self.head = self.log.head()

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except (lmdb.Error, OSError) as error:
            raise storage_error(Path(self.location), error) from None

    def _damaged(self, error: Exception) -> StorageError:
        return StorageError(
            f"The tables of {self.location} are damaged ({error})."
            " Make them anew from the log with: crawlkit replay --rebuild"
        )

    def records(self, after: int, limit: int = 64) -> Records:
        return self.log.records(after, limit)

    async def page(self, key: bytes) -> bytes | None:
        return self.log.page(key)

    async def cursors(self) -> dict[str, bytes]:
        return self.log.cursors()

    async def size(self) -> int:
        return self.folder.size()

    async def count_pages(self) -> int:
        return self.log.count_pages()

    @property
    def scratch_dir(self) -> Path:
        return self.folder.path

    async def workers(self) -> list[Worker]:
        holder = self.folder.holder()
        return [Worker(f"process {holder}", await recent_rate(self))] if holder else []

    async def close(self) -> None:
        self.close_now()

    def close_now(self) -> None:
        self._resources.close()


class DiskWriter(DiskStore, LocalWriter, Maintenance):
    def _open(self) -> None:
        self.maintenance = self
        self.folder.create()
        self._resources.callback(os.close, self.folder.lock())
        # The files must be closed before the lock is given up.
        self._resources.callback(self._files.close)
        self.folder.delete_drafts()
        self._open_files()

    def _open_files(self) -> None:
        super()._open()
        self.log.environment.lmdb.reader_check()
        if not self.log.id:
            self.log.initialise()
            self.folder.sync()
        self._tables = Checkpoint(self.folder.tables, self.log)
        self._files.callback(self._tables.close)
        self.txn = self._tables.txn
        self.txn.touched.clear()
        self._saved_at = 0.0
        self._fault: StorageError | None = None
        # DNS look-ups can take all of trio's own threads.
        self._threads = trio.CapacityLimiter(1)

    def _decide(self, rule: Callable[[Transaction], T]) -> T:
        if self._fault:
            raise self._fault
        while True:
            try:
                return super()._decide(rule)
            except lmdb.MapFullError:
                self._write_tables(lambda: self._tables.recover(grow=True))
            except lmdb.Error as error:
                self._fault = storage_error(Path(self.location), error)
                raise self._fault from None
            except BaseException:
                self._write_tables(self._tables.recover)
                raise

    async def _append(self, records: Records, pages: Mapping[bytes, bytes], head: int) -> None:
        try:
            await self._write(self.log.append, records, pages)
        except StorageError as error:
            # The tables are now ahead of the log, so they must never be saved.
            self._fault = error
            raise
        self.head = head
        now = self.now()
        self._saved_at = self._saved_at or now
        if (
            head - self._tables.saved >= CHECKPOINT_EVENTS
            or now - self._saved_at >= _CHECKPOINT_SECONDS
        ):
            self._write_tables(self._tables.save)
            self._saved_at = now

    def _write_tables(self, write: Callable[[], None]) -> None:
        try:
            write()
        except lmdb.Error as error:
            self._fault = storage_error(Path(self.location), error)
            raise self._fault from None
        self.txn = self._tables.txn

    def read_now(self, query: Callable[[Transaction], T]) -> T:
        if self._fault:
            raise self._fault
        try:
            return query(self.txn)
        except DAMAGE as error:
            raise self._damaged(error) from None

    async def _write(self, write: Callable[..., None], *arguments: Any) -> None:
        with self._plain_errors():
            await trio.to_thread.run_sync(write, *arguments, limiter=self._threads)

    async def forget_pages(self, before_run: int) -> None:
        await self._write(self.log.delete_pages, run_prefix(CROSS_RUN + 1), run_prefix(before_run))

    async def save_cursor(self, name: str, cursor: bytes) -> None:
        await self._write(self.log.save_cursor, name, cursor)

    async def free_space(self) -> int:
        return shutil.disk_usage(self.folder.path).free

    @asynccontextmanager
    async def stage(self, *, with_log: bool) -> AsyncIterator[StagedJob]:
        draft = StagedDiskJob(self.folder, self.log, self._swap, with_log=with_log)
        with self._plain_errors(), closing(draft):
            draft.begin()
            yield draft

    def _swap(self, paths: Sequence[Path]) -> None:
        self._fault = StorageError(f"The job {self.location} must be opened again.")
        self._files.close()
        self.folder.swap(paths)
        self._open_files()

    def close_now(self) -> None:
        # A checkpoint only shortens the next start, so a full disk is no fault here.
        if not self._fault and self._tables.saved < self.txn.state.seq == self.head:
            with suppress(lmdb.Error):
                self._tables.save()
        self._fault = StorageError(f"The job {self.location} has been closed.")
        super().close_now()


class DiskReader(DiskStore):
    """Sees the writer's last checkpoint, with the rest of the log applied in memory.

    It holds no transaction between queries, because that would make the writer's file grow.
    """

    def _open(self) -> None:
        self.folder.require()
        self._tables: Environment | None = None
        self._checkpoint = -1
        self._rows: LmdbRows | None = None
        with self.folder.held():
            super()._open()
            self._open_tables()
            self._generation = self.folder.generation()
        self.read_now(lambda _: None)

    def _open_tables(self) -> None:
        path = self.folder.tables
        if path.exists():
            with suppress(*DAMAGE):
                tables = Environment.share(path)
                self._files.callback(tables.release)
                with tables.reading() as lmdb_txn:
                    Transaction(LmdbRows(lmdb_txn))
                self._tables = tables
        self.skips_damaged_tables = path.exists() and self._tables is None

    def read_now(self, query: Callable[[Transaction], T]) -> T:
        try:
            return self._read(query)
        except DAMAGE as error:
            raise self._damaged(error) from None

    def _read(self, query: Callable[[Transaction], T]) -> T:
        with ExitStack() as stack:
            lmdb_txn = stack.enter_context(self._tables.reading()) if self._tables else None
            if lmdb_txn and not derives_from(lmdb_txn, self.log):
                lmdb_txn = None
            if (lmdb_txn.id() if lmdb_txn else 0) != self._checkpoint:
                self._checkpoint = lmdb_txn.id() if lmdb_txn else 0
                self._rows = LmdbRows(lmdb_txn) if lmdb_txn else None
                self.txn = Transaction(Overlay(self._rows))
                self._catch_up()
            elif lmdb_txn and self._rows:
                self._rows.lmdb_txn = lmdb_txn
            if self.txn.state.seq < self.head:
                self._catch_up()
            return query(self.txn)

    def _catch_up(self) -> None:
        for event in self.log.replay(self.codec, self.txn.state.seq):
            apply(self.txn, event)
        self.head = max(self.head, self.txn.state.seq)

    async def refresh(self) -> None:
        if self.folder.generation() != self._generation:
            self._files.close()
            with self._plain_errors():
                self._open()
        self.head = self.log.head()
