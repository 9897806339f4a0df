"""Which links enter the frontier, and which items are new."""

from collections.abc import Iterable

from msgspec.structs import replace

from crawlkit.core import scope, tables
from crawlkit.core.apply import seed_counts
from crawlkit.core.events import (
    ItemDropped,
    ItemEmitted,
    LinkDropped,
    RequestIssued,
    SeedRepeated,
)
from crawlkit.core.ledger import Ledger
from crawlkit.core.outcomes import Item, Link
from crawlkit.core.records import Fate, Known
from crawlkit.core.scope import Refusal
from crawlkit.core.settings import Settings
from crawlkit.core.tasks import Ask, Task

MAX_FAILED_RUNS = 3
UNCHANGED, SAME_KEY, SAME_CONTENT = "unchanged", "duplicate key", "duplicate content"
_LOGGED_URL_LENGTH = 2048


def child_of(parent: Task, settings: Settings, *, public: bool) -> Task:
    """The pattern for the tasks that a page's links become."""
    return Task(
        0,
        parent.ask,
        b"",
        parent.as_of,
        parent=parent.id,
        depth=parent.child_depth,
        public=parent.public or public,
        lifo=settings.order == "lifo",
    )


def orphan(run: int, settings: Settings, *, start: bool, public: bool = False) -> Task:
    """The pattern for requests that come from no page."""
    return Task(0, Ask(""), b"", run, start=start, public=public, lifo=settings.order == "lifo")


def admit(ledger: Ledger, links: Iterable[Link], pattern: Task) -> int:
    """Returns how many were duplicates."""
    duplicates = 0
    for link in links:
        known = ledger.known(link.fingerprint)
        refusal = None
        if not link.ask.dont_filter and ledger.taken(known):
            duplicates += 1
        elif refusal := link.refusal or _done_before(ledger, link.ask, known):
            if known.fate is Fate.REFUSED and known.run == ledger.state.run:
                duplicates += 1
            else:
                drop_link(ledger, link, pattern, refusal)
        elif pattern.start and link.ask.dont_filter and _seeded_before(ledger, link.fingerprint):
            ledger.emit(SeedRepeated(*ledger.stamp(), link.fingerprint))
        else:
            issue(ledger, link, pattern)
        if refusal is None or refusal.reason in scope.FINAL_REASONS:
            ledger.settled.append(link.fingerprint)
    return duplicates


def issue(ledger: Ledger, link: Link, pattern: Task) -> None:
    seq, at = ledger.stamp()
    task = replace(pattern, id=seq, previous=seq, ask=link.ask, fingerprint=link.fingerprint)
    ledger.emit(RequestIssued(seq, at, task))


def drop_link(ledger: Ledger, link: Link, pattern: Task, refusal: Refusal) -> None:
    url = link.ask.url[:_LOGGED_URL_LENGTH]
    ledger.emit(
        LinkDropped(*ledger.stamp(), url, link.fingerprint, pattern.parent, *refusal, pattern.start)
    )


def _done_before(ledger: Ledger, ask: Ask, known: Known) -> Refusal | None:
    if not (ask.once and ledger.state.incremental):
        return None
    if 0 < known.first_done_run < ledger.state.run:
        return Refusal(scope.SEEN, f"first done in run {known.first_done_run}")
    if known.failed_runs >= MAX_FAILED_RUNS:
        return Refusal(scope.AWAITS_RETRY, f"it has failed in {known.failed_runs} runs")
    return None


def _seeded_before(ledger: Ledger, fingerprint: bytes) -> bool:
    seed = seed_counts(ledger, fingerprint)
    return seed.met < seed.issued


def deliver(ledger: Ledger, item: Item, request: int) -> bool:
    """Emit the item unless it is a repeat. Returns whether it was emitted."""
    state = ledger.state
    latest = ledger.get(tables.ITEMS, item.key or item.digest)
    earlier = latest is not None and state.incremental and latest.run < state.run
    if latest and item.key and latest.run == state.run:
        ledger.emit(ItemDropped(*ledger.stamp(), request, SAME_KEY))
    elif latest and earlier and latest.digest == item.digest:
        ledger.emit(ItemDropped(*ledger.stamp(), request, UNCHANGED, item.key, item.digest))
    elif item.content and _content_is_taken(ledger, item):
        ledger.emit(ItemDropped(*ledger.stamp(), request, SAME_CONTENT))
    else:
        ledger.emit(
            ItemEmitted(
                *ledger.stamp(), item.data, request, item.key, item.digest, item.content, earlier
            )
        )
        return True
    return False


def _content_is_taken(ledger: Ledger, item: Item) -> bool:
    owner = ledger.get(tables.CONTENT, item.content)
    if owner is None or not (ledger.state.incremental or owner.run == ledger.state.run):
        return False
    return not item.key or owner.digest != item.key
