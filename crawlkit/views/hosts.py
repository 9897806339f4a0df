"""The hosts that have requests to give but may not be asked, and why."""

import attrs

from crawlkit.core import tables
from crawlkit.core.ledger import Ledger
from crawlkit.core.robots import rules_for
from crawlkit.core.settings import Settings
from crawlkit.core.tasks import Task
from crawlkit.views.screen import local_time

# Each costs a look-up or two, which may be a round trip.
_MOST_TROUBLED, _MOST_PACED = 200, 10


@attrs.frozen
class Waiting:
    host: str
    pending: int
    state: str  # "down", "paused", "retrying" or "slowed".
    why: str


def waiting_hosts(ledger: Ledger, now: float) -> list[Waiting]:
    """Those that are down come first. With very many, it is a sample."""
    if not ledger.state.pending:
        return []
    troubled = ledger.troubled_hosts(now, _MOST_TROUBLED)
    found = {name: trouble_at(ledger, name, now) for name in troubled}
    start = b""
    for _ in range(_MOST_PACED):
        for _, task in ledger.scan(tables.FRONTIER, start=start):
            found[task.url.host] = wait_of(ledger, task, now)
            start = task.url.host.encode() + b"\1"
    waiting = [wait for wait in found.values() if wait and wait.pending]
    return sorted(waiting, key=lambda wait: (wait.state, -wait.pending, wait.host))


def trouble_at(ledger: Ledger, name: str, now: float) -> Waiting | None:
    host = ledger.host(name)
    health = host.health
    if health.down:
        state, why = "down", f"since {local_time(health.since)}: {health.cause}"
    elif health.paused_until > now:
        state, why = "paused", f"until {local_time(health.paused_until)}, as its Retry-After asks"
    elif health.streak or health.robots_failures:
        state, why = "retrying", f"after {health.cause}"
    else:
        return None
    return Waiting(name, host.pending, state, why)


def wait_of(ledger: Ledger, task: Task, now: float) -> Waiting | None:
    """What a pending request's host is waiting for."""
    url = task.url
    if trouble := trouble_at(ledger, url.host, now):
        return trouble
    robots, overrides = ledger.robots(url.origin), ledger.state.invocation.overrides
    agent = overrides.get("user_agent", Settings().user_agent)
    if robots and (delay := rules_for(robots.text, agent).delay):
        why = f"to a request every {delay:g} s by its robots.txt"
        return Waiting(url.host, ledger.host(url.host).pending, "slowed", why)
    return None
