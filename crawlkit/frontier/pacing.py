"""Decides what one host may be sent next, and when."""

import math
import random

import attrs
import msgspec
from msgspec.structs import replace

from crawlkit.model import schema
from crawlkit.model.leases import Lease, LeaseKind
from crawlkit.model.queued import DUE, NEW, QueuedRequest
from crawlkit.model.request import RequestSpec
from crawlkit.model.rows import Host
from crawlkit.model.settings import Settings
from crawlkit.rules.fetching import fetch_policy, health, traps
from crawlkit.rules.tables import Tables
from crawlkit.web.robots import Rules, rules_for
from crawlkit.web.urls import Url

ROBOTS_LIFETIME = 86_400.0
MAX_THROTTLE = 60.0


@attrs.define
class HostThrottle:
    """A host's traffic at this moment. None of it needs to survive a restart."""

    fetching: int = 0
    # The frontier keys of the leases that are out and not yet committed.
    leased: set[bytes] = attrs.Factory(set)
    # Those whose commit may change what the host is sent next: robots.txt, probes and failures.
    blocking_leases: set[bytes] = attrs.Factory(set)
    slots_wanted: int = 0  # By requests outside the frontier, which go before any lease.
    cursor: bytes = b""  # Every new request before this frontier key is leased.
    started: float = 0.0  # When the last request began, robots.txt aside.
    next_at: float = 0.0  # The earliest start that our own settings allow.
    latency: float | None = None  # A moving average, for autothrottle.

    def is_full(self, settings: Settings) -> bool:
        """Whether the host has as many requests out as it may have."""
        if self.blocking_leases:
            return True
        if settings.autothrottle_enabled and self.latency is None:
            return self.fetching >= 1  # Until its latency is known.
        limit = settings.concurrent_requests_per_domain
        return limit > 0 and self.fetching >= limit

    def begin(self, settings: Settings, now: float, *, page: bool) -> None:
        """Count a request that starts now."""
        shortest, longest = settings.download_delay
        gap = random.uniform(shortest, longest) if longest else 0.0
        if settings.autothrottle_enabled and self.latency:
            gap = max(gap, min(self.latency, MAX_THROTTLE))
        self.fetching += 1
        self.next_at = now + gap
        if page:
            self.started = now

    def hand_out(self, lease: Lease, settings: Settings, now: float) -> None:
        """Count a lease that is given to a fetcher."""
        self.leased.add(lease.frontier_key)
        if lease.sends:
            self.begin(settings, now, page=lease.kind is not LeaseKind.ROBOTS)
        if lease.kind in (LeaseKind.ROBOTS, LeaseKind.PROBE):
            self.blocking_leases.add(lease.frontier_key)
        elif lease.queued.due is None:
            self.cursor = lease.frontier_key + b"\0"

    def end(self, latency: float | None, *, failed: bool) -> None:
        """Count the end of an exchange."""
        self.fetching -= 1
        self.record_latency(latency, failed=failed)

    def record_latency(self, latency: float | None, *, failed: bool) -> None:
        """Take an exchange's latency into the average."""
        if latency is None:
            return
        usual = latency if self.latency is None else self.latency
        if failed:
            latency = max(latency, 2 * usual)  # Errors come back quickly, and must not speed us up.
        self.latency = (usual + latency) / 2


class Wait(msgspec.Struct, frozen=True):
    until: float
    imposed: bool  # By the host, not by our own settings. Such waits count towards `outage_wait`.


class _QueueHead(msgspec.Struct, frozen=True):
    """The first request of a host that may be leased, or else when its next retry falls due."""

    key: bytes = b""
    queued: QueuedRequest | None = None
    next_due: float | None = None


def fresh_rules(tables: Tables, url: Url, settings: Settings, now: float) -> Rules | None:
    """Return the robots.txt rules for a URL, or None if they must be fetched first."""
    robots = tables.robots(url.origin)
    # A copy from the future was stored by a wrong clock, so its age is unknown.
    if robots is None or abs(now - robots.at) > ROBOTS_LIFETIME:
        return None
    return rules_for(robots.text, settings.user_agent)


def take_slot(
    tables: Tables,
    url: Url,
    throttle: HostThrottle,
    settings: Settings,
    now: float,
    *,
    nested: bool,
) -> float | None:
    """Take one of a host's slots for a request that is not in the frontier.

    Returns None if it was taken, or else when to try again if nothing changes sooner.
    """
    if not nested and throttle.is_full(settings):
        return math.inf
    rules = fresh_rules(tables, url, settings, now) if settings.robots_txt_obey else None
    if wait := _wait_for_pace(tables, url.host, throttle, rules, now):
        return wait.until
    throttle.begin(settings, now, page=url.target != "/robots.txt")
    return None


