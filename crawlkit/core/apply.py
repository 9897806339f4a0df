"""Every change to the tables. A live crawl, recovery and `replay --verify` all come through here.

Nothing here decides anything: the tables follow from the events alone.
"""

import copy
from collections.abc import Callable
from typing import Any, TypeVar, get_type_hints

from msgspec import msgpack
from msgspec.structs import replace

from crawlkit.core import bloom, cookies, events, tables
from crawlkit.core.books import Books
from crawlkit.core.records import Delivered, Failure, Fate, Health, Robots, Run, Seed
from crawlkit.core.scope import DUPLICATE, OFFSITE, ROBOTS, SEEN, TOO_OLD
from crawlkit.core.tables import number_key
from crawlkit.core.tasks import Ask, Task, fingerprint, landing

MAX_COUNTERS = 200

Handler = TypeVar("Handler", bound=Callable[[Books, Any], None])
_handlers: dict[type, Callable[[Books, Any], None]] = {}


def apply(books: Books, event: events.Event) -> None:
    _handlers[type(event)](books, event)
    state = books.state
    state.seq, state.at = event.seq, state.at if state.idle else event.at


def _handles(handler: Handler) -> Handler:
    _handlers[get_type_hints(handler)["event"]] = handler
    return handler


# Runs


@_handles
def _run_started(books: Books, event: events.RunStarted) -> None:
    state = books.state
    if previous := books.get(tables.RUNS, number_key(state.run)):
        previous.counts = state.counts
        books.put(tables.RUNS, number_key(state.run), previous)
    books.put(tables.RUNS, number_key(event.run), Run(event.seq, event.at, event.incremental))
    state.run, state.incremental, state.first_seq = event.run, event.incremental, event.seq
    state.started_at = state.opened_at = event.at
    state.earlier_seconds, state.counts = 0.0, {}
    state.finished = state.seeded = False
    books.rows.clear(tables.RUN_FILTER.name)
    state.run_filter = copy.copy(event.bloom)
    if event.incremental:
        state.lasting_filter = state.lasting_filter or copy.copy(event.bloom)
    if not event.incremental:
        for table in (tables.FRONTIER, tables.FAILED, tables.LANDINGS, tables.SEEDS, tables.WALKS):
            books.rows.clear(table.name)
        state.floor, state.pending, state.busy_hosts, state.callbacks = event.run, 0, 0, {}
        books.flush()


@_handles
def _spider_started(books: Books, event: events.SpiderStarted) -> None:
    state = books.state
    if event.alone:
        state.earlier_seconds, state.opened_at = state.elapsed, event.at
    state.invocation, state.paused, state.idle = event.invocation, "", False


@_handles
def _run_paused(books: Books, event: events.RunPaused) -> None:
    if event.alone:
        books.state.paused = event.reason


@_handles
def _run_finished(books: Books, event: events.RunFinished) -> None:
    books.state.finished = True
    if run := books.get(tables.RUNS, number_key(books.state.run)):
        run.finished_at, run.counts = event.at, event.counts
        books.put(tables.RUNS, number_key(books.state.run), run)


@_handles
def _run_reopened(books: Books, event: events.RunReopened) -> None:
    books.state.finished = False


# Start requests


@_handles
def _seeding_started(books: Books, event: events.SeedingStarted) -> None:
    books.state.seeding, books.state.seeded = event.seq, False


@_handles
def _seeding_finished(books: Books, event: events.SeedingFinished) -> None:
    books.state.seeded = True


@_handles
def _seed_repeated(books: Books, event: events.SeedRepeated) -> None:
    _count_seed(books, event.fingerprint, met=1)


def seed_counts(books: Books, key: bytes) -> Seed:
    seed = books.get(tables.SEEDS, key) or Seed()
    if seed.run != books.state.run:
        seed.run, seed.issued = books.state.run, seed.unsettled
    if seed.seeding != books.state.seeding:
        seed.seeding, seed.met = books.state.seeding, 0
    return seed


