"""Two stores on one job, step by step."""

import socket
import time
from contextlib import asynccontextmanager

import attrs
import pytest
import trio
import trustme
from crawlkit_redis.clock import ServerClock
from crawlkit_redis.membership import Membership

from crawlkit import CrawlkitError
from crawlkit.model import events
from crawlkit.model.settings import Settings
from crawlkit.store.opening import JobLocation, open_reader, open_writer
from tests.store.test_contract import (
    FREE,
    SLOW,
    TWO_AT_ONCE,
    begin,
    end,
    issuing,
    logged,
    names,
    take,
)
from tests.support.redis_servers import Redis


@asynccontextmanager
async def worker(url, name="shop", warnings=None, **settings):
    warn = (warnings if warnings is not None else []).append
    async with open_writer(JobLocation(url, name, "", Settings(**settings), warn)) as store:
        await store.commit(begin)
        yield store


async def eventually(attempt):
    with trio.fail_after(60):
        while not (result := await attempt()):
            await trio.sleep(0.02)
    return result


async def refusal(url, **options):
    with pytest.raises(CrawlkitError) as caught:
        async with worker(url, **options):
            pass
    return str(caught.value)


async def test_workers_that_commit_at_once_admit_each_request_once(redis):
    async def issue(store):
        for n in range(40):
            await store.commit(issuing(f"a/{n}", f"b/{n % 7}"))

    async with worker(redis.url) as a, worker(redis.url) as b, worker(redis.url) as c:
        async with trio.open_nursery() as nursery:
            for store in (a, b, c):
                nursery.start_soon(issue, store)
        await a.refresh()
        assert [event.seq for event in await logged(a)] == list(range(1, a.head + 1))
        assert len(await logged(a, events.RequestIssued)) == 47


async def test_a_hosts_limit_and_pace_hold_across_workers(redis):
    async with worker(redis.url) as a, worker(redis.url) as b:
        await a.commit(issuing("a/1", "a/2", "a/3"))
        (first,) = await take(a, 1, TWO_AT_ONCE)
        assert names(await eventually(lambda: take(b, 5, TWO_AT_ONCE))) == ["a/2"]
        assert not await take(a, 5, TWO_AT_ONCE)
        await end(a, first)
        await b.commit(issuing("b/1", "b/2"))
        await a.refresh()
        assert sorted(names(await take(a, 5, SLOW))) == ["a/3", "b/1"]
        assert not await take(b, 5, SLOW)


async def test_prefetched_leases_need_no_round_trip_and_are_not_sent_after_an_error(redis, relay):
    settings = attrs.evolve(FREE, concurrent_requests=2)
    async with worker(relay.url) as store:
        await store.commit(issuing(*(f"a/{n}" for n in range(20))))
        first, _ = await take(store, 2, settings)
        relay.silent = True
        assert names(await take(store, 1, settings)) == ["a/2"]
        relay.silent = False
        relay.cut()
        store.frontier.release(first, 0.01, failed=True)
        assert not await take(store, 1, settings)
        await end(store, first, release=False)
        assert names(await take(store, 1, settings)) == ["a/3"]


async def test_a_commit_whose_reply_is_lost_is_made_once(relay):
    async with worker(relay.url) as store:
        relay.replies_to_lose = 1
        assert await store.commit(issuing("a/1", dont_filter=True)) == 0
        assert relay.replies_to_lose == 0
        assert len(await logged(store, events.RequestIssued)) == 1
        assert names(await take(store)) == ["a/1"]


async def test_a_silent_workers_lease_passes_on_and_its_late_commit_is_refused(redis, relay):
    async with worker(relay.url, lease_time=1) as a, worker(redis.url, lease_time=1) as b:
        await a.commit(issuing("a/1"))
        (old,) = await take(a)
        relay.silent = True
        (new,) = await eventually(lambda: take(b))
        relay.silent = False
        relay.cut()
        await end(a, old)
        assert not await logged(a, events.PageMissing)
        await end(b, new)
        assert len(await logged(b, events.PageMissing)) == 1


