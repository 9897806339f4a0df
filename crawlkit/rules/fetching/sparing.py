"""Spares an incremental job the pages that a version says are unchanged, and notices lies.

For a request with no version, the page's ETag and Last-Modified serve as one. Whenever a page is
fetched in full although its version is as it was, its items and links show whether the version is
true. rules/audit/rechecks.py chooses the pages for which that is done on purpose.
"""

from msgspec.structs import replace

from crawlkit.model import schema
from crawlkit.model.events import PageSpared, ResultRecorded, SparingChanged
from crawlkit.model.page_results import PageRecord, PageResult, ResultKind
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.results import Parsed
from crawlkit.model.rows import RequestStatus, SeenEntry
from crawlkit.model.values import digest_packed, short_hash
from crawlkit.rules.audit.rechecks import Rechecks
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction
from crawlkit.web.urls import split_url

_VALIDATORS = (b"etag", b"last-modified")


def must_fetch_in_full(tables: Tables, queued: QueuedRequest) -> bool:
    """Whether neither a version nor a validator may stand in for the request's page."""
    return queued.in_full or tables.state.full or tables.host(_host_of(queued)).lied_in_run > 0


def spare(txn: Transaction, queued: QueuedRequest, known: SeenEntry) -> bool:
    """Give a request the result that it last had, if its version allows. Returns whether it did."""
    state, spec = txn.state, queued.spec
    # The start requests are read again after a restart, and only a fingerprint tells the repeats.
    may_repeat = spec.dont_filter and queued.start
    if not state.incremental or may_repeat or must_fetch_in_full(txn, queued):
        return False
    old = txn.get(schema.PAGES, queued.page_id)
    if old is None or old.version_hash != _version_hash(txn, queued, digest_packed(spec.version)):
        return False
    is_published = known.status is RequestStatus.DONE and known.first_done_run
    was_dropped_by_callback = known.status is RequestStatus.DROPPED and old.run == known.run
    if not (is_published or was_dropped_by_callback):
        return False
    page = replace(old, run=state.run, request=queued.id, parent=queued.parent_page, spared=True)
    result = PageResult(
        queued.fingerprint,
        page,
        kind=ResultKind.SPARED,
        counter="spared",
        old_signatures=old.signatures,
        pairs=((old.emitted, old.emitted),) if old.emitted else (),
        start=queued.start,
        variant=queued.page_id[len(queued.fingerprint) :],
        host=_host_of(queued),
    )
    txn.emit(PageSpared, queued)
    txn.emit(ResultRecorded, result)
    return True


def describe(
    tables: Tables,
    queued: QueuedRequest,
    parsed: Parsed | None,
    result: PageResult,
    old: PageRecord | None,
    known: SeenEntry,
) -> None:
    """Add to a fetched page's result what later runs need to spare it, and whether it has lied."""
    page, spec = result.record, queued.spec
    version = spec.version if spec.dont_filter else known.version or spec.version
    page.fetched_run, page.has_version = page.run, bool(version)
    # A carried request's version may be older than the page that it gets.
    if version and not result.was_carried:
        page.version_hash = _version_hash(tables, queued, digest_packed(version))
    if parsed:
        page.content = short_hash([parsed.links_hash, *(item.digest for item in parsed.items)])
        validators = sorted(pair for pair in parsed.page.headers if pair[0] in _VALIDATORS)
        if validators and not version:
            page.version_hash = _version_hash(tables, queued, validators)

    if parsed and parsed.unchanged:
        page.fetched_run, result.host = old.fetched_run if old else 0, _host_of(queued)
        return
    has_same_version = (
        old and old.version_hash == page.version_hash != 0 and result.kind is not ResultKind.FAILED
    )
    # A server that ignores conditional requests has told no lie by keeping its ETag.
    if old and has_same_version and (version or must_fetch_in_full(tables, queued)):
        result.has_lied, result.host = page.content != old.content, _host_of(queued)


def note_lying_hosts(txn: Transaction, rechecks: Rechecks) -> set[str]:
    """Stop or resume sparing each checked host's pages. Returns those that lied in this run."""
    run, lying = txn.state.run, set()
    for host in rechecks.checked:
        lied_in_run = txn.host(host).lied_in_run
        if rechecks.lies(host) or lied_in_run == run:
            lying.add(host)
        if (host in lying) != bool(lied_in_run):
            txn.emit(SparingChanged, host, allowed=host not in lying)
    return lying


def _version_hash(tables: Tables, queued: QueuedRequest, value: object) -> int:
    return short_hash([value, queued.spec.callback, tables.state.invocation.page_edition])


def _host_of(queued: QueuedRequest) -> str:
    return split_url(queued.spec.url).host