def next_step(
    tables: Tables, name: str, throttle: HostThrottle, settings: Settings, now: float
) -> Lease | Wait | None:
    """Return the lease that a host may be sent now, or how long it must wait.

    None means that only a commit or the end of an exchange can give the host more to do.
    """
    host, opened_at = tables.host(name), tables.state.opened_at
    if not host.pending or throttle.slots_wanted or throttle.is_full(settings):
        return None
    state = host.health
    head = _queue_head(tables, name, throttle, settings, now)
    queued = head.queued
    if queued and queued.ending:
        return Lease(LeaseKind.ERRBACK, queued, name, head.key)
    if queued and (why_not := traps.reason_to_cut(tables, queued, settings)):
        if traps.is_at_the_back(queued) and throttle.leased:
            return None  # One of those may yet show that its family is no trap.
        return Lease(LeaseKind.CRAWLER_TRAP, queued, name, head.key, why_not)
    if queued and health.should_give_up(state, opened_at):
        return Lease(LeaseKind.HOST_GAVE_UP, queued, name, head.key, state.cause)

    # An unhealthy host gets one request at a time, and those at the pace of probes.
    if state.down or state.robots_failures:
        if throttle.leased:
            return None
        probe_at = health.next_probe_at(state, opened_at, settings)
        if probe_at > now:
            return Wait(max(probe_at, state.paused_until), imposed=state.down)

    if probe := _choose_probe(host, opened_at, queue_is_empty=queued is None):
        if throttle.leased:
            return None  # One of those may yet be answered, which would make the probe needless.
        lease = Lease.for_probe(probe, name, public=bool(queued and queued.public))
    elif queued:
        lease = Lease(LeaseKind.PAGE, queued, name, head.key, probing=state.down)
    else:
        return None if head.next_due is None else Wait(head.next_due, imposed=False)
    return _under_robots_and_pace(tables, lease, throttle, settings, now)


def _under_robots_and_pace(
    tables: Tables, lease: Lease, throttle: HostThrottle, settings: Settings, now: float
) -> Lease | Wait:
    """Return the lease, or what robots.txt or the host's pace puts in its place."""
    rules = None
    if settings.robots_txt_obey:
        url = lease.queued.url
        rules = fresh_rules(tables, url, settings, now)
        if lease.kind is LeaseKind.PAGE:
            if rules is None:
                lease = replace(lease, kind=LeaseKind.ROBOTS)
            elif rule := rules.forbids(url.target):
                return replace(lease, kind=LeaseKind.ROBOTS_DISALLOWED, detail=rule, probing=False)
    return _wait_for_pace(tables, lease.host, throttle, rules, now) or lease


def _wait_for_pace(
    tables: Tables, name: str, throttle: HostThrottle, rules: Rules | None, now: float
) -> Wait | None:
    """Return the wait that Retry-After, Crawl-delay or our own delay asks for, if any."""
    host = tables.host(name)
    imposed = host.health.paused_until
    if rules and rules.delay:
        # A time in the future was stored by a wrong clock. That request preceded this process.
        stored_start = host.sent_at if host.sent_at <= now else tables.state.opened_at
        imposed = max(imposed, max(throttle.started, stored_start) + rules.delay)
    until = max(imposed, throttle.next_at)
    return Wait(until, imposed=imposed > throttle.next_at) if until > now else None


def _choose_probe(host: Host, opened_at: float, *, queue_is_empty: bool) -> RequestSpec | None:
    """Return the request to check the host with, or None if a queued request should be sent."""
    state = host.health
    if not host.probe_requests:
        return None
    if state.robots_failures and not queue_is_empty:
        return None  # The next request asks for robots.txt again, which serves as the check.
    if state.down:
        # The pages that once worked may be broken for good. So they take turns with None, which
        # sends the next waiting request as the check.
        choices = (*host.probe_requests, None)
        return choices[health.failed_probes(state, opened_at) % len(choices)]
    parked_requests_need_an_answer = host.parked and queue_is_empty
    if health.needs_probe(host) or parked_requests_need_an_answer:
        return host.probe_requests[0]
    return None


def _queue_head(
    tables: Tables, name: str, throttle: HostThrottle, settings: Settings, now: float
) -> _QueueHead:
    """Find the host's next request. Retries and redirects that are due go before new requests."""
    host, next_due = tables.host(name), None
    if host.due:
        key, queued = _first_unleased(tables, name.encode() + DUE, b"", throttle)
        if queued:
            # While a host is down, the pace of its probes replaces each request's own backoff.
            if host.health.down or _is_due(queued, settings, now):
                return _QueueHead(key, queued)
            next_due = queued.due
    key, queued = _first_unleased(tables, name.encode() + NEW, throttle.cursor, throttle)
    return _QueueHead(key, queued, next_due)


def _is_due(queued: QueuedRequest, settings: Settings, now: float) -> bool:
    wait = (queued.due or 0.0) - now
    set_by_wrong_clock = queued.tried_at > now or wait > fetch_policy.longest_backoff(settings)
    return wait <= 0 or set_by_wrong_clock


def _first_unleased(
    tables: Tables, prefix: bytes, start: bytes, throttle: HostThrottle
) -> tuple[bytes, QueuedRequest | None]:
    limit = 1
    while rows := tables.rows.scan(schema.FRONTIER.name, prefix, max(start, prefix), limit):
        for key, row in rows:
            if key not in throttle.leased:
                return key, schema.FRONTIER.decode(row)
        start, limit = rows[-1][0] + b"\0", limit * 4
    return b"", None
