"""The tables of a folder job as a reader sees them: the last checkpoint, plus the log's tail."""

from collections.abc import Callable
from contextlib import ExitStack

from crawlkit.model.schema import Rows
from crawlkit.rules.apply import apply
from crawlkit.rules.transaction import Transaction
from crawlkit.store.interfaces import T
from crawlkit.store.lmdb.checkpoint import CHECKPOINT_EVENTS, DAMAGE, LmdbRows, derives_from
from crawlkit.store.lmdb.environment import Environment, LmdbTransaction
from crawlkit.store.lmdb.folder import Folder
from crawlkit.store.lmdb.integrity import is_intact
from crawlkit.store.lmdb.log import Log
from crawlkit.store.overlay import Overlay
from crawlkit.store.scratch import open_scratch


class ReaderTables:
    """Applies the events since the last checkpoint in memory, or all of them if there is none.

    It holds no LMDB transaction between queries, because that would make the writer's file grow.
    """

    def __init__(self, folder: Folder, log: Log) -> None:
        self.is_damaged = False  # The saved tables cannot be read, so they are not used.
        self._folder = folder
        self._log = log
        self._environment: Environment | None = None
        self._scratch = ExitStack()
        self._txn: Transaction | None = None
        # The checkpoint that `_txn` is laid over, if any: its rows and its LMDB transaction id.
        self._saved_rows: LmdbRows | None = None
        self._checkpoint_id: int | None = None
        if folder.tables.exists():
            self._open_saved_tables()

    def read(self, query: Callable[[Transaction], T], *, at_least: int) -> T:
        """Run a query on tables that have reached that event, or a later one."""
        try:
            return self._read(query, at_least)
        except DAMAGE:
            if self._environment is None:
                raise
            self._stop_using_saved_tables()
        return self._read(query, at_least)

    def close(self) -> None:
        self._scratch.close()
        if self._environment:
            self._environment.release()
            self._environment = None

    def _open_saved_tables(self) -> None:
        path = self._folder.tables
        # A live writer has checked the file already, and keeps changing it.
        self.is_damaged = not (self._folder.lock_holder() or is_intact(path))
        if not self.is_damaged:
            try:
                self._environment = Environment.share(path, write=False)
            except DAMAGE:
                self.is_damaged = True

    def _stop_using_saved_tables(self) -> None:
        self.close()
        self.is_damaged = True
        self._txn = None

    def _read(self, query: Callable[[Transaction], T], at_least: int) -> T:
        if self._environment is None:
            return query(self._caught_up(None, at_least))
        with self._environment.reading() as lmdb_txn:
            is_usable = derives_from(lmdb_txn, self._log)
            return query(self._caught_up(lmdb_txn if is_usable else None, at_least))

    def _caught_up(self, checkpoint: "LmdbTransaction | None", at_least: int) -> Transaction:
        """Return the tables, starting again if the writer has saved since the last query."""
        checkpoint_id = checkpoint.id() if checkpoint else None
        if self._txn is None or checkpoint_id != self._checkpoint_id:
            self._txn = Transaction(self._new_rows(checkpoint))
            self._checkpoint_id = checkpoint_id
            if self._txn.state.seq > self._log.head():
                # The log has been restored from a backup that is older than the tables.
                self._txn = Transaction(self._new_rows(None))
        elif checkpoint and self._saved_rows:
            self._saved_rows.lmdb_txn = checkpoint
        if self._txn.state.seq < at_least:
            for event in self._log.replay(self._txn.state.seq):
                apply(self._txn, event)
            self._txn.touched.clear()
        return self._txn

    def _new_rows(self, checkpoint: "LmdbTransaction | None") -> Rows:
        self._scratch.close()
        self._saved_rows = LmdbRows(checkpoint) if checkpoint else None
        if checkpoint or self._log.head() <= 2 * CHECKPOINT_EVENTS:
            return Overlay(self._saved_rows)
        # A whole job's tables may not fit in memory.
        return self._scratch.enter_context(open_scratch(self._folder.path))
