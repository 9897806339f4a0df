"""Turns a lease's outcome into events: the rule that the journal commits.

This only sorts outcomes. Failed attempts go to retries.py, pages to arrivals.py, and requests that
gave no page to endings.py. Every request that ends does so through finish.py.
"""

from msgspec.structs import replace

from crawlkit.model import events, results
from crawlkit.model.leases import LeaseKind
from crawlkit.model.queued import DUE_FIRST
from crawlkit.model.results import CookieChanges, Outcome, PermanentFailure
from crawlkit.model.settings import Settings
from crawlkit.rules.fetching import admission, retries, traps
from crawlkit.rules.fetching.redirects import MAX_HOPS, PERMANENT
from crawlkit.rules.pages import arrivals, copies, endings
from crawlkit.rules.transaction import Transaction


def keep_cookies(txn: Transaction, cookies: CookieChanges) -> None:
    """Log the changes that an answer made to cookie jars."""
    for jar, changes in cookies:
        txn.emit(events.CookiesSet, jar, changes)


def record_outcome(txn: Transaction, outcome: Outcome, settings: Settings) -> None:
    """Emit all the events that follow from one outcome."""
    lease, result = outcome.lease, outcome.result
    if lease.queued.id in txn.lost_leases:
        return  # Another worker has taken the request over, and will commit its own outcome.
    keep_cookies(txn, outcome.cookies)
    match result:
        case (
            results.TransientFailure(retry_after=seconds)
            | results.RobotsUnavailable(retry_after=seconds)
        ) if lease.queued.is_check and lease.kind is not LeaseKind.PROBE:
            # The host of an unlinked page may have closed for good, so a check is never retried.
            retries.pause_host(txn, lease.host, seconds)
            endings.end_check(txn, lease.queued, outcome.sent, outcome.status)
        case (
            results.TransientFailure()
            | results.RobotsUnavailable()
            | results.RobotsText()
            | results.Postponed()
        ):
            retries.record_attempt(txn, outcome, settings)
        case results.Redirected() if endings.follows_redirects(txn, lease.queued):
            _follow_redirect(txn, outcome, result, settings)
        case _ if lease.queued.ending:
            endings.after_errback(txn, outcome, lease.queued.ending, settings)
        case _:
            # Any other answer, even a 404, shows that the host is up. A request that was dropped
            # before it was sent has no status, and shows nothing.
            if outcome.status or lease.kind is LeaseKind.PROBE:
                retries.host_answered(txn, lease.host, outcome.sent, settings)
            if compared := _compare(txn, outcome, settings):
                _end_request(txn, compared, settings)


def _compare(txn: Transaction, outcome: Outcome, settings: Settings) -> Outcome | None:
    """Apply the trap and copy rules. Returns None if the page has been queued again."""
    queued, result = outcome.lease.queued, outcome.result
    if outcome.lease.kind is LeaseKind.CRAWLER_TRAP:
        if not traps.is_at_the_back(queued):
            traps.send_to_the_back(txn, outcome, "it may be in a trap, so it waits for the others")
            return None
        traps.note_cut(txn, queued)
    if not isinstance(result, results.Parsed):
        return outcome
    if result.signature:
        traps.compare_page(txn, queued, result, result.signature, settings)
    if not result.items_signature:
        return outcome
    parsed = copies.drop_if_copy(txn, outcome, result, result.items_signature, settings)
    return replace(outcome, result=parsed) if parsed else None


def _end_request(txn: Transaction, outcome: Outcome, settings: Settings) -> None:
    """Commit a result that is the request's last, unless its callback asks for the page again."""
    result = outcome.result
    match result:
        case _ if outcome.lease.queued.is_check:
            endings.end_check(txn, outcome.lease.queued, outcome.sent, outcome.status)
        case results.Parsed(again=spec) if spec is not None:
            arrivals.ask_again(txn, outcome, result, spec, settings)
        case results.Parsed() | results.Dropped(by_callback=True):
            arrivals.record_arrival(txn, outcome, result, settings)
        case results.PermanentFailure() if result.page:
            arrivals.record_arrival(txn, outcome, result, settings)
        case results.PermanentFailure():
            _fail(txn, outcome, result, settings)
        case results.Dropped():
            arrivals.record_unread(txn, outcome, result.drop_reason, settings)
        case results.Missing():
            endings.missing(txn, outcome, settings)


def _follow_redirect(
    txn: Transaction, outcome: Outcome, result: results.Redirected, settings: Settings
) -> None:
    """Requeue the request for its next URL, which waits its turn at that URL's host."""
    queued = outcome.lease.queued
    # A ban can take the form of a redirect, so this is no proof that the host is up.
    if outcome.lease.probing:
        retries.count_redirect_as_failed_probe(txn, outcome.lease.host)
    if queued.redirect_count >= MAX_HOPS:
        _fail(txn, outcome, PermanentFailure(f"more than {MAX_HOPS} redirects"), settings)
        return
    target = admission.store_large_values(txn, result.redirect_target)
    then = replace(
        queued,
        redirect_target=target,
        redirect_count=queued.redirect_count + 1,
        temporary=queued.temporary or outcome.status not in PERMANENT,
        public=queued.public or result.public,
        redirected_at=queued.redirected_at or outcome.sent,
        due=DUE_FIRST,
        previous=txn.next_seq,
    )
    txn.emit(events.RequestRedirected, queued, outcome.sent, outcome.status, then)


def _fail(txn: Transaction, outcome: Outcome, fault: PermanentFailure, settings: Settings) -> None:
    queued = outcome.lease.queued
    endings.fail(txn, queued, fault, settings, outcome.sent, outcome.status, outcome.error_page)
