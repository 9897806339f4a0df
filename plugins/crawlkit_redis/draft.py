"""A Redis job's replacement: new keys beside the old ones, renamed into place by one commit."""

from collections.abc import Callable, Sequence
from itertools import groupby

from crawlkit.extend import TABLE_NAMES, Event, Pair, StagedJob, StorageError
from crawlkit_redis import keys
from crawlkit_redis.committer import Committer, RedisTransaction
from crawlkit_redis.keys import DRAFT, Command
from crawlkit_redis.replica import Replica
from crawlkit_redis.shared import MEMBERS, Member, members_in

_PAGES_AT_ONCE = 64
_TABLES = [keys.table_part(name) for name in TABLE_NAMES]


class RedisDraft(StagedJob):
    def __init__(self, replica: Replica, committer: Committer, *, with_log: bool) -> None:
        self._replica, self._committer, self._with_log = replica, committer, with_log
        self._began_at = self._head = replica.head
        self._filled: set[str] = set()

    async def begin(self) -> None:
        def begin(transaction: RedisTransaction) -> None:
            self._require_solitude(transaction)
            transaction.txn.put(MEMBERS, self._replica.me.encode(), Member(drafting=True))
            discard_draft(transaction)

        await self._committer.do(begin)

    async def add_events(self, events: Sequence[Event]) -> None:
        self._head = max(self._head, events[-1].seq)
        await self._write(keys.appending(DRAFT + keys.LOG, self._replica.codec.records(events)))

    async def keep_pages(self, pages: Sequence[bytes]) -> int:
        kept = 0
        for run, of_run in groupby(pages, keys.run_of):
            wanted = list(of_run)
            for start in range(0, len(wanted), _PAGES_AT_ONCE):
                some = wanted[start : start + _PAGES_AT_ONCE]
                bodies = await self._replica.call(b"HMGET", keys.pages_part(run), *some)
                found = [(key, body) for key, body in zip(some, bodies, strict=True) if body]
                await self._write(keys.storing(found, DRAFT))
                kept += len(found)
        return kept

    async def add_rows(self, table: str, rows: Sequence[Pair]) -> None:
        await self._write(keys.adding(DRAFT + keys.table_part(table), list(rows)))

    async def publish(self) -> None:
        def publish(transaction: RedisTransaction) -> None:
            self._require_solitude(transaction)
            for part in _parts(transaction) if self._with_log else _TABLES:
                transaction.writes.append((b"UNLINK", part, []))
                if DRAFT + part in self._filled:
                    transaction.writes.append((b"RENAME", DRAFT + part, [self._replica.key(part)]))
            transaction.new_head = self._head

        await self._while_ours(publish)

    async def end(self) -> None:
        def end(transaction: RedisTransaction) -> None:
            if self._is_ours(transaction):
                transaction.txn.put(MEMBERS, self._replica.me.encode(), Member())
                discard_draft(transaction)

        await self._committer.do(end)

    async def _write(self, commands: list[Command]) -> None:
        """As a commit, since that is never applied twice."""
        await self._while_ours(lambda transaction: transaction.writes.extend(commands))
        self._filled.update(part for _, part, _ in commands)

    async def _while_ours(self, run: Callable[[RedisTransaction], None]) -> None:
        def checked(transaction: RedisTransaction) -> None:
            if not self._is_ours(transaction):
                raise _busy()
            run(transaction)

        await self._committer.do(checked)

    def _is_ours(self, transaction: RedisTransaction) -> bool:
        """Whoever takes us for dead discards what we have written."""
        member = transaction.txn.get(MEMBERS, self._replica.me.encode())
        return bool(member and member.drafting)

    def _require_solitude(self, transaction: RedisTransaction) -> None:
        others = members_in(transaction.txn).keys() - {self._replica.me}
        if others or self._replica.head != self._began_at:
            raise _busy()


def discard_draft(transaction: RedisTransaction) -> None:
    transaction.writes += [(b"UNLINK", DRAFT + part, []) for part in _parts(transaction)]


def _parts(transaction: RedisTransaction) -> list[str]:
    return [*_TABLES, keys.LOG, *map(keys.pages_part, range(transaction.txn.state.run + 1))]


def _busy() -> StorageError:
    return StorageError(
        "Another process is working on this job, so nothing was changed. Stop its workers, and run"
        " the command again. One that was killed counts until lease_time has passed."
    )
