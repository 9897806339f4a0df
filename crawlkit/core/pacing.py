"""What one host may be asked next, and when."""

import random

import attrs

from crawlkit.core import health, tables
from crawlkit.core.books import Books
from crawlkit.core.leases import Lease, Purpose
from crawlkit.core.records import Host
from crawlkit.core.robots import Rules, rules_for
from crawlkit.core.settings import Settings
from crawlkit.core.tasks import DUE, NEW, Ask, Task
from crawlkit.core.urls import Url

ROBOTS_LIFETIME = 86_400.0
MAX_THROTTLE = 60.0


@attrs.define
class Pace:
    """A host's traffic at this moment. None of it needs to survive a restart."""

    fetching: int = 0
    leased: set[bytes] = attrs.Factory(set)  # Slots that are out and not yet committed.
    holding: set[bytes] = attrs.Factory(set)  # Those whose commit may change what we do next.
    turns_wanted: int = 0
    cursor: bytes = b""  # Every new request before this slot is leased.
    started: float = 0.0
    next_at: float = 0.0
    latency: float | None = None

    def is_full(self, settings: Settings) -> bool:
        untimed = settings.autothrottle_enabled and self.latency is None
        limit = 1 if untimed else settings.concurrent_requests_per_domain
        return bool(self.holding) or 0 < limit <= self.fetching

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
        self.leased.add(lease.slot)
        if lease.sends:
            self.begin(settings, now, page=lease.purpose is not Purpose.ROBOTS)
        if lease.purpose in (Purpose.ROBOTS, Purpose.PROBE):
            self.holding.add(lease.slot)
        elif lease.task.due is None:
            self.cursor = lease.slot + b"\0"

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


def fresh_rules(books: Books, url: Url, settings: Settings, now: float) -> Rules | None:
    robots = books.robots(url.origin)
    if robots is None or now - robots.at > ROBOTS_LIFETIME:
        return None
    return rules_for(robots.text, settings.user_agent)


def wait_for_pace(host: Host, pace: Pace, rules: Rules | None, now: float) -> Wait | None:
    imposed = host.health.paused_until
    if rules and rules.delay:
        imposed = max(imposed, max(pace.started, host.sent_at) + rules.delay)
    until = max(imposed, pace.next_at)
    return Wait(until, imposed > pace.next_at) if until > now else None


def take_turn(
    books: Books, url: Url, pace: Pace, settings: Settings, now: float, *, nested: bool
) -> float | None:
    """None if it was taken. Otherwise, when to try again if nothing changes sooner."""
    if not nested and pace.is_full(settings):
        return float("inf")
    rules = fresh_rules(books, url, settings, now) if settings.robots_txt_obey else None
    if wait := wait_for_pace(books.host(url.host), pace, rules, now):
        return wait.until
    pace.begin(settings, now, page=url.target != "/robots.txt")
    return None


def next_step(
    books: Books, name: str, pace: Pace, settings: Settings, now: float
) -> Lease | Wait | None:
    """None means that only a commit or the end of an exchange can give the host more to do."""
    host, opened_at = books.host(name), books.state.opened_at
    if not host.pending or pace.turns_wanted or pace.is_full(settings):
        return None
    state = host.health
    slot, task, due = _head(books, name, host, pace, float("inf") if state.down else now)
    if task and health.hopeless(state, opened_at):
        return Lease(Purpose.HOPELESS, task, name, slot, state.cause)

    if state.down or state.robots_failures:
        if pace.leased:
            return None
        if (probe_at := health.next_probe(state, opened_at, settings)) > now:
            return Wait(max(probe_at, state.paused_until), state.down)
    if probe := _probe(host, pace, opened_at, idle=task is None):
        if pace.leased:
            return None
        slot, task = b"", Task(0, probe, b"", 0, public=bool(task and task.public))
    if task is None:
        return None if due is None else Wait(due, imposed=False)

    purpose, rules = Purpose.PROBE if probe else Purpose.PAGE, None
    if settings.robots_txt_obey:
        url = task.url
        rules = fresh_rules(books, url, settings, now)
        if rules is None and not probe:
            purpose = Purpose.ROBOTS
        elif rules and not probe and (rule := rules.forbids(url.target)):
            return Lease(Purpose.FORBIDDEN, task, name, slot, rule)
    wait = wait_for_pace(host, pace, rules, now)
    return wait or Lease(purpose, task, name, slot, probing=state.down or bool(probe))


def _probe(host: Host, pace: Pace, opened_at: float, *, idle: bool) -> Ask | None:
    state = host.health
    if not host.worked or (state.robots_failures and not idle):
        return None
    if state.down:
        # The pages that once worked may be broken for good, so a waiting request gets turns too.
        choices = (*host.worked, None)
        return choices[health.probes_made(state, opened_at) % len(choices)]
    return host.worked[0] if health.in_doubt(host) or (host.held and idle) else None


def _head(
    books: Books, name: str, host: Host, pace: Pace, now: float
) -> tuple[bytes, Task | None, float | None]:
    """The first request that is not out and its slot, or else when a retry falls due."""
    due = None
    if host.due:
        slot, task = _first_free(books, name.encode() + DUE, b"", pace)
        if task and (due := task.due or 0.0) <= now:
            return slot, task, None
    slot, task = _first_free(books, name.encode() + NEW, pace.cursor, pace)
    return slot, task, due


def _first_free(books: Books, lane: bytes, start: bytes, pace: Pace) -> tuple[bytes, Task | None]:
    limit = 1
    while rows := books.rows.scan(tables.FRONTIER.name, lane, max(start, lane), limit):
        for slot, row in rows:
            if slot not in pace.leased:
                return slot, tables.FRONTIER.decode(row)
        start, limit = rows[-1][0] + b"\0", limit * 4
    return b"", None
