"""The seeder: reads `start_requests` as the frontier has room."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

import attrs
import trio

from crawlkit.engine.actors.scheduler import Scheduler
from crawlkit.engine.control import RunControl
from crawlkit.engine.messages import CommitQueue, EnqueueRequests, put, receive_batch
from crawlkit.engine.user_code.caller import Caller, current_caller
from crawlkit.engine.user_code.collector import candidate_from
from crawlkit.model.events import SeedingFinished
from crawlkit.model.results import CandidateRequest, Outcome, WalkPlan
from crawlkit.rules.runs import begin_seeding
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction
from crawlkit.spider.request import Request
from crawlkit.spider.start_requests import IdWalk
from crawlkit.store.interfaces import JobWriter

# Reading stops while this many requests are pending. The limit grows with the number of busy
# hosts, so that even a list that is sorted by host keeps many of them busy.
_AHEAD_PER_HOST = 10_000
_AHEAD = 1_000_000
_BATCH = 1000
_YIELD_EVERY_SECONDS = 0.02

Source = Callable[[], AsyncIterator[Any]]
_Seed = CandidateRequest | WalkPlan
_IsCurrent = Callable[[Tables], bool]


@attrs.frozen(kw_only=True)
class Seeder:
    """In a cluster only the worker that holds the leader lock reads the start requests."""

    _store: JobWriter
    _run: int
    _sources: Sequence[Source]
    _control: RunControl
    _scheduler: Scheduler
    _dedup: trio.MemorySendChannel[Outcome | EnqueueRequests]
    _journal: CommitQueue

    async def run(self) -> None:
        await self._store.coordinator.run_as_leader("start_requests", self._seed)

    async def _seed(self) -> None:
        """Read the start requests from their beginning, until one reading has reached their end."""
        while reading := await self._store.commit(partial(begin_seeding, run=self._run)):
            is_current = partial(_is_latest_reading, self._run, reading)
            caller = Caller(starting=True)
            error = await self._read_through(is_current, caller)
            if error is not None:
                self._control.hook_raised("start_requests", error)
                return
            await self._journal.commit(
                partial(_finish_seeding, is_current, skipped=caller.callback.skipped)
            )

    async def _read_through(self, is_current: _IsCurrent, caller: Caller) -> Exception | None:
        """Enqueue what the sources give. Returns what one of them raised, if any did."""
        send, receive = trio.open_memory_channel[_Seed](_BATCH)
        errors: list[Exception] = []

        async def read() -> None:
            current_caller.set(caller)
            with send:
                try:
                    for source in self._sources:
                        await self._read_source(source(), send)
                except Exception as error:
                    errors.append(error)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(read)
            await self._enqueue(receive, is_current)
            nursery.cancel_scope.cancel()
        return errors[0] if errors else None

    async def _read_source(self, generator: Any, send: trio.MemorySendChannel[_Seed]) -> None:
        yield_at = 0.0
        async with aclosing(generator):
            async for value in generator:
                await put(send, _seed_from(value))
                # A generator that blocks, or never awaits, must not hold up the crawl.
                if trio.current_time() >= yield_at:
                    await trio.lowlevel.checkpoint()
                    yield_at = trio.current_time() + _YIELD_EVERY_SECONDS

    async def _enqueue(
        self, seeds: trio.MemoryReceiveChannel[_Seed], is_current: _IsCurrent
    ) -> None:
        while await self._store.read(is_current):
            try:
                batch = await receive_batch(seeds)
            except trio.EndOfChannel:
                return
            requests = [seed for seed in batch if isinstance(seed, CandidateRequest)]
            walks = [seed for seed in batch if isinstance(seed, WalkPlan)]
            message = EnqueueRequests(requests, walks, start=True, is_current=is_current)
            await self._dedup.send(message)
            await message.committed.wait()
            while not await self._store.read(self._has_room):
                await self._store.frontier.changed.wait()

    def _has_room(self, tables: Tables) -> bool:
        state, limit = tables.state, _AHEAD
        # While every host with work is down, the seeds of other hosts may lie far ahead.
        if not self._scheduler.stalled:
            limit = min(limit, _AHEAD_PER_HOST * max(state.busy_hosts, 1))
        return state.pending < limit


def _seed_from(value: Request | IdWalk | CandidateRequest) -> _Seed:
    if isinstance(value, Request):
        return candidate_from(value)
    if isinstance(value, IdWalk):
        return value.plan
    return value  # From a seed list, with the reason why one of its lines is no URL.


def _is_latest_reading(run: int, reading: int, tables: Tables) -> bool:
    """Whether this pass over `start_requests` is still the one that counts.

    A worker that takes over begins a new pass, and what the old one still sends is then ignored.
    """
    return (tables.state.run, tables.state.seeding) == (run, reading)


def _finish_seeding(is_current: _IsCurrent, txn: Transaction, *, skipped: bool) -> None:
    if is_current(txn):
        txn.emit(SeedingFinished, skipped)
