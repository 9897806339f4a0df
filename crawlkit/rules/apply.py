"""Every change to the tables. A live crawl, recovery and `replay --verify` all come through here.

Nothing here decides anything: the tables follow from the events alone.
"""

import copy
from collections.abc import Callable
from typing import Any, TypeVar, get_type_hints

from msgspec import msgpack
from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.queued import QueuedRequest, final_fingerprint
from crawlkit.model.request import RequestSpec, fingerprint
from crawlkit.model.rows import Failure, Health, ItemVersion, RequestStatus, Robots, Run, SeedCounts
from crawlkit.model.schema import number_key
from crawlkit.rules import bloom
from crawlkit.rules.scope import DUPLICATE, OFFSITE, ROBOTS, SEEN, TOO_OLD
from crawlkit.rules.tables import Tables
from crawlkit.web import cookies

MAX_COUNTERS = 200

Handler = TypeVar("Handler", bound=Callable[[Tables, Any], None])
_handlers: dict[type, Callable[[Tables, Any], None]] = {}


def apply(tables: Tables, event: events.Event) -> None:
    _handlers[type(event)](tables, event)
    state = tables.state
    state.seq, state.at = event.seq, state.at if state.in_maintenance else event.at


def _handles(handler: Handler) -> Handler:
    _handlers[get_type_hints(handler)["event"]] = handler
    return handler


# Runs


@_handles
def _run_started(tables: Tables, event: events.RunStarted) -> None:
    state = tables.state
    if previous := tables.get(schema.RUNS, number_key(state.run)):
        previous.counts = state.counts
        tables.put(schema.RUNS, number_key(state.run), previous)
    tables.put(schema.RUNS, number_key(event.run), Run(event.seq, event.at, event.incremental))
    state.run, state.incremental, state.first_seq = event.run, event.incremental, event.seq
    state.started_at = state.opened_at = event.at
    state.utc_offset = event.utc_offset
    state.earlier_seconds, state.counts = 0.0, {}
    state.finished = state.seeded = False
    tables.rows.clear(schema.RUN_FILTER.name)
    state.run_filter = copy.copy(event.bloom)
    if event.incremental:
        state.cross_run_filter = state.cross_run_filter or copy.copy(event.bloom)
    if not event.incremental:
        for table in (schema.FRONTIER, schema.FAILED, schema.LANDINGS, schema.SEEDS, schema.WALKS):
            tables.rows.clear(table.name)
        state.frontier_epoch, state.pending, state.busy_hosts, state.callbacks = event.run, 0, 0, {}
        tables.flush()


@_handles
def _spider_started(tables: Tables, event: events.SpiderStarted) -> None:
    state = tables.state
    if event.sole_worker:
        state.earlier_seconds, state.opened_at = state.elapsed, event.at
    state.invocation, state.paused, state.in_maintenance = event.invocation, "", False


@_handles
def _run_paused(tables: Tables, event: events.RunPaused) -> None:
    if event.sole_worker:
        tables.state.paused = event.reason


@_handles
def _run_finished(tables: Tables, event: events.RunFinished) -> None:
    tables.state.finished, tables.state.finished_at = True, event.at
    if run := tables.get(schema.RUNS, number_key(tables.state.run)):
        run.finished_at, run.counts = event.at, event.counts
        tables.put(schema.RUNS, number_key(tables.state.run), run)


@_handles
def _run_reopened(tables: Tables, event: events.RunReopened) -> None:
    tables.state.finished = False


@_handles
def _login_started(tables: Tables, event: events.LoginStarted) -> None:
    tables.state.login_started_at = event.at


@_handles
def _login_finished(tables: Tables, event: events.LoginFinished) -> None:
    tables.state.login_finished_at = event.at


# Start requests


@_handles
def _seeding_started(tables: Tables, event: events.SeedingStarted) -> None:
    tables.state.seeding, tables.state.seeded = event.seq, False


@_handles
def _seeding_finished(tables: Tables, event: events.SeedingFinished) -> None:
    tables.state.seeded = True


@_handles
def _seed_repeated(tables: Tables, event: events.SeedRepeated) -> None:
    _count_seed(tables, event.fingerprint, times_read=1)


def seed_counts(tables: Tables, key: bytes) -> SeedCounts:
    seed = tables.get(schema.SEEDS, key) or SeedCounts()
    if seed.run != tables.state.run:
        seed.run, seed.issued = tables.state.run, seed.unsettled
    if seed.seeding != tables.state.seeding:
        seed.seeding, seed.times_read = tables.state.seeding, 0
    return seed


