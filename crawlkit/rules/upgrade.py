"""Gives a job of format 1 what format 2 learns as it crawls: a baseline, and its items' history.

Format 1 had no verdicts, so every finished run counts as accepted. The old log is played into
scratch tables, with the facts that its events lack worked out from their neighbours. The rows that
result are then copied into the job.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.history import PageRoute
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import NO_CALLBACK
from crawlkit.model.rows import PreparedItem, Run
from crawlkit.model.schema import Rows, Table, number_key
from crawlkit.model.verdicts import PageTally, Quality, Verdict
from crawlkit.rules import history, profiles
from crawlkit.rules.apply import apply
from crawlkit.rules.fetching import scope
from crawlkit.rules.items.delivery import SAME_CONTENT, UNCHANGED
from crawlkit.rules.items.prepare import split_fields
from crawlkit.rules.pages.assessment import count_filled
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Rule, Transaction

# Scratch tables.
_FINGERPRINTS = Table(0, "fingerprints", bytes)  # By request id.
_VERSIONS = Table(0, "versions", PreparedItem)  # Each item without its data, by identity.
_PRODUCTIVE_STARTS = Table(0, "productive starts", int)  # The first such run, by fingerprint.

_COPIED: tuple[Table[Any], ...] = (schema.PROFILES, schema.KEYS, schema.CHANGES, schema.ROUTES)


class Upgrade:
    """Give `note` the whole log in order, less retracted items, and then commit `rules`."""

    def __init__(self, scratch: Rows) -> None:
        self._tables = Tables(scratch)
        # A page's items and links come just before its PageDone. These are the latest page's.
        self._request = 0
        self._items: list[PreparedItem] = []
        self._has_other_results = False

    def note(self, event: events.Event) -> None:
        """Take in the log's next event."""
        tables = self._tables
        match event:
            case events.RunStarted() | events.SpiderStarted():
                apply(tables, event)
            case events.RunFinished():
                self._accept(event)
            case events.RequestIssued(queued=queued):
                tables.put(_FINGERPRINTS, number_key(queued.id), queued.fingerprint)
                self._note_other_result(queued.parent)
            case events.LinkDropped() if event.reason != scope.UNFETCHABLE:
                self._note_other_result(event.parent)
                if event.reason in (scope.SEEN, scope.TOO_OLD):
                    tables.state.profile.complete = False
            case events.ItemEmitted():
                self._note_item(event)
            case events.ItemDropped():
                self._note_dropped_item(event)
            case events.PageDone():
                # Compaction may have dropped its items, but it has kept their number.
                has_results = event.duplicates or (event.items and not self._items)
                self._note_page(event.queued, has_results=bool(has_results))
            case events.PageMissing():
                self._note_page(event.queued, has_results=False)

    def _turn_to(self, request: int) -> None:
        if request != self._request:
            self._request, self._items, self._has_other_results = request, [], False

    def _note_other_result(self, request: int) -> None:
        self._turn_to(request)
        self._has_other_results = True

    def _fingerprint_of(self, request: int) -> bytes:
        """It is b"" for a request that compaction has forgotten."""
        return self._tables.get(_FINGERPRINTS, number_key(request)) or b""

    def _note_item(self, event: events.ItemEmitted) -> None:
        filled, empty = split_fields(event.item)
        item = PreparedItem(b"", event.key, event.digest, event.content, filled, empty)
        self._tables.put(_VERSIONS, event.key or event.digest, item)
        self._turn_to(event.request)
        self._items.append(item)
        if event.key:
            page = self._fingerprint_of(event.request)
            history.note_emitted(self._tables, replace(event, page=page))

    def _note_dropped_item(self, event: events.ItemDropped) -> None:
        self._note_other_result(event.request)
        if event.reason != UNCHANGED:
            return
        if item := self._tables.get(_VERSIONS, event.key or event.digest):
            self._items.append(item)
        if event.key:
            history.note_found(self._tables, event.key, self._fingerprint_of(event.request))

    def _note_page(self, queued: QueuedRequest, *, has_results: bool) -> None:
        tables, run = self._tables, self._tables.state.run
        self._turn_to(queued.id)
        items = self._items
        produced = has_results or self._has_other_results or any(item.filled for item in items)
        is_walk_miss = bool(queued.walk) and not produced
        tally = PageTally(
            produced=produced,
            compared=not (is_walk_miss or queued.spec.callback == NO_CALLBACK),
            quality=Quality.NORMAL if produced else Quality.DOUBTFUL,
            items=len(items),
            filled=count_filled(items),
            found=len(items),
        )
        profiles.add_page(tables, queued, tally, 1)
        self._turn_to(0)

        key = queued.fingerprint
        if produced and queued.start and tables.get(_PRODUCTIVE_STARTS, key) is None:
            tables.put(_PRODUCTIVE_STARTS, key, run)
        if produced and tables.state.invocation.item_key:
            parent = self._fingerprint_of(queued.parent)
            route = PageRoute(parent, run, queued.spec.callback, queued.spec.once)
            tables.put(schema.ROUTES, key, route)

    def _accept(self, finished: events.RunFinished) -> None:
        """Accept a finished run. Its counters know more than a compacted log's events do."""
        state, counts = self._tables.state, finished.counts
        found = ("items", f"item dropped:{UNCHANGED}", f"item dropped:{SAME_CONTENT}")
        state.profile.found = sum(counts.get(name, 0) for name in found)
        state.profile.complete = not counts.get("excused")

        seq, at, changes = finished.seq, finished.at, state.changes
        apply(self._tables, events.RunJudged(seq, at, Verdict(accepted=True)))
        accepted = events.RunAccepted(seq, at, state.run, changes.added, changes.changed, 0)
        apply(self._tables, accepted)

    def rules(self) -> Iterator[Rule]:
        """The commits that upgrade the job. After a kill, all of them can be made again."""
        tables = self._tables
        tables.flush()
        yield lambda txn: txn.emit(events.UpgradeStarted)
        for table in _COPIED:
            for rows in self._batches(table):
                yield partial(Transaction.set_rows, table=table, rows=rows)
        for runs in self._batches(schema.RUNS):
            yield partial(_add_verdicts, runs=runs)
        for starts in self._batches(_PRODUCTIVE_STARTS):
            yield partial(_mark_productive, starts=starts)
        state = tables.state
        yield lambda txn: txn.emit(
            events.JobUpgraded,
            baseline=state.baseline,
            profile=state.profile,
            accepted_run=state.accepted_run,
            accepted_seq=state.accepted_seq,
            accepted_at=state.accepted_at,
            changes=state.changes,
        )

    def _batches(self, table: Table[Any]) -> Iterator[dict[bytes, Any]]:
        start = b""
        while True:
            rows, start = self._tables.batch(table, start)
            yield dict(rows)
            if not start:
                return


def _add_verdicts(txn: Transaction, runs: dict[bytes, Run]) -> None:
    """Add to the job's rows in RUNS what the scratch rows know."""
    rows = {}
    for key, judged in runs.items():
        if run := txn.get(schema.RUNS, key):
            rows[key] = replace(
                run,
                verdict=judged.verdict,
                accepted_at=judged.accepted_at,
                changes=judged.changes,
                baseline_run=judged.baseline_run,
            )
    txn.set_rows(schema.RUNS, rows)


def _mark_productive(txn: Transaction, starts: dict[bytes, int]) -> None:
    """Record which start pages have produced something, unless the job has forgotten them."""
    rows = {}
    for fingerprint, run in starts.items():
        if known := txn.get(schema.SEEN, fingerprint):
            rows[fingerprint] = replace(known, productive_since=run)
    txn.set_rows(schema.SEEN, rows)
