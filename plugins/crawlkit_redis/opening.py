"""Finds and opens the job that a `redis://` URL means."""

import trio

from crawlkit import CrawlkitError
from crawlkit.extend import UsageError
from crawlkit.extend.stores import JobLocation, JobReader
from crawlkit_redis import keys
from crawlkit_redis.client import ReconnectingClient
from crawlkit_redis.connection import Server
from crawlkit_redis.membership import new_worker_name
from crawlkit_redis.reader import RedisReader
from crawlkit_redis.server_checks import check_server
from crawlkit_redis.writer import RedisWriter

# A command such as `status` should answer soon, where a crawl waits for `outage_wait`.
_COMMAND_OUTAGE_WAIT = 2.0
_SHORTEST_TIMEOUT, _LONGEST_TIMEOUT = 3.0, 30.0


async def open_job(address: JobLocation, write: bool, nursery: trio.Nursery) -> JobReader:
    """Open a job in Redis. This is the `Opener` for `redis://` and `rediss://`."""
    settings = address.settings
    client = ReconnectingClient(
        Server.at(address.location, options=("job",), ca_file=settings.ca_file),
        nursery,
        outage_wait=settings.outage_wait if address.warn else _COMMAND_OUTAGE_WAIT,
        timeout=min(max(settings.lease_time, _SHORTEST_TIMEOUT), _LONGEST_TIMEOUT),
        warn=address.warn,
    )
    store: RedisReader | None = None
    try:
        if write:
            await check_server(client)
        job = await _find_job(client, address.name, may_be_new=write and bool(address.name))
        me = new_worker_name()
        store = RedisWriter(client, job, me, settings) if write else RedisReader(client, job, me)
        await store.stored_format()  # Refuses a newer one.
        await store.refresh()
        if isinstance(store, RedisWriter):
            await store.start(nursery, restarted=address.restarted)
    except BaseException:
        if store:
            await store.close()
        client.close()
        raise
    return store


async def _find_job(client: ReconnectingClient, spider: str, *, may_be_new: bool) -> str:
    """Return the job that the URL names, or else the spider's, or else the database's only one."""
    server = client.server
    named_in_url = server.options.get("job")
    job = named_in_url or spider
    if job and await client.call(b"EXISTS", keys.key_of(job, keys.META)):
        return job
    if may_be_new and named_in_url:
        return job
    jobs = await _list_jobs(client)
    if may_be_new:
        await _refuse_unfinished_runs(client, spider, [other for other in jobs if other != job])
        return job
    if job or not jobs:
        whose = f" for {job}" if job else ""
        hint = f"It holds: {', '.join(jobs)}." if jobs else "Start one with crawlkit run."
        raise CrawlkitError(f"There is no job{whose} at {server.name}. {hint}")
    if len(jobs) > 1:
        raise UsageError(
            f"There are several jobs at {server.name}: {', '.join(jobs)}."
            " Name the spider's file, or add ?job=NAME to the URL."
        )
    return jobs[0]


async def _refuse_unfinished_runs(client: ReconnectingClient, spider: str, jobs: list[str]) -> None:
    """Refuse a new job beside a crawl in progress: that is a worker with the wrong spider."""
    for job in jobs:
        state = await RedisReader(client, job, me="").read(lambda tables: tables.state)
        if state.run and not state.finished:
            raise CrawlkitError(
                f"{client.server.name} holds an unfinished run of the spider"
                f" {state.invocation.name}, and this spider's name is {spider}. To join that run,"
                " use its spider. To crawl beside it, use another database number, or add"
                " ?job=NAME to the URL."
            )


async def _list_jobs(client: ReconnectingClient) -> list[str]:
    found: set[str] = set()
    cursor = b"0"
    while True:
        cursor, names = await client.call(b"SCAN", cursor, b"MATCH", keys.ANY_JOB, b"COUNT", 10_000)
        found.update(map(keys.job_of, names))
        if cursor == b"0":
            return sorted(found)
