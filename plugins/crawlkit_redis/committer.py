"""Gathers all that a worker wants to change into one commit, and tries until it is made."""

import math
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, Generic, TypeVar

import attrs
import trio

from crawlkit.extend import Event, Overlay, Settings, Transaction
from crawlkit_redis import keys
from crawlkit_redis.board import Board
from crawlkit_redis.keys import Command
from crawlkit_redis.replica import Changes, Commit, Replica, read_ahead

T = TypeVar("T")

# A worker that freezes in its turn holds up the others for this long. Slow work earns more.
_SHORTEST_TURN, _LONGEST_TURN = 0.1, 10.0


@attrs.define
class RedisTransaction:
    txn: Transaction
    board: Board
    events: list[Event] = attrs.Factory(list)
    writes: list[Command] = attrs.Factory(list)  # Besides the rows and the log.
    new_head: int = 0  # Set if the writes replace all the tables.
    leaves_feed: bool = True


@attrs.define(eq=False)
class Step(Generic[T]):
    """`run` may be called many times, and only the call that is committed counts."""

    run: Callable[[RedisTransaction], T]
    # Even if it changes nothing, it must have seen every commit. Others may rest on the cache.
    strict: bool = False
    stage: int = 0  # The steps of one commit run in the order of their stages.
    then: Callable[[T], None] | None = None  # Given the result, if there is one.
    done: trio.Event = attrs.Factory(trio.Event)
    result: Any = None
    error: Exception | None = None


class Committer:
    def __init__(
        self, replica: Replica, settings: Settings, prelude: Callable[[RedisTransaction], None]
    ) -> None:
        """`prelude` runs at the start of every commit."""
        self.settings = settings
        self.tokens = count(1)
        self._replica, self._prelude = replica, prelude
        self._steps: list[Step[Any]] = []
        self._arrived = trio.Event()
        self._fault: Exception | None = None

    def post(self, step: Step[Any], *, urgent: bool = True) -> None:
        """A step that is not urgent waits for the commit of one that is."""
        self._steps.append(step)
        if urgent:
            self._arrived.set()
        if self._fault:
            self.fail(self._fault)

    async def do(
        self, run: Callable[[RedisTransaction], T], *, strict: bool = False, stage: int = 0
    ) -> T:
        """If the caller is cancelled, the step is still taken."""
        self.post(step := Step(run, strict, stage))
        await step.done.wait()
        if step.error:
            raise step.error
        result: T = step.result
        return result

    def fail(self, fault: Exception) -> None:
        self._fault = fault
        for step in self._steps:
            step.error = fault
        self._finish(self._steps)

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            # A fetcher's release wakes the scheduler, whose lease should share its commit.
            await trio.lowlevel.checkpoint()
            self._arrived = trio.Event()
            if self._steps:
                await self._commit()

    async def _commit(self) -> None:
        replica, rounds = self._replica, Counter[tuple[str, bytes]]()
        turn, has_asked = _SHORTEST_TURN, False
        while True:
            async with replica.lock:
                if not has_asked:
                    replica.trim()
                began, steps = time.monotonic(), sorted(self._steps, key=lambda step: step.stage)
                commit, missed = replica.attempt(partial(self._decide, steps))
                changes = commit is not None and bool(commit.writes)
                # A turn that was asked for must be used, since that is what passes it on.
                has_asked = has_asked or changes or any(step.strict for step in steps)
                if not (missed or has_asked):
                    break
                needed = time.monotonic() - began + replica.round_trip
                turn = min(max(turn, 4 * needed), _LONGEST_TURN)
                wanted, replica.my_turn = read_ahead(missed, rounds), trio.Event()
                answer = await replica.exchange(
                    wanted, turn if has_asked else 0.0, None if missed else commit
                )
            if answer.committed:
                break
            if answer.wait:
                with trio.move_on_after(answer.wait):
                    await replica.my_turn.wait()
                turn = min(1.25 * turn, _LONGEST_TURN)
        self._finish(steps)

    def _finish(self, steps: list[Step[Any]]) -> None:
        for step in steps:
            step.done.set()
            if step.then and not step.error:
                step.then(step.result)
        self._steps = [step for step in self._steps if not step.done.is_set()]

    def _decide(self, steps: list[Step[Any]]) -> Commit:
        """A step that raises is left out, with all that it had changed."""
        failed: dict[Step[Any], Exception] = {}
        while True:
            rows = Overlay(self._replica.cache)
            txn = Transaction(rows)
            txn.begin(max(self._replica.clock.now(), math.nextafter(txn.state.at, math.inf)))
            transaction = RedisTransaction(
                txn, Board(txn, self._replica.me, self.settings, self.tokens)
            )
            self._prelude(transaction)
            for step in steps:
                step.error = failed.get(step)
                try:
                    step.result = None if step.error else step.run(transaction)
                except Exception as error:
                    failed[step] = error
                    break
            else:
                return self._written(transaction, rows)

    def _written(self, transaction: RedisTransaction, rows: Overlay) -> Commit:
        transaction.board.flush()
        transaction.txn.flush()
        cache, changes = self._replica.cache, Changes(cleared=sorted(rows.cleared))
        writes: list[Command] = [(b"UNLINK", keys.table_part(name), []) for name in rows.cleared]
        for table, touched in rows.changes.items():
            part, cleared = keys.table_part(table), table in rows.cleared
            changed = {k: v for k, v in touched.items() if cleared or cache.may_differ(table, k, v)}
            if changed:
                changes.rows[table] = changed
                writes += [
                    (b"ZREMRANGEBYLEX", part, keys.between(key, key + b"\0"))
                    for key in changed
                    if not cleared and cache.may_differ(table, key, None)
                ]
                writes += keys.adding(part, [(k, v) for k, v in changed.items() if v is not None])
        writes += keys.appending(keys.LOG, self._replica.codec.records(transaction.events))
        changes.head = transaction.events[-1].seq if transaction.events else transaction.new_head
        if changes.head:
            writes.append((b"HSET", keys.META, [b"head", changes.head]))
        changes.replaced = bool(transaction.new_head)
        return Commit(changes, writes + transaction.writes, transaction.leaves_feed)
