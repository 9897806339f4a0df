"""Gives the items of equal pages once, and under the same page in every run.

The first page to have a text is its *original*, and stays so for as long as it has that text. The
items of other pages with that text are dropped. Their links are still followed, since equal tables
of contents can lead to different chapters.

Sometimes it is too early to tell. The page then goes to the back of the queue, once:

- its original is from an earlier run, and may have gone since;
- its text is new, and a better original may follow: a plainer spelling of its URL, or the page
  that it was a copy of before an edit; or
- it had a text of its own. If several such pages now share one, that is a notice such as "down for
  maintenance". They then all keep their items, so that the audit sees placeholders.
"""

import enum
import re

import attrs
from msgspec.structs import replace

from crawlkit.model import schema
from crawlkit.model.events import TextCompared
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import fingerprint
from crawlkit.model.results import CandidateRequest, Outcome, Parsed
from crawlkit.model.rows import RequestStatus
from crawlkit.model.settings import Settings
from crawlkit.model.signatures import ItemsSignature, Original, PageText, Sharers
from crawlkit.rules.audit.collapse import ENOUGH as MIN_PLACEHOLDERS
from crawlkit.rules.fetching import admission, scope, traps
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction
from crawlkit.web.urls import split_url

_INDEX_FILE = re.compile(r"(?<=/)(?:index|default)\.\w+$", re.IGNORECASE)
_ENDED = (RequestStatus.DONE, RequestStatus.MISSING, RequestStatus.DROPPED, RequestStatus.FILTERED)


class _Role(enum.Enum):
    ORIGINAL = enum.auto()
    COPY = enum.auto()  # Or the callback has dropped its items.
    PLACEHOLDER = enum.auto()
    UNDECIDED = enum.auto()


def drop_if_copy(
    txn: Transaction, outcome: Outcome, parsed: Parsed, items: ItemsSignature, settings: Settings
) -> Parsed | None:
    """The page's result, without its items if it is a copy. None if it has been queued again."""
    queued, run = outcome.lease.queued, txn.state.run
    record = txn.get(schema.PAGE_TEXTS, items.page) or PageText()
    original = txn.get(schema.ORIGINALS, items.text)
    is_again = record.run == run
    left_own_text = record.own_text not in (b"", items.text)
    sharers = _sharers(txn, items.text)
    if left_own_text and not is_again:
        sharers += 1

    has_waited = is_again and record.waited
    was_copy = record.run > 0 and not record.own_text
    role = _role(txn, queued, items, original, has_waited=has_waited)
    is_unclaimed = role is _Role.ORIGINAL and original is None and not has_waited
    if is_unclaimed and (was_copy or _has_plainer_url(txn, queued, parsed)):
        role = _Role.UNDECIDED
    if role is _Role.ORIGINAL and original is None and was_copy and _awaits_original(txn, record):
        role = _Role.COPY  # The two were probably edited together.
    if role is _Role.COPY and left_own_text:
        if sharers >= MIN_PLACEHOLDERS:
            role = _Role.PLACEHOLDER
        elif not has_waited:
            role = _Role.UNDECIDED

    own_text = {_Role.ORIGINAL: items.text, _Role.COPY: b""}.get(role, record.own_text)
    copied_text = items.text if role is _Role.COPY else record.copied_text
    waited = has_waited or role is _Role.UNDECIDED
    as_original = Original(items.page, queued.spec.url, queued.fingerprint, run)
    txn.emit(
        TextCompared,
        items.page,
        items.text,
        PageText(run, own_text, waited, copied_text),
        original=as_original if role is _Role.ORIGINAL else None,
        sharers=sharers if left_own_text else 0,
    )
    if role is _Role.UNDECIDED:
        _wait(txn, outcome, parsed, original, settings)
        return None
    if role is _Role.PLACEHOLDER and items.dropped:
        return replace(parsed, items=items.dropped, dropped_items=())
    return parsed.without_items(scope.COPY) if role is _Role.COPY and parsed.items else parsed


def _role(
    tables: Tables,
    queued: QueuedRequest,
    items: ItemsSignature,
    original: Original | None,
    *,
    has_waited: bool,
) -> _Role:
    """What a page is to its text, placeholders aside."""
    if items.dropped:
        return _Role.COPY
    if original is None or original.page == items.page:
        return _Role.ORIGINAL
    if original.run == tables.state.run or _is_spared(tables, original):
        return _Role.COPY
    # The original's own request may be the one that was redirected here.
    if original.fingerprint == queued.fingerprint or _has_lost_its_text(tables, original):
        return _Role.ORIGINAL
    # An original that has failed, or is still being retried, keeps its item and so its place.
    return _Role.COPY if has_waited else _Role.UNDECIDED


def _awaits_original(tables: Tables, record: PageText) -> bool:
    """Whether the page of which this one was last a copy has still to answer in this run."""
    original = tables.get(schema.ORIGINALS, record.copied_text) if record.copied_text else None
    return original is not None and tables.is_pending(tables.seen_entry(original.fingerprint))


def _sharers(tables: Tables, text: bytes) -> int:
    """How many pages have changed to a text in this run. A placeholder's count is kept for good."""
    row = tables.get(schema.SHARERS, text) or Sharers()
    return row.pages if row.run == tables.state.run or row.pages >= MIN_PLACEHOLDERS else 0


def _is_spared(tables: Tables, original: Original) -> bool:
    """Whether this run has taken the original for unchanged, without fetching it."""
    page = tables.get(schema.PAGES, original.fingerprint)
    return page is not None and page.spared and page.run == tables.state.run


def _has_lost_its_text(tables: Tables, original: Original) -> bool:
    """Whether this run, which has not found the original with its text, has finished looking."""
    run = tables.state.run
    record = tables.get(schema.PAGE_TEXTS, original.page)
    known = tables.seen_entry(original.fingerprint)
    was_read = record is not None and record.run == run
    return was_read or (known.run == run and known.status in _ENDED)


def _has_plainer_url(tables: Tables, queued: QueuedRequest, parsed: Parsed) -> bool:
    """Whether the page's URL without its query, or without `index.html`, is still to be fetched."""
    url = queued.url
    paths = {url.path, _INDEX_FILE.sub("", url.path)} - {url.target}
    linked = {link.fingerprint for link in parsed.links if not link.drop_reason} if paths else ()
    for path in paths:
        key = fingerprint(replace(queued.current, url=url.origin + path))
        known = tables.seen_entry(key)
        is_unseen_link = key in linked and not tables.is_duplicate(known)
        if key != queued.fingerprint and (tables.is_pending(known) or is_unseen_link):
            return True
    return False


def _wait(
    txn: Transaction,
    outcome: Outcome,
    parsed: Parsed,
    original: Original | None,
    settings: Settings,
) -> None:
    """Queue the page's links and its original, and then the page itself behind all else."""
    queued = outcome.lease.queued
    origin = admission.child_origin(queued, settings, public=parsed.public)
    admission.admit(txn, parsed.links, origin)
    if original:
        spec = replace(queued.spec, url=original.url, version=b"")
        out_of_scope = scope.check_url_scope(spec, split_url(original.url), settings)
        request = CandidateRequest(spec, original.fingerprint, out_of_scope)
        admission.admit(txn, [request], attrs.evolve(admission.Origin.of(queued), start=False))
    traps.send_to_the_back(txn, outcome, "it may be a copy, so it waits for the other pages")
