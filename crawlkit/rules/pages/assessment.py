"""Reads one callback's result by itself: did it produce something, and are its items whole?"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from crawlkit.model.page_results import ResultKind
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import NO_CALLBACK
from crawlkit.model.results import Parsed
from crawlkit.model.rows import PreparedItem
from crawlkit.model.settings import Settings
from crawlkit.model.values import short_hash, unpack
from crawlkit.model.verdicts import DoubtKind, Profile, Suspicion
from crawlkit.rules.fetching import scope
from crawlkit.rules.items.prepare import is_empty
from crawlkit.rules.tables import Tables

PRODUCED_NOTHING = Suspicion(DoubtKind.EMPTY, "it produced nothing")
# A page with more items than this is a listing, which a notice does not resemble.
_FEW_ITEMS = 5
# Such a value can be an item's longest, and yet is not its text: a URL, or a date in any spelling.
_URL_OR_DATE = re.compile(r"https?://|\d{4}-\d\d-\d\d|(\w+\W+){1,3}(19|20)\d\d\b.{0,12}$")
_SHORT_VALUE = 40


class Assessment(NamedTuple):
    """What a request's ending amounts to, before it is compared with other pages'."""

    kind: ResultKind = ResultKind.READ
    produced: bool = False
    suspicion: Suspicion | None = None
    compared: bool = True  # Whether it counts in its callback's figures.
    items: Sequence[PreparedItem] = ()
    # The digests of the items that are all empty, or lack all the usual fields but their URL.
    blanks: frozenset[bytes] = frozenset()
    signatures: tuple[int, ...] = ()  # As in PageRecord.
    longest_field: str = ""
    parsed: Parsed | None = None
    ran_errback: bool = False

    @property
    def is_blank(self) -> bool:
        """Whether it gave items, and all are blank."""
        return bool(self.blanks) and all(item.digest in self.blanks for item in self.items)


def assess(
    tables: Tables,
    queued: QueuedRequest,
    parsed: Parsed,
    settings: Settings,
    *,
    edited: bool = False,
) -> Assessment:
    """Compare a callback's result with what that callback usually gives.

    `edited` says that the result comes from later code than its run's, as in a replay.
    """
    items, callback = parsed.items, queued.spec.callback
    if callback == NO_CALLBACK:  # Its session has done the work.
        return Assessment(produced=True, compared=False, items=items, parsed=parsed)

    profile = tables.profile(callback)
    blanks = frozenset([item.digest for item in items if not item.filled])
    if not produces_something(parsed):
        # If the callback has never produced anything, the audit waits to see whether it does.
        suspicion = PRODUCED_NOTHING if profile.has_produced else None
        return Assessment(suspicion=suspicion, items=items, blanks=blanks, parsed=parsed)

    urls = (parsed.page.url, queued.spec.url)
    suspicion = None
    if usual := set(profile.usual_fields):
        edited = edited or profile.predates_edit or tables.is_edited()
        suspicion, more_blanks = _lack_of_fields(items, usual, urls, settings, edited=edited)
        blanks |= more_blanks
    elif queued.walk and not any(_has_content(item, urls, settings) for item in items):
        # Many sites answer 200 for any id, and a first run must come to an end too. No field is
        # known to be usual yet, so only an item with nothing but its URL or id is doubtful.
        empty = {name for item in items for name in item.empty}
        suspicion, more_blanks = _lack_of_fields(items, empty, urls, settings, edited=False)
        blanks |= more_blanks
    signatures, longest_field = signatures_of(items, urls, profile, settings)
    return Assessment(
        produced=True,
        suspicion=suspicion,
        items=items,
        blanks=blanks,
        signatures=signatures,
        longest_field=longest_field,
        parsed=parsed,
    )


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


def _lack_of_fields(
    items: Sequence[PreparedItem],
    usual: set[str],
    urls: Sequence[str],
    settings: Settings,
    *,
    edited: bool,
) -> tuple[Suspicion | None, set[bytes]]:
    """The suspicion that comes of items without a usual field, and the blank items' digests."""
    lacking: set[str] = set()
    blanks, incomplete = set(), 0
    for item in items:
        # An edit may drop or rename any field, but one that the item still has needs a value.
        missing = usual.intersection(item.empty) if edited else usual.difference(item.filled)
        if not missing:
            continue
        lacking |= missing
        incomplete += 1
        telling = set(item.filled) if edited else usual.intersection(item.filled)
        if _are_only_urls(item, telling, urls, settings):
            blanks.add(item.digest)
    if not incomplete:
        return None, blanks
    names = ", ".join(map(repr, sorted(lacking)))
    if incomplete < len(items):
        return Suspicion(DoubtKind.PARTLY_INCOMPLETE, f"some of its items lack {names}"), blanks
    return Suspicion(DoubtKind.INCOMPLETE, f"it gave no item with {names}"), blanks


