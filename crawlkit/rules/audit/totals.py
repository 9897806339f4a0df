"""The audit's second pass: gives each result its final suspicion, and sums up the run."""

import enum
from collections import Counter, defaultdict
from collections.abc import Iterator
from random import Random

import attrs

from crawlkit.model.events import Event, ItemData, RequestEvent
from crawlkit.model.page_results import PageResult, ResultKind
from crawlkit.model.rows import PIPED, JobState
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import MAX_PAIRS, Baseline, DoubtKind, Sample, Tally
from crawlkit.rules.audit import values
from crawlkit.rules.audit.collapse import Collapses
from crawlkit.rules.audit.rechecks import Rechecks

MAX_EXAMPLES = 3
_MAX_START_PAGES = 200
_CHECKSUM_BYTES = 7


class Example(enum.IntEnum):
    """What a page is an example of. For an empty field, the field's name is used instead."""

    NORMAL_PAGE = enum.auto()
    FAULTY_PAGE = enum.auto()
    CHANGED_ITEM = enum.auto()
    SILENT_START = enum.auto()


@attrs.define
class CallbackTotals:
    """One callback's compared pages in the run."""

    sample: Sample = attrs.Factory(Sample)
    unchanged: Tally = attrs.Factory(Tally)  # The items of the pages that are as they were.
    returning: int = 0  # Pages that an earlier run did too.
    failed: int = 0  # Requests that failed, and so are in no tally.
    longest_fields: Counter[str] = attrs.Factory(Counter)
    pairs: list[tuple[int, int]] = attrs.Factory(list)  # Known items' events, before and now.
    _known_items: int = 0
    _random: Random = attrs.Factory(lambda: Random(0))

    @property
    def revisits(self) -> bool:
        """Whether its pages are mostly known, as a shop's are, or else new, as stories are."""
        return self.returning > self.sample.all_pages.pages / 2

    def add_pair(self, pair: tuple[int, int]) -> None:
        """Keep a reservoir sample of the pairs."""
        self._known_items += 1
        if len(self.pairs) < MAX_PAIRS:
            self.pairs.append(pair)
        elif (place := int(self._random.random() * self._known_items)) < MAX_PAIRS:
            self.pairs[place] = pair


