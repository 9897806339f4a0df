"""Walks through rising ids, keeping a window of `max_misses` ids open past the highest hit."""

import re
from collections import Counter
from collections.abc import Mapping

import attrs
from msgspec.structs import replace

from crawlkit.model import schema
from crawlkit.model.events import RequestIssued, WalkMoved
from crawlkit.model.page_results import PageResult, ResultKind
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import Fingerprinter, fingerprint
from crawlkit.model.results import CandidateRequest, WalkPlan
from crawlkit.model.rows import Walk
from crawlkit.model.settings import Settings
from crawlkit.model.values import digest
from crawlkit.model.verdicts import USUAL_SHARE, DoubtKind, Suspicion
from crawlkit.rules.audit.collapse import ENOUGH, SOFT_404_CAUSE
from crawlkit.rules.fetching import admission, scope
from crawlkit.rules.fetching.admission import Origin
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction
from crawlkit.web.urls import Url, parse_url

# `{}` in a URL, with an optional format for an integer, such as `{:06d}`.
PLACEHOLDER = re.compile(r"\{0?(:(0[<>]?\d{1,2})?[dxX]?)?\}")
# An error is no miss, so the walk looks past it, but only for this many windows of errors.
_ERROR_WINDOWS = 3
# How many of the highest hits a walk remembers, and how many must differ for a soft 404 to show.
_RECENT_HITS, _FEWEST_DIFFERENT = 32, 3
_MAX_SOFT_404S = 20


def url_for(template: str, number: int) -> Url | None:
    """The URL of one id, or None if that cannot be fetched."""
    return parse_url(PLACEHOLDER.sub(lambda match: match[0].format(number), template))


def begin(txn: Transaction, plan: WalkPlan, origin: Origin, settings: Settings) -> None:
    """Issue a walk's first window. In an incremental job, it goes on after its highest hit."""
    spec = plan.template
    key = digest([spec.url, spec.callback, spec.sid, plan.start])
    old = txn.get(schema.WALKS, key)
    if old and old.run == txn.state.run:
        return  # The start requests are being read again, after a restart.
    hit = old.hit if old else plan.start - 1
    spec = admission.store_large_values(txn, spec)
    walk = Walk(
        template=attrs.evolve(origin, walk=key).request(0, spec, b""),
        start=plan.start,
        max_misses=plan.max_misses,
        run=txn.state.run,
        hit=hit,
        runner_up=hit,
        issued=hit,
        reach=max(old.reach, old.issued) if old else hit,
    )
    if old:
        walk = replace(
            walk, has_404s=old.has_404s, recent_hits=old.recent_hits, soft_404s=old.soft_404s
        )
    _look_past(txn, walk, hit, settings, continued=old is not None)


def check_for_miss(tables: Tables, queued: QueuedRequest, result: PageResult) -> bool:
    """Mark a result that is a soft 404. Returns whether it says nothing of the callback's health.

    Where a site answers an unknown id with a 404, a blank item is rather the sign of a redesign.
    """
    walk, signatures = _walk_of(tables, queued), result.record.signatures
    if walk is None:
        return False
    if signatures and signatures[0] in walk.soft_404s:
        result.suspicion = Suspicion(DoubtKind.SOFT_404, SOFT_404_CAUSE, signatures[0])
        return True
    return not result.produced or (result.is_blank and not walk.has_404s)


def note_result(
    txn: Transaction, queued: QueuedRequest, result: PageResult, settings: Settings
) -> None:
    """Move the walk on, as an id's result allows. A maintenance notice must not lead it on."""
    walk, number = _walk_of(txn, queued), queued.walk_id
    if walk is None:
        return
    # An item with nothing but its id is like no other.
    signature = result.record.signatures[0] if result.record.signatures else -number
    is_incomplete = result.doubt_kind is DoubtKind.INCOMPLETE
    # A redesign can also make items equal and incomplete. That is likelier than a soft 404 if the
    # id once gave another item, or if the site answers unknown ids with a real 404.
    may_be_redesign = is_incomplete and (result.gave_something_else or walk.has_404s)
    is_comparable = result.produced and not (result.is_blank or may_be_redesign)
    if is_comparable and signature not in walk.soft_404s and settings.max_drop is not None:
        used_to_differ = txn.profile(queued.spec.callback).items_differ
        walk = _with_item(walk, number, signature, used_to_differ=used_to_differ)

    if result.kind is ResultKind.FAILED:
        # It may be a page, so the walk looks past it.
        _look_past_error(txn, walk, number, settings, allowed_errors=0)
    elif not result.produced or result.is_blank or signature in walk.soft_404s:
        has_404s = walk.has_404s or result.kind is ResultKind.MISSING
        _miss(txn, replace(walk, has_404s=has_404s), number)
    elif is_incomplete:
        # A maintenance page still gives the fields that come from no page, such as the id. After a
        # redesign, though, the walk must get as far as before.
        _look_past_error(txn, walk, number, settings, allowed_errors=txn.baseline().found)
    else:
        walk = _with_hit(walk, number)
        _look_past(txn, walk, walk.hit, settings)


