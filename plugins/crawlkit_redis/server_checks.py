"""Checks that a Redis server is fit to hold a job."""

from crawlkit.extend import StorageError
from crawlkit_redis.client import ReconnectingClient

_OLDEST_VERSION = (6, 2)
_DURABLE = "--appendonly yes --appendfsync always"


async def check_server(client: ReconnectingClient) -> None:
    """Refuse a server that would corrupt a job, and warn of one that can lose its last commits."""
    name, info = client.server.name, await client.info()
    if info is None:
        client.warn(
            f"{name} does not let this user run INFO, so its settings cannot be checked. A job"
            f" needs maxmemory-policy noeviction, and to lose nothing in a crash, {_DURABLE}."
        )
        return
    version = info["redis_version"]
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_VERSION:
        raise StorageError(f"{name} is Redis {version}. A job needs 6.2 or later.")
    if info.get("cluster_enabled") == "1":
        raise StorageError(f"{name} is in cluster mode. Keep the job on a single server.")
    policy = info.get("maxmemory_policy", "noeviction")
    if policy != "noeviction":
        raise StorageError(
            f"{name} evicts keys when it is full (maxmemory-policy is {policy}), which would lose"
            " parts of the crawl. Set maxmemory-policy to noeviction, or use another server."
        )
    if loss := await _what_a_crash_loses(client, info):
        client.warn(
            f"{name} {loss}. Those pages would be crawled again. To lose nothing, start it with"
            f" {_DURABLE}."
        )


async def _what_a_crash_loses(client: ReconnectingClient, info: dict[str, str]) -> str | None:
    if info.get("aof_enabled") != "1":
        return "keeps no append-only file, so a restart can lose all since its last snapshot"
    config = await client.call_if_allowed(b"CONFIG GET", b"appendfsync") or {}
    fsync = config.get(b"appendfsync")
    if fsync == b"always":
        return None
    if fsync is None:
        return "does not tell its appendfsync setting, so a power cut may lose its last writes"
    lost = "last second or two" if fsync == b"everysec" else "last half minute or so"
    return f"has appendfsync {fsync.decode()}, so a power cut can lose its {lost}"
