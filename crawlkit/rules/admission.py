"""Which links enter the frontier, and which items are new."""

from collections.abc import Iterable

from msgspec.structs import replace

from crawlkit.model import schema
from crawlkit.model.events import (
    ItemDropped,
    ItemEmitted,
    LinkDropped,
    RequestIssued,
    SeedRepeated,
)
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import RequestSpec
from crawlkit.model.results import CandidateRequest, DropReason, PreparedItem
from crawlkit.model.rows import RequestStatus, SeenEntry
from crawlkit.model.settings import Settings
from crawlkit.rules import scope
from crawlkit.rules.apply import seed_counts
from crawlkit.rules.transaction import Transaction

MAX_FAILED_RUNS = 3
UNCHANGED, SAME_KEY, SAME_CONTENT = "unchanged", "duplicate key", "duplicate content"
_LOGGED_URL_LENGTH = 2048


def child_origin(parent: QueuedRequest, settings: Settings, *, public: bool) -> QueuedRequest:
    """The pattern for the tasks that a page's links become."""
    return QueuedRequest(
        0,
        parent.spec,
        b"",
        parent.as_of,
        parent=parent.id,
        depth=parent.child_depth,
        public=parent.public or public,
        lifo=settings.order == "lifo",
    )


def root_origin(
    run: int, settings: Settings, *, start: bool, public: bool = False
) -> QueuedRequest:
    """The pattern for requests that come from no page."""
    return QueuedRequest(
        0, RequestSpec(""), b"", run, start=start, public=public, lifo=settings.order == "lifo"
    )


def admit(txn: Transaction, links: Iterable[CandidateRequest], origin: QueuedRequest) -> int:
    """Returns how many were duplicates."""
    duplicates = 0
    for link in links:
        known = txn.seen_entry(link.fingerprint)
        drop_reason = None
        if not link.spec.dont_filter and txn.is_duplicate(known):
            duplicates += 1
        elif drop_reason := link.drop_reason or _done_before(txn, link.spec, known):
            if known.status is RequestStatus.FILTERED and known.run == txn.state.run:
                duplicates += 1
            else:
                drop_link(txn, link, origin, drop_reason)
        elif origin.start and link.spec.dont_filter and _seeded_before(txn, link.fingerprint):
            txn.emit(SeedRepeated, link.fingerprint)
        else:
            issue(txn, link, origin)
        if drop_reason is None or drop_reason.reason in scope.FINAL_REASONS:
            txn.settled.append(link.fingerprint)
    return duplicates


def issue(txn: Transaction, link: CandidateRequest, origin: QueuedRequest) -> None:
    seq, at = txn.stamp()
    queued = replace(origin, id=seq, previous=seq, spec=link.spec, fingerprint=link.fingerprint)
    txn.append(RequestIssued(seq, at, queued))


def drop_link(
    txn: Transaction, link: CandidateRequest, origin: QueuedRequest, drop_reason: DropReason
) -> None:
    url = link.spec.url[:_LOGGED_URL_LENGTH]
    txn.emit(LinkDropped, url, link.fingerprint, origin.parent, *drop_reason, origin.start)


def _done_before(txn: Transaction, spec: RequestSpec, known: SeenEntry) -> DropReason | None:
    if not (spec.once and txn.state.incremental):
        return None
    if 0 < known.first_done_run < txn.state.run:
        return DropReason(scope.SEEN, f"first done in run {known.first_done_run}")
    if known.failed_runs >= MAX_FAILED_RUNS:
        return DropReason(scope.AWAITS_RETRY, f"it has failed in {known.failed_runs} runs")
    return None


def _seeded_before(txn: Transaction, fingerprint: bytes) -> bool:
    seed = seed_counts(txn, fingerprint)
    return seed.times_read < seed.issued


def deliver(txn: Transaction, item: PreparedItem, request: int) -> bool:
    """Emit the item unless it is a repeat. Returns whether it was emitted."""
    state = txn.state
    latest = txn.get(schema.ITEMS, item.key or item.digest)
    earlier = latest is not None and state.incremental and latest.run < state.run
    if latest and item.key and latest.run == state.run:
        txn.emit(ItemDropped, request, SAME_KEY)
    elif latest and earlier and latest.digest == item.digest:
        txn.emit(ItemDropped, request, UNCHANGED, item.key, item.digest)
    elif item.content and _content_is_taken(txn, item):
        txn.emit(ItemDropped, request, SAME_CONTENT)
    else:
        txn.emit(ItemEmitted, item.data, request, item.key, item.digest, item.content, earlier)
        return True
    return False


def _content_is_taken(txn: Transaction, item: PreparedItem) -> bool:
    owner = txn.get(schema.CONTENT, item.content)
    if owner is None or not (txn.state.incremental or owner.run == txn.state.run):
        return False
    return not item.key or owner.digest != item.key
