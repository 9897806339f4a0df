"""Gathers all that a worker wants to change into one commit, and tries until it is made.

A commit is decided against the worker's cache, and Redis takes it only if no other has come
between. So that no worker is beaten to it again and again, workers take turns: see exchange.lua.
"""

import enum
import math
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, Generic, TypeVar

import attrs
import trio

from crawlkit.extend.stores import Event, Overlay, Settings, Transaction
from crawlkit_redis import keys
from crawlkit_redis.cache import ReadAhead
from crawlkit_redis.clock import CLOCK_ERROR
from crawlkit_redis.keys import RedisCommand
from crawlkit_redis.replica import Changes, Commit, Replica
from crawlkit_redis.scheduler import SharedScheduler

T = TypeVar("T")

# A worker that freezes in its turn holds up the others for this long. Slow work earns more.
_SHORTEST_TURN, _LONGEST_TURN = 0.1, 10.0


class Stage(enum.IntEnum):
    """The order of one commit's steps. Leases come after the steps that make them possible."""

    CHANGE = enum.auto()
    LEASE = enum.auto()
    PREFETCH = enum.auto()
    LEAVE = enum.auto()


@attrs.define
class RedisTransaction:
    """What the steps of one commit work on."""

    txn: Transaction
    scheduler: SharedScheduler
    events: list[Event] = attrs.Factory(list)
    writes: list[RedisCommand] = attrs.Factory(list)  # Besides the rows and the log.
    new_head: int = 0  # Set if the writes replace all the tables.
    has_audience: bool = True  # False if no other worker is left to follow the feed.


@attrs.define(eq=False)
class CommitStep(Generic[T]):
    """One part of a commit. `run` may be called many times, and only the last call counts."""

    run: Callable[[RedisTransaction], T]
    # A strict step must have seen every commit, even if it changes nothing. For any other, a
    # cache that is a moment old will do.
    strict: bool = False
    stage: Stage = Stage.CHANGE
    on_commit: Callable[[T], None] | None = None  # Given the result, unless the step raised.
    done: trio.Event = attrs.Factory(trio.Event)
    result: Any = None
    error: Exception | None = None


