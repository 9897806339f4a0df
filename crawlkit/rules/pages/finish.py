"""Commits what became of a page that reached its callback: its items, its links and its ending."""

from collections.abc import Sequence

from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.queued import QueuedRequest, final_fingerprint
from crawlkit.model.request import NO_CALLBACK, RequestSpec
from crawlkit.model.results import Dropped, DropReason, Outcome, Parsed, PermanentFailure
from crawlkit.model.rows import PreparedItem, SeenEntry
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import DoubtKind, PageTally
from crawlkit.rules import provisional
from crawlkit.rules.audit import doubts
from crawlkit.rules.fetching import admission, id_walks, scope
from crawlkit.rules.fetching.redirects import PERMANENT
from crawlkit.rules.items import delivery
from crawlkit.rules.items.delivery import Delivery
from crawlkit.rules.pages import endings
from crawlkit.rules.pages.assessment import Assessment, Suspicion, assess
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction
from crawlkit.web.headers import REDIRECT_STATUSES

PageResult = Parsed | PermanentFailure | Dropped


def record_result(
    txn: Transaction,
    outcome: Outcome,
    result: PageResult,
    settings: Settings,
    redirect: Suspicion | None = None,
) -> PageTally | None:
    """End a request with its callback's result. Returns its tally, or None if it failed.

    `redirect` is set if the way in which it reached the page is doubtful.
    """
    queued = outcome.lease.queued
    match result:
        case Parsed():
            return _record_parsed(txn, outcome, result, settings, redirect)
        case Dropped():
            provisional.supersede(txn, queued, ())
            reason, detail = result.drop_reason
            return record_drop(txn, outcome, reason, detail, Assessment(True, redirect))
        case PermanentFailure():
            endings.fail(txn, queued, result, settings, outcome.sent, outcome.status)
            return None


def record_unread(txn: Transaction, outcome: Outcome, drop_reason: DropReason) -> None:
    """End a request that was dropped before any callback could read its page.

    That is usually final, but a site can cause it too: for the night, it may redirect to a status
    page that is out of scope or that robots.txt forbids, or its robots.txt may forbid everything.
    """
    queued, status = outcome.lease.queued, outcome.status
    is_redirect = status in REDIRECT_STATUSES
    is_temporary = queued.temporary or (is_redirect and status not in PERMANENT)
    is_sites_doing = is_redirect or drop_reason.reason == scope.ROBOTS
    is_proven_start = doubts.is_proven_start(txn, queued, txn.seen_entry(queued.fingerprint))
    callback = queued.spec.callback
    should_produce = callback != NO_CALLBACK and txn.profile(callback).has_produced

    assessment = None
    if (is_temporary and should_produce) or (is_sites_doing and is_proven_start):
        cause = f"it produced nothing: {drop_reason.reason}"
        assessment = Assessment(False, Suspicion(DoubtKind.EMPTY, cause))
    provisional.forget_unpublished(txn, queued)
    record_drop(txn, outcome, drop_reason.reason, drop_reason.detail, assessment)


def record_drop(
    txn: Transaction, outcome: Outcome, reason: str, detail: str, assessment: Assessment | None
) -> PageTally | None:
    """End a request as dropped. With no assessment, it counts in none of the run's figures."""
    queued = outcome.lease.queued
    tally = doubt = None
    if assessment:
        tally = doubts.tally_for(txn, queued, txn.seen_entry(queued.fingerprint), assessment)
        if assessment.suspicion:
            doubt = doubts.new_doubt(
                txn, queued, assessment.suspicion, tally, status=outcome.status, parsed=False
            )
    txn.emit(events.RequestDropped, queued, outcome.sent, outcome.status, reason, detail, tally)
    if doubt:
        txn.emit(events.PageDoubted, replace(doubt, drop_reason=reason))
    else:
        doubts.clear(txn, queued, healed=True)
    return tally


def _record_parsed(
    txn: Transaction,
    outcome: Outcome,
    parsed: Parsed,
    settings: Settings,
    redirect: Suspicion | None,
) -> PageTally:
    queued = outcome.lease.queued
    callback = queued.spec.callback
    known = txn.seen_entry(queued.fingerprint)
    had_produced = txn.profile(callback).has_produced
    assessment = assess_page(txn, queued, parsed, settings, redirect)
    suspicion = assessment.suspicion
    is_early_empty = suspicion and suspicion.kind is DoubtKind.EMPTY and not had_produced
    is_doubtful = suspicion is not None and not is_early_empty

    waits = bool(suspicion and is_doubtful and not doubts.is_believed(txn, queued, suspicion))
    # These two can still turn out to be doubtful, when later pages arrive.
    is_provisional = bool(suspicion or (queued.temporary and final_fingerprint(queued)))
    published, found = _commit_items(
        txn, queued, assessment, settings, waits=waits, is_provisional=is_provisional
    )
    duplicates = _commit_rest(txn, queued, parsed, settings)

    tally = doubts.tally_for(txn, queued, known, assessment, found)
    doubt = None
    if suspicion:
        doubt = doubts.new_doubt(txn, queued, suspicion, tally, status=outcome.status, parsed=True)
    done = events.PageDone(
        seq=txn.next_seq,
        at=txn.now,
        queued=queued,
        sent=outcome.sent,
        status=outcome.status,
        page=parsed.page,
        items=published,
        duplicates=duplicates,
        unchanged=parsed.unchanged,
        doubtful=is_doubtful,
        tally=tally,
        skipped=parsed.skipped,
        to_filters=not is_doubtful and _fits_filters(txn, queued, parsed, known),
    )
    txn.append(done)
    if doubt and is_doubtful:
        txn.emit(events.PageDoubted, doubt)
    else:
        doubts.clear(txn, queued, healed=True)
    if doubt and is_early_empty:
        doubts.note_early_empty(txn, doubt)
    elif assessment.produced and not had_produced:
        doubts.doubt_early_empties(txn, callback)

    if queued.walk:
        move_walk(txn, queued, assessment, settings)
    return tally