def _count_seed(books: Books, key: bytes, met: int = 0, issued: int = 0, settled: int = 0) -> None:
    seed = seed_counts(books, key)
    seed.met += met
    seed.issued += issued
    seed.unsettled += issued - settled
    books.put(tables.SEEDS, key, seed)


def _is_counted_seed(task: Task) -> bool:
    return task.start and task.ask.dont_filter and not task.walk


# Requests


@_handles
def _issued(books: Books, event: events.RequestIssued) -> None:
    task = event.task
    _enqueue(books, task)
    _remember(books, event, Fate.PENDING)
    if task.start and (host := books.host(task.url.host)).start_scheme != "http":
        host.start_scheme = task.url.scheme
    if _is_counted_seed(task):
        _count_seed(books, task.fingerprint, met=1, issued=1)


@_handles
def _reopened(books: Books, event: events.RequestReopened) -> None:
    _enqueue(books, event.task)
    _remember(books, event, Fate.PENDING)


def _requeued(books: Books, event: events.Requeued) -> None:
    _attempted(books, event)
    _enqueue(books, event.then)
    _remember(books, event, Fate.PENDING)


@_handles
def _redirected(books: Books, event: events.RequestRedirected) -> None:
    _requeued(books, event)
    books.count("redirects")
    key = fingerprint(event.then.current)
    if (target := books.known(key)).fate is Fate.PASSED:
        target.last, target.fetched_at = event.seq, int(event.at)
        books.put(tables.SEEN, key, target)


@_handles
def _retried(books: Books, event: events.RequestRetried) -> None:
    _requeued(books, event)
    books.count("retries")


@_handles
def _held(books: Books, event: events.RequestHeld) -> None:
    _requeued(books, event)


@_handles
def _done(books: Books, event: events.PageDone) -> None:
    task, run = event.task, books.state.run
    _attempted(books, event)
    books.count("pages")
    books.count("bytes", event.page.size)
    books.count("duplicates", event.duplicates)
    if event.unchanged:
        books.count("unchanged")
    elsewhere = landing(task)
    _remember(books, event, Fate.DONE, parsed=not elsewhere)
    if elsewhere:
        target = books.known(elsewhere)
        if not books.taken(target):
            target.fate, target.run, target.last = Fate.DONE, run, event.seq
        target.done, target.fetched_at = event.seq, int(event.at)
        target.first_done_run = target.first_done_run or run
        target.parsed_run = target.parsed_run if task.ask.dont_filter else run
        books.put(tables.SEEN, elsewhere, target)
    elif books.state.run_filter and not event.page.body:
        _move_to_filters(books, task)
    ask = task.current
    if ask.method == "GET" and 200 <= event.page.status < 300:
        _keep_as_probe(books, task.url.host, ask)


def _keep_as_probe(books: Books, name: str, ask: Ask) -> None:
    host = books.host_to_change(name)
    others = [other for other in host.worked if other.url != ask.url]
    host.worked = (replace(ask, meta=b""), *others[:1])


def _move_to_filters(books: Books, task: Task) -> None:
    """Give up a done page's row, if the filters can say all that the rules will ask of it."""
    state, known = books.state, books.known(task.fingerprint)
    filters = {tables.RUN_FILTER.name: state.run_filter}
    if state.incremental:
        filters[tables.LASTING_FILTER.name] = state.lasting_filter
    # An incremental job fetches its other pages again, so they are not done for good.
    for_good = not state.incremental or (task.ask.once and known.first_done_run == state.run)
    plain = not (task.ask.dont_filter or task.walk or known.fetched)
    # A full filter takes no more, so its error rate holds however far the crawl goes.
    roomy = {table: shape for table, shape in filters.items() if shape and shape.room}
    if for_good and plain and roomy == filters:
        books.rows.delete(tables.SEEN.name, task.fingerprint)
        for table, shape in roomy.items():
            bloom.add(books.rows, table, shape, task.fingerprint)


