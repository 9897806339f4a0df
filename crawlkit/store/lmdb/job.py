"""A job in a folder, opened by its one writer or by any number of readers."""

import os
import shutil
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import lmdb
import trio

from crawlkit.model.errors import StorageError
from crawlkit.model.pages import run_prefix
from crawlkit.rules.apply import apply
from crawlkit.rules.transaction import Transaction
from crawlkit.store.codec import Records
from crawlkit.store.compression import damaged_log
from crawlkit.store.interfaces import Maintenance, StagedJob, T, Worker
from crawlkit.store.lmdb.checkpoint import DAMAGE, Checkpoint
from crawlkit.store.lmdb.environment import CORRUPTION, storage_error
from crawlkit.store.lmdb.folder import Folder, staged_path
from crawlkit.store.lmdb.integrity import mark_intact
from crawlkit.store.lmdb.log import Log
from crawlkit.store.lmdb.reader_tables import ReaderTables
from crawlkit.store.lmdb.staging import StagedDiskJob
from crawlkit.store.local import LocalReader, LocalWriter
from crawlkit.store.reading import recent_rate

_CHECKPOINT_SECONDS = 5.0


class DiskStore(LocalReader):
    """What the writer and the readers of a folder have in common: its log."""

    log: Log
    _verb = "read"  # What a message says that it could not do.

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.folder = Folder(path.absolute())
        self._resources = ExitStack()
        self._files = ExitStack()  # Closed and opened again when compaction swaps them.
        try:
            with self._translate_errors():
                self._open()
        except BaseException:
            self._release()
            raise

    @abstractmethod
    def _open(self) -> None:
        """Open the files, and register their closing."""

    def _open_log(self, *, write: bool) -> None:
        self.log = Log(self.folder.log, write=write)
        self._files.callback(self.log.close)
        self.head = self.log.head()

    def _release(self) -> None:
        # The files must be closed before the writer's lock is given up.
        with self._resources:
            self._files.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except CORRUPTION as error:
            # Damage to the tables is repaired where it is met, so this is the log.
            raise damaged_log(error, str(self.folder.log)) from None
        except (lmdb.Error, OSError) as error:
            raise storage_error(Path(self.location), error, verb=self._verb) from None

    def records(self, after: int, limit: int = 64) -> Records:
        with self._translate_errors():
            return self.log.records(after, limit)

    async def page(self, key: bytes) -> bytes | None:
        with self._translate_errors():
            return self.log.page(key)

    async def cursors(self) -> dict[str, bytes]:
        with self._translate_errors():
            return self.log.cursors()

    async def count_pages(self) -> int:
        with self._translate_errors():
            return sum(map(len, self.log.page_keys()))

    async def stored_format(self) -> int:
        return self.log.format

    async def size(self) -> int:
        return self.folder.size()

    @property
    def local_folder(self) -> Path:
        return self.folder.path

    async def workers(self) -> list[Worker]:
        holder = self.folder.lock_holder()
        return [Worker(f"process {holder}", await recent_rate(self))] if holder else []

    async def close(self) -> None:
        self.close_now()

    def close_now(self) -> None:
        """Close the job, like `close`, from code that cannot await."""
        self._release()


class DiskReader(DiskStore):
    """Reads a job beside its writer, or on a read-only disk. It changes nothing."""

    def _open(self) -> None:
        self.folder.require()
        with self.folder.no_swaps():
            self._open_log(write=False)
            self.tables = ReaderTables(self.folder, self.log)
            self._files.callback(self.tables.close)
            self._generation = self.folder.generation()

    @property
    def skips_damaged_tables(self) -> bool:
        """Whether the saved tables are damaged, so that queries are answered from the log."""
        return self.tables.is_damaged

    def read_now(self, query: Callable[[Transaction], T]) -> T:
        def query_and_note_head(txn: Transaction) -> T:
            # The writer may have gone on since the last refresh.
            self.head = max(self.head, txn.state.seq)
            return query(txn)

        with self._translate_errors():
            return self.tables.read(query_and_note_head, at_least=self.head)

    async def refresh(self) -> None:
        with self._translate_errors():
            if self.folder.generation() != self._generation:
                self._files.close()
                self._open()
            self.head = self.log.head()