def _count_seed(
    tables: Tables, key: bytes, times_read: int = 0, issued: int = 0, settled: int = 0
) -> None:
    seed = seed_counts(tables, key)
    seed.times_read += times_read
    seed.issued += issued
    seed.unsettled += issued - settled
    tables.put(schema.SEEDS, key, seed)


def _is_counted_seed(queued: QueuedRequest) -> bool:
    return queued.start and queued.spec.dont_filter and not queued.walk


# Requests


@_handles
def _issued(tables: Tables, event: events.RequestIssued) -> None:
    queued = event.queued
    _enqueue(tables, queued)
    _remember(tables, event, RequestStatus.PENDING)
    if queued.start and (host := tables.host(queued.url.host)).start_scheme != "http":
        host.start_scheme = queued.url.scheme
    if _is_counted_seed(queued):
        _count_seed(tables, queued.fingerprint, times_read=1, issued=1)


@_handles
def _reopened(tables: Tables, event: events.RequestReopened) -> None:
    _enqueue(tables, event.queued)
    _remember(tables, event, RequestStatus.PENDING)


def _requeued(tables: Tables, event: events.Requeued) -> None:
    _attempted(tables, event)
    _enqueue(tables, event.then)
    _remember(tables, event, RequestStatus.PENDING)


@_handles
def _redirected(tables: Tables, event: events.RequestRedirected) -> None:
    _requeued(tables, event)
    tables.count("redirects")
    key = fingerprint(event.then.current)
    if (target := tables.seen_entry(key)).status is RequestStatus.REDIRECT_TARGET:
        target.last, target.fetched_at = event.seq, int(event.at)
        tables.put(schema.SEEN, key, target)


@_handles
def _retried(tables: Tables, event: events.RequestRetried) -> None:
    _requeued(tables, event)
    tables.count("retries")


@_handles
def _held(tables: Tables, event: events.RequestHeld) -> None:
    _requeued(tables, event)


@_handles
def _done(tables: Tables, event: events.PageDone) -> None:
    queued, run = event.queued, tables.state.run
    _attempted(tables, event)
    tables.count("pages")
    tables.count("bytes", event.page.size)
    tables.count("duplicates", event.duplicates)
    if event.unchanged:
        tables.count("unchanged")
    elsewhere = final_fingerprint(queued)
    _remember(tables, event, RequestStatus.DONE, parsed=not elsewhere)
    if elsewhere:
        target = tables.seen_entry(elsewhere)
        if not tables.is_duplicate(target):
            target.status, target.run, target.last = RequestStatus.DONE, run, event.seq
        target.done, target.fetched_at = event.seq, int(event.at)
        target.first_done_run = target.first_done_run or run
        target.parsed_run = target.parsed_run if queued.spec.dont_filter else run
        tables.put(schema.SEEN, elsewhere, target)
    elif tables.state.run_filter and not event.page.body:
        _move_to_filters(tables, queued)
    spec = queued.current
    if spec.method == "GET" and 200 <= event.page.status < 300:
        _keep_as_probe(tables, queued.url.host, spec)


def _keep_as_probe(tables: Tables, name: str, spec: RequestSpec) -> None:
    host = tables.host_to_change(name)
    others = [other for other in host.probe_requests if other.url != spec.url]
    host.probe_requests = (replace(spec, meta=b""), *others[:1])


def _move_to_filters(tables: Tables, queued: QueuedRequest) -> None:
    """Give up a done page's row, if the filters can say all that the rules will ask of it."""
    state, known = tables.state, tables.seen_entry(queued.fingerprint)
    filters = {schema.RUN_FILTER.name: state.run_filter}
    if state.incremental:
        filters[schema.CROSS_RUN_FILTER.name] = state.cross_run_filter
    # An incremental job fetches its other pages again, so they are not done for good.
    for_good = not state.incremental or (queued.spec.once and known.first_done_run == state.run)
    plain = not (queued.spec.dont_filter or queued.walk or known.fetched)
    # A full filter takes no more, so its error rate holds however far the crawl goes.
    roomy = {table: shape for table, shape in filters.items() if shape and shape.room}
    if for_good and plain and roomy == filters:
        tables.rows.delete(schema.SEEN.name, queued.fingerprint)
        for table, shape in roomy.items():
            bloom.add(tables.rows, table, shape, queued.fingerprint)


