"""The seeder: reads `start_requests` as the frontier has room, and requeues carried failures."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

import trio

from crawlkit.engine.actors.parser import at_the_yield
from crawlkit.engine.crawl import Crawl, starting
from crawlkit.engine.messages import Entry, Harvest, Submission, put, receive_batch
from crawlkit.model.events import SeedingFinished
from crawlkit.model.rows import Failure, JobState
from crawlkit.rules.runs import begin_seeding, is_carried, reopen_failures
from crawlkit.rules.transaction import Transaction
from crawlkit.spider.idwalk import IdWalk
from crawlkit.spider.request import Request, check_owner
from crawlkit.store.interfaces import JobWriter

# Reading ahead by host lets a list that is sorted by host keep many hosts busy.
_AHEAD_PER_HOST = 10_000
_AHEAD = 1_000_000
_BATCH = 1000
_TURN_SECONDS = 0.02

Seed = Request | IdWalk
Source = Callable[[], AsyncIterator[Any]]
Stands = Callable[[Transaction], bool]
ToDedup = trio.MemorySendChannel[Harvest | Submission]


async def reopen(store: JobWriter, wanted: Callable[[Failure], bool]) -> None:
    start = b""
    while start := await store.commit(partial(reopen_failures, start=start, wanted=wanted)):
        pass


async def seeder(crawl: Crawl, sources: Sequence[Source], dedup: ToDedup) -> None:
    async def seed() -> None:
        while reading := await crawl.store.commit(partial(begin_seeding, run=crawl.job.run)):
            stands = partial(_is_latest, crawl.job.run, reading)
            faults = await _read_through(crawl, sources, dedup, stands)
            if faults:
                crawl.hook_raised("start_requests", faults[0])
                return
            await crawl.write(Entry(partial(_finish, stands)))

    if not crawl.job.seeded:
        await crawl.store.coordinator.run_as_leader("start_requests", seed)


def _is_latest(run: int, reading: int, txn: Transaction) -> bool:
    """A worker that takes over begins a new reading, which fences off the one before."""
    return (txn.state.run, txn.state.seeding) == (run, reading)


def _finish(stands: Stands, txn: Transaction) -> None:
    if stands(txn):
        txn.emit(SeedingFinished)


async def _read_through(
    crawl: Crawl, sources: Sequence[Source], dedup: ToDedup, stands: Stands
) -> list[Exception]:
    send, receive = trio.open_memory_channel[Seed](_BATCH)
    faults: list[Exception] = []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_read, crawl, sources, send, faults)
        await _submit(crawl, receive, dedup, stands)
        nursery.cancel_scope.cancel()
    return faults


async def carry_failures(crawl: Crawl) -> None:
    """Before any start request, so that a link to one of them finds it pending."""
    if crawl.job.incremental and not crawl.job.seeded:
        await reopen(crawl.store, partial(is_carried, run=crawl.job.run))


async def _read(
    crawl: Crawl,
    sources: Sequence[Source],
    send: trio.MemorySendChannel[Seed],
    faults: list[Exception],
) -> None:
    starting.set(True)
    with send:
        try:
            for source in sources:
                await _read_one(crawl, source(), send)
        except Exception as error:
            faults.append(error)


async def _read_one(crawl: Crawl, generator: Any, send: trio.MemorySendChannel[Seed]) -> None:
    turn_ends = 0.0
    async with aclosing(generator):
        async for seed in generator:
            try:
                _check(seed, crawl.spider)
            except TypeError as error:
                raise error.with_traceback(at_the_yield(generator)) from None
            await put(send, seed)
            # A generator that blocks, or never awaits, must not hold up the crawl.
            if trio.current_time() >= turn_ends:
                await trio.lowlevel.checkpoint()
                turn_ends = trio.current_time() + _TURN_SECONDS


def _check(seed: object, spider: object) -> None:
    if isinstance(seed, Request):
        check_owner(seed, spider)
    elif not isinstance(seed, IdWalk):
        raise TypeError(f"start_requests yields Request(url), not a {type(seed).__name__}.")


async def _submit(
    crawl: Crawl, seeds: trio.MemoryReceiveChannel[Seed], dedup: ToDedup, stands: Stands
) -> None:
    def has_room(txn: Transaction) -> bool:
        return txn.state.pending < _read_ahead(txn.state, stalled=crawl.traffic.stalled)

    while await crawl.store.read(stands):
        try:
            batch = await receive_batch(seeds)
        except trio.EndOfChannel:
            return
        requests = [seed for seed in batch if isinstance(seed, Request)]
        walks = [seed.plan for seed in batch if isinstance(seed, IdWalk)]
        submission = Submission(requests, walks, start=True, stands=stands)
        await dedup.send(submission)
        await submission.committed.wait()
        while not await crawl.store.read(has_room):
            await crawl.store.frontier.changed.wait()


def _read_ahead(state: JobState, *, stalled: bool) -> int:
    return _AHEAD if stalled else min(_AHEAD, _AHEAD_PER_HOST * max(state.busy_hosts, 1))
