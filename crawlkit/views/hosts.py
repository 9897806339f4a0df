"""The hosts that have requests to give but may not be asked, and why."""

import attrs

from crawlkit.model import schema
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.settings import Settings
from crawlkit.rules.tables import Tables
from crawlkit.views.printer import local_time
from crawlkit.web.robots import rules_for

# Each costs a look-up or two, which may be a round trip.
_MAX_TROUBLED, _MAX_PACED = 200, 10


@attrs.frozen
class Waiting:
    host: str
    pending: int
    state: str  # "down", "paused", "retrying" or "slowed".
    why: str


def waiting_hosts(tables: Tables, now: float) -> list[Waiting]:
    """Those that are down come first. With very many, it is a sample."""
    if not tables.state.pending:
        return []
    troubled = tables.unhealthy_hosts(now, _MAX_TROUBLED)
    found = {name: trouble_at(tables, name, now) for name in troubled}
    start = b""
    for _ in range(_MAX_PACED):
        for _, queued in tables.scan(schema.FRONTIER, start=start):
            found[queued.url.host] = wait_of(tables, queued, now)
            start = queued.url.host.encode() + b"\1"
    waiting = [wait for wait in found.values() if wait and wait.pending]
    return sorted(waiting, key=lambda wait: (wait.state, -wait.pending, wait.host))


def trouble_at(tables: Tables, name: str, now: float) -> Waiting | None:
    host = tables.host(name)
    health = host.health
    if health.down:
        state, why = "down", f"since {local_time(health.since)}: {health.cause}"
    elif health.paused_until > now:
        state, why = "paused", f"until {local_time(health.paused_until)}, as its Retry-After asks"
    elif health.consecutive_failures or health.robots_failures:
        state, why = "retrying", f"after {health.cause}"
    else:
        return None
    return Waiting(name, host.pending, state, why)


def wait_of(tables: Tables, queued: QueuedRequest, now: float) -> Waiting | None:
    """What a pending request's host is waiting for."""
    url = queued.url
    if trouble := trouble_at(tables, url.host, now):
        return trouble
    robots, overrides = tables.robots(url.origin), tables.state.invocation.overrides
    agent = overrides.get("user_agent", Settings().user_agent)
    if robots and (delay := rules_for(robots.text, agent).delay):
        why = f"to a request every {delay:g} s by its robots.txt"
        return Waiting(url.host, tables.host(url.host).pending, "slowed", why)
    return None
