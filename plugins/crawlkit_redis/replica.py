"""One process's view of a job, kept current by following the feed of all workers' commits."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import Any, NamedTuple, TypeVar, cast

import msgspec
import trio

from crawlkit.extend import StorageError
from crawlkit.extend.stores import Codec, Overlay, Records, Signal, Transaction
from crawlkit_redis import keys
from crawlkit_redis.cache import KeyRange, ReadAhead, RowCache
from crawlkit_redis.client import Argument, ReconnectingClient
from crawlkit_redis.clock import ServerClock
from crawlkit_redis.keys import RedisCommand
from crawlkit_redis.tables import SMALL_TABLES

T = TypeVar("T")

_SCRIPT = files(__package__).joinpath("exchange.lua").read_bytes()
# One script, since another worker may move records from the one stream to the other.
_READ_RECORDS = b"""
local packed = redis.call('XRANGE', KEYS[1], ARGV[1], '+', 'COUNT', math.min(ARGV[2], 8))
if #packed > 0 then return packed end
return redis.call('XRANGE', KEYS[2], ARGV[1], '+', 'COUNT', ARGV[2])
"""
_CACHE_BYTES = 48 * 2**20
# A process that falls further behind than the feed reaches empties its cache.
_FEED_BYTES = 4 * 2**20
_SHORTEST_FEED, _LONGEST_FEED = 8, 1000
_UNFOLLOWED_FEED = 2
_RECENT_RECORDS, _LARGEST_RECENT_RECORD = 32, 2**18
_BLOCK_MS = 1000
_SLOWEST_TRIP = 0.25  # A longer one is an outage, and says nothing of the next.


class Changes(msgspec.Struct, array_like=True):
    """A commit, as the feed tells of it. None in place of a row deletes it."""

    head: int = 0  # The log's last event, if it added any.
    rows: dict[str, dict[bytes, bytes | None]] = {}
    cleared: list[str] = []
    replaced: bool = False  # All the tables are new.


class Commit(NamedTuple):
    """A decided commit: what it tells the feed, and what it writes."""

    changes: Changes
    writes: Sequence[RedisCommand]
    has_audience: bool = True  # False if no other worker is left to follow the feed.


class ExchangeResult(NamedTuple):
    committed: bool
    wait: float  # How long another worker's turn may last, or 0 if no other has the turn.


class Replica:
    """A cache of the job's rows, all as of one commit.

    Commits are numbered by `version`. Each also has a `stamp` that names its worker and attempt,
    so that a server that has lost commits and reused their numbers is noticed.
    """

    def __init__(
        self,
        client: ReconnectingClient,
        job: str,
        me: str,
        on_move: Callable[[], None],
        *,
        is_worker: bool,
    ) -> None:
        """`me` names this process. `on_move` is called whenever a later commit is seen."""
        self.client = client
        self.job = job
        self.me = me
        self.cache = RowCache(SMALL_TABLES)
        self.clock = ServerClock()
        self.codec = Codec()
        # Records that were looked up, each after the number asked for and its own last one. A crawl
        # looks up its pages' earlier events, in about the order in which they were logged.
        # A mere reader keeps none, since the log may be compacted without its knowing.
        self._recent_records = deque[tuple[int, int, bytes]](
            maxlen=_RECENT_RECORDS if is_worker else 0
        )
        # Held from reading the cache to acting on it. Nothing else moves it to another commit.
        self.lock = trio.StrictFIFOLock()
        self.head = 0
        self.round_trip = 0.0  # About the longest of the last few.
        self.moved = Signal()
        self.my_turn = trio.Event()  # Set when the feed says that we may commit next.
        self._on_move = on_move
        self._version, self._stamp = 0, b""
        self._attempts = 0
        self._decode = msgspec.msgpack.Decoder(Changes).decode

    def key(self, part: str) -> bytes:
        return keys.key_of(self.job, part)

    async def call(self, name: bytes, part: str, *arguments: Argument) -> Any:
        """Send a command that is no part of any commit."""
        return await self.client.call(name, self.key(part), *arguments)

    async def records(self, after: int, limit: int) -> Records:
        """Return the log's next few records that hold events past `after`."""
        if limit == 1:
            for start, last, record in self._recent_records:
                if start <= after < last:
                    return [(last, record)]
        parts = [self.key(keys.PACKED_LOG), self.key(keys.LOG)]
        entries = await self.client.run_script(_READ_RECORDS, parts, [after + 1, limit])
        records = [(keys.number_of(entry_id), record) for entry_id, (_, record) in entries]
        if limit == 1 and records and len(records[0][1]) <= _LARGEST_RECENT_RECORD:
            self._recent_records.appendleft((after, *records[0]))
        return records

    def attempt(self, query: Callable[[], T]) -> tuple[T | None, dict[KeyRange, int]]:
        """Run a query on the cache, and return its result and the rows that it missed.

        The result counts only if it missed none, and so does any exception that it raises.
        """
        missed = self.cache.missed = {}
        try:
            return query(), missed
        except Exception:
            if not missed:
                raise
        return None, missed

    async def read(self, query: Callable[[Transaction], T]) -> T:
        """Run a query as of the latest commit that we know of, fetching any rows that it lacks."""

        def run_query() -> T:
            return query(Transaction(Overlay(self.cache), self.clock.now()))

        result, missed = self.attempt(run_query)
        if missed:
            async with self.lock:
                self.trim_cache()
                read_ahead = ReadAhead()
                result, missed = self.attempt(run_query)
                while missed:
                    await self.exchange(read_ahead.limits(missed))
                    result, missed = self.attempt(run_query)
        return cast(T, result)

    def trim_cache(self) -> None:
        """Empty a full cache. Call it only before a query, or a large one would never end."""
        if self.cache.size > _CACHE_BYTES:
            self.cache.clear()

    async def refresh(self) -> None:
        async with self.lock:
            await self.exchange({})

    async def exchange(
        self,
        wanted: dict[KeyRange, int],
        *,
        turn_seconds: float = 0.0,
        commit: Commit | None = None,
    ) -> ExchangeResult:
        """In one round trip: ask for a turn, try to commit, catch up, and fetch the wanted rows."""
        script_keys, arguments = self._script_arguments(wanted, turn_seconds, commit)
        asked_at = time.monotonic()
        reply = await self.client.run_script(_SCRIPT, script_keys, arguments)
        (seconds, microseconds), version, stamp, head, outcome, missed_commits, found_rows = reply
        committed_now, committed_before, turn_holder, turn_ms_left = outcome
        took = min(time.monotonic() - asked_at, _SLOWEST_TRIP)
        self.round_trip = max(took, 0.9 * self.round_trip)
        self.clock.correct(int(seconds) + int(microseconds) / 1e6, asked_at)

        old_version = self._version
        if commit and committed_now:
            self._apply(commit.changes, version, stamp)
        self._catch_up(missed_commits)
        if (version, stamp) != (self._version, self._stamp):
            if version <= self._version:
                raise self._lost_commits()
            # The feed no longer reaches back to our commit, so nothing in the cache is known.
            self._apply(Changes(head=int(head), replaced=True), version, stamp)
        for (key_range, limit), members in zip(wanted.items(), found_rows, strict=True):
            self.cache.add(key_range, limit, [keys.row_of(member) for member in members])
        if version != old_version:
            self._announce_move()

        is_others_turn = turn_holder not in (b"", self.me.encode())
        wait = max(turn_ms_left, 1) / 1000 if is_others_turn else 0.0
        return ExchangeResult(bool(committed_now or committed_before), wait)

    def _script_arguments(
        self, wanted: dict[KeyRange, int], turn_seconds: float, commit: Commit | None
    ) -> tuple[list[bytes], list[Argument]]:
        """Return the KEYS and ARGV that exchange.lua describes."""
        self._attempts += 1
        changes = self.codec.compress(msgspec.msgpack.encode(commit.changes)) if commit else b""
        feed_length = max(min(_FEED_BYTES // (len(changes) + 1), _LONGEST_FEED), _SHORTEST_FEED)
        if commit and not commit.has_audience:
            feed_length = _UNFOLLOWED_FEED
        writes = commit.writes if commit else ()
        reads = [
            RedisCommand(
                b"ZRANGEBYLEX",
                keys.table_part(table),
                [*keys.between(start, end), b"LIMIT", 0, limit],
            )
            for (table, start, end), limit in wanted.items()
        ]
        arguments: list[Argument] = [self.me, self._attempts, self._version, self._stamp]
        arguments += [int(turn_seconds * 1000), changes, feed_length, len(writes)]
        key_numbers = {keys.META: 1, keys.FEED: 2, keys.TURNS: 3, keys.TURN_QUEUE: 4}
        for name, part, rest in (*writes, *reads):
            key_number = key_numbers.setdefault(part, len(key_numbers) + 1)
            arguments += [len(rest), name, key_number, *rest]
        return [self.key(part) for part in key_numbers], arguments

    async def follow_feed(self) -> None:
        """Apply other workers' commits to the cache as they are made, until cancelled."""
        feed = self.key(keys.FEED)
        while True:
            found = await self.client.call(
                b"XREAD", b"BLOCK", _BLOCK_MS, b"STREAMS", feed, self._version
            )
            if not found:
                continue
            async with self.lock:
                old_version = self._version
                if not self._catch_up(found[feed]):
                    await self.exchange({})
                elif self._version != old_version:
                    self._announce_move()
                self.trim_cache()

    def _catch_up(self, entries: Sequence[Any]) -> bool:
        """Apply the feed's entries. Return False if they do not reach back to our commit."""
        for entry_id, fields in entries:
            previous_stamp, stamp, turn_holder, changes = fields[1::2]
            version = keys.number_of(entry_id)
            if version <= self._version:
                continue
            if version > self._version + 1:
                return False
            if previous_stamp != self._stamp:
                raise self._lost_commits()
            self._apply(self._decode(self.codec.decompress(changes)), version, stamp)
            if turn_holder == self.me.encode():
                self.my_turn.set()
        return True

    def _apply(self, changes: Changes, version: int, stamp: bytes) -> None:
        if changes.replaced:
            self._recent_records.clear()
            self.cache.clear()
        else:
            self.cache.apply(changes.cleared, changes.rows)
        self._version, self._stamp = version, stamp
        self.head = changes.head or self.head

    def _announce_move(self) -> None:
        self.moved.fire()
        self._on_move()

    def _lost_commits(self) -> StorageError:
        return StorageError(
            f"{self.client.server.name} has lost commits that it had confirmed: it was emptied, or"
            " restarted without saving them. Run the command again to go on from what it kept."
            " To prevent this, start Redis with --appendonly yes --appendfsync always."
        )
