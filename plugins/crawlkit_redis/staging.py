"""A Redis job's replacement: new keys beside the old ones, renamed into place by one commit."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from itertools import groupby

import trio

from crawlkit.extend.stores import (
    FORMAT,
    TABLE_NAMES,
    Event,
    JobBusy,
    Maintenance,
    Packer,
    Pair,
    Records,
    StagedJob,
    group_of,
    open_packer,
)
from crawlkit_redis import keys
from crawlkit_redis.client import Argument
from crawlkit_redis.committer import Committer, RedisTransaction
from crawlkit_redis.keys import STAGED, RedisCommand
from crawlkit_redis.replica import Replica
from crawlkit_redis.tables import MEMBERS, Member, members_in

_PAGES_AT_ONCE = 64
# If Redis does not answer by then, whoever removes us as dead discards the staged keys.
_DISCARD_SECONDS = 3
# ARGV: the id that the packed records must end with, the first id to keep, then ids and records.
_REPLACE_RECORDS = b"""
local last = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
if (last and last[1] or '0-0') ~= ARGV[1] then return 0 end
for at = 3, #ARGV, 2 do redis.call('XADD', KEYS[1], ARGV[at], 'events', ARGV[at + 1]) end
redis.call('XTRIM', KEYS[2], 'MINID', ARGV[2])
return 1
"""
# Earlier formats had these. They go when a migration replaces the tables.
_RETIRED_TABLES = (
    *("profiles", "second tries", "early empties", "withheld", "errback items"),
    *("sole items", "keys", "routes"),
)
_TABLE_PARTS = [keys.table_part(name) for name in (*TABLE_NAMES, *_RETIRED_TABLES)]


class RedisMaintenance(Maintenance):
    """Replaces a job in Redis, while no worker is crawling it."""

    def __init__(self, replica: Replica, committer: Committer) -> None:
        self._replica = replica
        self._committer = committer

    @asynccontextmanager
    async def stage(self, *, with_log: bool) -> AsyncIterator[StagedJob]:
        with open_packer(None) as packer:
            staged = _StagedRedisJob(self._replica, self._committer, packer, with_log=with_log)
            await staged.begin()
            try:
                yield staged
            finally:
                with trio.move_on_after(_DISCARD_SECONDS, shield=True):
                    await staged.end()

    async def packed_until(self) -> int:
        last = await self._replica.call(b"XREVRANGE", keys.PACKED_LOG, b"+", b"-", b"COUNT", 1)
        return keys.number_of(last[0][0]) if last else 0

    async def read_records(self, after: int, limit: int) -> Records:
        return await self._replica.records(after, limit)

    async def replace_records(self, packed_until: int, records: Records) -> bool:
        replica = self._replica
        arguments: list[Argument] = [f"{packed_until}-0", records[-1][0] + 1]
        for last, record in records:
            arguments += (f"{last}-0", record)
        parts = [replica.key(keys.PACKED_LOG), replica.key(keys.LOG)]
        return bool(await replica.client.run_script(_REPLACE_RECORDS, parts, arguments))

    async def free_space(self) -> int | None:
        info = await self._replica.client.info() or {}
        limit = int(info.get("maxmemory", 0))
        return max(limit - int(info["used_memory"]), 0) if limit else None


class _StagedRedisJob(StagedJob):
    def __init__(
        self, replica: Replica, committer: Committer, packer: Packer, *, with_log: bool
    ) -> None:
        self._packer = packer
        self._replica = replica
        self._committer = committer
        self._with_log = with_log
        self._old_head = self._new_head = replica.head
        self._written_parts: set[str] = set()

    async def begin(self) -> None:
        """Mark this worker as the one that is staging, and clear what a killed one left."""

        def begin(transaction: RedisTransaction) -> None:
            self._require_job_unchanged(transaction)
            transaction.txn.put(MEMBERS, self._replica.me.encode(), Member(staging=True))
            discard_staged(transaction)

        await self._committer.do(begin)

    async def add_events(self, events: Sequence[Event]) -> None:
        self._new_head = max(self._new_head, events[-1].seq)
        records = self._packer.records(events)
        await self._write(keys.append_records(STAGED + keys.PACKED_LOG, records))

    async def keep_pages(self, page_keys: Sequence[bytes]) -> int:
        kept = 0
        for group, keys_in_group in groupby(page_keys, group_of):
            wanted = list(keys_in_group)
            for start in range(0, len(wanted), _PAGES_AT_ONCE):
                some = wanted[start : start + _PAGES_AT_ONCE]
                bodies = await self._replica.call(b"HMGET", keys.pages_part(group), *some)
                found = [(key, body) for key, body in zip(some, bodies, strict=True) if body]
                await self._write(keys.store_pages(found, STAGED))
                kept += len(found)
        return kept

    async def add_rows(self, table: str, rows: Sequence[Pair]) -> None:
        await self._write(keys.add_rows(STAGED + keys.table_part(table), rows))

    async def publish(self) -> None:
        def publish(transaction: RedisTransaction) -> None:
            self._require_job_unchanged(transaction)
            writes = transaction.writes
            for part in _all_parts(transaction) if self._with_log else _TABLE_PARTS:
                writes.append(RedisCommand(b"UNLINK", part))
                if STAGED + part in self._written_parts:
                    writes.append(RedisCommand(b"RENAME", STAGED + part, [self._replica.key(part)]))
            writes.append(RedisCommand(b"HSET", keys.META, [b"format", FORMAT]))
            transaction.new_head = self._new_head

        await self._commit_while_staging(publish)

    async def end(self) -> None:
        """Discard whatever was not published."""

        def end(transaction: RedisTransaction) -> None:
            if self._is_staging(transaction):
                transaction.txn.put(MEMBERS, self._replica.me.encode(), Member())
                discard_staged(transaction)

        await self._committer.do(end)

    async def _write(self, commands: list[RedisCommand]) -> None:
        """Send the commands as a commit, since that is never applied twice."""
        await self._commit_while_staging(lambda transaction: transaction.writes.extend(commands))
        self._written_parts.update(command.part for command in commands)

    async def _commit_while_staging(self, run: Callable[[RedisTransaction], None]) -> None:
        def checked(transaction: RedisTransaction) -> None:
            if not self._is_staging(transaction):
                raise _busy()
            run(transaction)

        await self._committer.do(checked)

    def _is_staging(self, transaction: RedisTransaction) -> bool:
        """Return False once another worker has taken us for dead, and discarded our keys."""
        member = transaction.txn.get(MEMBERS, self._replica.me.encode())
        return member is not None and member.staging

    def _require_job_unchanged(self, transaction: RedisTransaction) -> None:
        others = members_in(transaction.txn)
        others.pop(self._replica.me, None)
        if self._with_log:
            # Even a worker that only fills its outputs needs the log to stay as it is.
            is_busy = bool(others)
        else:
            # Idle workers do no harm, such as those that wait for us to migrate the job.
            is_busy = any(member.crawling or member.staging for member in others.values())
        if is_busy or self._replica.head != self._old_head:
            raise _busy()


def discard_staged(transaction: RedisTransaction) -> None:
    transaction.writes += [
        RedisCommand(b"UNLINK", STAGED + part) for part in _all_parts(transaction)
    ]


def _all_parts(transaction: RedisTransaction) -> list[str]:
    page_groups = range(transaction.txn.state.run + 1)
    return [*_TABLE_PARTS, keys.LOG, keys.PACKED_LOG, *map(keys.pages_part, page_groups)]


def _busy() -> JobBusy:
    return JobBusy(
        "Another process is working on this job, so nothing was changed. Stop its workers, and run"
        " the command again. One that was killed counts until lease_time has passed."
    )
