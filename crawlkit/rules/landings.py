"""Recognises a redirect that leads to another request's page.

A site with an expired login or a bad night sends many URLs to one page: a login form, its home
page, a notice. That page must not pass for each of them. LANDINGS remembers the first request
that was sent to each page, so that the next one is noticed.
"""

from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import fingerprint
from crawlkit.model.results import Outcome
from crawlkit.model.rows import RedirectTarget, RequestStatus, SeenEntry
from crawlkit.model.verdicts import DoubtKind, PageTally
from crawlkit.rules import provisional
from crawlkit.rules.audit import doubts
from crawlkit.rules.fetching.redirects import login_key
from crawlkit.rules.pages.assessment import Suspicion
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction

# Ends the key of a landing that counts only within its run.
_THIS_RUN_ONLY = b"*"


def is_remembered_across_runs(queued: QueuedRequest) -> bool:
    """Whether the request is fetched only once, so that its landing is compared across runs."""
    return queued.spec.once or bool(queued.walk)


def _key(queued: QueuedRequest, *, across_runs: bool) -> bytes:
    page = fingerprint(queued.current)
    if not queued.walk:
        page = login_key(queued.url) or page
    return page if across_runs else page + _THIS_RUN_ONLY


def _landing(tables: Tables, queued: QueuedRequest, *, across_runs: bool) -> RedirectTarget | None:
    landing = tables.get(schema.LANDINGS, _key(queued, across_runs=across_runs))
    if landing and not across_runs and landing.run != tables.state.run:
        return None
    return landing


def first_arrival(
    tables: Tables, queued: QueuedRequest, *, across_runs: bool
) -> RedirectTarget | None:
    """The first request of that sort to be sent where this one was, unless this is the only one."""
    landing = _landing(tables, queued, across_runs=across_runs)
    if landing and landing.queued.fingerprint == queued.fingerprint and not landing.shared:
        return None
    return landing


def note_arrival(txn: Transaction, outcome: Outcome, tally: PageTally | None) -> None:
    """Record where a request ended: as the first to arrive there, or as one that shares it."""
    queued = outcome.lease.queued
    across_runs = is_remembered_across_runs(queued)
    first = first_arrival(txn, queued, across_runs=across_runs)
    if first and first.shared:
        return
    if first:
        landing = replace(first, shared=True)
    else:
        ended = txn.seen_entry(queued.fingerprint).last
        landing = RedirectTarget(
            queued, tally=tally, run=txn.state.run, ended=ended, status=outcome.status
        )
    txn.emit(events.LandingNoted, _key(queued, across_runs=across_runs), landing)


def was_requested(tables: Tables, target: SeenEntry) -> bool:
    """Whether the crawl has asked for a page by its own URL, in a run that still counts."""
    return target.requested_run >= max(tables.state.frontier_epoch, 1)


def redirect_suspicion(queued: QueuedRequest) -> Suspicion:
    url = queued.url
    # A login form's query names the page to return to, and may hold a new token each time.
    target = url.origin + url.path if login_key(url) else url.bare
    return Suspicion(DoubtKind.REDIRECTED, f"it was redirected to {target}")


def doubt_first_arrival(txn: Transaction, first: RedirectTarget) -> None:
    """Doubt a page that was believed, now that a second redirect has ended where its own did."""
    queued = first.queued
    if first.shared or first.tally is None or not queued.temporary:
        return
    known = txn.seen_entry(queued.fingerprint)
    if known.last != first.ended:
        return  # It has been fetched again since.
    earlier = txn.doubt_about(queued)
    if earlier and earlier.kind is DoubtKind.REDIRECTED:
        return
    suspicion = redirect_suspicion(queued)
    parsed = known.status is RequestStatus.DONE  # Otherwise its callback raised Drop.
    doubt = doubts.new_doubt(
        txn, queued, suspicion, first.tally, status=first.status, parsed=parsed
    )
    txn.emit(events.PageDoubted, replace(doubt, run=first.run))
    provisional.relist(txn, queued, schema.ERRBACK_ITEMS)
