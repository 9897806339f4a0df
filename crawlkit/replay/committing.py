"""`replay --commit`: the rule that writes changes to the job's log.

Each page's change is whole within one commit. After a kill some pages are mended and the rest are
as they were, and the same command finds what is left.
"""

from collections.abc import Sequence

import attrs
from msgspec import msgpack
from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.results import CandidateRequest
from crawlkit.model.rows import ItemVersion, RequestStatus
from crawlkit.model.settings import Settings
from crawlkit.replay.archive import Copy
from crawlkit.replay.changes import Change
from crawlkit.rules import admission, scope
from crawlkit.rules.apply import failure_key
from crawlkit.rules.transaction import Transaction
from crawlkit.web.urls import split_url

_PAUSED_BY = "replay --commit"


@attrs.frozen
class Mend:
    change: Change
    # Those that no later run would come upon, since it will not fetch their page again.
    links: Sequence[CandidateRequest]

    @property
    def events(self) -> int:
        change = self.change
        return len(change.removed) + len(change.added) + len(self.links) + change.copy.failed


def is_still_failed(copy: Copy, txn: Transaction) -> bool:
    """If not, it is being fetched again, and will bring its items itself."""
    failure = txn.get(schema.FAILED, failure_key(copy.queued))
    return failure is not None and failure.queued.id == copy.queued.id


def mend(txn: Transaction, mends: Sequence[Mend], settings: Settings, head: int) -> tuple[int, int]:
    """Returns the log's new head, and how many requests were queued."""
    if txn.state.seq != head:
        raise CrawlkitError("A crawl is writing this job. Let it stop, and commit again.")
    pending = txn.state.pending
    if not txn.state.in_maintenance:
        txn.emit(events.Replayed)
    rows: dict[str, dict[bytes, ItemVersion | None]] = {}
    for one in mends:
        _mend_items(txn, one.change)
        _queue(txn, one, settings)
        if one.change.copy.failed:
            _finish(txn, one.change)
        for table, changed in one.change.rows.items():
            rows.setdefault(table, {}).update(changed)
    for table, changed in rows.items():
        if pairs := [(key, row and schema.ITEMS.encode(row)) for key, row in changed.items()]:
            seq, at = txn.stamp()
            txn.append(events.RowsSet(seq + len(pairs) - 1, at, table, msgpack.encode(pairs)))
    state = txn.state
    # An incremental job carries them into its next run. Any other would forget them.
    if state.pending > pending and state.finished and not state.incremental:
        txn.emit(events.RunReopened)
        txn.emit(events.RunPaused, _PAUSED_BY)
    return state.seq, state.pending - pending


def _mend_items(txn: Transaction, change: Change) -> None:
    for old in change.removed:
        same = (*txn.stamp(), old.data, old.request, old.key, old.digest, old.content)
        txn.append(events.ItemRetracted(*same, old.seq, old.update))
    request = change.copy.queued.id
    for item, update in change.added:
        txn.emit(
            events.ItemEmitted, item.data, request, item.key, item.digest, item.content, update
        )


def _queue(txn: Transaction, one: Mend, settings: Settings) -> None:
    parent = one.change.copy.queued
    for link in one.links:
        known = txn.seen_entry(link.fingerprint)
        if known.status is RequestStatus.PENDING and txn.is_duplicate(known):
            continue
        url = split_url(link.spec.url)
        if scope.check_scope(link.spec, url, parent.child_depth, settings, txn.now):
            continue
        # The page's address is not stored, so it counts as public towards every other host.
        pattern = admission.child_origin(parent, settings, public=url.host != parent.url.host)
        admission.admit(txn, [link], pattern)


def _finish(txn: Transaction, change: Change) -> None:
    copy = change.copy
    queued = replace(copy.queued, previous=txn.seen_entry(copy.queued.fingerprint).last)
    page, items = copy.page, len(change.added)
    txn.emit(events.PageDone, queued, 0.0, page.status, page, items, 0)