class Committer:
    """Makes one commit at a time, of all the steps that have been posted since the last."""

    def __init__(
        self, replica: Replica, settings: Settings, prelude: Callable[[RedisTransaction], None]
    ) -> None:
        """`prelude` runs at the start of every commit."""
        self.settings = settings
        self.tokens = count(1)  # For claims and locks.
        self._replica = replica
        self._prelude = prelude
        self._steps: list[CommitStep[Any]] = []
        self._wanted = trio.Event()
        self._fault: Exception | None = None

    def post(self, step: CommitStep[Any], *, urgent: bool = True) -> None:
        """Add a step to the next commit. One that is not urgent waits for one that is."""
        self._steps.append(step)
        if urgent:
            self._wanted.set()
        if self._fault:
            self.fail(self._fault)

    async def do(
        self,
        run: Callable[[RedisTransaction], T],
        *,
        strict: bool = False,
        stage: Stage = Stage.CHANGE,
    ) -> T:
        """Commit a step and return its result. If the caller is cancelled, it is still made."""
        step = CommitStep(run, strict=strict, stage=stage)
        self.post(step)
        await step.done.wait()
        if step.error:
            raise step.error
        result: T = step.result
        return result

    def fail(self, fault: Exception) -> None:
        """Fail the waiting steps, and all later ones."""
        self._fault = fault
        for step in self._steps:
            step.error = fault
        self._finish(self._steps)

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            # A fetcher's release wakes the scheduler, whose lease should share its commit.
            await trio.lowlevel.checkpoint()
            self._wanted = trio.Event()
            if self._steps:
                self._finish(await self._commit())

    async def _commit(self) -> list[CommitStep[Any]]:
        """Decide and send a commit until Redis takes it, and return the steps that it held."""
        replica, read_ahead = self._replica, ReadAhead()
        turn_seconds = _SHORTEST_TURN
        # A turn that was asked for must be used, since that is what passes it on.
        needs_turn = False
        while True:
            async with replica.lock:
                if not needs_turn:
                    replica.trim_cache()
                began = time.monotonic()
                steps = sorted(self._steps, key=lambda step: step.stage)
                commit, missed = replica.attempt(partial(self._decide, steps))
                if (commit and commit.writes) or any(step.strict for step in steps):
                    needs_turn = True
                if not missed and not needs_turn:
                    return steps
                time_needed = time.monotonic() - began + replica.round_trip
                turn_seconds = min(max(turn_seconds, 4 * time_needed), _LONGEST_TURN)
                replica.my_turn = trio.Event()
                answer = await replica.exchange(
                    read_ahead.limits(missed),
                    turn_seconds=turn_seconds if needs_turn else 0.0,
                    commit=None if missed else commit,
                )
            if answer.committed:
                return steps
            if answer.wait:
                with trio.move_on_after(answer.wait):
                    await replica.my_turn.wait()
                turn_seconds = min(1.25 * turn_seconds, _LONGEST_TURN)

    def _finish(self, steps: list[CommitStep[Any]]) -> None:
        for step in steps:
            step.done.set()
            if step.on_commit and not step.error:
                step.on_commit(step.result)
        self._steps = [step for step in self._steps if not step.done.is_set()]

    def _decide(self, steps: list[CommitStep[Any]]) -> Commit:
        """Run the steps against the cache. One that raises is left out, with all its changes."""
        errors: dict[CommitStep[Any], Exception] = {}
        while True:
            rows = Overlay(self._replica.cache)
            transaction = self._begin(rows)
            for step in steps:
                step.error = errors.get(step)
                try:
                    step.result = None if step.error else step.run(transaction)
                except Exception as error:
                    errors[step] = error
                    break
            else:
                return self._as_commit(transaction, rows)

    def _begin(self, rows: Overlay) -> RedisTransaction:
        txn = Transaction(rows)
        scheduler = SharedScheduler(txn, self._replica.me, self.settings, self.tokens)
        now, last_event_at = self._replica.clock.now(), txn.state.at
        if last_event_at > now + CLOCK_ERROR:
            # Redis's clock has been set back. Times that are nearer to the old clock than to the
            # new one would stall their hosts until it had caught up.
            txn.begin(now)
            scheduler.hosts.forget_times_after((now + last_event_at) / 2)
        else:
            # Workers' estimates of the clock differ a little, and events must stay in order.
            txn.begin(max(now, math.nextafter(last_event_at, math.inf)))
        transaction = RedisTransaction(txn, scheduler)
        self._prelude(transaction)
        return transaction

    def _as_commit(self, transaction: RedisTransaction, rows: Overlay) -> Commit:
        """Turn a transaction into Redis commands, and into the changes that the feed tells of."""
        transaction.scheduler.flush()
        transaction.txn.flush()
        changes = Changes(cleared=sorted(rows.cleared), replaced=bool(transaction.new_head))
        writes = [RedisCommand(b"UNLINK", keys.table_part(table)) for table in rows.cleared]
        for table, touched in rows.changes.items():
            changed, commands = self._row_writes(table, touched, cleared=table in rows.cleared)
            if changed:
                changes.rows[table] = changed
                writes += commands
        writes += keys.append_records(keys.LOG, self._replica.codec.records(transaction.events))
        changes.head = transaction.events[-1].seq if transaction.events else transaction.new_head
        if changes.head:
            writes.append(RedisCommand(b"HSET", keys.META, [b"head", changes.head]))
        return Commit(changes, writes + transaction.writes, transaction.has_audience)

    def _row_writes(
        self, table: str, touched: dict[bytes, bytes | None], *, cleared: bool
    ) -> tuple[dict[bytes, bytes | None], list[RedisCommand]]:
        """Return the rows of one table that really change, and the commands that change them."""
        part, may_differ = keys.table_part(table), self._replica.cache.may_differ
        if cleared:
            changed, commands = dict(touched), []
        else:
            changed = {key: row for key, row in touched.items() if may_differ(table, key, row)}
            # A row's value is part of its member, so an old one must be deleted first.
            commands = [keys.delete_row(part, k) for k in changed if may_differ(table, k, None)]
        added = [(key, row) for key, row in changed.items() if row is not None]
        return changed, commands + keys.add_rows(part, added)
