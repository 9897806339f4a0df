"""Applies the events in a request's life to the frontier, the seen-set and the failures."""

from crawlkit.model import events, large_values, schema
from crawlkit.model.queued import CHECK_SUFFIX, QueuedRequest, final_fingerprint
from crawlkit.model.request import fingerprint
from crawlkit.model.rows import Failure, RequestStatus, SeenEntry
from crawlkit.rules.apply import results, sites
from crawlkit.rules.apply.handlers import Handlers
from crawlkit.rules.fetching import scope
from crawlkit.rules.tables import Tables

handlers = Handlers()


# Start requests


@handlers.add
def _seeding_started(tables: Tables, event: events.SeedingStarted) -> None:
    state = tables.state
    state.seeding, state.seeded, state.concluded = event.seq, False, False


@handlers.add
def _seeding_finished(tables: Tables, event: events.SeedingFinished) -> None:
    tables.state.seeded = True
    if event.skipped:
        tables.state.complete = False


@handlers.add
def _seed_repeated(tables: Tables, event: events.SeedRepeated) -> None:
    seed = tables.seed_counts(event.fingerprint)
    seed.times_read += 1
    tables.put(schema.SEEDS, event.fingerprint, seed)


def _count_seed(
    tables: Tables, queued: QueuedRequest, *, read: int = 0, issued: int = 0, unsettled: int = 0
) -> None:
    """Add to the counts of a `dont_filter` start request. Other requests have none."""
    if not (queued.start and queued.spec.dont_filter and not queued.walk):
        return
    seed = tables.seed_counts(queued.fingerprint)
    seed.times_read += read
    seed.issued += issued
    seed.unsettled += unsettled
    tables.put(schema.SEEDS, queued.fingerprint, seed)


# Entering the frontier


@handlers.add
def _issued(tables: Tables, event: events.RequestIssued) -> None:
    queued = event.queued
    _enqueue(tables, event, queued)
    if queued.start:
        host = tables.host(queued.url.host)
        # If start requests name a host with both schemes, plain http is the one to remember.
        if host.start_scheme != "http":
            host.start_scheme = queued.url.scheme
        _count_seed(tables, queued, read=1, issued=1, unsettled=1)


@handlers.add
def _reopened(tables: Tables, event: events.RequestReopened) -> None:
    queued = event.queued
    is_of_this_run = results.take_back(tables, queued)
    if event.doubtful:
        # Unlike a failure, the page had been counted as settled.
        _count_seed(tables, queued, issued=0 if is_of_this_run else 1, unsettled=1)
    _enqueue(tables, event, queued)


@handlers.add
def _redirected(tables: Tables, event: events.RequestRedirected) -> None:
    _requeue(tables, event)
    if not event.queued.is_check:
        tables.count("redirects")
    key = fingerprint(event.then.current)
    target = tables.seen_entry(key)
    if target.status is RequestStatus.REDIRECT_TARGET:
        target.last, target.fetched_at = event.seq, int(event.at)
        tables.put(schema.SEEN, key, target)


@handlers.add
def _retried(tables: Tables, event: events.RequestRetried) -> None:
    _requeue(tables, event)
    tables.count("retries")


@handlers.add
def _parked(tables: Tables, event: events.RequestParked) -> None:
    _requeue(tables, event)


@handlers.add
def _errback_queued(tables: Tables, event: events.ErrbackQueued) -> None:
    _requeue(tables, event)


@handlers.add
def _value_stored(tables: Tables, event: events.ValueStored) -> None:
    tables.put(schema.LARGE_VALUES, large_values.identity(event.data), event.seq)


def _requeue(tables: Tables, event: events.Requeued) -> None:
    _dequeue(tables, event)
    _enqueue(tables, event, event.then)


