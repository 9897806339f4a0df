"""Finds the job that a `redis://` URL means, and checks that its server is fit to hold it."""

import os
import secrets
import socket

import trio

from crawlkit import CrawlkitError
from crawlkit.extend import FORMAT, JobLocation, JobReader, StorageError, UsageError, check_format
from crawlkit_redis import keys
from crawlkit_redis.connection import Server
from crawlkit_redis.link import Link
from crawlkit_redis.reader import RedisReader
from crawlkit_redis.store import RedisStore

# A command such as `status` should answer, not wait.
_READER_PATIENCE = 2.0
_SHORTEST_TIMEOUT, _LONGEST_TIMEOUT = 3.0, 30.0
_OLDEST = (6, 2)


async def open_job(address: JobLocation, write: bool, nursery: trio.Nursery) -> JobReader:
    server, settings = Server.at(address.location, options=("job",)), address.settings
    timeout = min(max(settings.lease_time, _SHORTEST_TIMEOUT), _LONGEST_TIMEOUT)
    link = Link(server, nursery, patience=_READER_PATIENCE, timeout=timeout)
    if address.warn:
        link.patience, link.warn = settings.outage_wait, address.warn
    store: RedisReader | None = None
    try:
        if write:
            await _check_server(link)
        job = await _find_job(link, address.name, may_be_new=write and bool(address.name))
        me = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(3)}"
        store = RedisStore(link, job, me, settings) if write else RedisReader(link, job, me)
        check_format(int(await store.replica.call(b"HGET", keys.META, b"format") or FORMAT), job)
        await store.refresh()
        if isinstance(store, RedisStore):
            await store.start(nursery)
    except BaseException:
        if store:
            await store.close()
        link.close()
        raise
    return store


async def _check_server(link: Link) -> None:
    facts, name = await link.facts(), link.server.name
    if tuple(map(int, facts["redis_version"].split(".")[:2])) < _OLDEST:
        raise StorageError(f"{name} is Redis {facts['redis_version']}. A job needs 6.2 or later.")
    if facts.get("cluster_enabled") == "1":
        raise StorageError(f"{name} is in cluster mode. Keep the job on a single server.")
    if (policy := facts.get("maxmemory_policy", "noeviction")) != "noeviction":
        raise StorageError(
            f"{name} evicts keys when it is full (maxmemory-policy is {policy}), which would lose"
            " parts of the crawl. Set maxmemory-policy to noeviction, or use another server."
        )
    if loss := await _what_a_crash_loses(link, facts):
        link.warn(
            f"{name} {loss}. Those pages would be crawled again. To lose nothing, start it with"
            " --appendonly yes --appendfsync always."
        )


async def _what_a_crash_loses(link: Link, facts: dict[str, str]) -> str:
    if facts.get("aof_enabled") != "1":
        return "keeps no append-only file, so a restart can lose all since its last snapshot"
    try:
        fsync = (await link.call(b"CONFIG GET", b"appendfsync")).get(b"appendfsync")
    except StorageError:
        fsync = None  # Hosted servers often forbid CONFIG.
    if fsync == b"always":
        return ""
    if fsync is None:
        return "does not tell its appendfsync setting, so a power cut may lose its last writes"
    lost = "last second or two" if fsync == b"everysec" else "last half minute or so"
    return f"has appendfsync {fsync.decode()}, so a power cut can lose its {lost}"


async def _find_job(link: Link, spider: str, *, may_be_new: bool) -> str:
    """The one that the URL names, or else the spider's, or else the database's only one."""
    server = link.server
    job = server.options.get("job") or spider
    if job and await link.call(b"EXISTS", keys.key_of(job, keys.META)):
        return job
    if may_be_new and server.options.get("job"):
        return job
    others = await _jobs(link)
    if may_be_new:
        await _refuse_a_stranger(link, spider, [other for other in others if other != job])
        return job
    if job or not others:
        whose = f" for {job}" if job else ""
        holds = f" It holds: {', '.join(others)}." if others else " Start one with crawlkit run."
        raise CrawlkitError(f"There is no job{whose} at {server.name}.{holds}")
    if len(others) > 1:
        raise UsageError(
            f"There are several jobs at {server.name}: {', '.join(others)}."
            " Name the spider's file, or add ?job=NAME to the URL."
        )
    return others[0]


async def _refuse_a_stranger(link: Link, spider: str, jobs: list[str]) -> None:
    """A worker that is sent to a crawl in progress is meant to join it, not to begin another."""
    for job in jobs:
        reader = RedisReader(link, job, "")
        state = await reader.read(lambda tables: tables.state)
        if state.run and not state.finished:
            raise CrawlkitError(
                f"{link.server.name} holds an unfinished run of the spider {state.invocation.name},"
                f" and this spider's name is {spider}. To join that run, use its spider. To crawl"
                " beside it, use another database number, or add ?job=NAME to the URL."
            )


async def _jobs(link: Link) -> list[str]:
    found, cursor = set[str](), b"0"
    while True:
        cursor, names = await link.call(b"SCAN", cursor, b"MATCH", keys.ANY_JOB, b"COUNT", 10_000)
        found.update(map(keys.job_of, names))
        if cursor == b"0":
            return sorted(found)