class DiskWriter(DiskStore, LocalWriter, Maintenance):
    """The one process that holds the folder's lock."""

    _verb = "write"

    def _open(self) -> None:
        self.maintenance = self
        # DNS look-ups can take all of trio's own threads.
        self._threads = trio.CapacityLimiter(1)
        self.folder.create()
        self._resources.callback(os.close, self.folder.lock())
        self.folder.delete_staged_files()
        self._open_files()

    def _open_files(self) -> None:
        self._open_log(write=True)
        self.log.environment.lmdb.reader_check()  # Frees what killed readers held.
        if self.log.initialise():
            self.folder.sync()
        self._tables = Checkpoint(self.folder.tables, self.log)
        self._files.callback(self._tables.close)
        self.txn = self._tables.txn
        self.txn.touched.clear()
        self._checkpoint_due_at: float | None = None
        self._appending: Records = ()  # Applied to the tables, and on their way to the log.
        self._fault: StorageError | None = None  # Once it is set, the job must be opened again.

    def read_now(self, query: Callable[[Transaction], T]) -> T:
        if self._fault:
            raise self._fault
        try:
            return query(self.txn)
        except DAMAGE:
            self._rebuild_tables()
        return query(self.txn)

    def _decide(self, rule: Callable[[Transaction], T]) -> T:
        """Run a rule. If it raises, the tables go back to what the log holds."""
        if self._fault:
            raise self._fault
        has_rebuilt = False
        while True:
            try:
                return super()._decide(rule)
            except lmdb.MapFullError:
                self._change_tables(lambda: self._tables.recover(grow=True))
            except DAMAGE:
                # Either way, the rule's changes must be undone.
                self._rebuild_tables()
                if has_rebuilt:
                    raise
                has_rebuilt = True
            except lmdb.Error as error:
                self._fault = storage_error(Path(self.location), error)
                raise self._fault from None
            except BaseException:
                self._change_tables(self._tables.recover)
                raise

    async def _append(self, records: Records, pages: Mapping[bytes, bytes], head: int) -> None:
        self._appending = records
        try:
            await self._write_log(self.log.append, records, pages)
        except StorageError as error:
            # The tables are now ahead of the log, so they must never be saved.
            self._fault = error
            raise
        self._appending = ()
        self.head = head
        self._checkpoint_if_due()

    def _checkpoint_if_due(self) -> None:
        now = self.now()
        if self._checkpoint_due_at is None:
            self._checkpoint_due_at = now + _CHECKPOINT_SECONDS
        if self._tables.needs_saving or now >= self._checkpoint_due_at:
            self._change_tables(self._tables.save)
            self._checkpoint_due_at = None

    def _change_tables(self, change: Callable[[], None]) -> None:
        """Save or recover the tables, which may replace their transaction."""
        try:
            with self._translate_errors():
                try:
                    change()
                except DAMAGE:
                    self._tables.rebuild()
        except StorageError as error:
            self._fault = error
            raise
        self.txn = self._tables.txn

    def _rebuild_tables(self) -> None:
        """Replace tables that have proved damaged in mid-crawl with the same ones from the log."""
        self._change_tables(self._tables.rebuild)
        for _, record in self._appending:
            for event in self.codec.events(record, after=self.txn.state.seq):
                apply(self.txn, event)

    async def _write_log(self, write: Callable[..., None], *arguments: Any) -> None:
        with self._translate_errors():
            await trio.to_thread.run_sync(write, *arguments, limiter=self._threads)

    async def page_keys(self, group: int) -> AsyncIterator[list[bytes]]:
        with self._translate_errors():
            for keys in self.log.page_keys(run_prefix(group)):
                yield keys
                await trio.lowlevel.checkpoint()

    async def delete_pages(self, keys: Sequence[bytes]) -> None:
        await self._write_log(self.log.delete_pages, keys)

    async def save_cursor(self, name: str, cursor: bytes) -> None:
        await self._write_log(self.log.save_cursor, name, cursor)

    async def free_space(self) -> int:
        return shutil.disk_usage(self.folder.path).free

    async def packed_until(self) -> int:
        with self._translate_errors():
            return self.log.packed_until

    async def replace_records(self, packed_until: int, records: Records) -> bool:
        await self._write_log(self.log.replace, packed_until, records)
        return True

    async def shrink(self) -> None:
        """Copy each file that has much free space, since LMDB never makes one shorter."""
        self._change_tables(self._tables.save)
        files = (self.log.environment, self._tables.environment)
        wasteful = [file for file in files if file and file.has_much_free_space()]
        try:
            for file in wasteful:
                await self._write_log(file.copy_compactly, staged_path(file.path))
            if wasteful:
                with self._translate_errors():
                    self._swap([file.path for file in wasteful])
        finally:
            self.folder.delete_staged_files()

    @asynccontextmanager
    async def stage(self, *, with_log: bool) -> AsyncIterator[StagedJob]:
        staged = StagedDiskJob(self.folder, self.log, self._swap, with_log=with_log)
        with self._translate_errors(), closing(staged):
            staged.begin()
            yield staged

    def _swap(self, paths: Sequence[Path]) -> None:
        # If the swap fails half way, nothing more may be written.
        self._fault = StorageError(f"The job {self.location} must be opened again.")
        self._files.close()
        self.folder.swap(paths)
        mark_intact(self.folder.tables)
        self._open_files()

    def close_now(self) -> None:
        if not self._fault and self._tables.saved < self.txn.state.seq == self.head:
            # A checkpoint only shortens the next start, so a full disk is no fault here.
            with suppress(StorageError):
                self._change_tables(self._tables.save)
        self._fault = StorageError(f"The job {self.location} has been closed.")
        super().close_now()
