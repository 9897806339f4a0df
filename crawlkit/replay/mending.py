"""`replay --commit`: the rule that writes changes to the job's log.

Each page's change is whole within one commit. After a kill some pages are mended and the rest are
as they were, and the same command finds what is left.
"""

from collections.abc import Sequence

import attrs
from msgspec import msgpack
from msgspec.structs import replace

from crawlkit.core import admission, events, scope, tables
from crawlkit.core.apply import failure_key
from crawlkit.core.errors import CrawlkitError
from crawlkit.core.ledger import Ledger
from crawlkit.core.outcomes import Link
from crawlkit.core.records import Delivered, Fate
from crawlkit.core.settings import Settings
from crawlkit.core.urls import split_url
from crawlkit.replay.archive import Copy
from crawlkit.replay.changes import Change

_PAUSED_BY = "replay --commit"


@attrs.frozen
class Mend:
    change: Change
    # Those that no later run would come upon, since it will not fetch their page again.
    links: Sequence[Link]

    @property
    def events(self) -> int:
        change = self.change
        return len(change.removed) + len(change.added) + len(self.links) + change.copy.failed


def is_still_failed(copy: Copy, ledger: Ledger) -> bool:
    """If not, it is being fetched again, and will bring its items itself."""
    failure = ledger.get(tables.FAILED, failure_key(copy.task))
    return failure is not None and failure.task.id == copy.task.id


def mend(ledger: Ledger, mends: Sequence[Mend], settings: Settings, head: int) -> tuple[int, int]:
    """Returns the log's new head, and how many requests were queued."""
    if ledger.state.seq != head:
        raise CrawlkitError("A crawl is writing this job. Let it stop, and commit again.")
    pending = ledger.state.pending
    if not ledger.state.idle:
        ledger.emit(events.Replayed(*ledger.stamp()))
    rows: dict[str, dict[bytes, Delivered | None]] = {}
    for one in mends:
        _mend_items(ledger, one.change)
        _queue(ledger, one, settings)
        if one.change.copy.failed:
            _finish(ledger, one.change)
        for table, changed in one.change.rows.items():
            rows.setdefault(table, {}).update(changed)
    for table, changed in rows.items():
        if pairs := [(key, row and tables.ITEMS.encode(row)) for key, row in changed.items()]:
            seq, at = ledger.stamp()
            ledger.emit(events.RowsSet(seq + len(pairs) - 1, at, table, msgpack.encode(pairs)))
    state = ledger.state
    # An incremental job carries them into its next run. Any other would forget them.
    if state.pending > pending and state.finished and not state.incremental:
        ledger.emit(events.RunReopened(*ledger.stamp()))
        ledger.emit(events.RunPaused(*ledger.stamp(), _PAUSED_BY))
    return state.seq, state.pending - pending


def _mend_items(ledger: Ledger, change: Change) -> None:
    for old in change.removed:
        same = (*ledger.stamp(), old.data, old.request, old.key, old.digest, old.content)
        ledger.emit(events.ItemRetracted(*same, old.seq, old.update))
    request = change.copy.task.id
    for (data, key, digest, content), update in change.added:
        ledger.emit(
            events.ItemEmitted(*ledger.stamp(), data, request, key, digest, content, update)
        )


def _queue(ledger: Ledger, one: Mend, settings: Settings) -> None:
    parent = one.change.copy.task
    for link in one.links:
        known = ledger.known(link.fingerprint)
        if known.fate is Fate.PENDING and ledger.taken(known):
            continue
        url = split_url(link.ask.url)
        if scope.screen(link.ask, url, parent.child_depth, settings, ledger.now):
            continue
        # The page's address is not stored, so it counts as public towards every other host.
        pattern = admission.child_of(parent, settings, public=url.host != parent.url.host)
        admission.admit(ledger, [link], pattern)


def _finish(ledger: Ledger, change: Change) -> None:
    copy = change.copy
    task = replace(copy.task, previous=ledger.known(copy.task.fingerprint).last)
    page, items = copy.page, len(change.added)
    ledger.emit(events.PageDone(*ledger.stamp(), task, 0.0, page.status, page, items, 0))
