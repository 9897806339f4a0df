"""A job in Redis, opened to be read. Any number of readers may work beside a crawl."""

from collections.abc import Callable
from typing import TypeVar

from crawlkit.extend import StorageError
from crawlkit.extend.stores import (
    FORMAT,
    TABLE_NAMES,
    Event,
    JobReader,
    JobWriter,
    Kinds,
    Transaction,
    Wanted,
    Worker,
    check_format,
    group_of,
)
from crawlkit_redis import keys
from crawlkit_redis.client import ReconnectingClient
from crawlkit_redis.heartbeats import read_heartbeats
from crawlkit_redis.replica import Replica
from crawlkit_redis.tables import CURSORS, THROTTLES, members_in

T = TypeVar("T")

# One read of the log aims at this many bytes, going by the size of the records before it.
_READ_BYTES = 2**18
_FEWEST_RECORDS, _MOST_RECORDS = 4, 512


class RedisReader(JobReader):
    """Reads the tables through a `Replica`, and the log and the pages straight from Redis."""

    def __init__(self, client: ReconnectingClient, job: str, me: str) -> None:
        super().__init__(client.server.name)
        self.replica = Replica(
            client, job, me, on_move=self._on_move, is_worker=isinstance(self, JobWriter)
        )
        self._records_at_once = 32

    def _on_move(self) -> None:
        if self.replica.head != self.head:
            self.head = self.replica.head
            self.grew.fire()

    def now(self) -> float:
        return self.replica.clock.now()

    async def refresh(self) -> None:
        await self.replica.refresh()

    async def stored_format(self) -> int:
        number = int(await self.replica.call(b"HGET", keys.META, b"format") or FORMAT)
        check_format(number, self.replica.job)
        return number

    async def read(self, query: Callable[[Transaction], T]) -> T:
        return await self.replica.read(query)

    async def events(self, after: int, kinds: Kinds = ()) -> tuple[list[Event], int]:
        return await self._read_log(Wanted(after, self.head, kinds), self._records_at_once)

    async def event(self, seq: int) -> Event | None:
        events, _ = await self._read_log(Wanted(seq - 1, min(seq, self.head)), limit=1)
        return events[0] if events else None

    async def _read_log(self, wanted: Wanted, limit: int) -> tuple[list[Event], int]:
        replica = self.replica
        records = await replica.records(wanted.after, limit) if wanted.after < wanted.until else ()
        if not records:
            return [], int(max(wanted.after, wanted.until))
        if limit > 1:
            fitting = _READ_BYTES * len(records) // sum(len(record) for _, record in records)
            self._records_at_once = max(min(fitting, _MOST_RECORDS), _FEWEST_RECORDS)
        try:
            return await replica.codec.fetch_and_decode(records, wanted, replica.records)
        except StorageError:
            # A compaction may have come between the reading of a record and that of its bases.
            if await replica.records(wanted.after, limit) == records:
                raise
        return await self._read_log(wanted, limit)

    async def page(self, key: bytes) -> bytes | None:
        part = keys.pages_part(group_of(key))
        body: bytes | None = await self.replica.call(b"HGET", part, key)
        return body

    async def count_pages(self) -> int:
        return sum([await self.replica.call(b"HLEN", part) for part in await self._page_parts()])

    async def cursors(self) -> dict[str, bytes]:
        await self.refresh()
        rows = await self.read(lambda tables: list(tables.each(CURSORS)))
        return {name.decode(errors="surrogateescape"): cursor for name, cursor in rows}

    async def workers(self) -> list[Worker]:
        members = await self.read(members_in)
        heartbeats = await read_heartbeats(self.replica)
        return [
            Worker(name, heartbeat.rate)
            for name, heartbeat in sorted(heartbeats.items())
            if heartbeat.is_alive(self.now()) and name in members and members[name].crawling
        ]

    async def size(self) -> int:
        """Return Redis's own estimate, from a sample of each key, or 0 if it will not tell."""
        tables = (*TABLE_NAMES, THROTTLES.name, CURSORS.name)
        total = 0
        for part in (
            keys.LOG,
            keys.PACKED_LOG,
            *map(keys.table_part, tables),
            *await self._page_parts(),
        ):
            arguments = (self.replica.key(part), b"SAMPLES", b"1000")
            total += await self.replica.client.call_if_allowed(b"MEMORY USAGE", *arguments) or 0
        return total

    async def _page_parts(self) -> list[str]:
        run = await self.read(lambda tables: tables.state.run)
        return [keys.pages_part(group) for group in range(run + 1)]

    async def close(self) -> None:
        self.replica.client.close()