@_handles
def _missing(tables: Tables, event: events.PageMissing) -> None:
    _attempted(tables, event)
    _remember(tables, event, RequestStatus.MISSING)
    tables.count("missing")


@_handles
def _dropped(tables: Tables, event: events.RequestDropped) -> None:
    _attempted(tables, event)
    _remember(
        tables, event, RequestStatus.DONE if event.reason == DUPLICATE else RequestStatus.DROPPED
    )
    _count_drop(tables, "dropped", event.reason)


def _count_drop(tables: Tables, kind: str, reason: str) -> None:
    """A reason that names its page would otherwise give every page a counter."""
    counts = tables.state.counts
    crowded = f"{kind}:{reason}" not in counts and len(counts) >= MAX_COUNTERS
    lumped = crowded and reason not in (OFFSITE, ROBOTS)  # Those two are stats of their own.
    tables.count(f"{kind}:{'other reasons' if lumped else reason}")


@_handles
def _failed(tables: Tables, event: events.RequestFailed) -> None:
    queued, run = event.queued, tables.state.run
    _attempted(tables, event)
    runs = _remember(tables, event, RequestStatus.FAILED)
    failure = Failure(queued, run, runs, event.at, event.status, event.cause, event.traceback)
    tables.put(schema.FAILED, failure_key(queued), failure)
    tables.count("failed")


@_handles
def _link_dropped(tables: Tables, event: events.LinkDropped) -> None:
    known = tables.seen_entry(event.fingerprint)
    if not tables.is_duplicate(known):
        known.status, known.run, known.last = RequestStatus.FILTERED, tables.state.run, event.seq
        known.fetched_at = known.fetched_at or int(event.at)
        tables.put(schema.SEEN, event.fingerprint, known)
    tables.count(f"dropped:{event.reason}")
    if event.reason in (SEEN, TOO_OLD):
        tables.count("expected_skips")


@_handles
def _fetched(tables: Tables, event: events.PageFetched) -> None:
    tables.count("requests", event.requests)
    tables.count("bytes", event.page.size)
    known = tables.seen_entry(event.fingerprint)
    known.fetched, known.fetched_at = event.seq, int(event.at)
    tables.put(schema.SEEN, event.fingerprint, known)


@_handles
def _landed(tables: Tables, event: events.LandingNoted) -> None:
    tables.put(schema.LANDINGS, event.page, event.landing)


def failure_key(queued: QueuedRequest) -> bytes:
    return (
        queued.fingerprint + number_key(queued.id)
        if queued.spec.dont_filter
        else queued.fingerprint
    )


def _remember(
    tables: Tables, event: events.RequestEvent, status: RequestStatus, parsed: bool = False
) -> int:
    """Returns the number of runs that the request has failed in."""
    queued, run = event.queued, tables.state.run
    known = tables.seen_entry(queued.fingerprint)
    known.status, known.run, known.last = status, run, event.seq
    if known.failed_runs and (failure := tables.get(schema.FAILED, failure_key(queued))):
        tables.rows.delete(schema.FAILED.name, failure_key(queued))
        tables.count("failed", -(failure.run == run))
    if status is not RequestStatus.PENDING:
        known.fetched_at = int(event.at)
    if isinstance(event, events.RequestFailed):
        known.failed_runs += known.failed_run != run
        known.failed_run = run
        known.done = event.seq if event.page else known.done
        known.first_done_run = 0 if event.revoked else known.first_done_run
    elif status is not RequestStatus.PENDING:
        if not queued.spec.dont_filter:
            known.failed_runs = known.failed_run = 0
        if _is_counted_seed(queued):
            _count_seed(tables, queued.fingerprint, settled=1)
    if status is RequestStatus.DONE:
        known.first_done_run = known.first_done_run or run
        known.done = event.seq if isinstance(event, events.PageDone) else known.done
        known.parsed_run = run if parsed and not queued.spec.dont_filter else known.parsed_run
    tables.put(schema.SEEN, queued.fingerprint, known)
    return known.failed_runs


def _enqueue(tables: Tables, queued: QueuedRequest) -> None:
    frontier_key, name = queued.frontier_key, queued.url.host
    tables.put(schema.FRONTIER, frontier_key, queued)
    _count_pending(tables, queued, name, 1)
    if queued.due is None and not queued.pending_failure:
        tables.touched[name] = min(frontier_key, tables.touched[name] or frontier_key)