@_handles
def _missing(books: Books, event: events.PageMissing) -> None:
    _attempted(books, event)
    _remember(books, event, Fate.MISSING)
    books.count("missing")


@_handles
def _dropped(books: Books, event: events.RequestDropped) -> None:
    _attempted(books, event)
    _remember(books, event, Fate.DONE if event.reason == DUPLICATE else Fate.DROPPED)
    _count_drop(books, "dropped", event.reason)


def _count_drop(books: Books, kind: str, reason: str) -> None:
    """A reason that names its page would otherwise give every page a counter."""
    counts = books.state.counts
    crowded = f"{kind}:{reason}" not in counts and len(counts) >= MAX_COUNTERS
    lumped = crowded and reason not in (OFFSITE, ROBOTS)  # Those two are stats of their own.
    books.count(f"{kind}:{'other reasons' if lumped else reason}")


@_handles
def _failed(books: Books, event: events.RequestFailed) -> None:
    task, run = event.task, books.state.run
    _attempted(books, event)
    runs = _remember(books, event, Fate.FAILED)
    failure = Failure(task, run, runs, event.at, event.status, event.cause, event.traceback)
    books.put(tables.FAILED, failure_key(task), failure)
    books.count("failed")


@_handles
def _link_dropped(books: Books, event: events.LinkDropped) -> None:
    known = books.known(event.fingerprint)
    if not books.taken(known):
        known.fate, known.run, known.last = Fate.REFUSED, books.state.run, event.seq
        known.fetched_at = known.fetched_at or int(event.at)
        books.put(tables.SEEN, event.fingerprint, known)
    books.count(f"dropped:{event.reason}")
    if event.reason in (SEEN, TOO_OLD):
        books.count("excused")


@_handles
def _fetched(books: Books, event: events.PageFetched) -> None:
    books.count("requests", event.requests)
    books.count("bytes", event.page.size)
    known = books.known(event.fingerprint)
    known.fetched, known.fetched_at = event.seq, int(event.at)
    books.put(tables.SEEN, event.fingerprint, known)


@_handles
def _landed(books: Books, event: events.LandingNoted) -> None:
    books.put(tables.LANDINGS, event.page, event.landing)


def failure_key(task: Task) -> bytes:
    return task.fingerprint + number_key(task.id) if task.ask.dont_filter else task.fingerprint


def _remember(books: Books, event: events.RequestEvent, fate: Fate, parsed: bool = False) -> int:
    """Returns the number of runs that the request has failed in."""
    task, run = event.task, books.state.run
    known = books.known(task.fingerprint)
    known.fate, known.run, known.last = fate, run, event.seq
    if known.failed_runs and (failure := books.get(tables.FAILED, failure_key(task))):
        books.rows.delete(tables.FAILED.name, failure_key(task))
        books.count("failed", -(failure.run == run))
    if fate is not Fate.PENDING:
        known.fetched_at = int(event.at)
    if isinstance(event, events.RequestFailed):
        known.failed_runs += known.failed_run != run
        known.failed_run = run
        known.done = event.seq if event.page else known.done
        known.first_done_run = 0 if event.revoked else known.first_done_run
    elif fate is not Fate.PENDING:
        if not task.ask.dont_filter:
            known.failed_runs = known.failed_run = 0
        if _is_counted_seed(task):
            _count_seed(books, task.fingerprint, settled=1)
    if fate is Fate.DONE:
        known.first_done_run = known.first_done_run or run
        known.done = event.seq if isinstance(event, events.PageDone) else known.done
        known.parsed_run = run if parsed and not task.ask.dont_filter else known.parsed_run
    books.put(tables.SEEN, task.fingerprint, known)
    return known.failed_runs


def _enqueue(books: Books, task: Task) -> None:
    slot, name = task.slot, task.url.host
    books.put(tables.FRONTIER, slot, task)
    _count_pending(books, task, name, 1)
    if task.due is None and not task.held:
        books.touched[name] = min(slot, books.touched[name] or slot)


