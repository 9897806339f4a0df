"""Reads a callback's result for signs of a bad night: nothing produced, or usual fields missing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from crawlkit.model.queued import QueuedRequest
from crawlkit.model.results import Parsed
from crawlkit.model.rows import PreparedItem
from crawlkit.model.settings import Settings
from crawlkit.model.values import unpack
from crawlkit.model.verdicts import DoubtKind, Quality
from crawlkit.rules.audit import baselines
from crawlkit.rules.fetching import scope
from crawlkit.rules.tables import Tables


class Suspicion(NamedTuple):
    """Why a page is doubtful."""

    kind: DoubtKind
    cause: str


class Assessment(NamedTuple):
    """What a request's result amounts to."""

    produced: bool
    suspicion: Suspicion | None = None
    items: Sequence[PreparedItem] = ()
    # The digests of the items that are all empty, or lack all the usual fields but their URL.
    blanks: frozenset[bytes] = frozenset()

    @property
    def quality(self) -> Quality:
        if self.blanks and all(item.digest in self.blanks for item in self.items):
            return Quality.BLANK
        if not self.produced:
            return Quality.DOUBTFUL
        # Where 95% of products have a price, nearly every long listing has one without.
        if self.suspicion and self.suspicion.kind is not DoubtKind.PARTLY_INCOMPLETE:
            return Quality.DOUBTFUL
        return Quality.NORMAL

    @property
    def is_blank(self) -> bool:
        """Whether it is doubtful, and gave only blank items."""
        return self.suspicion is not None and self.quality is Quality.BLANK

    def count_found(self) -> int:
        """How many of its items are not blank."""
        if not self.blanks:
            return len(self.items)
        return len([item for item in self.items if item.digest not in self.blanks])


PRODUCED_NOTHING = Suspicion(DoubtKind.EMPTY, "it produced nothing")


def assess(tables: Tables, queued: QueuedRequest, parsed: Parsed, settings: Settings) -> Assessment:
    """Compare a callback's result with what that callback usually gives."""
    items, callback = parsed.items, queued.spec.callback
    blanks = frozenset([item.digest for item in items if not item.filled])
    if not produces_something(parsed):
        return Assessment(False, PRODUCED_NOTHING, items, blanks)

    profile = tables.profile(callback)
    usual = set(profile.usual_fields)
    if queued.walk and not usual:
        # Many sites answer 200 for any id, and a first run must come to an end too.
        usual = {name for item in items for name in item.empty}
    if not (items and usual):
        return Assessment(True, None, items, blanks)
    # A page's items have few distinct sets of fields, so each set is tested once.
    short_of_usual = {fields for fields in {item.filled for item in items} if usual - set(fields)}
    if not short_of_usual:
        return Assessment(True, None, items, blanks)

    expected = set(baselines.expected_fields(tables.state, callback, profile))
    telling = usual.difference(settings.volatile_fields)
    urls = (parsed.page.url, queued.spec.url, queued.url.bare)
    lacking: set[str] = set()
    incomplete = []
    for item in items:
        if item.filled not in short_of_usual:
            continue
        missing = expected.difference(item.filled)
        # After an edit no field may be expected. But an item in which the spider still asks for
        # usual fields, and gets nothing at all, comes from a bad page and not from the edit.
        if not missing and _has_only_url(item, item.filled, urls):
            missing = usual.intersection(item.empty)
        if missing:
            lacking |= missing
            incomplete.append(item)
    if not incomplete:
        return Assessment(True, None, items, blanks)

    blanks |= {item.digest for item in incomplete if _has_only_url(item, telling, urls)}
    names = ", ".join(map(repr, sorted(lacking)))
    if len(incomplete) < len(items):
        suspicion = Suspicion(DoubtKind.PARTLY_INCOMPLETE, f"some of its items lack {names}")
    else:
        suspicion = Suspicion(DoubtKind.INCOMPLETE, f"it gave no item with {names}")
    return Assessment(True, suspicion, items, blanks)


def produces_something(parsed: Parsed) -> bool:
    """Whether it has an item with some value, a fetchable request, or a reason for having none."""
    if parsed.duplicates or parsed.walks or parsed.dropped_items or parsed.skipped:
        return True
    for item in parsed.items:
        if item.filled:
            return True
    return any(
        link.drop_reason is None or link.drop_reason.reason != scope.UNFETCHABLE
        for link in parsed.links
    )


def _has_only_url(item: PreparedItem, fields: Iterable[str], urls: Sequence[str]) -> bool:
    """Whether the item has none of those fields but its URL, which any page would give."""
    present = set(fields).intersection(item.filled) - {"url"}
    if not present:
        return True
    values = unpack(item.data)
    return all(values.get(name) in urls for name in present)


def count_filled(items: Sequence[PreparedItem]) -> dict[str, int]:
    """How many of the items have a value in each field. A field that none fills counts 0."""
    if len(items) == 1:
        return dict.fromkeys(items[0].filled, 1) | dict.fromkeys(items[0].empty, 0)
    filled: dict[str, int] = {}
    for (names, empty), count in Counter((item.filled, item.empty) for item in items).items():
        for name in names:
            filled[name] = filled.get(name, 0) + count
        for name in empty:
            filled.setdefault(name, 0)
    return filled
