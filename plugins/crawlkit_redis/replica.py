"""One process's view of a job, kept current by following the feed of everybody's commits."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from importlib.resources import files
from typing import Any, NamedTuple, TypeVar, cast

import msgspec
import trio

from crawlkit.extend import Codec, Overlay, Signal, StorageError, Transaction
from crawlkit_redis import keys
from crawlkit_redis.cache import Cache, Span
from crawlkit_redis.keys import Command
from crawlkit_redis.link import Argument, Clock, Link

T = TypeVar("T")

_SCRIPT = files(__package__).joinpath("exchange.lua").read_bytes()
_CACHE_BYTES = 48 * 2**20
# A process that falls further behind than the feed reaches empties its cache.
_FEED_BYTES, _FEED_LENGTH = 4 * 2**20, 1000
_BLOCK_MS = 1000
_SLOWEST_TRIP = 0.25  # A longer one is an outage, and says nothing of the next.
_MOST_READ_AHEAD = 1024


class Changes(msgspec.Struct, array_like=True):
    """A commit, as the feed tells of it. None in place of a row deletes it."""

    head: int = 0  # The log's last event, if it added any.
    rows: dict[str, dict[bytes, bytes | None]] = {}
    cleared: list[str] = []
    replaced: bool = False  # All the tables are new.


class Commit(NamedTuple):
    changes: Changes
    writes: Sequence[Command]
    leaves_feed: bool = True  # False if nobody else is following it.


class Answer(NamedTuple):
    committed: bool
    wait: float  # How long another worker's turn may last.


class Replica:
    def __init__(
        self,
        link: Link,
        job: str,
        me: str,
        small_tables: Collection[str],
        moved: Callable[[], None],
    ) -> None:
        self.link, self.job, self.me = link, job, me
        self.cache, self.clock, self.codec = Cache(small_tables), Clock(), Codec()
        # Held from reading the cache to acting on it. Nothing else moves it to another commit.
        self.lock = trio.StrictFIFOLock()
        self.head = 0
        self.round_trip = 0.0  # About the longest of the last few.
        self.moved = Signal()
        self.my_turn = trio.Event()
        self._tell = moved
        self._version, self._stamp = 0, b""
        self._attempts = 0
        self._decode = msgspec.msgpack.Decoder(Changes).decode

    def key(self, part: str) -> bytes:
        return keys.key_of(self.job, part)

    async def call(self, name: bytes, part: str, *arguments: Argument) -> Any:
        """A command that is no part of any commit."""
        return await self.link.call(name, self.key(part), *arguments)

    def attempt(self, query: Callable[[], T]) -> tuple[T | None, dict[Span, int]]:
        """The result, which counts only if it missed no row."""
        missed = self.cache.missed = {}
        try:
            return query(), missed
        except Exception:
            if not missed:
                raise
        return None, missed

    async def read(self, query: Callable[[Transaction], T]) -> T:
        """As of the latest commit that we know of. It costs no round trip if its rows are here."""

        def ask() -> T:
            return query(Transaction(Overlay(self.cache), self.clock.now()))

        result, missed = self.attempt(ask)
        if missed:
            async with self.lock:
                self.trim()
                rounds: Counter[tuple[str, bytes]] = Counter()
                while (outcome := self.attempt(ask))[1]:
                    await self.exchange(read_ahead(outcome[1], rounds))
                result = outcome[0]
        return cast(T, result)

    def trim(self) -> None:
        """Only before a query, or one that is larger than the cache would never end."""
        if self.cache.size > _CACHE_BYTES:
            self.cache.forget()

    async def refresh(self) -> None:
        async with self.lock:
            await self.exchange({})

    async def exchange(
        self, wanted: dict[Span, int], turn: float = 0.0, commit: Commit | None = None
    ) -> Answer:
        """One round trip: catch up, fetch rows, ask for a turn of that length, try to commit."""
        self._attempts += 1
        blob = self.codec.compress(msgspec.msgpack.encode(commit.changes)) if commit else b""
        length = max(min(_FEED_BYTES // (len(blob) + 1), _FEED_LENGTH), 8)
        writes = commit.writes if commit else ()
        reads: list[Command] = [
            (b"ZRANGEBYLEX", keys.table_part(table), [*keys.between(start, end), b"LIMIT", 0, n])
            for (table, start, end), n in wanted.items()
        ]
        parts = {keys.META: 1, keys.FEED: 2, keys.TURNS: 3, keys.LINE: 4}
        arguments: list[Argument] = [self.me, self._attempts, self._version, self._stamp]
        arguments += [int(turn * 1000), blob, 2 if commit and not commit.leaves_feed else length]
        arguments.append(len(writes))
        for name, part, rest in (*writes, *reads):
            arguments += [len(rest), name, parts.setdefault(part, len(parts) + 1), *rest]

        asked_at = time.monotonic()
        reply = await self.link.run(_SCRIPT, [self.key(part) for part in parts], arguments)
        clock, version, stamp, head, (committed, applied, holder, turn_ms), entries, found = reply
        self.round_trip = max(
            min(time.monotonic() - asked_at, _SLOWEST_TRIP), 0.9 * self.round_trip
        )
        self.clock.correct(int(clock[0]) + int(clock[1]) / 1e6, asked_at)

        before = self._version
        if commit and committed:
            self._follow(commit.changes, version, stamp)
        self._catch_up(entries)
        if (version, stamp) != (self._version, self._stamp):
            if version <= self._version:
                raise self._lost_commits()
            self._follow(Changes(int(head), replaced=True), version, stamp)
        for (span, limit), members in zip(wanted.items(), found, strict=True):
            self.cache.learn(span, limit, [keys.row_of(member) for member in members])
        if version != before:
            self._moved()
        waits = holder not in (b"", self.me.encode())
        return Answer(bool(committed or applied), max(turn_ms, 1) / 1000 if waits else 0.0)

    async def follow_feed(self) -> None:
        feed = self.key(keys.FEED)
        while True:
            found = await self.link.call(
                b"XREAD", b"BLOCK", _BLOCK_MS, b"STREAMS", feed, self._version
            )
            if not found:
                continue
            async with self.lock:
                before, entries = self._version, found[feed]
                if not self._catch_up(entries):
                    await self.exchange({})
                elif self._version != before:
                    self._moved()
                self.trim()

    def _catch_up(self, entries: Sequence[Any]) -> bool:
        """False if the feed no longer reaches back to our commit."""
        for name, (_, after, _, stamp, _, holder, _, blob) in entries:
            version = int(name.partition(b"-")[0])
            if version > self._version + 1:
                return False
            if version > self._version:
                if after != self._stamp:
                    raise self._lost_commits()
                self._follow(self._decode(self.codec.decompress(blob)), version, stamp)
                if holder == self.me.encode():
                    self.my_turn.set()
        return True

    def _follow(self, changes: Changes, version: int, stamp: bytes) -> None:
        if changes.replaced:
            self.cache.forget()
        else:
            self.cache.change(changes.cleared, changes.rows)
        self._version, self._stamp = version, stamp
        self.head = changes.head or self.head

    def _moved(self) -> None:
        self.moved.fire()
        self._tell()

    def _lost_commits(self) -> StorageError:
        return StorageError(
            f"{self.link.server.name} has lost commits that it had confirmed: it was emptied, or"
            " restarted without saving them. Run the command again to go on from what it kept."
            " To prevent this, start Redis with --appendonly yes --appendfsync always."
        )


def read_ahead(missed: dict[Span, int], rounds: Counter[tuple[str, bytes]]) -> dict[Span, int]:
    """A scan that goes on gets twice as many rows each time, so its query is run few times."""
    wanted = {}
    for span, limit in missed.items():
        wanted[span] = min(limit * min(2 ** rounds[span.table, span.end], _MOST_READ_AHEAD), 2**31)
        rounds[span.table, span.end] += not span.is_one_key
    return wanted