def _has_content(item: PreparedItem, urls: Sequence[str], settings: Settings) -> bool:
    return not all(map(is_empty, _telling_values(item, urls, settings).values()))


def _are_only_urls(
    item: PreparedItem, fields: set[str], urls: Sequence[str], settings: Settings
) -> bool:
    """Whether those fields hold nothing but what any page would give: its URL, or an id from it."""
    fields = fields.difference(["url"], settings.volatile_fields)
    values = unpack(item.data) if fields else {}
    ids = {name for name in settings.item_key if _is_own_address(values.get(name), urls)}
    return all(values.get(name) in urls for name in fields - ids)


def signatures_of(
    items: Sequence[PreparedItem], urls: Sequence[str], profile: Profile, settings: Settings
) -> tuple[tuple[int, ...], str]:
    """The hashes that a placeholder shares with other pages, and its item's longest field."""
    if len(items) > _FEW_ITEMS:
        return (short_hash([item.digest for item in items]),), ""
    each = [_telling_values(item, urls, settings) for item in items]
    if len(each) != 1:
        return ((short_hash(each),) if any(each) else ()), ""
    [values] = each
    longest, length = "", 0
    for name, value in values.items():
        if type(value) is str and len(value) > length and (size := _text_length(value)) > length:
            longest, length = name, size
    # The field that is usually longest, or a long "sold out" notice would pass for the page's text.
    text = values.get(profile.longest_field or longest)
    if not text and profile.longest_field in profile.usual_fields:
        text = values.get(longest)
    if text:
        return (short_hash(values), short_hash(text)), str(longest)
    return ((short_hash(values),) if values else ()), str(longest)


def _text_length(value: str) -> int:
    """How much text a value has. A short one's digits do not count, or a price could be longest."""
    if _URL_OR_DATE.match(value):
        return 0
    return len(value) if len(value) > _SHORT_VALUE else sum(map(str.isalpha, value))


def _telling_values(item: PreparedItem, urls: Sequence[str], settings: Settings) -> dict[str, Any]:
    """An item's values, less those that differ even between two copies of a notice."""
    path = _path_of(urls[0])
    values = {
        # As in "The requested URL /p/17 was not found".
        name: value.replace(path, "") if type(value) is str and path != "/" else value
        for name, value in unpack(item.data).items()
        if name != "url" and name not in settings.volatile_fields
        if not _is_own_address(value, urls)
    }
    without_key = {name: values[name] for name in values if name not in settings.item_key}
    # A key such as a title may be all that the item has.
    return without_key if any(without_key.values()) else values


def _path_of(url: str) -> str:
    return url[url.find("/", len("https://")) :]


def _is_own_address(value: Any, urls: Iterable[str]) -> bool:
    """Whether a value is the page's URL, or a part of it such as an id."""
    if type(value) not in (str, int):
        return False
    text = str(value)
    for url in urls:
        if not text or text not in url:
            continue
        # The number 1 is no id for being in the address 127.0.0.1.
        before, found, after = _path_of(url).rpartition(text)
        if text == url or (found and not before[-1:].isalnum() and not after[:1].isalnum()):
            return True
    return False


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