def _with_item(walk: Walk, number: int, signature: int, *, used_to_differ: bool) -> Walk:
    """Remember an id's item. If it is a soft 404, take back the hits that gave the same."""
    recent = dict(sorted({**walk.recent_hits, number: signature}.items())[-_RECENT_HITS:])
    if not is_soft_404(recent, number, used_to_differ=used_to_differ):
        return replace(walk, recent_hits=recent)
    others = {other: each for other, each in recent.items() if each != signature}
    highest = min(walk.hit, max(others, default=min(recent) - 1))
    soft_404s = (*walk.soft_404s, signature)[-_MAX_SOFT_404S:]
    return replace(walk, hit=highest, runner_up=highest, soft_404s=soft_404s, recent_hits=others)


def _with_hit(walk: Walk, number: int) -> Walk:
    if number <= walk.runner_up or number == walk.hit:
        return walk
    runner_up, highest = sorted((walk.hit, number))
    errors = walk.errors if highest == walk.hit else 0
    return replace(walk, hit=highest, runner_up=runner_up, errors=errors)


def is_soft_404(
    signatures: Mapping[int, int], number: int, *, used_to_differ: bool = False
) -> bool:
    """Whether an id is among enough in a row with one item, in a walk whose other items differ."""
    signature = signatures.get(number)
    first = last = number
    while signature is not None and signatures.get(first - 1) == signature:
        first -= 1
    while signature is not None and signatures.get(last + 1) == signature:
        last += 1
    if last - first + 1 < ENOUGH:
        return False
    others = Counter(each for each in signatures.values() if each != signature)
    different = sum(1 for count in others.values() if count == 1)
    return used_to_differ or different >= max(_FEWEST_DIFFERENT, USUAL_SHARE * others.total())


def missed(txn: Transaction, queued: QueuedRequest) -> None:
    """Take back a hit that has proved to be a miss."""
    if walk := _walk_of(txn, queued):
        _miss(txn, walk, queued.walk_id)


def _miss(txn: Transaction, walk: Walk, number: int) -> None:
    if walk.hit == number:
        walk = replace(walk, hit=walk.runner_up)
    txn.emit(WalkMoved, walk.template.walk, walk, missed=True)


def _look_past_error(
    txn: Transaction, walk: Walk, number: int, settings: Settings, *, allowed_errors: int
) -> None:
    """`allowed_errors` raises the limit on errors past the highest hit."""
    if number > walk.hit and walk.errors < max(allowed_errors, _ERROR_WINDOWS * walk.max_misses):
        _look_past(txn, replace(walk, errors=walk.errors + 1), number, settings)
    else:
        txn.emit(WalkMoved, walk.template.walk, walk)


def _walk_of(tables: Tables, queued: QueuedRequest) -> Walk | None:
    return tables.get(schema.WALKS, queued.walk) if queued.walk else None


def _look_past(
    txn: Transaction, walk: Walk, anchor: int, settings: Settings, *, continued: bool = False
) -> None:
    """Save the walk, and issue the ids up to `max_misses` past `anchor` that it has not yet."""
    template, last = walk.template, max(walk.issued, anchor + walk.max_misses)
    txn.emit(WalkMoved, template.walk, replace(walk, issued=last), continued=continued)
    origin, fingerprinter = Origin.of(template), Fingerprinter(txn.state.ignored_params)
    for number in range(walk.issued + 1, last + 1):
        url = url_for(template.spec.url, number)
        if url is None:
            continue
        spec = replace(template.spec, url=url.text)
        link = CandidateRequest(*fingerprinter.apply(spec, fingerprint(spec, url)))
        drop_reason = scope.check_scope(spec, url, template.depth, settings, txn.now)
        # An id that a link has reached is still issued, or the walk would not learn of the hit.
        # Only one that was carried over from an earlier run is the walk's own already.
        is_carried = number <= walk.reach and txn.is_duplicate(txn.seen_entry(link.fingerprint))
        if drop_reason:
            admission.drop_link(txn, link, origin, drop_reason)
        elif not is_carried:
            queued = admission.new_request(txn, link, origin)
            txn.emit(RequestIssued, replace(queued, walk_id=number))
