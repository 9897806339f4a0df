"""Works out today's tables from a log of format 1 or 2. All that is known of those is here.

The old events are applied by today's rules, with the facts that they lack worked out from their
neighbours. A compacted log's snapshot supplies the tables whose rows have kept their form. Items
and their history come from the events, which compaction keeps.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

import msgspec
from msgspec import msgpack
from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.events import Event, retired
from crawlkit.model.page_results import PageResult, ResultKind
from crawlkit.model.results import Parsed
from crawlkit.model.rows import FORMAT, JobState, PreparedItem, SeenEntry
from crawlkit.model.schema import Rows, Table, number_key
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import Baseline, Doubt, Suspicion, Verdict
from crawlkit.rules.apply import apply
from crawlkit.rules.audit import doubts
from crawlkit.rules.audit.baselines import next_baseline
from crawlkit.rules.audit.collapse import Collapses
from crawlkit.rules.audit.totals import RunTotals
from crawlkit.rules.fetching import scope
from crawlkit.rules.items.delivery import SAME_CONTENT, UNCHANGED
from crawlkit.rules.items.prepare import split_fields
from crawlkit.rules.pages.assessment import Assessment, assess, count_filled
from crawlkit.rules.pages.finish import counter_of, new_result
from crawlkit.rules.tables import NEXT_BASELINE
from crawlkit.rules.transaction import Rule, Transaction

# Scratch tables.
_FINGERPRINTS = Table(0, "fingerprints", bytes)  # By request id.
_VERSIONS = Table(0, "versions", PreparedItem)  # The latest item, by identity.
_WITHHELD = Table(0, "withheld", retired.OldWithheldItem)  # By slot, so a page's are together.

# The tables whose old rows can be read as they are.
_UNCHANGED = frozenset(
    table.name
    for table in (
        *(schema.FRONTIER, schema.FAILED, schema.HOSTS, schema.WAITING_HOSTS, schema.ROBOTS),
        *(schema.COOKIES, schema.RETRACTED, schema.LANDINGS, schema.SEEDS, schema.WALKS),
        *(schema.RUN_FILTER, schema.CROSS_RUN_FILTER),
    )
)
# The fields that begin these rows in every format.
_STATE_FIELDS = JobState.__struct_fields__[: JobState.__struct_fields__.index("full")]
_SEEN_FIELDS = SeenEntry.__struct_fields__.index("version")
_ENDINGS = (events.PageDone, events.PageMissing, events.RequestDropped, events.RequestFailed)


class Conversion:
    """Give `note` the whole log in order. `txn` then has the tables, and `rules` installs them."""

    def __init__(self, scratch: Rows) -> None:
        self.txn = Transaction(scratch)
        self._items_after = 0
        self._has_reached_new_format = False
        # A page's items and links come just before its ending. These are the latest page's.
        self._request = 0
        self._items: list[PreparedItem] = []
        self._published: list[int] = []
        self._has_other_results = False

    def note(self, event: Event) -> None:
        """Take in the log's next event."""
        if isinstance(event, events.Compacted) and event.snapshot:
            self._has_reached_new_format = True  # As in a migration that was killed.
        if not self._has_reached_new_format:
            self._convert(event)
        self.txn.state.seq = event.seq
        self.txn.touched.clear()

    def _convert(self, event: Event) -> None:
        txn = self.txn
        match event:
            case events.RunStarted():
                apply(txn, replace(event, format=FORMAT))
                txn.rows.clear(_WITHHELD.name)
            case events.RunAccepted():
                apply(txn, replace(event, baseline=self._baseline()))
            case events.RunFinished():
                self._finish_run(event)
            case events.Compacted():
                self._begin_snapshot(event)
            case events.RowsSet():
                for key, row in msgpack.decode(event.rows):
                    if row is not None:
                        self._take_row(event.table, key, row)
            case events.ItemEmitted():
                self._note_item(event)
            case retired.ItemWithheld(provisional=withheld):
                txn.put(_WITHHELD, event.slot, withheld)
                self._turn_to(withheld.source[0])
                self._items.append(withheld.item)
            case retired.ProvisionalItemSet():
                txn.rows.delete(_WITHHELD.name, event.slot)
            case retired.PageDoubted():
                self._set_doubt(event, event.doubt.queued.page_id, _doubt_from(event.doubt))
            case retired.DoubtCleared():
                self._set_doubt(event, event.page_id, None)
            case retired.DoubtConfirmed():
                if doubt := txn.get(schema.DOUBTS, event.page_id):
                    confirmed = doubts.after_acceptance(doubt, txn.state.run)
                    self._set_doubt(event, event.page_id, confirmed)
            case _ if isinstance(event, _ENDINGS):
                self._end_request(event)
            case _:
                self._note_other_result(event)
                apply(txn, event)

    # Pages and items

    def _turn_to(self, request: int) -> None:
        if request != self._request:
            self._request, self._has_other_results = request, False
            self._items, self._published = [], []

    def _note_other_result(self, event: Event) -> None:
        """Note what shows that a page produced something, besides the items that it published."""
        match event:
            case events.RequestIssued(queued=queued):
                self.txn.put(_FINGERPRINTS, number_key(queued.id), queued.fingerprint)
                self._turn_to(queued.parent)
            case events.LinkDropped() if event.reason != scope.UNFETCHABLE:
                self._turn_to(event.parent)
            case events.ItemDropped():
                self._turn_to(event.request)
                identity = event.key or event.digest
                if event.reason == UNCHANGED and identity:
                    self._items += filter(None, [self.txn.get(_VERSIONS, identity)])
            case _:
                return
        self._has_other_results = True

    def _note_item(self, event: events.ItemEmitted) -> None:
        txn, identity = self.txn, event.key or event.digest
        if not event.first_seen:  # Format 1 recorded neither an item's times nor its page.
            old = txn.get(schema.ITEMS, identity)
            first_seen = old.first_seen if old else event.at
            is_same = old is not None and old.digest == event.digest
            changed_at = (old.changed_at or first_seen) if old and is_same else event.at
            page = txn.get(_FINGERPRINTS, number_key(event.request)) if event.key else None
            event = replace(event, first_seen=first_seen, changed_at=changed_at, page=page or b"")
        apply(txn, event)
        item = PreparedItem(
            event.data, event.key, event.digest, event.content, *split_fields(event.item)
        )
        txn.put(_VERSIONS, identity, item)

        result = txn.result_with_id(event.request)
        if result is None or result.is_pending:
            self._turn_to(event.request)
            self._items.append(item)
            self._published.append(event.seq)
            return
        # It was published after its page had ended: by a verdict, or by `replay --commit`.
        result.published += (event.seq,)
        if result.record.digest:
            result.record.digest, result.record.emitted = event.digest, event.seq
        apply(txn, events.ResultRecorded(event.seq, event.at, result))

    def _end_request(self, event: events.Attempted) -> None:
        txn, queued = self.txn, event.queued
        self._turn_to(queued.id)
        if queued.parent and not queued.parent_page:
            parent = txn.get(_FINGERPRINTS, number_key(queued.parent)) or b""
            queued = replace(queued, parent_page=parent)
        result = new_result(txn, queued, self._assess(event), txn.result_of(queued))
        result.status, result.counter = event.status, counter_of(event)
        # The old format retracted a page's earlier items itself, and its doubts follow as events.
        result.published, result.replaced = (*result.replaced, *self._published), ()
        result.record.found = 0 if result.is_blank else len(self._items)
        result.record.version_hash = 0  # Its links are not known, so it could not be spot-checked.
        if len(self._items) == 1 and not (self._items[0].key or queued.spec.once):
            record = txn.get(schema.ITEMS, self._items[0].digest)
            result.record.digest = self._items[0].digest
            result.record.emitted = record.emitted if record else 0
        apply(txn, event)
        apply(txn, events.ResultRecorded(event.seq, event.at, result))
        self._turn_to(0)

    def _assess(self, event: events.Attempted) -> Assessment:
        items, ran_errback = self._items, event.queued.ending is not None
        match event:
            case events.PageDone():
                # Compaction may have dropped its items and links, but has kept their numbers.
                has_more = self._has_other_results or event.duplicates or event.items > len(items)
                parsed = Parsed(
                    event.page, False, False, items=items, duplicates=int(bool(has_more))
                )
                assessment = assess(self.txn, event.queued, parsed, self._settings())
                return assessment if event.doubtful else assessment._replace(suspicion=None)
            case events.PageMissing():
                return Assessment(ResultKind.MISSING, items=items, ran_errback=ran_errback)
            case events.RequestFailed():
                return Assessment(ResultKind.FAILED, items=items, ran_errback=ran_errback)
        return Assessment(ResultKind.UNREAD, produced=True, compared=False)

    def _settings(self) -> Settings:
        invocation = self.txn.state.invocation
        return Settings(item_key=invocation.item_key, volatile_fields=invocation.volatile_fields)

    def _set_doubt(self, event: Event, page_id: bytes, doubt: Doubt | None) -> None:
        txn, old = self.txn, self.txn.get(schema.DOUBTS, page_id)
        apply(txn, events.DoubtSet(event.seq, event.at, page_id, doubt))
        about = doubt or old
        result = txn.result_of(about.queued) if about else None
        if result:
            result.suspicion = doubt.suspicion if doubt else None
            result.believed = doubt is not None and doubt.believed
            apply(txn, events.ResultRecorded(event.seq, event.at, result))

    # Runs

    def _finish_run(self, event: events.RunFinished) -> None:
        txn, state = self.txn, self.txn.state
        state.counts = dict(event.counts)  # They know more than a compacted log's events do.
        if state.verdict is None:  # Format 1 had no verdicts, so every finished run is accepted.
            apply(txn, events.RunJudged(event.seq, event.at, Verdict(accepted=True)))
            counts = msgspec.structs.astuple(state.changes)
            apply(txn, events.RunAccepted(event.seq, event.at, state.run, *counts))
        if state.is_accepted:
            txn.put(schema.BASELINES, NEXT_BASELINE, self._baseline())
        apply(txn, event)

    def _baseline(self) -> Baseline:
        """Audit the current run, for what the next one is to be compared with."""
        txn, counts = self.txn, self.txn.state.counts

        def results() -> Iterator[PageResult]:
            return (one for _, one in txn.each(schema.RESULTS) if one.record.run == txn.state.run)

        collapses = Collapses(txn.baseline(), max_drop=None)
        for result in results():
            collapses.count(result)
        totals = RunTotals(txn.state, txn.baseline(), collapses, self._settings())
        for result in results():
            totals.add(result)
        found = ("items", f"item dropped:{UNCHANGED}", f"item dropped:{SAME_CONTENT}")
        totals.found = sum(counts.get(name, 0) for name in found)
        # "excused" is format 1's name for the same counter.
        if counts.get("expected_skips") or counts.get("excused"):
            txn.state.complete = False
        return next_baseline(totals)

    # A compacted log's snapshot

    def _begin_snapshot(self, event: events.Compacted) -> None:
        txn, fields = self.txn, (event.state or [])[: len(_STATE_FIELDS)]
        self._items_after = max(self._items_after, event.items_after)
        txn.flush()
        for name in (*_UNCHANGED, schema.SEEN.name, schema.DOUBTS.name, _WITHHELD.name):
            txn.rows.clear(name)
        old = msgspec.convert(fields, JobState)
        for name in _STATE_FIELDS[: len(fields)]:
            setattr(txn.state, name, getattr(old, name))
        txn.state.in_maintenance = True

    def _take_row(self, table: str, key: bytes, row: bytes) -> None:
        txn = self.txn
        if table in _UNCHANGED:
            txn.rows.put(table, key, row)
        elif table == schema.SEEN.name:
            txn.rows.put(table, key, msgpack.encode(msgpack.decode(row)[:_SEEN_FIELDS]))
        elif table == schema.DOUBTS.name:
            txn.put(schema.DOUBTS, key, _doubt_from(msgpack.decode(row, type=retired.OldDoubt)))
        elif table == _WITHHELD.name and _WITHHELD.decode(row).waiting:
            txn.rows.put(table, key, row)
        elif table == schema.ITEMS.name and (record := txn.get(schema.ITEMS, key)):
            record.run = msgpack.decode(row)[0]
            txn.put(schema.ITEMS, key, record)
        elif table == "keys" and (record := txn.get(schema.ITEMS, key)):
            # Compaction has dropped the events that moved an item to another page, or retracted it.
            emitted, digest, record.page, record.first_seen, _, removed_at = msgpack.decode(row)
            if digest != record.digest:
                record.emitted, record.digest = emitted, digest
            record.is_removed = bool(removed_at)
            txn.put(schema.ITEMS, key, record)

    # The result

    def complete(self) -> None:
        """Make the tables whole, for reading."""
        txn = self.txn
        txn.count("expected_skips", txn.state.counts.pop("excused", 0))
        txn.flush()

    def rules(self) -> Iterator[Rule]:
        """The commits that install the tables. After a kill, all of them can be made again."""
        self.complete()
        scratch = self.txn
        scratch.state.counts.pop("withheld", None)
        snapshot = replace(scratch.state, is_migrating=True)
        yield lambda txn: txn.emit(events.Compacted, self._items_after, snapshot)
        for table in schema.TABLES:
            start: bytes | None = None if table is schema.STATE else b""
            while start is not None:
                rows, next_start = scratch.batch(table, start)
                yield partial(Transaction.set_rows, table=table, rows=dict(rows))
                start = next_start or None
        withheld = (row for _, row in scratch.each(_WITHHELD))
        for request, rows_of_page in groupby(withheld, key=lambda row: row.source[0]):
            yield partial(_stage_again, request=request, withheld=list(rows_of_page))
        yield lambda txn: txn.emit(events.JobUpgraded)


def _doubt_from(old: retired.OldDoubt) -> Doubt:
    return Doubt(
        queued=old.queued,
        suspicion=Suspicion(old.kind, old.cause),
        status=old.status,
        run=old.run,
        at=old.at,
        accepted_runs=old.accepted_runs,
        counted_run=old.counted_run,
        known_since=old.known_since,
        requeued_run=old.requeued_run,
    )


def _stage_again(
    txn: Transaction, request: int, withheld: Sequence[retired.OldWithheldItem]
) -> None:
    """Stage the items that a page of the last run had waiting."""
    result = txn.result_with_id(request)
    if result is None:
        return
    for row in withheld:
        item = row.item
        result.staged += (txn.next_seq,)
        hashes = (item.key, item.digest, item.content)
        txn.emit(events.ItemStaged, item.data, request, *hashes, is_blank=row.blank)
    if not result.record.items:  # Compaction has dropped the events that withheld them.
        page = result.record
        page.items, page.filled = len(withheld), count_filled([row.item for row in withheld])
        page.found = sum(not row.blank for row in withheld)
        result.produced, result.is_blank = True, not page.found
    txn.emit(events.ResultRecorded, result)
