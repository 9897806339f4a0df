"""Decides which of the spider's requests enter the frontier."""

from collections.abc import Iterable
from typing import Self

import attrs
from msgspec.structs import replace

from crawlkit.model import large_values, schema
from crawlkit.model.events import (
    LinkDropped,
    RequestIssued,
    SeedRepeated,
    ValueStored,
    VersionNoted,
)
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import RequestSpec
from crawlkit.model.results import CandidateRequest, DropReason
from crawlkit.model.rows import RequestStatus, SeenEntry
from crawlkit.model.settings import Settings
from crawlkit.rules.fetching import scope, sparing
from crawlkit.rules.transaction import Transaction

# A request that has failed in this many runs is no longer carried, and waits for `retry`.
MAX_FAILED_RUNS = 3
_LOGGED_URL_LENGTH = 2048


@attrs.frozen(kw_only=True)
class Origin:
    """Where new requests come from. The fields are those of QueuedRequest."""

    as_of: int
    parent: int = 0
    parent_page: bytes = b""
    depth: int = 0
    start: bool = False
    public: bool = False
    lifo: bool = False
    walk: bytes = b""

    @classmethod
    def of(cls, queued: QueuedRequest) -> Self:
        return cls(**{field.name: getattr(queued, field.name) for field in attrs.fields(cls)})

    def request(self, seq: int, spec: RequestSpec, fingerprint: bytes) -> QueuedRequest:
        """A request from this origin, as the event `seq` queues it."""
        return QueuedRequest(
            id=seq,
            previous=seq,
            spec=spec,
            fingerprint=fingerprint,
            as_of=self.as_of,
            parent=self.parent,
            parent_page=self.parent_page,
            depth=self.depth,
            start=self.start,
            public=self.public,
            lifo=self.lifo,
            walk=self.walk,
        )


def child_origin(parent: QueuedRequest, settings: Settings, *, public: bool) -> Origin:
    """The origin of a page's links. `public` says that the page came from a public address."""
    return Origin(
        as_of=parent.as_of,
        parent=parent.id,
        parent_page=parent.fingerprint,
        depth=parent.child_depth,
        public=parent.public or public,
        lifo=settings.order == "lifo",
    )


def root_origin(run: int, settings: Settings, *, start: bool, public: bool = False) -> Origin:
    """The origin of requests that come from no page: start requests, and a plugin actor's."""
    return Origin(as_of=run, start=start, public=public, lifo=settings.order == "lifo")


def admit(txn: Transaction, links: Iterable[CandidateRequest], origin: Origin) -> int:
    """Queue or drop each link, unless it is a duplicate. Returns how many were duplicates."""
    duplicates = 0
    for link in links:
        spec, known = link.spec, txn.seen_entry(link.fingerprint)
        if not spec.dont_filter and txn.is_duplicate(known):
            duplicates += 1
            txn.settled.append(link.fingerprint)
            if spec.version and not known.version and txn.is_pending(known):
                # A link can reach a page before the sitemap that gives its date.
                txn.emit(VersionNoted, link.fingerprint, spec.version)
            continue

        drop_reason = link.drop_reason or _reason_to_skip(txn, spec, known)
        if drop_reason is None:
            _issue(txn, link, origin, known)
        elif known.status is RequestStatus.FILTERED and known.run == txn.state.run:
            duplicates += 1  # The drop has been logged already.
        elif drop_reason.reason == scope.NOFOLLOW and known.first_done_run and not txn.is_edited():
            # A drop would remove its item, though the page that leads to it may only have failed.
            duplicates += 1
        else:
            drop_link(txn, link, origin, drop_reason)
        if drop_reason is None or drop_reason.reason in scope.FINAL_REASONS:
            txn.settled.append(link.fingerprint)
    return duplicates


def _reason_to_skip(txn: Transaction, spec: RequestSpec, known: SeenEntry) -> DropReason | None:
    """Why an incremental job leaves out a `once` request, if it does."""
    if not (spec.once and txn.state.incremental):
        return None
    is_fetched_again = txn.state.full and spec.method == "GET"
    if 0 < known.first_done_run < txn.state.run and not is_fetched_again:
        return DropReason(scope.SEEN, f"first done in run {known.first_done_run}")
    if known.failed_runs >= MAX_FAILED_RUNS:
        return DropReason(scope.AWAITS_RETRY, f"it has failed in {known.failed_runs} runs")
    return None


def _issue(txn: Transaction, link: CandidateRequest, origin: Origin, known: SeenEntry) -> None:
    """Queue the link, unless it is spared, or is an unfiltered start request that the run has.

    After a restart `start_requests` is read from its beginning, and no fingerprint keeps such a
    request from being queued twice. So they are counted.
    """
    if origin.start and link.spec.dont_filter:
        seed = txn.seed_counts(link.fingerprint)
        if seed.times_read < seed.issued:
            txn.emit(SeedRepeated, link.fingerprint)
            return
    queued = new_request(txn, link, origin)
    if known.run and txn.state.incremental:
        queued = _after_bad_night(txn, queued, known)
    if not (link.spec.version and sparing.spare(txn, queued, known)):
        txn.emit(RequestIssued, queued)


def _after_bad_night(txn: Transaction, queued: QueuedRequest, known: SeenEntry) -> QueuedRequest:
    """Adjust a request whose page last failed, was doubtful, or was done in a run that was held.

    That page's version or Last-Modified could keep the real one away for good. A list page must
    also still lead to what lay behind it, so `seen()` answers as of its own run.
    """
    state = txn.state
    failure = txn.get(schema.FAILED, queued.failure_key) if known.failed_runs else None
    if failure:
        queued = replace(queued, as_of=min(queued.as_of, failure.queued.as_of))
    doubt = None if known.first_done_run else txn.get(schema.DOUBTS, queued.page_id)
    if doubt and not doubt.believed:
        return replace(queued, in_full=True, as_of=min(queued.as_of, doubt.queued.as_of))
    if 0 < state.baseline_end < known.done < state.first_seq:
        return replace(queued, in_full=True)
    return queued


def new_request(txn: Transaction, link: CandidateRequest, origin: Origin) -> QueuedRequest:
    """The link as a queued request. Its RequestIssued must be the next event."""
    spec = store_large_values(txn, link.spec)
    return origin.request(txn.next_seq, spec, link.fingerprint)


def drop_link(
    txn: Transaction, link: CandidateRequest, origin: Origin, drop_reason: DropReason
) -> None:
    """Log that a link was not queued, and why."""
    txn.emit(
        LinkDropped,
        url=link.spec.url[:_LOGGED_URL_LENGTH],
        fingerprint=link.fingerprint,
        parent=origin.parent,
        reason=drop_reason.reason,
        detail=drop_reason.detail,
        start=origin.start,
    )


def store_large_values(txn: Transaction, spec: RequestSpec) -> RequestSpec:
    """The spec with a reference in place of each large value, which is logged once a run."""
    is_short = len(spec.meta) + len(spec.cb_kwargs) <= large_values.MAX_INLINE_SIZE
    if is_short and not (spec.large_meta or spec.large_cb_kwargs):
        return spec
    values = [_reference_if_large(txn, packed) for packed in large_values.packed_values(spec)]
    return large_values.with_packed_values(spec, values)


def _reference_if_large(txn: Transaction, packed: bytes) -> bytes:
    if len(packed) <= large_values.MAX_INLINE_SIZE:
        return packed
    seq = txn.get(schema.LARGE_VALUES, large_values.identity(packed))
    if seq is None:
        seq = txn.next_seq
        txn.emit(ValueStored, packed)
    return large_values.reference(packed, seq)
