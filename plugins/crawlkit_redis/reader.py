"""A job in Redis, opened to be read. Any number of readers may work beside a crawl."""

from collections.abc import Callable
from typing import TypeVar

from crawlkit.extend import (
    TABLE_NAMES,
    Event,
    JobReader,
    Kinds,
    Transaction,
    Worker,
)
from crawlkit_redis import keys
from crawlkit_redis.link import Link
from crawlkit_redis.pulse import read_pulses
from crawlkit_redis.replica import Replica
from crawlkit_redis.shared import CURSORS, SMALL_TABLES, TEMPOS, members_in

T = TypeVar("T")

_READ_BYTES = 2**18
_FEWEST_RECORDS, _MOST_RECORDS = 4, 512


class RedisReader(JobReader):
    def __init__(self, link: Link, job: str, me: str) -> None:
        super().__init__(link.server.name)
        self.replica = Replica(link, job, me, SMALL_TABLES, self._moved)
        self._records_at_once = 32

    def _moved(self) -> None:
        if self.replica.head != self.head:
            self.head = self.replica.head
            self.grew.fire()

    def now(self) -> float:
        return self.replica.clock.now()

    async def refresh(self) -> None:
        await self.replica.refresh()

    async def read(self, query: Callable[[Transaction], T]) -> T:
        return await self.replica.read(query)

    async def events(self, after: int, kinds: Kinds = ()) -> tuple[list[Event], int]:
        head = self.head
        records = await self._records(after, head, self._records_at_once)
        if not records:
            return [], max(after, head)
        fitting = _READ_BYTES * len(records) // sum(len(record) for _, record in records)
        self._records_at_once = max(min(fitting, _MOST_RECORDS), _FEWEST_RECORDS)
        decode = self.replica.codec.events
        return [e for _, record in records for e in decode(record, after, kinds)], records[-1][0]

    async def event(self, seq: int) -> Event | None:
        for _, record in await self._records(seq - 1, self.head, 1):
            return self.replica.codec.event(record, seq)
        return None

    async def _records(self, after: int, head: int, limit: int) -> list[tuple[int, bytes]]:
        if after >= head:
            return []
        entries = await self.replica.call(b"XRANGE", keys.LOG, after + 1, head, b"COUNT", limit)
        return [(int(name.partition(b"-")[0]), record) for name, (_, record) in entries]

    async def page(self, key: bytes) -> bytes | None:
        body: bytes | None = await self.replica.call(
            b"HGET", keys.pages_part(keys.run_of(key)), key
        )
        return body

    async def count_pages(self) -> int:
        return sum([await self.replica.call(b"HLEN", part) for part in await self._page_parts()])

    async def cursors(self) -> dict[str, bytes]:
        await self.refresh()
        rows = await self.read(lambda tables: list(tables.each(CURSORS)))
        return {name.decode(errors="surrogateescape"): cursor for name, cursor in rows}

    async def workers(self) -> list[Worker]:
        members, pulses = await self.read(members_in), await read_pulses(self.replica)
        return [
            Worker(name, pulse.rate)
            for name, pulse in sorted(pulses.items())
            if pulse.expires > self.now() and name in members and members[name].crawling
        ]

    async def size(self) -> int:
        """Redis's own estimate, from a sample of each key."""
        tables = map(keys.table_part, (*TABLE_NAMES, TEMPOS.name, CURSORS.name))
        parts = [keys.LOG, *tables, *await self._page_parts()]
        link, key = self.replica.link, self.replica.key
        return sum([await link.call(b"MEMORY USAGE", key(p), b"SAMPLES", 1000) or 0 for p in parts])

    async def _page_parts(self) -> list[str]:
        """A job that is not incremental keeps only its last two runs' pages."""
        run = await self.read(lambda tables: tables.state.run)
        return [keys.pages_part(number) for number in {0, max(run - 1, 0), run}]

    async def close(self) -> None:
        self.replica.link.close()