def _enqueue(tables: Tables, event: events.RequestEvent, queued: QueuedRequest) -> None:
    """Put the request in the frontier, and mark it pending in the seen-set."""
    frontier_key, host = queued.frontier_key, queued.url.host
    tables.put(schema.FRONTIER, frontier_key, queued)
    _count_pending(tables, queued, host, 1)
    if queued.due is None and not queued.pending_failure:
        tables.touched[host] = min(frontier_key, tables.touched[host] or frontier_key)
    tables.state.concluded = False

    known = _seen_entry_after(tables, event, RequestStatus.PENDING)
    known.requested_run = tables.state.run
    if not isinstance(event, events.Requeued):
        known.version = queued.spec.version if isinstance(event, events.RequestIssued) else b""
    tables.put(schema.SEEN, event.queued.fingerprint, known)


def _dequeue(tables: Tables, event: events.Attempted) -> None:
    """Take the request out of the frontier, and count the attempt."""
    queued = event.queued
    name = queued.url.host
    if tables.rows.delete(schema.FRONTIER.name, queued.frontier_key):
        _count_pending(tables, queued, name, -1)
    if event.sent:
        host = tables.host_to_change(name)
        # A time in the future, left by a clock that was once wrong, would stall the host.
        host.sent_at = min(max(host.sent_at, event.sent), event.at)
    if event.sent and not queued.is_check:
        tables.count("requests")
        if event.status:
            tables.count(f"status:{event.status}")


def _count_pending(tables: Tables, queued: QueuedRequest, name: str, change: int) -> None:
    """Add 1 or -1 to the lengths of the queues that the request is in."""
    state, host = tables.state, tables.host_to_change(name)
    if not host.pending:
        state.busy_hosts += 1
    state.pending += change
    host.pending += change
    if not host.pending:
        state.busy_hosts -= 1
    if queued.pending_failure:
        host.parked += change
    elif queued.due is not None:
        host.due += change
    callback = queued.spec.callback
    state.callbacks[callback] = state.callbacks.get(callback, 0) + change
    if not state.callbacks[callback]:
        del state.callbacks[callback]


def _seen_entry_after(
    tables: Tables, event: events.RequestEvent, status: RequestStatus
) -> SeenEntry:
    """The request's entry with its new status, to be saved. Any failure of it is superseded."""
    queued, run = event.queued, tables.state.run
    known = tables.seen_entry(queued.fingerprint)
    known.status, known.run, known.last = status, run, event.seq
    if status is not RequestStatus.PENDING:
        known.fetched_at = int(event.at)
    failure = tables.get(schema.FAILED, queued.failure_key) if known.failed_runs else None
    if failure:
        tables.rows.delete(schema.FAILED.name, queued.failure_key)
        if failure.run == run:
            tables.count("failed", -1)
    return known


# Ending


@handlers.add
def _done(tables: Tables, event: events.PageDone) -> None:
    queued = event.queued
    tables.count("pages")
    tables.count("bytes", event.page.size)
    if event.duplicates:
        tables.count("duplicates", event.duplicates)
    if event.unchanged:
        tables.count("unchanged")
    if event.skipped:
        tables.state.complete = False

    known = _end(tables, event, RequestStatus.DONE)
    target_key = final_fingerprint(queued)
    if target_key:
        _mark_parsed(tables, known, event, own_page=False)
        target = tables.seen_entry(target_key)
        if not tables.is_duplicate(target):
            target.status, target.run, target.last = RequestStatus.DONE, known.run, event.seq
        _mark_parsed(tables, target, event, own_page=True)
        tables.put(schema.SEEN, target_key, target)
    else:
        _mark_parsed(tables, known, event, own_page=True)
    tables.put(schema.SEEN, queued.fingerprint, known)

    spec = queued.current
    if spec.method == "GET" and 200 <= event.page.status < 300:
        sites.keep_as_probe(tables, queued.url.host, spec)


def _mark_parsed(
    tables: Tables, known: SeenEntry, event: events.PageDone, *, own_page: bool
) -> None:
    """Mark a URL as done. `own_page` is False for a URL that redirected to the page."""
    run = tables.state.run
    known.done, known.fetched_at = event.seq, int(event.at)
    known.first_done_run = known.first_done_run or run
    # An unfiltered request does not make a later one for the same page a duplicate.
    if own_page and not event.queued.spec.dont_filter:
        known.parsed_run = run


@handlers.add
def _missing(tables: Tables, event: events.PageMissing) -> None:
    known = _end(tables, event, RequestStatus.MISSING)
    tables.put(schema.SEEN, event.queued.fingerprint, known)
    tables.count("missing")


