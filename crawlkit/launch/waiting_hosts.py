"""Finds the hosts whose pending requests must wait, and why, for progress lines and `status`."""

from typing import Literal

import attrs

from crawlkit.model import schema
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.rows import Health
from crawlkit.rules.tables import Tables
from crawlkit.text.formatting import local_time
from crawlkit.web.robots import rules_for


@attrs.frozen
class WaitingHost:
    """A host that has pending requests, and may not be sent them at full speed."""

    host: str
    pending: int
    state: Literal["down", "paused", "retrying", "slowed"]
    why: str  # The words that follow the state, as in "down since 14:05: HTTP 503".

    @property
    def reason(self) -> str:
        """The words that follow the host's name."""
        return f"is {self.state} {self.why}"


def waiting_hosts(
    tables: Tables, now: float, *, max_unhealthy: int = 200, max_slowed: int = 10
) -> list[WaitingHost]:
    """List the waiting hosts, with those that are down first.

    Each host costs a look-up or two, which may be round trips to a server. So it looks at only
    `max_unhealthy` unhealthy hosts, and for a Crawl-delay at the frontier's first `max_slowed`.
    """
    if not tables.state.pending:
        return []
    unhealthy = tables.unhealthy_hosts(now, max_unhealthy)
    found = {name: _unhealthy_wait(tables, name, now) for name in unhealthy}
    start = b""
    for _ in range(max_slowed):
        for _, queued in tables.scan(schema.FRONTIER, start=start):
            host = queued.url.host
            found[host] = wait_of(tables, queued, now)
            start = host.encode() + b"\1"  # Past all of this host's keys.
    waiting = [wait for wait in found.values() if wait and wait.pending]
    return sorted(waiting, key=lambda wait: (wait.state, -wait.pending, wait.host))


def paused_hosts(tables: Tables, now: float, limit: int = 5) -> list[WaitingHost]:
    """List a few hosts whose stored Retry-After has not passed, even if nothing is queued yet."""
    names = dict.fromkeys(tables.unhealthy_hosts(now, limit))
    return [
        WaitingHost(name, host.pending, "paused", _until(host.health))
        for name in names
        if (host := tables.host(name)).health.paused_until > now
    ]


def _until(health: Health) -> str:
    return f"until {local_time(health.paused_until)}, as its Retry-After asks"


def wait_of(tables: Tables, queued: QueuedRequest, now: float) -> WaitingHost | None:
    """Find what a pending request's host is waiting for, if anything."""
    url = queued.url
    wait = _unhealthy_wait(tables, url.host, now)
    if wait:
        return wait
    robots = tables.robots(url.origin)
    user_agent = tables.state.invocation.user_agent  # Empty if the crawl ignores robots.txt.
    if not (robots and user_agent):
        return None
    delay = rules_for(robots.text, user_agent).delay
    if not delay:
        return None
    why = f"to a request every {delay:g} s by its robots.txt"
    return WaitingHost(url.host, tables.host(url.host).pending, "slowed", why)


def _unhealthy_wait(tables: Tables, name: str, now: float) -> WaitingHost | None:
    host = tables.host(name)
    health = host.health
    if health.down:
        why = f"since {local_time(health.since)}: {health.cause}"
        return WaitingHost(name, host.pending, "down", why)
    if health.paused_until > now:
        return WaitingHost(name, host.pending, "paused", _until(health))
    if health.consecutive_failures or health.robots_failures:
        return WaitingHost(name, host.pending, "retrying", f"after {health.cause}")
    return None