def _attempted(books: Books, event: events.Attempted) -> None:
    task = event.task
    name = task.url.host
    if books.rows.delete(tables.FRONTIER.name, task.slot):
        _count_pending(books, task, name, -1)
    if event.sent:
        host = books.host_to_change(name)
        host.sent_at = max(host.sent_at, event.sent)
        books.count("requests")
        if event.status:
            books.count(f"status:{event.status}")


def _count_pending(books: Books, task: Task, name: str, change: int) -> None:
    state, host = books.state, books.host_to_change(name)
    state.busy_hosts -= bool(host.pending)
    state.pending += change
    host.pending += change
    state.busy_hosts += bool(host.pending)
    if task.held:
        host.held += change
    elif task.due is not None:
        host.due += change
    callback = task.ask.callback
    state.callbacks[callback] = state.callbacks.get(callback, 0) + change
    if not state.callbacks[callback]:
        del state.callbacks[callback]


# Items


@_handles
def _item_emitted(books: Books, event: events.ItemEmitted) -> None:
    run = books.state.run
    books.put(tables.ITEMS, event.key or event.digest, Delivered(run, event.digest))
    if event.content:
        books.put(tables.CONTENT, event.content, Delivered(run, event.key))
    books.count("items")
    if event.update:
        books.count("updates")


@_handles
def _item_dropped(books: Books, event: events.ItemDropped) -> None:
    _count_drop(books, "item dropped", event.reason)
    # An unchanged item is still this run's first with its key.
    if event.key and (latest := books.get(tables.ITEMS, event.key)):
        books.put(tables.ITEMS, event.key, Delivered(books.state.run, latest.digest))


@_handles
def _item_retracted(books: Books, event: events.ItemRetracted) -> None:
    books.put(tables.RETRACTED, number_key(event.emitted), True)
    books.state.revision = event.seq
    # Whoever retracts knows which item now has its key and content, and says so in a RowsSet.
    if event.emitted > books.state.first_seq:
        books.count("items", -1)
        if event.update:
            books.count("updates", -1)


# Hosts and walks


@_handles
def _cookies_set(books: Books, event: events.CookiesSet) -> None:
    key = event.jar.encode()
    stored = books.get(tables.COOKIES, key) or b""
    books.put(tables.COOKIES, key, cookies.merge(stored, event.changes, event.at))


@_handles
def _robots_read(books: Books, event: events.RobotsRead) -> None:
    books.set_robots(event.origin, Robots(event.at, event.text))


@_handles
def _host_changed(books: Books, event: events.HostChanged) -> None:
    host = books.host_to_change(event.host)
    for key in _trouble_keys(event.host, host.health):
        books.rows.delete(tables.TROUBLED.name, key)
    host.health = event.health
    for key in _trouble_keys(event.host, host.health):
        books.put(tables.TROUBLED, key, event.host)


@_handles
def _host_worked(books: Books, event: events.HostWorked) -> None:
    _keep_as_probe(books, event.host, event.ask)


def _trouble_keys(name: str, health: Health) -> list[bytes]:
    ailing = health.down or health.streak or health.robots_failures
    keys = [tables.AILING + name.encode()] if ailing else []
    if health.paused_until:
        keys.append(tables.PAUSED + number_key(int(health.paused_until)) + name.encode())
    return keys


@_handles
def _walk_moved(books: Books, event: events.WalkMoved) -> None:
    books.put(tables.WALKS, event.key, event.walk)
    if event.missed:
        books.count("excused")


# Upkeep


@_handles
def _replayed(books: Books, event: events.Replayed) -> None:
    books.state.idle = True


@_handles
def _compacted(books: Books, event: events.Compacted) -> None:
    books.flush()
    for name in tables.TABLE_NAMES:
        books.rows.clear(name)
    books.state = copy.deepcopy(event.state)
    books.state.idle = True


@_handles
def _rows_set(books: Books, event: events.RowsSet) -> None:
    for key, value in msgpack.decode(event.rows):
        if value is None:
            books.rows.delete(event.table, key)
        else:
            books.rows.put(event.table, key, value)
