"""What the frontier records for an outcome, and what it sends next, with no crawl around it."""

import pytest
from msgspec.structs import replace

from crawlkit.frontier.host_scheduler import HostScheduler
from crawlkit.frontier.pacing import HostThrottle, Wait, next_step
from crawlkit.model import events
from crawlkit.model.large_values import MAX_INLINE_SIZE, pack_entries
from crawlkit.model.leases import Lease, LeaseKind
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import RequestSpec, fingerprint
from crawlkit.model.results import (
    Missing,
    Outcome,
    Postponed,
    ProbeSucceeded,
    Redirected,
    RobotsText,
    RobotsUnavailable,
    TransientFailure,
)
from crawlkit.model.rows import FORMAT, Health
from crawlkit.model.settings import Settings
from crawlkit.rules.fetching.retries import add_probe_request
from crawlkit.rules.pages.outcomes import record_outcome
from crawlkit.rules.transaction import Transaction
from crawlkit.store.overlay import Overlay

HOST, ORIGIN, NOW = "a.test", "http://a.test", 1000.0
SETTINGS = Settings(retries=1, retry_delay=10)
PROBE = RequestSpec(f"{ORIGIN}/worked")
DOWN = Health(down=True, since=900, probes=1, probed_at=995)
ERROR = TransientFailure("HTTP 500")


def job(*, health=None, probe=True, robots="", host=HOST, **fields):
    """A job with one queued request, which is returned with it."""
    txn = Transaction(Overlay(), NOW)
    txn.emit(events.RunStarted, 1, False, format=FORMAT)
    txn.state.opened_at = 0.0
    if robots is not None:
        txn.emit(events.RobotsRead, f"http://{host}", robots)
    if probe:
        txn.emit(events.HostWorked, host, PROBE)
    if health:
        txn.emit(events.HostChanged, host, health)
    spec = RequestSpec(f"http://{host}/page")
    queued = replace(QueuedRequest(txn.state.seq + 1, spec, fingerprint(spec), 1), **fields)
    txn.emit(events.RequestIssued, queued)
    txn.begin(NOW)
    return txn, queued


PARKED = {"pending_failure": "HTTP 500", "tried_at": NOW - 0.1}
OUTCOMES = {
    "a first error is retried": ({}, "PAGE", ERROR, "HostChanged RequestRetried"),
    "the last retry is parked": (
        {"retries_used": 1, "tried_at": 990},
        "PAGE",
        ERROR,
        "HostChanged RequestParked",
    ),
    "with no probe it fails": (
        {"retries_used": 1, "tried_at": 990, "probe": False},
        "PAGE",
        ERROR,
        "HostChanged RequestFailed ResultRecorded",
    ),
    "an outage refunds retries": (
        {"retries_used": 1, "tried_at": 990, "health": Health(recovered_at=995)},
        "PAGE",
        ERROR,
        "HostChanged RequestRetried",
    ),
    "our own network is waited for": (
        {"retries_used": 1, "tried_at": 990, "probe": False},
        "PAGE",
        TransientFailure("no DNS", network_down=True),
        "HostChanged RequestRetried",
    ),
    "a dead proxy is not the host's fault": (
        {},
        "PAGE",
        TransientFailure("refused", proxy_fault=True),
        "RequestRetried",
    ),
    "a prompt probe fails what is parked": (
        PARKED,
        "PROBE",
        ProbeSucceeded(),
        "RequestFailed ResultRecorded",
    ),
    "a late probe earns a retry": (
        {**PARKED, "tried_at": 990},
        "PROBE",
        ProbeSucceeded(),
        "RequestRetried",
    ),
    "so does a failure after a redirect": (
        {**PARKED, "failed_after_redirect": True},
        "PROBE",
        ProbeSucceeded(),
        "RequestRetried",
    ),
    "a failed probe requeues what is parked": (
        PARKED,
        "PROBE",
        ERROR,
        "HostChanged RequestRetried",
    ),
    "robots.txt is unavailable": ({}, "ROBOTS", RobotsUnavailable("HTTP 503"), "HostChanged"),
    "no answer then is the same outage": (
        {"health": Health(robots_failures=1)},
        "ROBOTS",
        ERROR,
        "HostChanged",
    ),
    "robots.txt ends its own outage": (
        {"health": Health(robots_failures=1)},
        "ROBOTS",
        RobotsText(""),
        "RobotsRead HostChanged",
    ),
    "but not a ban": ({"health": DOWN}, "ROBOTS", RobotsText(""), "RobotsRead"),
    "a postponed request is requeued": ({}, "PAGE", Postponed("login"), "RequestRetried"),
    "or parked": ({}, "PAGE", Postponed("login", park=True), "RequestParked"),
    "unless nothing could release it": (
        {"probe": False},
        "PAGE",
        Postponed("login", park=True),
        "RequestRetried",
    ),
}


