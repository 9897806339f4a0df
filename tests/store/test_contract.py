"""What every kind of store must do."""

import math
import random
from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio
import trio.testing

from crawlkit.model import events, schema
from crawlkit.model.pages import run_prefix
from crawlkit.model.request import RequestSpec, fingerprint
from crawlkit.model.results import CandidateRequest, Missing, Outcome, TransientFailure
from crawlkit.model.rows import Invocation
from crawlkit.model.settings import Settings
from crawlkit.rules.fetching import admission
from crawlkit.rules.pages.outcomes import record_outcome
from crawlkit.rules.runs import StartMode, open_run
from crawlkit.store.memory import MemoryJob, MemoryStore
from crawlkit.store.opening import JobLocation, open_writer
from crawlkit.store.overlay import Overlay
from crawlkit.store.reading import read_batches
from crawlkit.web.urls import split_url
from tests.support.redis_servers import Redis

FREE = Settings(robots_txt_obey=False, concurrent_requests_per_domain=0)
TWO_AT_ONCE = Settings(robots_txt_obey=False, concurrent_requests_per_domain=2)
SLOW = Settings(robots_txt_obey=False, download_delay=(600.0, 600.0))


@pytest.fixture(params=["memory", "folder", "redis", "valkey"])
def job(request, tmp_path):
    """Opens the one job, and begins its run if it has none."""
    memory = MemoryJob()

    @asynccontextmanager
    async def opened(location):
        if location is None:
            store = MemoryStore(memory)
            await store.commit(begin)
            yield store
        else:
            async with open_writer(JobLocation(location, "shop")) as store:
                await store.commit(begin)
                yield store

    if request.param in ("memory", "folder"):
        yield partial(opened, str(tmp_path / "job") if request.param == "folder" else None)
    else:
        with Redis(tmp_path, kind=request.param) as server:
            yield partial(opened, server.url)


def begin(txn, mode=StartMode.CONTINUE):
    open_run(txn, Invocation("shop"), mode, incremental=False)


def issuing(*urls, **fields):
    links = [
        CandidateRequest(spec := RequestSpec(f"http://{url}", **fields), fingerprint(spec))
        for url in urls
    ]
    return lambda txn: admission.admit(txn, links, admission.root_origin(1, FREE, start=False))


async def take(store, limit=100, settings=FREE):
    return (await store.frontier.lease(limit, settings)).leases


def names(leases):
    return [lease.queued.spec.url.removeprefix("http://") for lease in leases]


async def end(store, lease, result=None, *, release=True):
    if release:
        store.frontier.release(lease, 0.01, failed=False)
    outcome = Outcome(lease, result or Missing(), store.now(), 404)
    await store.commit(partial(record_outcome, outcome=outcome, settings=FREE), leases=[lease])


async def logged(store, *kinds):
    return [event async for batch in read_batches(store, 0, store.head, kinds) for event in batch]


async def test_a_commit_outlasts_its_process(job):
    async with job() as store:
        assert await store.commit(issuing("a/1", "a/2", "a/1")) == 1
    async with job() as store:
        assert await store.commit(issuing("a/2", "a/3")) == 1
        assert await store.read(lambda tables: tables.state.pending) == 3
        issued = await logged(store, events.RequestIssued)
        assert [event.url for event in issued] == ["http://a/1", "http://a/2", "http://a/3"]
        assert await store.event(issued[1].seq) == issued[1]
        assert await store.event(store.head + 1) is None


async def test_commits_made_together_number_their_events_without_a_gap(job):
    async with job() as store:
        async with trio.open_nursery() as nursery:
            for n in range(8):
                nursery.start_soon(store.commit, issuing(*(f"a/{n}/{m}" for m in range(300))))
        log = await logged(store)
        assert [event.seq for event in log] == list(range(1, 2403))
        assert [event.at for event in log] == sorted(event.at for event in log)
        assert await store.events(store.head) == ([], 2402)
        assert (await store.events(1000))[0][0].seq == 1001


async def test_a_rule_that_raises_leaves_nothing(job):
    def broken(txn):
        issuing("a/1")(txn)
        raise KeyError("broken")

    async with job() as store:
        with pytest.raises(KeyError):
            await store.commit(broken)
    async with job() as store:
        assert await store.commit(issuing("a/1")) == 0


async def test_rows_behave_as_a_sorted_map_of_any_bytes(job):
    rng, model, table = random.Random(7), Overlay(), schema.COOKIES.name

    def key(longest=4):
        return bytes(rng.choices(b"\0\1a\xff", k=rng.randint(1, longest)))

    def change(changes, rows):
        for name, *arguments in changes:
            getattr(rows, name)(table, *arguments)

    def look(wanted, prefix, start, limit, rows):
        return rows.get(table, wanted), rows.scan(table, prefix, max(start, prefix), limit)

    async with job() as store:
        for _ in range(60):
            changes = [("put", key(), key()) for _ in range(6)] + [("delete", key())] * 3
            changes = [("clear",), *changes] if rng.random() < 0.05 else changes
            change(changes, model)
            await store.commit(lambda txn, changes=changes: change(changes, txn.rows))
            query = partial(look, key(), key(2)[1:], key(), rng.choice([1, 3, 50]))
            assert await store.read(lambda tables, query=query: query(tables.rows)) == query(model)


async def test_pages_come_with_their_commit_and_go_with_their_run(job):
    pages = {run_prefix(run) + b"hash": b"body %d" % run for run in (0, 1, 2)}
    async with job() as store:
        await store.commit(issuing("a/1"), pages)
        async for keys in store.page_keys(1):
            await store.delete_pages(keys)
    async with job() as store:
        assert [await store.page(key) for key in pages] == [b"body 0", None, b"body 2"]
        assert await store.size() > 0


