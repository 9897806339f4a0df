"""What one host may be asked next, and when."""

import random

import attrs

from crawlkit.model import schema
from crawlkit.model.leases import Lease, LeaseKind
from crawlkit.model.queued import DUE, NEW, QueuedRequest
from crawlkit.model.request import RequestSpec
from crawlkit.model.rows import Host
from crawlkit.model.settings import Settings
from crawlkit.rules import health
from crawlkit.rules.tables import Tables
from crawlkit.web.robots import Rules, rules_for
from crawlkit.web.urls import Url

ROBOTS_LIFETIME = 86_400.0
MAX_THROTTLE = 60.0


@attrs.define
class HostThrottle:
    """A host's traffic at this moment. None of it needs to survive a restart."""

    fetching: int = 0
    leased: set[bytes] = attrs.Factory(set)  # Slots that are out and not yet committed.
    blocking_leases: set[bytes] = attrs.Factory(
        set
    )  # Those whose commit may change what we do next.
    slots_wanted: int = 0
    cursor: bytes = b""  # Every new request before this slot is leased.
    started: float = 0.0
    next_at: float = 0.0
    latency: float | None = None

    def is_full(self, settings: Settings) -> bool:
        untimed = settings.autothrottle_enabled and self.latency is None
        limit = 1 if untimed else settings.concurrent_requests_per_domain
        return bool(self.blocking_leases) or 0 < limit <= self.fetching

    def begin(self, settings: Settings, now: float, *, page: bool = True) -> None:
        shortest, longest = settings.download_delay
        gap = random.uniform(shortest, longest) if longest else 0.0
        if settings.autothrottle_enabled and self.latency:
            gap = max(gap, min(self.latency, MAX_THROTTLE))
        self.fetching += 1
        self.next_at = now + gap
        if page:
            self.started = now

    def hand_out(self, lease: Lease, settings: Settings, now: float) -> None:
        self.leased.add(lease.frontier_key)
        if lease.sends:
            self.begin(settings, now, page=lease.kind is not LeaseKind.ROBOTS)
        if lease.kind in (LeaseKind.ROBOTS, LeaseKind.PROBE):
            self.blocking_leases.add(lease.frontier_key)
        elif lease.queued.due is None:
            self.cursor = lease.frontier_key + b"\0"

    def end(self, latency: float | None, *, troubled: bool) -> None:
        self.fetching -= 1
        self.time(latency, troubled=troubled)

    def time(self, latency: float | None, *, troubled: bool) -> None:
        if latency is not None:
            usual = latency if self.latency is None else self.latency
            # Errors come back quickly, and must not speed us up.
            self.latency = (usual + (max(latency, 2 * usual) if troubled else latency)) / 2


@attrs.frozen
class Wait:
    until: float
    imposed: bool  # By the host, not by our own settings.


def fresh_rules(tables: Tables, url: Url, settings: Settings, now: float) -> Rules | None:
    robots = tables.robots(url.origin)
    if robots is None or now - robots.at > ROBOTS_LIFETIME:
        return None
    return rules_for(robots.text, settings.user_agent)


def wait_for_pace(host: Host, pace: HostThrottle, rules: Rules | None, now: float) -> Wait | None:
    imposed = host.health.paused_until
    if rules and rules.delay:
        imposed = max(imposed, max(pace.started, host.sent_at) + rules.delay)
    until = max(imposed, pace.next_at)
    return Wait(until, imposed > pace.next_at) if until > now else None


def take_slot(
    tables: Tables, url: Url, pace: HostThrottle, settings: Settings, now: float, *, nested: bool
) -> float | None:
    """None if it was taken. Otherwise, when to try again if nothing changes sooner."""
    if not nested and pace.is_full(settings):
        return float("inf")
    rules = fresh_rules(tables, url, settings, now) if settings.robots_txt_obey else None
    if wait := wait_for_pace(tables.host(url.host), pace, rules, now):
        return wait.until
    pace.begin(settings, now, page=url.target != "/robots.txt")
    return None


def next_step(
    tables: Tables, name: str, pace: HostThrottle, settings: Settings, now: float
) -> Lease | Wait | None:
    """None means that only a commit or the end of an exchange can give the host more to do."""
    host, opened_at = tables.host(name), tables.state.opened_at
    if not host.pending or pace.slots_wanted or pace.is_full(settings):
        return None
    state = host.health
    frontier_key, queued, due = _head(tables, name, host, pace, float("inf") if state.down else now)
    if queued and health.should_give_up(state, opened_at):
        return Lease(LeaseKind.HOST_GAVE_UP, queued, name, frontier_key, state.cause)

    if state.down or state.robots_failures:
        if pace.leased:
            return None
        if (probe_at := health.next_probe(state, opened_at, settings)) > now:
            return Wait(max(probe_at, state.paused_until), state.down)
    if probe := _probe(host, pace, opened_at, idle=queued is None):
        if pace.leased:
            return None
        frontier_key, queued = (
            b"",
            QueuedRequest(0, probe, b"", 0, public=bool(queued and queued.public)),
        )
    if queued is None:
        return None if due is None else Wait(due, imposed=False)

    kind, rules = LeaseKind.PROBE if probe else LeaseKind.PAGE, None
    if settings.robots_txt_obey:
        url = queued.url
        rules = fresh_rules(tables, url, settings, now)
        if rules is None and not probe:
            kind = LeaseKind.ROBOTS
        elif rules and not probe and (rule := rules.forbids(url.target)):
            return Lease(LeaseKind.ROBOTS_DISALLOWED, queued, name, frontier_key, rule)
    wait = wait_for_pace(host, pace, rules, now)
    return wait or Lease(kind, queued, name, frontier_key, probing=state.down or bool(probe))


def _probe(host: Host, pace: HostThrottle, opened_at: float, *, idle: bool) -> RequestSpec | None:
    state = host.health
    if not host.probe_requests or (state.robots_failures and not idle):
        return None
    if state.down:
        # The pages that once worked may be broken for good, so a waiting request gets turns too.
        choices = (*host.probe_requests, None)
        return choices[health.probes_made(state, opened_at) % len(choices)]
    return host.probe_requests[0] if health.needs_probe(host) or (host.held and idle) else None


def _head(
    tables: Tables, name: str, host: Host, pace: HostThrottle, now: float
) -> tuple[bytes, QueuedRequest | None, float | None]:
    """The first request that is not out and its slot, or else when a retry falls due."""
    due = None
    if host.due:
        frontier_key, queued = _first_free(tables, name.encode() + DUE, b"", pace)
        if queued and (due := queued.due or 0.0) <= now:
            return frontier_key, queued, None
    frontier_key, queued = _first_free(tables, name.encode() + NEW, pace.cursor, pace)
    return frontier_key, queued, due


def _first_free(
    tables: Tables, lane: bytes, start: bytes, pace: HostThrottle
) -> tuple[bytes, QueuedRequest | None]:
    limit = 1
    while rows := tables.rows.scan(schema.FRONTIER.name, lane, max(start, lane), limit):
        for frontier_key, row in rows:
            if frontier_key not in pace.leased:
                return frontier_key, schema.FRONTIER.decode(row)
        start, limit = rows[-1][0] + b"\0", limit * 4
    return b"", None