@pytest.mark.parametrize("case", OUTCOMES)
def test_an_outcome_gives_events(case):
    state, kind, result, expected = OUTCOMES[case]
    txn, queued = job(**state)
    lease = Lease(LeaseKind[kind], queued, HOST, queued.frontier_key)
    if kind == "PROBE":
        lease = Lease.for_probe(PROBE, HOST, public=False)
    record_outcome(txn, Outcome(lease, result, sent=NOW), SETTINGS)
    assert [type(event).__name__ for event in txn.emitted] == expected.split()


DELAY = "User-agent: *\nCrawl-delay: 7"
STEPS = {
    "a page": ({}, {}, "PAGE"),
    "robots.txt comes first": ({"robots": None}, {}, "ROBOTS"),
    "a disallowed page": ({"robots": "User-agent: *\nDisallow: /"}, {}, "ROBOTS_DISALLOWED"),
    "a full host": ({}, {"fetching": 4}, None),
    "an uncommitted failure": ({}, {"blocking_leases": {b"x"}}, None),
    "self.fetch goes first": ({}, {"slots_wanted": 1}, None),
    "download_delay": ({}, {"next_at": 1002}, Wait(1002, imposed=False)),
    "Crawl-delay": ({"robots": DELAY}, {"started": 999}, Wait(1006, imposed=True)),
    "Retry-After": ({"health": Health(paused_until=1060)}, {}, Wait(1060, imposed=True)),
    "a retry that is not due": ({"due": 1005}, {}, Wait(1005, imposed=False)),
    "a retry set by a wrong clock": ({"due": 1105, "tried_at": 1100}, {}, "PAGE"),
    "five failures in a row": (
        {"health": Health(consecutive_failures=(1, 2, 3, 4, 5))},
        {},
        "PROBE",
    ),
    "only parked requests are left": (PARKED, {}, "PROBE"),
    "between probes": ({"health": DOWN}, {}, Wait(1005, imposed=True)),
    "a waiting request's turn": ({"health": replace(DOWN, probed_at=900)}, {}, "PAGE"),
    "a probe's turn": ({"health": replace(DOWN, probed_at=900, probes=2)}, {}, "PROBE"),
    "down for days": ({"health": replace(DOWN, since=-3e5, probes=3)}, {}, "HOST_GAVE_UP"),
}


@pytest.mark.parametrize("case", STEPS)
def test_a_hosts_next_step(case):
    state, traffic, expected = STEPS[case]
    txn, _ = job(**state)
    step = next_step(txn, HOST, HostThrottle(**traffic), SETTINGS, NOW)
    assert (step.kind.name if isinstance(step, Lease) else step) == expected


def test_autothrottle_keeps_no_throttle_for_an_idle_host_but_remembers_its_latency():
    settings, scheduler = Settings(autothrottle_enabled=True), HostScheduler()
    txn, queued = job()
    [lease] = scheduler.lease(txn, 5, settings, NOW).leases
    scheduler.release(lease, 3.0, failed=False)
    record_outcome(txn, Outcome(lease, Missing(), NOW, 404), settings)
    scheduler.committed(lease)
    assert not scheduler.lease(txn, 5, settings, NOW).leases and not scheduler._throttles

    for offset in (1, 2):
        txn.emit(events.RequestIssued, replace(queued, id=queued.id + offset))
    scheduler.touch(txn)
    batch = scheduler.lease(txn, 5, settings, NOW)
    assert (len(batch.leases), batch.wake_at) == (1, NOW + 3)


def test_a_probe_is_stored_without_its_requests_large_meta():
    txn, _ = job(probe=False)
    meta, large_meta = pack_entries({"catalogue": "x" * 2 * MAX_INLINE_SIZE}, "meta")
    add_probe_request(txn, HOST, replace(PROBE, meta=meta, large_meta=large_meta))
    assert [event.spec for event in txn.emitted] == [PROBE]
    assert txn.host(HOST).probe_requests == (PROBE,)


def test_a_redirect_from_a_host_that_is_down_delays_its_next_probe():
    txn, queued = job(health=DOWN)
    lease = Lease(LeaseKind.PAGE, queued, HOST, queued.frontier_key, probing=True)
    redirect = Redirected(RequestSpec(f"{ORIGIN}/challenge"), public=False)
    record_outcome(txn, Outcome(lease, redirect, sent=NOW, status=302), SETTINGS)
    assert next_step(txn, HOST, HostThrottle(), SETTINGS, NOW) == Wait(NOW + 20, imposed=True)