async def test_a_worker_whose_loop_is_blocked_stays_alive(redis):
    async with worker(redis.url, lease_time=0.5) as store:
        first = redis.ask("--no-raw", "hvals", "crawlkit:{shop}:pulses")
        give_up = time.monotonic() + 60
        while redis.ask("--no-raw", "hvals", "crawlkit:{shop}:pulses") == first:
            assert time.monotonic() < give_up
        assert len(await eventually(store.workers)) == 1


async def test_a_leader_lock_passes_on_and_the_old_holder_cannot_save_its_cursor(redis, relay):
    begun, stopped = [], trio.Event()

    async def first():
        begun.append("a")
        relay.silent = True
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await a.save_cursor("actor", b"late")
            stopped.set()

    async def second():
        begun.append("b")
        await b.save_cursor("actor", b"new")
        relay.silent = False
        relay.cut()
        await stopped.wait()

    async with worker(relay.url, lease_time=1) as a, worker(redis.url, lease_time=1) as b:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: a.coordinator.run_as_leader("actor", first, may_submit=True))
            while not begun:
                await trio.sleep(0.01)
            await b.coordinator.run_as_leader("actor", second, may_submit=True)
            nursery.cancel_scope.cancel()
        assert (begun, await b.cursors()) == (["a", "b"], {"actor": b"new"})


async def test_the_end_waits_for_the_word_of_whoever_has_an_actor(redis):
    async with worker(redis.url) as a, worker(redis.url) as b, trio.open_nursery() as nursery:
        begun = trio.Event()

        async def actor():
            begun.set()
            await trio.sleep_forever()

        nursery.start_soon(lambda: a.coordinator.run_as_leader("actor", actor, may_submit=True))
        await begun.wait()
        await b.refresh()
        assert not await b.coordinator.vote_to_finish()
        assert await a.coordinator.vote_to_finish()
        await b.refresh()
        assert await b.coordinator.vote_to_finish()
        await b.commit(issuing("a/1"))
        assert not await b.coordinator.vote_to_finish()
        nursery.cancel_scope.cancel()


async def test_a_reader_that_is_left_behind_by_the_feed_still_reads_the_truth(redis):
    async with open_writer(JobLocation(redis.url, "shop")) as store:
        await store.commit(begin)
        async with open_reader(JobLocation(redis.url)) as reader:
            assert await reader.read(lambda tables: tables.state.pending) == 0
            for n in range(3):
                await store.commit(issuing(f"a/{n}"))
            redis.ask("xtrim", "crawlkit:{shop}:feed", "maxlen", "1")
            await reader.refresh()
            assert (await reader.read(lambda tables: tables.state.pending), reader.head) == (3, 5)


async def test_reads_of_known_rows_cost_no_round_trip(redis, relay):
    async with worker(relay.url) as store:
        await store.read(lambda tables: tables.host("a").pending)
        await store.commit(issuing("a/1"))
        relay.silent = True
        assert await store.read(lambda tables: tables.host("a").pending) == 1
        relay.silent = False
        relay.cut()


async def test_a_server_that_forgets_commits_stops_its_workers(tmp_path):
    with Redis(tmp_path) as server:
        warnings = []
        async with worker(server.url, warnings=warnings) as store:
            assert "--appendonly yes" in warnings[0]
            server.restart()
            with pytest.raises(CrawlkitError, match="has lost commits"):
                await store.commit(issuing("a/1"))


async def test_a_full_server_takes_no_part_of_a_commit(redis):
    async with worker(redis.url) as store:
        redis.ask("config", "set", "maxmemory", "1")
        with pytest.raises(CrawlkitError, match="maxmemory"):
            await store.commit(issuing("a/1"))
    redis.ask("config", "set", "maxmemory", "0")
    async with worker(redis.url) as store:
        assert await store.commit(issuing("a/1")) == 0