async def test_cursors_are_kept_under_any_name(job):
    cursors = {"plugin:一": b"\0\1", "output:/" + "long/" * 200 + "\udcff": b"2"}
    async with job() as store:
        for name, cursor in cursors.items():
            await store.save_cursor(name, b"old")
            await store.save_cursor(name, cursor)
    async with job() as store:
        assert await store.cursors() == cursors


async def test_requests_go_once_each_by_priority_and_hosts_take_turns(job):
    async with job() as store:
        await store.commit(issuing("a/1", "a/2", "a/3", "b/1"))
        assert sorted(names(await take(store, 2))) == ["a/1", "b/1"]
        await store.commit(issuing("a/urgent", priority=5))
        assert names(await take(store)) == ["a/urgent", "a/2", "a/3"]
        offer = await store.frontier.lease(5, FREE)
        assert (list(offer.leases), offer.wake_at, offer.stalled) == ([], math.inf, False)


async def test_what_was_leased_and_not_committed_comes_again(job):
    async with job() as store:
        await store.commit(issuing("a/1", "a/2"))
        await end(store, (await take(store))[0])
    async with job() as store:
        assert names(await take(store)) == ["a/2"]


async def test_a_hosts_slot_is_free_when_the_exchange_ends_unless_it_failed(job):
    async with job() as store:
        await store.commit(issuing("a/1", "a/2", "a/3", "a/4"))
        first, second = await take(store, settings=TWO_AT_ONCE)
        store.frontier.release(first, 0.01, failed=False)
        assert names(await take(store, settings=TWO_AT_ONCE)) == ["a/3"]
        store.frontier.release(second, 0.01, failed=True)
        assert not await take(store, settings=TWO_AT_ONCE)
        await end(store, second, release=False)
        assert names(await take(store, settings=TWO_AT_ONCE)) == ["a/4"]


async def test_a_delay_outlasts_an_empty_queue_and_holds_up_no_other_host(job):
    async with job() as store:
        await store.commit(issuing("a/1"))
        await end(store, *await take(store, settings=SLOW))
        assert not await take(store, settings=SLOW)
        await store.commit(issuing("a/2", "b/1"))
        offer = await store.frontier.lease(5, SLOW)
        assert (names(offer.leases), offer.stalled) == (["b/1"], False)
        assert 500 < (await store.frontier.lease(5, SLOW)).wake_at - store.now() <= 601


async def test_only_hosts_that_ask_us_to_wait_stall_the_crawl(job):
    async with job() as store:
        await store.commit(issuing("a/1", "a/2"))
        await end(store, *await take(store, 1), TransientFailure("HTTP 429", retry_after=600))
        offer = await store.frontier.lease(5, FREE)
        assert (list(offer.leases), offer.stalled) == ([], True)
        await store.commit(issuing("b/1", "b/2"))
        assert not (await store.frontier.lease(1, FREE)).stalled


async def test_robots_txt_comes_first_and_alone(job):
    async with job() as store:
        await store.commit(issuing("a/1", "a/2"))
        (lease,) = await take(store, settings=Settings())
        store.frontier.release(lease, 0.01, failed=False)

        def read(txn):
            txn.emit(events.RobotsRead, "http://a", "User-agent: *\nDisallow: /2")

        await store.commit(read, leases=[lease])
        leases = await take(store, settings=Settings())
        purposes = [each.kind.name for each in (lease, *leases)]
        assert purposes == ["ROBOTS", "PAGE", "ROBOTS_DISALLOWED"]


async def test_a_turn_waits_for_a_place_and_gets_it_before_any_lease(job):
    url, inside, leave = split_url("http://a/login"), trio.Event(), trio.Event()

    async def direct_fetch(store):
        async with store.frontier.host_slot(url, TWO_AT_ONCE, nested=False):
            inside.set()
            await leave.wait()

    async with job() as store, trio.open_nursery() as nursery:
        await store.commit(issuing("a/1", "a/2", "a/3"))
        first, _ = await take(store, settings=TWO_AT_ONCE)
        nursery.start_soon(direct_fetch, store)
        await trio.testing.wait_all_tasks_blocked()
        async with store.frontier.host_slot(url, TWO_AT_ONCE, nested=True):
            await store.commit(issuing())
        assert not inside.is_set()
        store.frontier.release(first, 0.01, failed=False)
        assert not await take(store, settings=TWO_AT_ONCE)
        await inside.wait()
        leave.set()
        while not (leases := await take(store, settings=TWO_AT_ONCE)):
            await trio.sleep(0.01)
        assert names(leases) == ["a/3"]


async def test_a_fresh_run_starts_with_an_empty_frontier(job):
    async with job() as store:
        await store.commit(issuing("a/1", "a/2", "b/1"))
        await store.commit(partial(begin, mode=StartMode.FRESH))
        assert not await take(store)
        await store.commit(issuing("a/2"))
        assert names(await take(store)) == ["a/2"]


async def test_a_sole_worker_holds_every_leader_lock_and_decides_the_end(job):
    answers = []
    async with job() as store:

        async def work():
            await store.save_cursor("plugin:x", b"1")
            answers.append(await store.coordinator.vote_to_finish())

        await store.coordinator.run_as_leader("plugin:x", work, may_submit=True)
        assert (answers, await store.cursors()) == ([True], {"plugin:x": b"1"})