def assess_page(
    tables: Tables,
    queued: QueuedRequest,
    parsed: Parsed,
    settings: Settings,
    redirect: Suspicion | None = None,
) -> Assessment:
    """Assess a callback's result, together with the route by which the page was reached."""
    if queued.spec.callback == NO_CALLBACK:
        return Assessment(True, redirect, parsed.items)  # Its session has done the work.
    assessment = assess(tables, queued, parsed, settings)
    return assessment._replace(suspicion=redirect) if redirect else assessment


def move_walk(
    txn: Transaction, queued: QueuedRequest, assessment: Assessment, settings: Settings
) -> None:
    """Tell an id walk whether the page was a hit. A maintenance notice must not lead it on."""
    suspicion = assessment.suspicion
    is_incomplete = suspicion and suspicion.kind is DoubtKind.INCOMPLETE
    if not assessment.produced or assessment.is_blank:
        id_walks.missed(txn, queued)
    elif suspicion and is_incomplete and not doubts.is_believed(txn, queued, suspicion):
        id_walks.doubted(txn, queued, settings)
    else:
        id_walks.hit(txn, queued, settings)


def _commit_items(
    txn: Transaction,
    queued: QueuedRequest,
    assessment: Assessment,
    settings: Settings,
    *,
    waits: bool,
    is_provisional: bool,
) -> tuple[int, int]:
    """Withhold or deliver a page's items. Returns how many were published, and how many found."""
    items: Sequence[PreparedItem] = provisional.supersede(txn, queued, assessment.items)
    blanks = assessment.blanks
    published, found = 0, assessment.count_found()
    if not items:
        return published, found

    source = delivery.source_of(queued, sole=len(assessment.items) == 1)
    for item in items:
        if waits:
            provisional.withhold(txn, item, source, blank=item.digest in blanks)
            continue
        if is_provisional:
            result = provisional.deliver(txn, schema.WITHHELD, item, source, settings)
        else:
            result = delivery.deliver(txn, item, source, settings)
        if result.is_published:
            published += 1
        elif result is Delivery.SAME_KEY and item.digest not in blanks:
            found -= 1  # As when every page of a listing gives its first page's rows.
    return published, found


def _commit_rest(
    txn: Transaction, queued: QueuedRequest, parsed: Parsed, settings: Settings
) -> int:
    """Commit a page's dropped items, links and walks. Returns how many links were duplicates."""
    for reason in parsed.dropped_items:
        txn.emit(events.ItemDropped, queued.id, reason)
    if not (parsed.links or parsed.walks):
        return parsed.duplicates

    # The seen-set learns of the page that a redirect led to only with PageDone, which comes later.
    own_page = b"" if parsed.again else final_fingerprint(queued)
    links = [link for link in parsed.links if link.fingerprint != own_page or link.spec.dont_filter]
    origin = admission.child_origin(queued, settings, public=parsed.public)
    duplicates = len(parsed.links) - len(links) + admission.admit(txn, links, origin)
    for plan in parsed.walks:
        id_walks.begin(txn, plan, origin, settings)
    return parsed.duplicates + duplicates


def _fits_filters(tables: Tables, queued: QueuedRequest, parsed: Parsed, known: SeenEntry) -> bool:
    """Whether the Bloom filters can answer all that the rules will ask about this done page."""
    state, spec = tables.state, queued.spec
    if not state.run_filter or parsed.page.body or final_fingerprint(queued):
        return False
    if spec.dont_filter or queued.walk or known.fetched:
        return False
    # An incremental job fetches all but its `once` pages again, so only those are done for good.
    is_first_visit = known.first_done_run in (0, state.run)
    if state.incremental and not (spec.once and is_first_visit):
        return False
    # A full filter takes no more, so its error rate holds however far the crawl goes.
    return all(shape.room for shape in tables.filters().values())


def ask_again(
    txn: Transaction, outcome: Outcome, parsed: Parsed, spec: RequestSpec, settings: Settings
) -> None:
    """Requeue a page whose callback yielded its own request. All else that it yielded stands."""
    queued = outcome.lease.queued
    if queued.callback_retries >= settings.retries:
        cause = f"the callback asked for its own page again, past retries = {settings.retries}"
        fault = PermanentFailure(cause, page=parsed.page)
        endings.fail(txn, queued, fault, settings, outcome.sent, outcome.status)
        return

    source = delivery.source_of(queued, sole=False)
    for item in parsed.items:
        delivery.deliver(txn, item, source, settings)
    _commit_rest(txn, queued, parsed, settings)
    spec = admission.store_large_values(txn, spec)
    then = replace(
        queued.without_redirects(),
        spec=spec,
        due=txn.now,
        callback_retries=queued.callback_retries + 1,
        previous=txn.next_seq,
    )
    cause = "the callback asked again"
    txn.emit(events.RequestRetried, queued, outcome.sent, outcome.status, then, cause)