class RunTotals:
    """Give `add` every result of a run, and then `note_event` the events that it wants."""

    def __init__(
        self, state: JobState, baseline: Baseline, collapses: Collapses, settings: Settings
    ) -> None:
        self.state = state
        self.baseline = baseline
        self.profiles = collapses.profiles
        self.settings = settings
        self.callbacks: dict[str, CallbackTotals] = defaultdict(CallbackTotals)
        self.rechecks = Rechecks(self.profiles)
        self.found = self.found_by_carrying = 0
        self.has_waiting_items = False
        self.has_once_items = False
        self.working_starts: list[bytes] = []
        # Start pages that worked in the baseline, and those of them that now produce nothing.
        self.known_starts = self.silent_starts = 0
        self.start_checksum = 0
        self.collapses = collapses
        self._results = 0
        self._old_starts = set(baseline.start_pages)
        # Requests, by their callback and what they show.
        self._examples: dict[tuple[str, Example | str], list[int]] = defaultdict(list)
        self._urls: dict[int, str] = {}
        self._items: dict[int, values.Fields] = {}

    def add(self, result: PageResult) -> bool:
        """Give a result its final suspicion, and count it. Returns whether that one is new."""
        suspicion = self.collapses.suspicion_of(result)
        is_new = suspicion != result.suspicion
        result.suspicion = suspicion
        self._results += 1
        self.has_waiting_items |= result.is_waiting or is_new
        self.rechecks.count(result)
        self._count(result)
        return is_new

    def _count(self, result: PageResult) -> None:
        page, kind, is_placeholder = result.record, result.doubt_kind, result.is_placeholder
        produced = result.produced and not is_placeholder
        works = produced and not result.is_blank
        if not is_placeholder:
            self.found += page.found
            self.found_by_carrying += page.found if result.was_carried else 0
        if page.once and page.found:
            self.has_once_items = True
        if result.start:
            self._add_start(result, works=works and not self._is_notice(result))
        if not result.compared or kind is DoubtKind.SOFT_404:
            return
        callback = self.callbacks[page.callback]
        self._keep_example(result, Example.NORMAL_PAGE if works else Example.FAULTY_PAGE)
        if result.kind is ResultKind.FAILED:
            callback.failed += 1
            return

        tally = _tally_for(callback.sample, result)
        tally.pages += 1
        tally.produced += produced
        callback.returning += result.old_signatures is not None
        if kind and result.kind is not ResultKind.MISSING and not works:
            tally.empty += 1
        if page.items and not is_placeholder:
            self._add_items(result, callback, tally)

    def _is_notice(self, start: PageResult) -> bool:
        """Whether a start page that had links now gives one other item, and no link.

        Without an edit, the fall in the number of items shows this.
        """
        has_lost_links = start.had_links and not start.record.has_links
        is_other_item = start.record.items == 1 and start.gave_something_else
        return has_lost_links and is_other_item and self.follows_an_edit

    def _add_items(self, result: PageResult, callback: CallbackTotals, tally: Tally) -> None:
        page = result.record
        tally.items += page.items
        tally.with_items += 1
        tally.unique_items += self.collapses.is_unique(result, 0)
        tally.unique_texts += self.collapses.is_unique(result, 1)
        tally.add_filled(page.filled)
        if result.gave_the_same:
            callback.unchanged.items += page.items
            callback.unchanged.add_filled(page.filled)
        callback.longest_fields[result.longest_field] += 1
        for name, count in page.filled.items():
            if count < page.items and name in tally.filled:
                self._keep_example(result, name)
        for before, now in result.pairs:
            callback.add_pair((before, now))
        if result.pairs and not result.gave_the_same:
            self._keep_example(result, Example.CHANGED_ITEM)

    def _add_start(self, result: PageResult, *, works: bool) -> None:
        self.start_checksum ^= int.from_bytes(result.fingerprint[-_CHECKSUM_BYTES:])
        if works and len(self.working_starts) < _MAX_START_PAGES:
            self.working_starts.append(result.fingerprint)
        if result.fingerprint in self._old_starts:
            self.known_starts += 1
            if not works:
                self.silent_starts += 1
                self._keep_example(result, Example.SILENT_START)

    def _keep_example(self, result: PageResult, shows: Example | str) -> None:
        requests = self._examples[result.record.callback, shows]
        if len(requests) < MAX_EXAMPLES and result.record.request not in requests:
            requests.append(result.record.request)

    def wanted_events(self) -> list[int]:
        """The events with the items to compare, and with the URLs to show, in order."""
        wanted = {seq for one in self.callbacks.values() for pair in one.pairs for seq in pair}
        return sorted(wanted.union(*self._examples.values()))

    def note_event(self, event: Event) -> None:
        if isinstance(event, ItemData):
            self._items[event.seq] = values.fields_of(event.item, self.settings.volatile_fields)
        elif isinstance(event, RequestEvent):
            self._urls[event.seq] = event.queued.spec.url

    @property
    def has_all_results(self) -> bool:
        """Whether every page of the run was read. Compaction drops an accepted run's results."""
        return self._results >= self.state.counts.get("pages", 0) or not self.state.is_accepted

    @property
    def follows_an_edit(self) -> bool:
        invocation, baseline = self.state.invocation, self.baseline
        # A piped seed list has no hash, so it is known only by the start pages that it gave.
        seeds_differ = invocation.urls == PIPED and self.start_checksum != baseline.start_checksum
        return invocation.edition != baseline.edition or seeds_differ

    def field_changes(self, callback: CallbackTotals) -> Iterator[values.FieldChanges]:
        """How each field has changed in the sample of a callback's known items."""
        items = self._items  # Compaction may have dropped some.
        pairs = [
            (items[old], items[new]) for old, new in callback.pairs if {old, new} <= items.keys()
        ]
        return values.changes_by_field(pairs)

    def example_urls(self, wanted: Example | str, callback: str) -> list[str]:
        """A few pages that show something, of one callback or, with "", of any."""
        urls = [
            self._urls[request]
            for (name, shows), requests in self._examples.items()
            if shows == wanted and callback in ("", name)
            for request in requests
            if request in self._urls
        ]
        return urls[:MAX_EXAMPLES]


def _tally_for(sample: Sample, result: PageResult) -> Tally:
    if result.is_blank or result.is_placeholder:
        return sample.worthless
    # Where 95% of products have a price, nearly every long listing has one without.
    is_fair = not result.suspicion or result.suspicion.kind is DoubtKind.PARTLY_INCOMPLETE
    return sample.normal if result.produced and is_fair else sample.doubtful