def _attempted(tables: Tables, event: events.Attempted) -> None:
    queued = event.queued
    name = queued.url.host
    if tables.rows.delete(schema.FRONTIER.name, queued.frontier_key):
        _count_pending(tables, queued, name, -1)
    if event.sent:
        host = tables.host_to_change(name)
        host.sent_at = min(max(host.sent_at, event.sent), event.at)
        tables.count("requests")
        if event.status:
            tables.count(f"status:{event.status}")


def _count_pending(tables: Tables, queued: QueuedRequest, name: str, change: int) -> None:
    state, host = tables.state, tables.host_to_change(name)
    state.busy_hosts -= bool(host.pending)
    state.pending += change
    host.pending += change
    state.busy_hosts += bool(host.pending)
    if queued.pending_failure:
        host.held += change
    elif queued.due is not None:
        host.due += change
    callback = queued.spec.callback
    state.callbacks[callback] = state.callbacks.get(callback, 0) + change
    if not state.callbacks[callback]:
        del state.callbacks[callback]


# Items


@_handles
def _item_emitted(tables: Tables, event: events.ItemEmitted) -> None:
    run = tables.state.run
    tables.put(schema.ITEMS, event.key or event.digest, ItemVersion(run, event.digest))
    if event.content:
        tables.put(schema.CONTENT, event.content, ItemVersion(run, event.key))
    tables.count("items")
    if event.update:
        tables.count("updates")


@_handles
def _item_dropped(tables: Tables, event: events.ItemDropped) -> None:
    _count_drop(tables, "item dropped", event.reason)
    # An unchanged item is still this run's first with its key.
    if event.key and (latest := tables.get(schema.ITEMS, event.key)):
        tables.put(schema.ITEMS, event.key, ItemVersion(tables.state.run, latest.digest))


@_handles
def _item_retracted(tables: Tables, event: events.ItemRetracted) -> None:
    tables.put(schema.RETRACTED, number_key(event.emitted), True)
    tables.state.last_retraction = event.seq
    # Whoever retracts knows which item now has its key and content, and says so in a RowsSet.
    if event.emitted > tables.state.first_seq:
        tables.count("items", -1)
        if event.update:
            tables.count("updates", -1)


# Hosts and walks


@_handles
def _cookies_set(tables: Tables, event: events.CookiesSet) -> None:
    key = event.jar.encode()
    stored = tables.get(schema.COOKIES, key) or b""
    tables.put(schema.COOKIES, key, cookies.merge(stored, event.changes, event.at))


@_handles
def _robots_read(tables: Tables, event: events.RobotsRead) -> None:
    tables.set_robots(event.origin, Robots(event.at, event.text))


@_handles
def _host_changed(tables: Tables, event: events.HostChanged) -> None:
    host = tables.host_to_change(event.host)
    for key in _trouble_keys(event.host, host.health):
        tables.rows.delete(schema.TROUBLED.name, key)
    host.health = event.health
    for key in _trouble_keys(event.host, host.health):
        tables.put(schema.TROUBLED, key, event.host)


@_handles
def _host_worked(tables: Tables, event: events.HostWorked) -> None:
    _keep_as_probe(tables, event.host, event.spec)


def _trouble_keys(name: str, health: Health) -> list[bytes]:
    ailing = health.down or health.consecutive_failures or health.robots_failures
    keys = [schema.UNHEALTHY + name.encode()] if ailing else []
    if health.paused_until:
        keys.append(schema.PAUSED + number_key(int(health.paused_until)) + name.encode())
    return keys


@_handles
def _walk_moved(tables: Tables, event: events.WalkMoved) -> None:
    tables.put(schema.WALKS, event.key, event.walk)
    if event.missed:
        tables.count("expected_skips")


# Upkeep


@_handles
def _replayed(tables: Tables, event: events.Replayed) -> None:
    tables.state.in_maintenance = True


@_handles
def _compacted(tables: Tables, event: events.Compacted) -> None:
    tables.flush()
    for name in schema.TABLE_NAMES:
        tables.rows.clear(name)
    tables.state = copy.deepcopy(event.state)
    tables.state.in_maintenance = True


@_handles
def _rows_set(tables: Tables, event: events.RowsSet) -> None:
    for key, value in msgpack.decode(event.rows):
        if value is None:
            tables.rows.delete(event.table, key)
        else:
            tables.rows.put(event.table, key, value)