@handlers.add
def _dropped(tables: Tables, event: events.RequestDropped) -> None:
    if event.reason == scope.DUPLICATE:
        # Its page was parsed, though for another request.
        known = _end(tables, event, RequestStatus.DONE)
        known.first_done_run = known.first_done_run or tables.state.run
    else:
        known = _end(tables, event, RequestStatus.DROPPED)
    tables.put(schema.SEEN, event.queued.fingerprint, known)
    tables.count_drop("dropped", event.reason)


def _end(tables: Tables, event: events.Attempted, status: RequestStatus) -> SeenEntry:
    """Do what every ending but a failure does. Returns the request's entry, to be saved."""
    queued = event.queued
    _dequeue(tables, event)
    known = _seen_entry_after(tables, event, status)
    # Equal unfiltered requests share the entry, and another of them may still be failing.
    if not queued.spec.dont_filter:
        known.failed_runs = known.failed_run = known.failing_since = 0
    _count_seed(tables, queued, unsettled=-1)
    return known


@handlers.add
def _failed(tables: Tables, event: events.RequestFailed) -> None:
    queued, run = event.queued, tables.state.run
    _dequeue(tables, event)
    known = _seen_entry_after(tables, event, RequestStatus.FAILED)
    if known.failed_run != run:
        known.failed_runs += 1
    known.failed_run = run
    known.failing_since = known.failing_since or run
    if event.page:
        known.done = event.seq
    if event.revoked:
        known.first_done_run = 0
    tables.put(schema.SEEN, queued.fingerprint, known)

    failure = Failure(
        queued=queued,
        run=run,
        runs=known.failed_runs,
        at=event.at,
        status=event.status,
        cause=event.cause,
        traceback=event.traceback,
    )
    tables.put(schema.FAILED, queued.failure_key, failure)
    tables.count("failed")


@handlers.add
def _checked(tables: Tables, event: events.PageChecked) -> None:
    _dequeue(tables, event)
    tables.rows.delete(schema.SEEN.name, event.queued.fingerprint)
    tables.count("checked")
    key = event.queued.fingerprint.removesuffix(CHECK_SUFFIX)
    if page := tables.get(schema.PAGES, key):
        page.unlinked_since = tables.unlinked_since(page)
        page.checked_run, page.gone = tables.state.run, event.gone
        tables.put(schema.PAGES, key, page)


# Outside the frontier


@handlers.add
def _spared(tables: Tables, event: events.PageSpared) -> None:
    known = _seen_entry_after(tables, event, RequestStatus.DONE)
    known.requested_run = tables.state.run
    known.first_done_run = known.first_done_run or known.run
    tables.put(schema.SEEN, event.queued.fingerprint, known)
    tables.count("spared")


@handlers.add
def _link_dropped(tables: Tables, event: events.LinkDropped) -> None:
    known = tables.seen_entry(event.fingerprint)
    if not tables.is_duplicate(known):
        known.status, known.run, known.last = RequestStatus.FILTERED, tables.state.run, event.seq
        known.fetched_at = known.fetched_at or int(event.at)
        tables.put(schema.SEEN, event.fingerprint, known)
    tables.count_drop("dropped", event.reason)
    if event.reason in (scope.SEEN, scope.TOO_OLD):
        tables.count("expected_skips")
        tables.state.complete = False


@handlers.add
def _fetched(tables: Tables, event: events.PageFetched) -> None:
    tables.count("requests", event.requests)
    tables.count("bytes", event.page.size)
    known = tables.seen_entry(event.fingerprint)
    known.fetched, known.fetched_at = event.seq, int(event.at)
    tables.put(schema.SEEN, event.fingerprint, known)


@handlers.add
def _landed(tables: Tables, event: events.LandingNoted) -> None:
    tables.put(schema.LANDINGS, event.page, event.landing)


@handlers.add
def _walk_moved(tables: Tables, event: events.WalkMoved) -> None:
    tables.put(schema.WALKS, event.key, event.walk)
    if event.missed:
        tables.count("expected_skips")
    if event.continued:
        tables.state.complete = False