async def test_servers_and_jobs_that_are_unfit_are_refused(redis):
    async with worker(redis.url):
        pass
    assert all(key.startswith("crawlkit:{shop}:") for key in redis.ask("keys", "*").splitlines())
    assert "unfinished run of the spider shop" in await refusal(redis.url, name="news")
    async with worker(redis.url + "?job=news", name="news"):
        pass
    with pytest.raises(CrawlkitError, match=r"several jobs .* news, shop"):
        async with open_reader(JobLocation(redis.url)):
            pass
    redis.ask("hset", "crawlkit:{shop}:meta", "format", "99")
    assert "Upgrade crawlkit" in await refusal(redis.url)
    redis.ask("config", "set", "maxmemory-policy", "allkeys-lru")
    assert "noeviction" in await refusal(redis.url)
    redis.kill()
    assert "is not available" in await refusal(redis.url, outage_wait=0.1)


async def test_a_password_over_tls(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "server.pem"
    )
    options = ["--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"]
    with Redis(tmp_path, *options, "--requirepass", "s3@cret", port_option="--tls-port") as server:
        place = f"127.0.0.1:{server.port}/2?ssl_ca_certs={ca}"
        async with worker(f"rediss://:s3%40cret@{place}") as store:
            assert await store.commit(issuing("a/1", "a/1")) == 1
            assert "cret" not in store.location
        message = await refusal(f"rediss://:wr0ng@{place}")
        assert "refused the login" in message
        assert "wr0ng" not in message


async def test_a_failover_is_waited_for(redis):
    async def promote():
        await eventually(lambda: trio.to_thread.run_sync(warnings.copy))
        redis.ask("replicaof", "no", "one")

    warnings = []
    async with worker(redis.url, warnings=warnings) as store, trio.open_nursery() as nursery:
        with socket.create_server(("127.0.0.1", 0)) as silent_primary:
            redis.ask("replicaof", "127.0.0.1", str(silent_primary.getsockname()[1]))
            nursery.start_soon(promote)
            await store.commit(issuing("a/1", dont_filter=True))
        assert len(await logged(store, events.RequestIssued)) == 1
    assert "is not available" in warnings[0]


async def test_a_user_who_may_not_run_info_works_with_a_warning(redis):
    redis.ask("acl", "setuser", "app", "on", ">secret", "~*", "+@all", "-@dangerous", "-memory")
    url, warnings = redis.url.replace("//", "//app:secret@"), []
    async with worker(url, warnings=warnings) as store:
        await store.commit(issuing("a/1"))
        assert (await store.size(), await store.maintenance.free_space()) == (0, None)
    assert len(warnings) == 1 and "INFO" in warnings[0]
    redis.ask("acl", "setuser", "app", "-@scripting")
    assert "refused a command" in await refusal(url)


async def test_a_clock_that_was_ahead_stalls_no_host_and_keeps_no_dead_worker(redis, monkeypatch):
    with monkeypatch.context() as ahead:
        ahead.setattr(ServerClock, "now", lambda clock: time.time() + 8 * 3600)
        ahead.setattr(Membership, "leave", lambda *_, **__: trio.lowlevel.checkpoint())
        async with worker(redis.url) as killed:
            await killed.commit(issuing("a/1", "a/2"))
            assert names(await take(killed, 5, SLOW)) == ["a/1"]
    async with worker(redis.url) as store:
        assert names(await take(store, 5, SLOW)) == ["a/1"]
        assert abs(await store.read(lambda tables: tables.state.at) - time.time()) < 3600
        assert not await take(store, 5, SLOW)


async def test_many_commands_at_once_outlast_a_restart(redis):
    async def keep_asking(client, pause):
        while not answered.is_set():
            assert await client.call(b"ECHO", b"x") == b"x"
            await trio.sleep(pause)

    answered = trio.Event()
    async with worker(redis.url) as store, trio.open_nursery() as nursery:
        for n in range(20):
            nursery.start_soon(keep_asking, store.replica.client, n / 10_000)
        await trio.to_thread.run_sync(redis.kill)
        await trio.sleep(0.5)
        await trio.to_thread.run_sync(redis.restart)
        await store.commit(issuing("a/1"))
        answered.set()


async def test_a_worker_that_replaces_a_crashed_one_takes_its_leases_at_once(redis):
    async with worker(redis.url, lease_time=600) as crashed:
        await crashed.commit(issuing("a/1"))
        assert names(await take(crashed)) == ["a/1"]
        async with open_writer(JobLocation(redis.url, "shop", restarted=True)) as store:
            assert names(await take(store)) == ["a/1"]
